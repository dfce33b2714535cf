use std::collections::BTreeSet;

/// The partitions of the task at `index` among `tasks`: every `tasks`-th in sorted order, as in Storm.
///
/// Kafka numbers new partitions after the old ones, so a task never loses one as the topic grows.
pub(crate) fn deal(
    partitions: impl IntoIterator<Item = i32>,
    index: usize,
    tasks: usize,
) -> Vec<i32> {
    assert!(index < tasks, "there is no task {index} among {tasks}");
    BTreeSet::from_iter(partitions).into_iter().skip(index).step_by(tasks).collect()
}

#[cfg(test)]
mod tests {
    use super::deal;

    #[test]
    fn partitions_are_dealt_like_cards() {
        for task in 0..64 {
            assert_eq!(deal(0..64, task as usize, 64), [task]);
        }
        for task in 0..8 {
            assert_eq!(deal(0..16, task as usize, 8), [task, task + 8]);
        }
        assert_eq!(deal([9, 2, 4, 2], 0, 2), [2, 9]);
    }

    #[test]
    fn a_surplus_task_gets_none() {
        assert_eq!((deal([0], 0, 2), deal([0], 1, 2)), (vec![0], vec![]));
    }

    #[test]
    #[should_panic(expected = "no task 2 among 2")]
    fn a_task_beyond_the_count_is_a_bug() {
        deal(0..4, 2, 2);
    }
}
