//! Threads, cores and idling.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use microburst::prelude::*;
use microburst::{Control, Idle};

use crate::support::*;

fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).collect()
}

/// Runs `look` in each task of a bolt.
fn observe<R: Send + 'static>(config: Config, tasks: usize, look: fn(&TaskContext) -> R) -> Vec<R> {
    let ((mut topology, source, _), seen) = (numbers(1), Log::default());
    let log = seen.clone();
    let bolt = move |_: Input<u64>, out: &mut Emitter<()>| {
        log.push((out.context().task_index(), look(out.context())));
        Ok(())
    };
    topology.bolt_fn("bolt", tasks, bolt).all_grouping(&source);
    topology.build().unwrap().run(config).unwrap();
    let mut seen = seen.take();
    seen.sort_by_key(|(task, _)| *task);
    seen.into_iter().map(|(_, found)| found).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn executors_are_pinned_within_the_allowed_cores() {
    let last = *allowed_cores().last().unwrap();
    assert_eq!(observe(Config::default().cores([last]), 2, |_| allowed_cores()), [[last]; 2]);
    assert_eq!(observe(Config::default().pin(false), 1, |_| allowed_cores()), [allowed_cores()]);

    let restricted = thread::spawn(move || {
        assert!(core_affinity::set_for_current(core_affinity::CoreId { id: last }));
        observe(Config::default(), 2, |_| allowed_cores())
    });
    assert_eq!(restricted.join().unwrap(), [[last]; 2]);
}

#[test]
#[cfg(target_os = "linux")]
fn helper_threads_do_not_inherit_a_pin() {
    let helper_and_own = |task: &TaskContext| {
        (task.unpinned(|| thread::spawn(allowed_cores)).join().unwrap(), allowed_cores().len())
    };
    assert_eq!(observe(Config::default(), 1, helper_and_own), [(allowed_cores(), 1)]);
}

#[test]
fn tasks_go_where_they_are_placed() {
    let config = Config::default().executors(3).place_on_executors("bolt", [2, 0]);
    let threads = observe(config, 3, |_| thread::current().name().unwrap().to_owned());
    assert_eq!(threads, ["microburst-2", "microburst-0", "microburst-2"]);
}

#[test]
fn a_blocked_dedicated_thread_holds_up_no_other_task() {
    let ((mut topology, source, verdicts), seen) = (numbers(100), Log::default());
    let (release, released) = mpsc::channel::<()>();
    let block = move |_, receipt: Receipt, _: &mut Emitter<u64>| {
        released.recv().ok();
        receipt.ack();
    };
    full_bolt(&mut topology, "blocking", block).all_grouping(&source).dedicated_thread();
    witness(&mut topology, "other", 1, &seen).all_grouping(&source);
    let running = topology.build().unwrap().start(Config::default().executors(1)).unwrap();
    seen.wait_for(100);
    drop(release);
    running.wait().unwrap();
    assert_eq!(verdicts.sorted(), all_acked(100));
}

#[test]
fn a_caller_steps_the_topology_on_its_own_thread() {
    let (mut topology, source, verdicts) = numbers(100);
    let caller = thread::current().id();
    let check = move |_: Input<u64>, _: &mut Emitter<()>| match thread::current().id() == caller {
        true => Ok(()),
        false => Err(Failure::fatal("on another thread")),
    };
    topology.bolt_fn("bolt", 2, check).shuffle_grouping(&source);
    let (running, mut stepper) =
        topology.build().unwrap().start_stepped(Config::default().executors(1)).unwrap();
    assert_eq!(running.metrics().of("source").emitted, 0);
    while !stepper.is_finished() {
        stepper.step_or_park(PATIENCE);
    }
    running.wait().unwrap();
    assert_eq!(verdicts.sorted(), all_acked(100));
}

#[test]
fn hundreds_of_tasks_share_two_executors() {
    let (mut topology, source, verdicts) = numbers(3000);
    let first =
        witness(&mut topology, "first", 150, &Log::default()).shuffle_grouping(&source).output();
    witness(&mut topology, "second", 150, &Log::default()).fields_grouping(&first, WholeTuple);
    topology.build().unwrap().run(Config::default().executors(2).idle(Idle::Park)).unwrap();
    assert_eq!(verdicts.sorted(), all_acked(3000));
}

#[test]
fn a_lone_tuple_and_its_ack_need_no_time_to_pass() {
    let (mut topology, source, verdicts) = scripted([7], 1, Style::StayingOpen);
    let first = witness(&mut topology, "first", 1, &Log::default()).all_grouping(&source).output();
    witness(&mut topology, "second", 1, &Log::default()).all_grouping(&first);
    let mut simulation = simulate(topology, Config::default().executors(3));
    simulation.step();
    simulation.step();
    assert_eq!(verdicts.take(), [(7, Verdict::Acked)]);
}

