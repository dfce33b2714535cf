//! What the engine asks of the allocator. One test at a time runs here, since the counters are global.

#![expect(unsafe_code, reason = "a global allocator")]

mod paths;

use std::alloc::{GlobalAlloc, Layout, System};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::{Cluster, Running, Topology};

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALONE: Mutex<()> = Mutex::new(());

struct Counting;

// SAFETY: every call goes to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's duties are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[microburst::tuple]
struct Word {
    text: String,
    position: u32,
}

/// Emits `count` tuples from `payload`, and reports the allocator's calls at half time and at the end.
struct Source {
    emitted: usize,
    count: usize,
    payload: fn(usize) -> &'static str,
    readings: mpsc::SyncSender<usize>,
}

impl Component for Source {
    type Output = String;
}

impl Spout for Source {
    type Id = ();

    fn next(&mut self, out: &mut SpoutEmitter<String, ()>) -> Result<Next, Failure> {
        if self.emitted == self.count {
            return Ok(Next::Done);
        }
        out.emit_tracked((self.payload)(self.emitted), ())?;
        self.emitted += 1;
        if self.emitted.is_multiple_of(self.count / 2) {
            self.readings.send(CALLS.load(Relaxed))?;
        }
        Ok(Next::Emitted)
    }

    fn fail(&mut self, _: Self::Id, _: FailReason) {}
}

fn run(workers: usize, config: Config, declare: impl Fn() -> Topology) {
    let bind = |_| TcpListener::bind("127.0.0.1:0").unwrap();
    let listeners: Vec<_> = (0..workers).map(bind).collect();
    let addresses: Vec<_> = listeners.into_iter().map(|it| it.local_addr().unwrap()).collect();
    let start = |worker| match workers {
        1 => declare().start(config.clone()),
        _ => declare().start(config.clone().cluster(Cluster::new(worker, &addresses))),
    };
    let running: Vec<Running> = (0..workers).map(|worker| start(worker).unwrap()).collect();
    running.into_iter().for_each(|worker| _ = worker.wait().unwrap());
}

#[test]
fn an_acked_word_count_allocates_nothing_per_tuple() {
    const LINES: usize = 60_000;
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    for workers in [1, 2] {
        let ((readings, read), began) = (mpsc::sync_channel(2), std::time::Instant::now());
        run(workers, Config::default().max_pending(256), || {
            let readings = readings.clone();
            let payload = |_| "short and considerably-longer words of a line";
            let source = move |_: &TaskContext| Source {
                emitted: 0,
                count: LINES,
                payload,
                readings: readings.clone(),
            };
            let split = |line: Input<String>, out: &mut Emitter<Word>| {
                let mut words = line.split(' ').zip(0..);
                Ok(words.try_for_each(|(text, position)| out.emit(WordRef { text, position }))?)
            };
            let mut topology = TopologyBuilder::new("memory");
            let lines = topology.spout("lines", 1, source).output();
            let words = topology.bolt_fn("split", 2, split).shuffle_grouping(&lines).output();
            let sink = |_: Input<Word>, _: &mut Emitter<()>| Ok(());
            topology.bolt_fn("count", 2, sink).fields_grouping(&words, Word::TEXT);
            topology.build().unwrap()
        });
        let [half_time, end] = [(); 2].map(|()| read.recv().unwrap());
        // The second half has 240,000 tuples. A buffer may still grow once, and the harness may print.
        // Each worker of several also copies its connections' counters ten times a second.
        let allowed = 40 + (workers - 1) * 6 * (began.elapsed().as_millis() / 100) as usize;
        assert!(
            end - half_time < allowed as _,
            "{} allocations with {workers} workers",
            end - half_time
        );
    }
}

#[test]
fn memory_levels_off_when_a_remote_receiver_is_slow() {
    static TEXT: [u8; 200_000] = [b'x'; 200_000];
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let before = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(before, Relaxed);
    // 160 MB in all, to a bolt that takes a pause of a millisecond for each large tuple.
    run(2, Config::default().acks(false), || {
        let payload =
            |nth: usize| str::from_utf8(&TEXT[..[10, 200_000, 100, 1000][nth % 4]]).unwrap();
        let (readings, read) = mpsc::sync_channel(2);
        let source = move |_: &TaskContext| {
            let _open = &read;
            Source { emitted: 0, count: 3200, payload, readings: readings.clone() }
        };
        let slow = |text: Input<String>, _: &mut Emitter<()>| {
            std::thread::sleep(Duration::from_nanos(5 * text.len() as u64));
            Ok(())
        };
        let mut topology = TopologyBuilder::new("memory");
        let texts = topology.spout("source", 1, source).output();
        topology.bolt_fn("slow", 1, slow).shuffle_grouping(&texts).dedicated_thread();
        topology.build().unwrap()
    });
    let peak = PEAK_BYTES.load(Relaxed) - before;
    assert!(peak < 24 << 20, "both workers together peaked at {peak} bytes");
}

#[test]
fn large_tuples_to_many_tasks_leave_little_behind() {
    const TASKS: usize = 1000;
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut topology = TopologyBuilder::new("memory");
    let (feed, texts) = topology.feed::<String>("texts", 1);
    let texts = texts.output();
    let sink = |_: Input<String>, _: &mut Emitter<()>| Ok(());
    topology.bolt_fn("sink", TASKS, sink).shuffle_grouping(&texts);
    let mut simulation = Simulation::new(topology.build().unwrap(), Config::default()).unwrap();

    let before = LIVE_BYTES.load(Relaxed);
    for _ in 0..TASKS {
        feed.send("x".repeat(1 << 20)).unwrap();
        simulation.settle();
    }
    let kept = LIVE_BYTES.load(Relaxed).saturating_sub(before);
    assert!(kept < 64 << 20, "the idle worker has kept {kept} bytes");
    feed.close();
    assert_eq!(simulation.finish().unwrap().metrics.of("sink").executed, TASKS as u64);
}
