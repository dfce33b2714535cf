//! The conversation with a `ShellBolt`, in which each side talks when it likes.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use super::exchange::Exchange;
use super::mirror::{self, Mirror};
use super::session::Session;
use super::setup::{MAX_PENDING, Setup};
use super::wire::{Delivery, Parsed, Reader};
use super::{ShellError, ShellLog, hosted};
use crate::engine::base::TaskId;
use crate::engine::component::{IntoComponent, TaskContext};
use crate::engine::runtime::Accepts;
use crate::engine::tuple::Values;
use crate::io::json;

/// So many messages wait behind the reader, and as many before the mirror. Beyond that, the pipe fills.
const BATCH: usize = 64;
/// Storm's own interval.
const HEARTBEAT: Duration = Duration::from_secs(1);

type Messages = Receiver<io::Result<Parsed<Delivery>>>;

pub(super) fn run<M, Kind: 'static>(
    setup: &Setup,
    input: Reader,
    output: &mut dyn Write,
    log: &ShellLog,
    factory: impl FnMut(&TaskContext) -> M + Send + 'static,
) -> Result<(), ShellError>
where
    M: IntoComponent<Component: Accepts<Values, Kind, Output = Values>>,
{
    let (exchange, mut mirror, context) =
        (Exchange::shared(log), Mirror::new(setup)?, &setup.context);
    let factory = hosted::factory::<M, Kind>(mirror.task(), &exchange, factory);
    let parallelism = mirror.parallelism();
    let bolt = mirror.builder.bolt(&context.component, parallelism, factory);
    let bolt = mirror::declare_streams(bolt, &context.outputs);
    mirror::inputs(context).fold(bolt, |bolt, stream| bolt.direct_grouping(&stream));

    let config = setup.engine_config().max_pending(MAX_PENDING);
    let session = Session::start(mirror.build(&exchange, false)?, config, &exchange, output)?;
    let waker = session.exchange().waker.clone().unwrap_or_else(|| Waker::noop().clone());
    let mut conversation = Conversation { session, is_quiet: true };
    let served = conversation.serve(&read_ahead(input, waker)?);
    conversation.session.end().and(served.map_err(ShellError::from))
}

/// The thread ends with the input, or at its first message after the run.
fn read_ahead(mut input: Reader, waker: Waker) -> io::Result<Messages> {
    let (sender, messages) = mpsc::sync_channel(BATCH);
    thread::Builder::new().name("multilang".into()).spawn(move || {
        while let Some(message) = input.next().transpose()
            && sender.send(message).is_ok()
        {
            waker.wake_by_ref();
        }
        drop(sender);
        waker.wake();
    })?;
    Ok(messages)
}

struct Conversation<'a> {
    session: Session<'a>,
    /// No tuple has come since the last heartbeat.
    is_quiet: bool,
}

impl Conversation<'_> {
    fn serve(&mut self, messages: &Messages) -> io::Result<()> {
        let mut unstepped = 0;
        while !self.session.is_finished() {
            let is_full = self.session.exchange().inputs.waiting() >= BATCH;
            if is_full || unstepped == BATCH {
                // Storm's heartbeats are stuck behind its tuples, and any message answers them.
                if is_full && self.session.silence() >= HEARTBEAT {
                    self.session.exchange().replies.sync();
                }
                self.session.step_or_park(if is_full { HEARTBEAT } else { Duration::ZERO })?;
                unstepped = 0;
                continue;
            }
            unstepped += 1;
            match messages.try_recv() {
                Ok(message) => self.take(message?)?,
                Err(TryRecvError::Empty) => {
                    self.session.step_or_park(Duration::MAX)?;
                    unstepped = 0;
                }
                Err(TryRecvError::Disconnected) => break,
            }
        }
        Ok(())
    }

    fn take(&mut self, message: Parsed<Delivery>) -> io::Result<()> {
        match message {
            Ok(Delivery { stream, .. }) if stream == "__heartbeat" => {
                self.session.settle()?;
                let is_quiet = std::mem::replace(&mut self.is_quiet, true);
                let exchange = &mut *self.session.exchange();
                // The spouts may be at their pending limit, waiting for the tuples that the bolt holds.
                if is_quiet && exchange.inputs.has_open() {
                    exchange.order(|orders| orders.flush = true);
                }
                exchange.replies.sync();
            }
            Ok(Delivery { stream, id, .. }) if stream == "__tick" => {
                self.session.settle()?;
                self.session.exchange().order(|orders| orders.ticks += 1);
                self.session.exchange().replies.ack(&id);
            }
            Ok(delivery) => {
                self.is_quiet = false;
                admit(delivery, &mut self.session.exchange());
                return Ok(());
            }
            // With no id to fail it by, it is left to time out.
            Err(cause) => {
                let replies = &mut self.session.exchange().replies;
                replies.error(format_args!("a message from Storm was skipped: {cause}"));
            }
        }
        self.session.settle()
    }
}

fn admit(Delivery { id, stream, task, tuple }: Delivery, exchange: &mut Exchange) {
    let values = tuple.into_iter().map(json::to_value).collect::<Result<_, _>>();
    let admitted = values.map_err(|error| error.to_string()).and_then(|values| {
        let push = |task| exchange.inputs.push(TaskId(task), &id, stream, Values(values));
        let is_source = u16::try_from(task).is_ok_and(push);
        is_source.then_some(()).ok_or_else(|| "that task is not a source of this one".into())
    });
    if let Err(cause) = admitted {
        exchange.replies.error(format_args!("a tuple from task {task} failed: {cause}"));
        exchange.replies.fail(&id);
    }
}