#[test]
fn a_tasks_output_does_not_wait_for_its_siblings_tick() {
    struct Ticker(Arc<OnceLock<Control>>, Log<bool>);

    impl Component for Ticker {
        type Output = u64;

        fn tick(&mut self, out: &mut Emitter<u64>) -> Result<(), Failure> {
            self.1.push(self.0.get().unwrap().metrics().of("sink").backlog_bytes > 0);
            Ok(out.emit(1)?)
        }
    }

    impl BasicBolt<u64> for Ticker {
        fn execute(&mut self, _: Input<u64>, _: &mut Emitter<u64>) -> Result<(), Failure> {
            Ok(())
        }
    }

    let (mut topology, source, _) = scripted::<u64>([], 1, Style::StayingOpen);
    let (control, saw_output) = (Arc::<OnceLock<Control>>::default(), Log::default());
    let (slot, log) = (control.clone(), saw_output.clone());
    let ticker = topology.bolt("ticker", 2, move |_| Ticker(slot.clone(), log.clone()));
    let ticks = ticker.tick_every(SECOND).shuffle_grouping(&source).output();
    witness(&mut topology, "sink", 1, &Log::default()).all_grouping(&ticks);
    let mut simulation = simulate(topology, Config::default());
    control.get_or_init(|| (*simulation).clone());
    simulation.advance(SECOND);
    assert_eq!(saw_output.take(), [false, true]);
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_executor_sleeps_until_it_is_needed() {
    for config in [Config::default(), Config::default().idle(Idle::Park)] {
        let mut topology = TopologyBuilder::new("test");
        let (feed, spout) = topology.feed::<u64>("feed", 1);
        let fed = spout.output();
        let name_thread = |_: Input<u64>, out: &mut Emitter<String>| {
            Ok(out.emit(std::fs::read_link("/proc/thread-self")?.to_str().unwrap())?)
        };
        let names = topology.bolt_fn("bolt", 1, name_thread).all_grouping(&fed).output();
        let output = topology.output("output", &names, 1);
        let running = topology.build().unwrap().start(config.executors(2)).unwrap();
        for _ in 0..20 {
            feed.send(0).unwrap();
            let status = format!("/proc/{}/status", output.recv().unwrap());
            let began = std::time::Instant::now();
            while !std::fs::read_to_string(&status).unwrap().contains("S (sleeping)") {
                assert!(began.elapsed() < PATIENCE, "the executor never slept");
                thread::yield_now();
            }
        }
        running.stop(PATIENCE).unwrap();
    }
}

/// Adds a bolt that logs its component, its task's index and its executor, and passes its input on.
fn locate<'a>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    tasks: usize,
    seen: &Log<(String, usize, String)>,
) -> microburst::Declarer<'a, impl BasicBolt<u64, Output = u64> + use<>> {
    let log = seen.clone();
    topology.bolt_fn(id, tasks, move |n: Input<u64>, out: &mut Emitter<u64>| {
        let (task, thread) = (out.context(), thread::current());
        let executor = thread.name().unwrap().trim_start_matches("microburst-");
        log.push((task.component_id().into(), task.task_index(), executor.into()));
        Ok(out.emit(n)?)
    })
}

/// The executor of each task that logged, by component and task.
fn executors_of(seen: &Log<(String, usize, String)>) -> String {
    let mut seen = seen.sorted();
    seen.dedup();
    seen.into_iter().map(|(_, _, executor)| executor).collect()
}

#[test]
fn a_chain_crosses_between_executors_as_seldom_as_their_loads_allow() {
    for (tasks, executors, expected) in
        [(1, 2, "0001111"), (1, 3, "0111222"), (2, 4, "01010123232323")]
    {
        let ((mut topology, mut stream, _), seen) =
            (scripted([0, 1], tasks, Style::Once), Log::default());
        for step in 0..7 {
            let bolt = locate(&mut topology, &format!("step {step}"), tasks, &seen);
            stream = bolt.identity_grouping(&stream).output();
        }
        topology.build().unwrap().run(Config::default().executors(executors)).unwrap();
        assert_eq!(executors_of(&seen), expected);
    }
}

#[test]
fn the_tasks_of_a_bolt_are_spread_over_all_executors_even_the_spouts() {
    for (tasks, executors, expected) in [(2, 2, "10"), (2, 3, "12"), (4, 3, "1201")] {
        let ((mut topology, source, _), seen) = (numbers(1), Log::default());
        locate(&mut topology, "bolt", tasks, &seen).all_grouping(&source);
        topology.build().unwrap().run(Config::default().executors(executors)).unwrap();
        assert_eq!(executors_of(&seen), expected);
    }
}

#[test]
fn handles_take_no_executor_from_the_bolts() {
    let (mut topology, seen) = (TopologyBuilder::new("test"), Log::default());
    let (feed, spout) = topology.feed::<u64>("feed", 1);
    let fed = spout.output();
    let passed = locate(&mut topology, "bolt", 3, &seen).all_grouping(&fed).output();
    let _output = topology.output("output", &passed, 3);
    feed.send(0).unwrap();
    feed.close();
    topology.build().unwrap().run(Config::default().executors(3)).unwrap();
    assert_eq!(executors_of(&seen), "012");
}

#[test]
#[cfg(target_os = "linux")]
fn a_named_core_outside_the_starting_threads_mask_is_tried() {
    let cores = allowed_cores();
    let (first, last) = (cores[0], cores[cores.len() - 1]);
    let restricted = thread::spawn(move || {
        assert!(core_affinity::set_for_current(core_affinity::CoreId { id: first }));
        (observe(Config::default().cores([last]), 1, |_| allowed_cores()), allowed_cores())
    });
    assert_eq!(restricted.join().unwrap(), (vec![vec![last]], vec![first]));

    for absent in [1023, usize::MAX] {
        let refusal = numbers(1).0.build().unwrap().start(Config::default().cores([absent]));
        let expected = format!("core {absent} is not among the allowed cores {cores:?}");
        assert_eq!(refusal.unwrap_err().to_string(), expected);
    }
}
