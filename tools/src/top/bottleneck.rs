//! Finds the task that sets a topology's pace.
//!
//! Back-pressure fills every queue upstream of a slow task, and holds back every task there. So the slow
//! one is the task that has a queue and is not held back itself.

use std::collections::BTreeMap;

use super::load::Load;
use super::page::TaskKey;

/// A quarter of the smallest ring.
const QUEUE_BYTES: f64 = 1024.0;
/// A task that is held back for this share of its time is outrunning another.
const HELD: f64 = 0.1;
/// A component whose queued tasks use less of a thread than this is waiting for something.
const WORKING: f64 = 0.25;
const SATURATED: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Busy,
    /// Busy, while its component's other tasks get less than half as many tuples.
    Skewed,
    /// Other tasks take more of its thread than it gets.
    Crowded {
        thread_busy: f64,
    },
    /// Paused, stuck in a call, or behind another task on its thread.
    Waiting,
}

type Task<'a> = (&'a TaskKey, &'a Load);

pub(super) fn find(tasks: &BTreeMap<TaskKey, Load>) -> Option<(&TaskKey, Cause)> {
    let behind = tasks.iter().filter(|(_, it)| {
        !it.is_spout && it.standing_backlog_bytes >= QUEUE_BYTES && it.held < HELD
    });
    // Tasks that share a thread can each have only a little of it.
    let work = busy_by(behind.clone(), component);
    let working = behind.clone().filter(|&task| work[&component(task)] >= WORKING);
    let working = greatest(working, |it| it.busy);
    if let (None, Some((key, _))) = (working, greatest(behind, |it| it.standing_backlog_bytes)) {
        return Some((key, Cause::Waiting));
    }

    let slow = working.or_else(|| on_saturated_thread(tasks))?;
    let siblings = tasks.iter().filter(|&it| it.0 != slow.0 && component(it) == component(slow));
    let next = greatest(siblings, |it| it.executed);
    let is_skewed = next.is_some_and(|(_, next)| next.executed < slow.1.executed / 2.0);
    let cause = match busy_by(tasks.iter(), thread)[&thread(slow)] {
        _ if is_skewed => Cause::Skewed,
        thread_busy if thread_busy > 2.0 * slow.1.busy => Cause::Crowded { thread_busy },
        _ => Cause::Busy,
    };
    Some((slow.0, cause))
}

/// With few messages in flight no queue builds up, and a spout never has one. Then the limit is a thread
/// with no time to spare, and the blame goes to the component that takes the most of such threads.
fn on_saturated_thread(tasks: &BTreeMap<TaskKey, Load>) -> Option<Task<'_>> {
    let threads = busy_by(tasks.iter(), thread);
    let suspects = tasks.iter().filter(|&task| threads[&thread(task)] >= SATURATED);
    let work = busy_by(suspects.clone(), component);
    let (heaviest, _) = work.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    greatest(suspects.filter(|&task| component(task) == heaviest), |it| it.busy)
}

fn busy_by<'a, K: Ord>(
    tasks: impl Iterator<Item = Task<'a>>,
    key: fn(Task<'a>) -> K,
) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    tasks.for_each(|task| *sums.entry(key(task)).or_default() += task.1.busy);
    sums
}

fn thread<'a>(((topology, _), load): Task<'a>) -> (&'a str, (usize, usize)) {
    (topology, load.thread)
}

fn component<'a>(((topology, _), load): Task<'a>) -> (&'a str, &'a str) {
    (topology, &load.component)
}

fn greatest<'a>(
    tasks: impl Iterator<Item = Task<'a>>,
    measure: fn(&Load) -> f64,
) -> Option<Task<'a>> {
    tasks.max_by(|a, b| measure(a.1).total_cmp(&measure(b.1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: f64 = 131_072.0;

    /// Each task is its component, its shares busy and held, and its queue. The first is a spout's.
    /// Those of component `shared` have one thread between them, and the others one each.
    fn verdict(tasks: &[(&str, f64, f64, f64)]) -> Option<(u16, Cause)> {
        let tasks = (1..).zip(tasks).map(|(task, &(id, busy, held, standing_backlog_bytes))| {
            let (component, is_spout, executed) = (id.into(), task == 1, busy * 1000.0);
            let load = Load {
                component,
                is_spout,
                thread: (0, if id == "shared" { 0 } else { task.into() }),
                executed,
                busy,
                held,
                standing_backlog_bytes,
                ..Load::default()
            };
            ((String::new(), task), load)
        });
        find(&tasks.collect()).map(|(key, cause)| (key.1, cause))
    }

    #[test]
    fn the_end_of_the_back_pressure_is_blamed_and_not_its_victims() {
        let (spout, victim) = (("s", 0.1, 0.9, 0.0), ("a", 0.6, 0.4, FULL));
        assert_eq!(verdict(&[spout, victim, ("b", 0.5, 0.0, FULL)]), Some((3, Cause::Busy)));
        assert_eq!(verdict(&[spout, victim, ("b", 0.0, 0.0, FULL)]), Some((3, Cause::Waiting)));
        // It shares its thread with the slow one.
        let neighbour = ("c", 0.01, 0.0, 2.0 * FULL);
        assert_eq!(verdict(&[spout, ("b", 0.9, 0.0, FULL), neighbour]), Some((2, Cause::Busy)));
    }

    #[test]
    fn many_tasks_on_one_thread_are_busy_though_each_has_little_of_it() {
        for queue in [FULL, 0.0] {
            let mut tasks = vec![("s", 0.4, 0.0, 0.0)];
            tasks.extend([("shared", 0.125, 0.0, queue); 8]);
            assert_eq!(verdict(&tasks), Some((9, Cause::Crowded { thread_busy: 1.0 })));
        }
        assert_eq!(verdict(&[("a", 0.125, 0.0, 0.0); 8]), None);
    }

    #[test]
    fn without_queues_only_a_saturated_task_is_blamed() {
        assert_eq!(verdict(&[("s", 0.3, 0.0, FULL), ("a", 0.6, 0.0, 16.0)]), None);
        assert_eq!(verdict(&[("s", 0.9, 0.0, 0.0), ("a", 0.6, 0.0, 0.0)]), Some((1, Cause::Busy)));
        assert_eq!(verdict(&[]), None);
    }

    #[test]
    fn a_hot_task_is_told_from_a_slow_component() {
        let (spout, hot) = (("s", 0.1, 0.9, 0.0), ("a", 1.0, 0.0, FULL));
        assert_eq!(verdict(&[spout, hot, ("a", 0.2, 0.0, 0.0)]), Some((2, Cause::Skewed)));
        assert_eq!(verdict(&[spout, hot, ("a", 0.9, 0.0, 0.0)]), Some((2, Cause::Busy)));
    }
}
