//! Two workers in processes of their own, under faults for a long time and at a low rate. Their memory,
//! threads and descriptors must stay flat.

#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "Trident's tests use the rest")]
#[path = "trident/killing.rs"]
mod killing;
#[expect(dead_code, reason = "the cluster tests use more of it")]
#[path = "cluster/relay.rs"]
mod relay;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "store/server.rs"]
mod server;

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use microburst::prelude::*;
use microburst::{Cluster, Drain};

use killing::Killable;
use relay::Relay;
use server::{comes_true, spare_port};

const SECONDS: &str = "SOAK_SECONDS";
const WORKER: &str = "SOAK_WORKER";
const TEST: &str = "two_workers_stay_flat_under_faults";
/// Each spout emits this many messages at this interval.
const BURST: (u64, Duration) = (20, Duration::from_millis(40));
const MESSAGE_TIMEOUT: Duration = Duration::from_millis(500);
/// One more of the transport's buffers may come into use late.
const MEMORY_SLACK_KIB: usize = 512;

/// Emits texts of many lengths at a steady rate, and replays them until they are acked.
struct Texts {
    issued: u64,
    acked: u64,
    due: Vec<u64>,
    next_burst: Instant,
    is_draining: bool,
}

impl Component for Texts {
    type Output = String;

    fn finish(&mut self, _: &mut Emitter<String>) -> Result<(), Failure> {
        assert_eq!(self.acked, self.issued);
        Ok(())
    }
}

impl Spout for Texts {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutEmitter<String, u64>) -> Result<Next, Failure> {
        if !self.is_draining && self.next_burst <= out.now() {
            self.due.extend(self.issued..self.issued + BURST.0);
            (self.issued, self.next_burst) = (self.issued + BURST.0, out.now() + BURST.1);
        }
        let Some(id) = self.due.pop() else {
            return Ok(if self.is_draining {
                Next::Done
            } else {
                Next::IdleUntil(self.next_burst)
            });
        };
        out.emit_tracked(format!("{id:0width$}", width = id as usize % 300), id)?;
        Ok(Next::Emitted)
    }

    fn ack(&mut self, _: u64) {
        self.acked += 1;
    }

    fn fail(&mut self, id: u64, _: FailReason) {
        self.due.push(id);
    }

    fn drain(&mut self) -> Drain {
        self.is_draining = true;
        Drain::UntilDone
    }
}

/// Answers each line of its input with its count of acks, and drains when the input ends.
fn be_worker(settings: &str) {
    let (worker, addresses) = settings.split_once(' ').unwrap();
    let mut topology = TopologyBuilder::new("soak");
    let texts = topology.spout("texts", 2, |task| Texts {
        issued: 0,
        acked: 0,
        due: Vec::new(),
        next_burst: task.now(),
        is_draining: false,
    });
    let (texts, mut rng) = (texts.output(), fastrand::Rng::with_seed(1));
    let flaky = move |text: Input<String>, out: &mut Emitter<String>| match rng.u32(..200) {
        0 => Err(Failure::new("as planned")),
        _ => Ok(out.emit(text)?),
    };
    let passed = topology.bolt_fn("flaky", 2, flaky).shuffle_grouping(&texts).output();
    let sink = |_: Input<String>, _: &mut Emitter<()>| Ok(());
    topology.bolt_fn("sink", 2, sink).fields_grouping(&passed, WholeTuple);

    let cluster = Cluster::new(worker.parse().unwrap(), addresses.split(' ')).allow_restarts();
    let config = Config::default().cluster(cluster).executors(2).pin(false);
    let config = config.max_pending(200).message_timeout(MESSAGE_TIMEOUT);
    let running = topology.build().unwrap().start(config).unwrap();
    for _ in io::stdin().lines() {
        eprintln!("{}", running.metrics().of("texts").acked);
    }
    running.stop(Duration::from_secs(60)).unwrap();
}

struct Worker {
    process: Killable,
    answers: io::Lines<BufReader<ChildStderr>>,
}

impl Worker {
    fn start(index: usize, addresses: [&str; 2]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([TEST, "--exact", "--ignored", "--nocapture"]);
        command.env(WORKER, format!("{index} {}", addresses.join(" ")));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = Killable::spawn(&mut command);
        Self { answers: BufReader::new(process.0.stderr.take().unwrap()).lines(), process }
    }

