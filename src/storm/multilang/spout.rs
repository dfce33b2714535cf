//! The conversation with a `ShellSpout`, which listens only between a command and its `sync`.

use std::io::Write;

use super::exchange::Exchange;
use super::mirror::{self, Mirror};
use super::session::Session;
use super::setup::Setup;
use super::wire::{Command, Reader, Replies};
use super::{ShellError, ShellLog, hosted};
use crate::engine::component::{DetachedReceipt, IntoComponent, Spout, TaskContext};
use crate::engine::tuple::Values;

/// A command costs a round trip, so one `next` of Storm's is worth this many of ours.
const NEXTS_PER_COMMAND: u32 = 64;

pub(super) fn run<M: IntoComponent<Component: Spout<Output = Values>>>(
    setup: &Setup,
    mut input: Reader,
    output: &mut dyn Write,
    log: &ShellLog,
    factory: impl FnMut(&TaskContext) -> M + Send + 'static,
) -> Result<(), ShellError> {
    let (exchange, mut mirror, context) =
        (Exchange::shared(log), Mirror::new(setup)?, &setup.context);
    if let Some(input) = mirror::inputs(context).next() {
        let (own, source) = (&context.component, input.component());
        return Err(ShellError::Topology(format!("`{own}` is a bolt, which `{source}` feeds")));
    }
    let factory = hosted::factory::<M, ()>(mirror.task(), &exchange, factory);
    let parallelism = mirror.parallelism();
    let spout = mirror.builder.spout(&context.component, parallelism, factory);
    let spout = mirror::declare_streams(spout, &context.outputs);
    // Storm sends a shell spout no ticks.
    if let Some(interval) = setup.tick_interval() {
        spout.tick_every(interval);
    }

    let mut config = setup.engine_config().start_inactive();
    if let Some(limit) = setup.max_spout_pending() {
        config = config.max_pending(limit);
    }
    let mut session = Session::start(mirror.build(&exchange, true)?, config, &exchange, output)?;
    let served = serve(&mut session, &mut input);
    session.end()?;

    // The spout is done, but Storm's topologies have no end.
    let mut owes_sync = served?;
    while owes_sync {
        let mut replies = Replies::new(log);
        replies.sync();
        replies.write_to(output)?;
        owes_sync = next_command(&mut input)?.is_some();
    }
    Ok(())
}

/// Says whether the run ended during a command. That is left unanswered, so that Storm is still
/// listening if there is an error to tell.
fn serve(session: &mut Session, input: &mut Reader) -> Result<bool, ShellError> {
    while let Some(command) = next_command(input)? {
        match command {
            Command::Next => session.exchange().order(|orders| orders.nexts = NEXTS_PER_COMMAND),
            Command::Ack { id } => {
                session.exchange().in_flight.remove(&id).into_iter().for_each(DetachedReceipt::ack);
            }
            Command::Fail { id } => drop(session.exchange().in_flight.remove(&id)),
            Command::Activate => session.control().activate(),
            Command::Deactivate => session.control().deactivate(),
        }
        session.settle()?;
        if session.is_finished() {
            return Ok(true);
        }
        session.exchange().orders.nexts = 0;
        session.exchange().replies.sync();
        session.flush()?;
    }
    Ok(false)
}

fn next_command(input: &mut Reader) -> Result<Option<Command>, ShellError> {
    input.next()?.transpose().map_err(ShellError::Command)
}
