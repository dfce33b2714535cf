//! Which rings a worker has: one from each executor to every task that it sends to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::base::TaskId;
use crate::engine::flow::{Bell, Inlet, Outbox, Receiver, RingBudget};
use crate::engine::net::NetworkWiring;
use crate::engine::plan::Graph;
use crate::engine::run::RunState;

/// The components that a component's tasks send to.
#[derive(Clone, Default)]
pub(super) struct Receivers {
    pub(super) subscribers: BTreeSet<usize>,
    /// The spouts upstream, which get its acks.
    pub(super) spouts: BTreeSet<usize>,
}

fn receivers(graph: &Graph, acks: bool) -> Vec<Receivers> {
    let mut all = vec![Receivers::default(); graph.components.len()];
    for &bolt in &graph.upstream_first {
        for source in graph.sources(bolt) {
            all[source].subscribers.insert(bolt);
            let spouts = match &graph.components[source] {
                spout if spout.is_spout && acks => BTreeSet::from([source]),
                _ => all[source].spouts.clone(),
            };
            all[bolt].spouts.extend(spouts);
        }
    }
    all
}

/// The tasks that any of `senders` sends to.
fn targets(
    run: &RunState,
    receivers: &[Receivers],
    senders: impl Iterator<Item = TaskId>,
) -> BTreeSet<TaskId> {
    let components: BTreeSet<usize> = senders.map(|task| run.graph.position_of(task)).collect();
    let receivers = components.into_iter().map(|component| &receivers[component]);
    let receivers: BTreeSet<&usize> =
        receivers.flat_map(|it| it.subscribers.iter().chain(&it.spouts)).collect();
    receivers.into_iter().flat_map(|&it| &run.graph.components[it].tasks).copied().collect()
}

/// Makes the rings, and keeps their receiving ends until their tasks claim them.
pub(super) struct Rings<'a> {
    run: &'a RunState,
    bells: &'a [Arc<Bell>],
    pub(super) receivers: Vec<Receivers>,
    budget: Arc<RingBudget>,
    /// The executor and slot of each local task.
    homes: BTreeMap<TaskId, (usize, usize)>,
    pub(super) inlets: BTreeMap<TaskId, Vec<Inlet>>,
}

impl<'a> Rings<'a> {
    pub(super) fn new(run: &'a RunState, bells: &'a [Arc<Bell>]) -> Self {
        let homes = run.placement.executors.iter().enumerate().flat_map(|(executor, tasks)| {
            tasks.iter().enumerate().map(move |(slot, &task)| (task, (executor, slot)))
        });
        let (homes, receivers): (BTreeMap<_, _>, _) =
            (homes.collect(), receivers(&run.graph, run.config.acks));
        let from_network = if run.placement.network.is_some() { homes.len() } else { 0 };
        let from_executors = run
            .placement
            .executors
            .iter()
            .map(|tasks| targets(run, &receivers, tasks.iter().copied()).len());
        let rings = from_executors.sum::<usize>() + from_network;
        let budget = RingBudget::new(
            run.config.ring_budget_bytes.saturating_mul(bells.len()),
            rings,
            run.config.ring_bytes,
        );
        Self { run, bells, receivers, budget, homes, inlets: BTreeMap::new() }
    }

    pub(super) fn outbox(&mut self, executor: usize) -> Outbox {
        let targets = targets(
            self.run,
            &self.receivers,
            self.run.placement.executors[executor].iter().copied(),
        );
        self.connect(executor, targets)
    }

    /// A remote task's rings end at the network, which looks at them in every step and needs no slot.
    fn connect(&mut self, executor: usize, targets: BTreeSet<TaskId>) -> Outbox {
        let mut outbox = Outbox::new(Arc::clone(&self.bells[executor]));
        let network = self.run.placement.network.unwrap_or_default();
        for task in targets {
            let (executor, slot) =
                self.homes.get(&task).map_or((network, None), |&(it, slot)| (it, Some(slot)));
            let inlet = outbox.connect(
                Receiver { task, executor, slot },
                &self.bells[executor],
                &self.budget,
            );
            self.inlets.entry(task).or_default().push(inlet);
        }
        outbox
    }

    pub(super) fn network_wiring(&mut self) -> NetworkWiring {
        let RunState { graph, config, placement, .. } = self.run;
        let all_tasks = || graph.components.iter().flat_map(|component| &component.tasks).copied();
        let is_bolt = |&task: &TaskId| !graph.component_of(task).is_spout;
        let local_bolts = || placement.local_tasks().filter(is_bolt);
        let (admits_guests, has_idle_spouts) =
            config.cluster.as_ref().map_or((false, false), |it| (it.admit_guests, it.idle_spouts));

        // With idle spouts, a guest of any worker may stand in for any task, so each worker feeds every bolt.
        let fed_by = |worker: usize| -> Vec<TaskId> {
            if worker == config.worker_index() {
                return Vec::new();
            }
            let senders = all_tasks().filter(|&task| placement.worker_of(task) == worker);
            let mut fed = targets(self.run, &self.receivers, senders);
            fed.extend(local_bolts().filter(|_| has_idle_spouts));
            fed.into_iter().filter(|&task| self.run.is_local(task)).collect()
        };
        let fed_by_worker: Vec<Vec<TaskId>> = (0..config.worker_count()).map(fed_by).collect();
        let fed_by_guests: Vec<TaskId> = match has_idle_spouts {
            true => all_tasks().filter(is_bolt).collect(),
            false => local_bolts().filter(|_| admits_guests).collect(),
        };

        let targets = fed_by_worker.iter().flatten().chain(&fed_by_guests).copied().collect();
        let outbox = self.connect(placement.network.unwrap_or_default(), targets);
        let is_local = |(task, _): &(TaskId, Vec<Inlet>)| self.run.is_local(*task);
        let outgoing;
        (self.inlets, outgoing) = std::mem::take(&mut self.inlets).into_iter().partition(is_local);
        NetworkWiring { outbox, outgoing, fed_by_worker, fed_by_guests }
    }
}