    fn acked(&mut self) -> u64 {
        writeln!(self.process.0.stdin.as_ref().unwrap()).unwrap();
        let answer = self.answers.next().expect("the worker has ended").unwrap();
        answer.parse().unwrap_or_else(|_| panic!("the worker says: {answer}"))
    }

    fn signal(&self, signal: &str) {
        let status = Command::new("kill").args([signal, &self.process.0.id().to_string()]).status();
        assert!(status.unwrap().success());
    }

    /// Its anonymous resident memory in KiB, its threads and its descriptors.
    fn resources(&self) -> [usize; 3] {
        let path = |name| format!("/proc/{}/{name}", self.process.0.id());
        let status = fs::read_to_string(path("status")).unwrap();
        let memory = status.split_whitespace().skip_while(|&word| word != "RssAnon:").nth(1);
        let count = |name| fs::read_dir(path(name)).unwrap().count();
        [memory.unwrap().parse().unwrap(), count("task"), count("fd")]
    }
}

#[test]
#[ignore = "runs for 15 minutes"]
fn two_workers_stay_flat_under_faults() {
    if let Ok(settings) = env::var(WORKER) {
        return be_worker(&settings);
    }
    let seconds = env::var(SECONDS).map_or(900, |it| it.parse().expect("SOAK_SECONDS is a number"));
    let homes = [(); 2].map(|()| format!("127.0.0.1:{}", spare_port()));
    let relays = homes.each_ref().map(|home| Relay::to(home));
    let start = |index: usize| {
        let address = |to: usize| if to == index { &*homes[to] } else { &*relays[to].address };
        Worker::start(index, [0, 1].map(address))
    };
    let (mut workers, mut rng) = ([0, 1].map(start), fastrand::Rng::with_seed(1));
    // By worker and quarter, the most that was seen between faults.
    let mut peaks = [[[0; 3]; 4]; 2];
    let (began, mut cuts, mut freezes, mut kills) = (Instant::now(), 0, 0, 0);

    while let quarter @ 0..4 = (4 * began.elapsed().as_secs() / seconds) as usize {
        for (worker, peaks) in workers.iter_mut().zip(&mut peaks) {
            let before = worker.acked();
            assert!(comes_true(|| worker.acked() > before + 10 * BURST.0), "work did not resume");
            let seen = peaks[quarter].iter_mut().zip(worker.resources());
            seen.for_each(|(peak, now)| *peak = now.max(*peak));
        }
        let (victim, outage) = (rng.usize(..2), (2 * MESSAGE_TIMEOUT).mul_f64(rng.f64()));
        match rng.u8(..3) {
            // Worker 0 lives through it all, and worker 1's last life through the second half.
            0 if quarter < 2 => {
                workers[1].signal("-KILL");
                thread::sleep(outage);
                (workers[1], kills) = (start(1), kills + 1);
            }
            1 => {
                workers[victim].signal("-STOP");
                thread::sleep(outage);
                workers[victim].signal("-CONT");
                freezes += 1;
            }
            _ => {
                relays[victim].cut();
                thread::sleep(outage);
                relays[victim].lead_to(&homes[victim]);
                cuts += 1;
            }
        }
    }

    let acked = workers.each_mut().map(Worker::acked);
    println!("{cuts} cuts, {freezes} freezes, {kills} kills; acked in the last lives: {acked:?}");
    println!("by worker and quarter, peaks of [KiB, threads, descriptors]: {peaks:?}");
    for (early, late) in [(peaks[0][1], peaks[0][3]), (peaks[1][2], peaks[1][3])] {
        let mut limits = [early[0] + MEMORY_SLACK_KIB, early[1], early[2]].into_iter().zip(late);
        assert!(limits.all(|(limit, late)| late <= limit), "from {early:?} to {late:?}");
    }
    workers.iter_mut().for_each(|worker| drop(worker.process.0.stdin.take()));
    for Worker { mut process, answers } in workers {
        let last_words: Vec<_> = answers.map(Result::unwrap).collect();
        assert!(process.0.wait().unwrap().success(), "{}", last_words.join("\n"));
    }
}
