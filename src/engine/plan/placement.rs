//! Which worker and which executor runs each task. Every worker works out the same workers.

use std::collections::{BTreeMap, BTreeSet};

use super::{ComponentInfo, Config, Graph, StartError};
use crate::engine::base::TaskId;
use crate::engine::tuple::{Key, KeyHasher};

/// With this many cores, the network gets an executor of its own.
const CORES_FOR_NETWORK: usize = 4;

pub(crate) struct Placement {
    workers: BTreeMap<TaskId, usize>,
    /// This worker's tasks, by executor and slot. The shared executors come first.
    pub(crate) executors: Vec<Vec<TaskId>>,
    /// The tasks that share their executor with another of their component.
    pub(crate) with_siblings: BTreeSet<TaskId>,
    /// The executors after this many are dedicated threads.
    pub(crate) shared: usize,
    /// The executor that drives the network, if there is one.
    pub(crate) network: Option<usize>,
}

impl Placement {
    pub(crate) fn new(graph: &Graph, config: &Config, cores: usize) -> Result<Self, StartError> {
        let components = || graph.upstream_first.iter().map(|&index| &graph.components[index]);
        let mut dealer =
            Dealer::new(graph, &config.worker_placement, "worker", config.worker_count())?;
        let mut workers = BTreeMap::new();
        for component in components() {
            let fixed = component.options.serves_host.then_some(0);
            for (nth, &task) in component.tasks.iter().enumerate() {
                workers.insert(task, dealer.deal(component, nth, fixed));
            }
        }

        let local = |component: &ComponentInfo| -> Vec<TaskId> {
            component
                .tasks
                .iter()
                .copied()
                .filter(|task| workers[task] == config.worker_index())
                .collect()
        };
        let (dedicated, sharing): (Vec<_>, Vec<_>) =
            components().partition(|it| it.options.dedicated_thread);
        let has_network = config.cluster.is_some();
        let spare_core = has_network && config.executors.is_none() && cores >= CORES_FOR_NETWORK;
        let task_count: usize = sharing.iter().map(|component| local(component).len()).sum();
        let available = config.executors.unwrap_or(cores - usize::from(spare_core));
        let is_overridden = !config.executor_placement.is_empty() || config.executors.is_some();
        let count = if is_overridden { available } else { available.min(task_count).max(1) };

        let mut dealer = Dealer::new(graph, &config.executor_placement, "executor", count)?;
        let mut executors = vec![Vec::new(); count + usize::from(spare_core)];
        for component in sharing {
            for (nth, task) in local(component).into_iter().enumerate() {
                executors[dealer.deal(component, nth, None)].push(task);
            }
        }
        let shared = executors.len();
        executors.extend(dedicated.into_iter().flat_map(local).map(|task| vec![task]));
        let are_siblings =
            |pair: &&[TaskId]| graph.position_of(pair[0]) == graph.position_of(pair[1]);
        let pairs = executors.iter().flat_map(|tasks| tasks.windows(2));
        let with_siblings = pairs.filter(are_siblings).flatten().copied().collect();
        Ok(Self {
            workers,
            executors,
            with_siblings,
            shared,
            network: has_network.then_some(shared - 1),
        })
    }

    pub(crate) fn worker_of(&self, task: TaskId) -> usize {
        self.workers[&task]
    }

    pub(crate) fn local_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.executors.iter().flatten().copied()
    }

    /// Mixes in what all workers must agree on.
    pub(crate) fn hash(&self, hasher: &mut KeyHasher) {
        self.workers.values().for_each(|&worker| (worker as u64).hash_key(hasher));
    }
}

/// Deals each task to the place that has the least so far, except where the user has named a component's places.
struct Dealer<'a> {
    overrides: &'a BTreeMap<String, Vec<usize>>,
    loads: Vec<usize>,
}

impl<'a> Dealer<'a> {
    fn new(
        graph: &Graph,
        overrides: &'a BTreeMap<String, Vec<usize>>,
        place: &str,
        count: usize,
    ) -> Result<Self, StartError> {
        for (component, places) in overrides {
            let cause = match places.iter().max() {
                _ if graph.position(component).is_none() => "there is no such component".into(),
                None => format!("it is placed on no {place}"),
                Some(last) if *last >= count => format!("there is no {place} {last}, only {count}"),
                Some(_) => continue,
            };
            return Err(StartError::Component { component: component.clone(), cause });
        }
        Ok(Self { overrides, loads: vec![0; count] })
    }

    fn deal(&mut self, component: &ComponentInfo, nth: usize, default: Option<usize>) -> usize {
        let chosen = self.overrides.get(&component.id).map(|places| places[nth % places.len()]);
        let lightest = (0..self.loads.len()).min_by_key(|&place| self.loads[place]);
        let place = chosen.or(default).or(lightest).unwrap_or_default();
        // A spout task also does the acking for all its trees.
        self.loads[place] += if component.is_spout { 2 } else { 1 };
        place
    }
}
