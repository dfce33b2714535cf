//! Lays out a worker: its executors, their tasks and its network, ready for their threads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crossbeam_utils::sync::{Parker, Unparker};

use super::executor::ExecutorSeed;
use super::rings::{Receivers, Rings};
use super::role::Factory;
use super::task::TaskSeed;
use crate::engine::base::TaskId;
use crate::engine::component::{TaskContext, TaskIdentity};
use crate::engine::flow::{Bell, LinkId, Outbox, TaskWaker};
use crate::engine::net::Network;
use crate::engine::plan::{Config, Cores, Graph, Idle, Placement, StartError};
use crate::engine::run::{Clock, RunState};

pub(crate) fn wire(
    graph: Arc<Graph>,
    factories: Vec<Factory>,
    config: Config,
    clock: Clock,
) -> Result<(Arc<RunState>, Vec<ExecutorSeed>), StartError> {
    config.validate()?;
    check_taps(&graph, &config)?;
    let cores = Cores::detect(&config)?;
    let placement = Placement::new(&graph, &config, cores.parallelism)?;
    let transport =
        config.cluster.as_ref().map(|cluster| cluster.open_transport(&config)).transpose()?;

    let parkers: Vec<Parker> = placement.executors.iter().map(|_| Parker::new()).collect();
    let bell = |(executor, parker): (usize, &Parker)| {
        let poll = transport.as_ref().filter(|_| placement.network == Some(executor));
        let unpark =
            Arc::new(Unpark { parker: parker.unparker().clone(), poll: poll.map(|it| it.waker()) });
        Arc::new(Bell::new(unpark.into(), placement.executors[executor].len()))
    };
    let bells: Vec<Arc<Bell>> = parkers.iter().enumerate().map(bell).collect();
    let run = Arc::new(RunState::new(graph, config, clock, cores, placement, bells.clone()));

    let mut rings = Rings::new(&run, &bells);
    let outboxes: Vec<Outbox> = (0..bells.len()).map(|executor| rings.outbox(executor)).collect();
    let start = |(cluster, context)| Network::start(&run, cluster, context, rings.network_wiring());
    let mut network = run.config.cluster.as_ref().zip(transport).map(start).transpose()?;

    let mut seeds = Vec::new();
    for (executor, (parker, mut outbox)) in parkers.into_iter().zip(outboxes).enumerate() {
        let (bell, tasks) = (&bells[executor], &run.placement.executors[executor]);
        let task_seed = |(slot, &id): (usize, &TaskId)| {
            let component = run.graph.position_of(id);
            let waker = TaskWaker::new(Arc::clone(bell), slot);
            let identity = TaskIdentity { id, component };
            let Receivers { subscribers, spouts } = &rings.receivers[component];
            TaskSeed {
                context: TaskContext::new(Arc::clone(&run), identity, Arc::clone(&waker).into()),
                waker,
                factory: factories[component].clone(),
                inlets: rings.inlets.remove(&id).unwrap_or_default(),
                links: register_writer(&mut outbox, subscribers),
                ack_links: register_writer(&mut outbox, spouts),
            }
        };
        let is_shared = executor < run.placement.shared;
        seeds.push(ExecutorSeed {
            name: match is_shared {
                true => format!("microburst-{executor}"),
                false => format!("microburst-t{}", tasks[0]),
            },
            core: run.cores.core_of(executor).filter(|_| is_shared),
            idle: if is_shared { run.cores.idle } else { Idle::Park },
            tasks: tasks.iter().enumerate().map(task_seed).collect(),
            network: network.take_if(|_| run.placement.network == Some(executor)),
            bell: Arc::clone(bell),
            parker,
            outbox,
        });
    }
    Ok((Arc::clone(&run), seeds))
}

fn check_taps(graph: &Graph, config: &Config) -> Result<(), StartError> {
    config.taps.iter().try_for_each(|tap| {
        let stream =
            graph.position(&tap.component).and_then(|it| graph.find_stream(it, &tap.stream));
        let cause = match stream {
            None => format!("it has no stream `{}` to tap", tap.stream),
            Some(stream) if graph.subscribers(stream).next().is_none() => {
                format!("its stream `{}` has no subscriber, so a tap would see nothing", tap.stream)
            }
            Some(_) => return Ok(()),
        };
        Err(StartError::Component { component: tap.component.clone(), cause })
    })
}

fn register_writer(outbox: &mut Outbox, tasks: &BTreeSet<TaskId>) -> Vec<LinkId> {
    let links: Vec<LinkId> = tasks.iter().filter_map(|&task| outbox.link_to(task)).collect();
    links.iter().for_each(|&link| outbox.add_writer(link));
    links
}

/// An executor with a network sleeps in its poll until that has closed, and on its parker afterwards.
struct Unpark {
    parker: Unparker,
    poll: Option<Waker>,
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.parker.unpark();
        self.poll.iter().for_each(Waker::wake_by_ref);
    }
}
