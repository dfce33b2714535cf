//! Turns the declared operations into a topology of the engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{COMMITS, SUCCESSES, Start};
use super::graph::{DeclaredState, Graph, SpoutNode, Wiring};
use super::master::{Group, Master, Settings};
use super::{Guarantee, SpoutContext, TridentError, progress};
use crate::engine::base::Failure;
use crate::engine::component::TaskContext;
use crate::engine::plan::{Config, Report, RunError, StartError, StreamId};
use crate::engine::runtime::Running;
use crate::engine::topology::{Topology, TopologyBuilder};
use crate::io::store::{MemoryStore, Store};

/// A checked Trident topology, ready to run.
#[derive(Debug)]
pub struct TridentTopology {
    topology: Topology,
    guarantees: BTreeMap<String, Guarantee>,
    local: Vec<String>,
}

impl TridentTopology {
    /// What each state gives, by its name.
    pub fn guarantees(&self) -> &BTreeMap<String, Guarantee> {
        &self.guarantees
    }

    /// The spouts and bolts that it consists of, to draw them or to look up their ids.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Runs until every spout is exhausted and every batch has committed.
    pub fn run(self, config: Config) -> Result<Report, RunError> {
        self.start(config)?.wait()
    }

    /// Starts it and returns at once. Draining it commits the batches in flight, and starts no others.
    pub fn start(self, config: Config) -> Result<Running, StartError> {
        let (topology, config) = self.into_parts(config);
        topology.start(config)
    }

    /// The engine's topology, and `config` with what lives in one process placed on worker 0.
    pub fn into_parts(self, config: Config) -> (Topology, Config) {
        let config = self.local.iter().fold(config, |config, id| config.place_on_workers(id, [0]));
        (self.topology, config)
    }
}

/// The master's stream that starts the batches of a spout.
pub(super) fn start_stream(spout: &str) -> String {
    format!("batch-{spout}")
}

pub(super) fn assemble(mut graph: Graph) -> Result<TridentTopology, TridentError> {
    if graph.settings.max_in_flight == 0 {
        graph.refuse("max_in_flight must be above 0");
    }
    if graph.settings.batch_interval > Duration::from_secs(24 * 60 * 60) {
        graph.refuse("batch_interval must be at most a day");
    }
    let Graph { name, mut engine, nodes, states, store, settings, required, mut local, misuse } =
        graph;
    misuse.map_or(Ok(()), Err)?;
    let guarantees = states.iter().map(|state| guarantee(state, required));
    let guarantees = guarantees.collect::<Result<_, _>>()?;

    let store_may_block = store.is_some();
    let store = store.unwrap_or_else(|| Arc::new(MemoryStore::new()));
    let store_is_local = store.local_place().is_some();
    let masters: Vec<_> = nodes.iter().map(|it| format!("{}-master", nodes[it.group].id)).collect();
    let mut groups = BTreeMap::<_, (Group, Vec<_>)>::new();
    for DeclaredState { name, kind, upstream, .. } in states {
        groups.entry(&masters[upstream]).or_default().0.states.push((name, kind));
    }
    for (node, master) in nodes.into_iter().zip(&masters) {
        let (id, has_subscribers) = (&node.id, node.has_subscribers);
        let wiring = Wiring { id, master, has_subscribers, store: &store, store_may_block };
        (node.declare)(&mut engine, &wiring);
        if let Some((spout, kind)) = node.spout.zip(node.kind) {
            local.extend(store_is_local.then(|| node.id.clone()));
            let (group, spouts) = groups.entry(master).or_default();
            group.spouts.push((node.id.clone(), kind));
            spouts.push((node.id, spout));
        }
    }
    for (id, (group, spouts)) in groups {
        if store_is_local || spouts.iter().any(|(_, spout)| spout.needs.is_local) {
            local.push(id.clone());
        }
        let may_block = store_may_block || spouts.iter().any(|(_, spout)| spout.needs.may_block);
        declare_master(&mut engine, id, (group, spouts), (Arc::clone(&store), settings), may_block);
    }
    let topology = engine.build()?;
    progress::adopt(&*store, &name)?;
    Ok(TridentTopology { topology, guarantees, local })
}

fn guarantee(
    &DeclaredState { ref name, kind, input, .. }: &DeclaredState,
    required: Guarantee,
) -> Result<(String, Guarantee), TridentError> {
    match Guarantee::of(input, kind) {
        given if given >= required => Ok((name.clone(), given)),
        _ => Err(TridentError::Guarantee { state: name.clone(), kind, input, required }),
    }
}

fn declare_master(
    engine: &mut TopologyBuilder,
    id: &str,
    (group, spouts): (Group, Vec<(String, SpoutNode)>),
    (store, settings): (Arc<dyn Store>, Settings),
    may_block: bool,
) {
    let streams: Vec<_> = spouts.iter().map(|(name, _)| start_stream(name)).collect();
    let mut master = engine.spout(id, 1, move |task: &TaskContext| {
        task.check_store(&*store)?;
        let members = spouts.iter().map(|(name, spout)| {
            let coordinator = (spout.open_coordinator)(&SpoutContext::new(task, &store, name))?;
            Ok((start_stream(name), coordinator))
        });
        let members = members.collect::<Result<_, Failure>>()?;
        Master::new(&group, members, Arc::clone(&store), settings, task)
    });
    master.stream(COMMITS);
    master.stream(SUCCESSES);
    streams.iter().for_each(|name| drop(master.stream(StreamId::<Start>::new(name))));
    if may_block {
        master.dedicated_thread();
    }
}
