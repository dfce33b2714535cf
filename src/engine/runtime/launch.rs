//! Puts executors on threads.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::executor::ExecutorSeed;
use super::task::LONGEST_TURN;
use super::{Executor, Factory, Running, Stepper, wire};
use crate::engine::base::guard;
use crate::engine::plan::{Config, Cores, Graph, Problem, StartError};
use crate::engine::run::{Clock, RunState};

pub(crate) fn start(
    graph: Arc<Graph>,
    factories: Vec<Factory>,
    config: Config,
) -> Result<Running, StartError> {
    let (run, seeds) = wire(graph, factories, config, Clock::Real)?;
    spawn_all(run, seeds)
}

pub(crate) fn start_stepped(
    graph: Arc<Graph>,
    factories: Vec<Factory>,
    config: Config,
) -> Result<(Running, Stepper), StartError> {
    let (run, mut seeds) = wire(graph, factories, config, Clock::Real)?;
    let presence = Presence(Arc::clone(&run));
    let first = seeds.remove(0);
    let running = spawn_all(Arc::clone(&run), seeds)?;
    Ok((running, Stepper::new(Executor::open(first, run), presence)))
}

fn spawn_all(run: Arc<RunState>, seeds: Vec<ExecutorSeed>) -> Result<Running, StartError> {
    let presences: Vec<Presence> = seeds.iter().map(|_| Presence(Arc::clone(&run))).collect();
    let mut running = Running::new(run);
    for (seed, presence) in seeds.into_iter().zip(presences) {
        running.threads.push(spawn(seed, presence)?);
    }
    running.turn_timer = Some(spawn_turn_timer(Arc::clone(&running.run))?);
    Ok(running)
}

/// A bolt whose tuples have turned slow would otherwise spend a whole budget on them, while acks, metrics and heartbeats
/// wait. Reading the clock between tuples would cost a fast bolt more than its work does.
fn spawn_turn_timer(run: Arc<RunState>) -> Result<JoinHandle<()>, StartError> {
    let spawned = thread::Builder::new().name("microburst-turn".into()).spawn(move || {
        while !run.wait_for_executors(LONGEST_TURN) {
            run.interrupt_turns();
        }
    });
    spawned.map_err(StartError::Thread)
}

fn spawn(seed: ExecutorSeed, presence: Presence) -> Result<JoinHandle<()>, StartError> {
    let thread = thread::Builder::new().name(seed.name.clone());
    let spawned = thread.spawn(move || {
        let Presence(run) = &presence;
        let (core, idle) = (seed.core, seed.idle);
        // Components have guards of their own. This one is for a transport, a tap, or our own mistake.
        let outcome = guard(|| {
            let mut executor = Executor::open(seed, Arc::clone(run));
            core.into_iter().for_each(Cores::pin);
            executor.run(idle);
            Ok(())
        });
        if let Err(failure) = outcome {
            run.abort(Problem::Engine(format!("an executor {failure}")));
        }
    });
    spawned.map_err(StartError::Thread)
}

/// Counts an executor as live until it is dropped, however its thread ends or fails to start.
pub(super) struct Presence(pub(super) Arc<RunState>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.executor_left();
    }
}
