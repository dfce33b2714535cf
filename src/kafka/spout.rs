use super::client::closing_deadline;
use super::consumer::HeaderBuffer;
use super::ledger::{Attempt, Ledger};
use super::reader::{Event, Reader};
use super::{
    DEAD_LETTERS_WITH_HEADERS, KafkaError, KafkaMetrics, Scheme, SpoutConfig, ValuesScheme,
    dead_letter,
};
use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::{
    Component, EmitError, Emitter, FailReason, Next, Spout, SpoutEmitter, TaskContext,
};

/// The most records that one call of `next` emits.
const RECORDS_PER_CALL: usize = 32;

/// Reads a Kafka topic at least once, and keeps its place across crashes.
///
/// Its tasks share the topic's partitions between them. The [module](super) has an example.
pub struct KafkaSpout<S = ValuesScheme> {
    config: SpoutConfig,
    scheme: S,
    metrics: KafkaMetrics,
    ledger: Ledger,
    /// Present from `open` to `close`.
    reader: Option<Reader>,
    /// With `until_caught_up`: the ledger has been given every record.
    caught_up: bool,
}

impl_debug!(KafkaSpout<S> { config });

impl KafkaSpout {
    /// A spout that emits dynamic tuples, by the configuration's `scheme`.
    pub fn new(config: &SpoutConfig) -> Result<Self, KafkaError> {
        Self::with_scheme(config, config.kafka.scheme)
    }
}

impl<S: Scheme> KafkaSpout<S> {
    /// A spout that emits what `scheme` makes of each record. It contacts nothing until it is opened.
    pub fn with_scheme(config: &SpoutConfig, scheme: S) -> Result<Self, KafkaError> {
        config.validate()?;
        Ok(Self {
            config: config.clone(),
            scheme,
            metrics: KafkaMetrics::new(),
            ledger: Ledger::new(config.retry),
            reader: None,
            caught_up: false,
        })
    }

    /// Reports to `metrics`, which the spout's other tasks may share.
    #[must_use]
    pub fn with_metrics(mut self, metrics: &KafkaMetrics) -> Self {
        self.metrics = metrics.clone();
        self
    }

    #[inline]
    fn next_fresh(&mut self) -> Option<Attempt> {
        self.ledger.next_fresh().or_else(|| self.admit_more())
    }

    fn admit_more(&mut self) -> Option<Attempt> {
        loop {
            match self.reader.as_ref()?.try_next()? {
                Event::Fetched(batch) => self.ledger.admit(batch),
                Event::CaughtUp => self.caught_up = true,
            }
            self.release_memory();
            if let Some(attempt) = self.ledger.next_fresh() {
                return Some(attempt);
            }
        }
    }

    #[inline]
    fn release_memory(&mut self) {
        if let (freed @ 1.., Some(reader)) = (self.ledger.take_freed_bytes(), &self.reader) {
            reader.release(freed);
        }
    }

    fn emit_again(
        &mut self,
        attempt: Attempt,
        out: &mut SpoutEmitter<S::Output, Attempt>,
    ) -> Result<(), Failure> {
        let Some(given_up) = attempt.given_up() else { return self.decode(attempt, out) };
        let (record, mut root) =
            (self.ledger.record(&self.config.kafka.topic, &attempt), out.root());
        dead_letter::emit(record, given_up, &mut root.emitter())?;
        root.commit(attempt);
        Ok(())
    }

    #[inline]
    fn decode(
        &mut self,
        attempt: Attempt,
        out: &mut SpoutEmitter<S::Output, Attempt>,
    ) -> Result<(), Failure> {
        let record = self.ledger.record(&self.config.kafka.topic, &attempt);
        let mut root = out.root();
        if let Err(failure) = self.scheme.decode(record, &mut root.emitter()) {
            if !is_fault_of_record(&failure) {
                return Err(failure);
            }
            drop(root);
            self.ledger.reject(attempt, failure, out.now());
            return Ok(());
        }
        root.commit(attempt);
        Ok(())
    }

    /// With nothing to emit. A bounded read is done only when its progress is safe.
    fn rest(&mut self) -> Next {
        if let Some(due) = self.ledger.next_retry_at() {
            return Next::IdleUntil(due);
        }
        if !self.caught_up {
            return Next::Idle;
        }
        // `Done` has bolts flush the receipts they hold, and the spout is asked again on each verdict.
        if !self.ledger.is_settled() {
            return Next::Done;
        }
        self.update_state();
        if self.reader.as_ref().is_none_or(Reader::is_saved) { Next::Done } else { Next::Idle }
    }

    /// Publishes metrics, and has progress saved.
    fn update_state(&mut self) {
        let Some(reader) = &self.reader else { return };
        let standings = self.ledger.take_standings();
        for standing in &standings {
            self.metrics.update(standing.partition, |metrics| {
                metrics.completed_offset = standing.position.offset;
                metrics.emitted_offset = standing.emitted_offset;
                metrics.counts.add(standing.counts);
            });
        }
        reader.save(standings.iter().map(|it| (it.partition, it.position)).collect());
    }
}

impl<S: Scheme> Component for KafkaSpout<S> {
    type Output = S::Output;

    fn open(&mut self, context: &TaskContext) -> Result<(), Failure> {
        self.config.kafka.surprises().for_each(|surprise| self.metrics.warn(surprise));
        let streams = &context.run.graph.streams[context.component().streams.clone()];
        let headers = match streams.iter().any(|it| it.name == DEAD_LETTERS_WITH_HEADERS.name()) {
            true => HeaderBuffer::Wanted(Vec::new()),
            false => HeaderBuffer::for_scheme(&self.scheme),
        };
        let (config, metrics) = (self.config.clone(), self.metrics.clone());
        self.reader = Some(Reader::start(config, context.clone(), metrics, headers)?);
        Ok(())
    }

    fn wake(&mut self, _: &mut Emitter<S::Output>) -> Result<(), Failure> {
        let Some(reader) = &self.reader else { return Ok(()) };
        reader.check()?;
        if reader.take_update_due() {
            self.update_state();
        }
        Ok(())
    }

    fn close(&mut self, context: &TaskContext) -> Result<(), Failure> {
        self.update_state();
        let deadline = closing_deadline(context, self.config.kafka.socket_timeout);
        Ok(self.reader.take().map_or(Ok(()), |reader| reader.close(deadline))?)
    }
}

impl<S: Scheme> Spout for KafkaSpout<S> {
    type Id = Attempt;

    #[inline]
    fn next(&mut self, out: &mut SpoutEmitter<S::Output, Attempt>) -> Result<Next, Failure> {
        if let Some(attempt) = self.ledger.next_retry(out.now()) {
            return self.emit_again(attempt, out).map(|()| Next::Emitted);
        }
        for emitted in 0..RECORDS_PER_CALL {
            match self.next_fresh() {
                Some(attempt) => self.decode(attempt, out)?,
                None if emitted == 0 => return Ok(self.rest()),
                None => break,
            }
            if !out.has_room() {
                break;
            }
        }
        Ok(Next::Emitted)
    }

    #[inline]
    fn ack(&mut self, attempt: Attempt) {
        self.ledger.ack(attempt);
        self.release_memory();
    }

    fn fail(&mut self, attempt: Attempt, reason: FailReason) {
        let Some(now) = self.reader.as_ref().map(|reader| reader.task().now()) else { return };
        match reason {
            // It stays unsettled, so the next run reads it again.
            FailReason::Stopped => {}
            FailReason::Disconnected => self.ledger.replay(attempt, now),
            FailReason::TimedOut => self.ledger.fail(attempt, "it timed out", now),
            FailReason::Failed => self.ledger.fail(attempt, "a bolt failed it", now),
        }
    }

    fn fail_permanently(&mut self, attempt: Attempt, cause: &str) {
        if let Some(reader) = &self.reader {
            self.ledger.give_up(attempt, cause, reader.task().now());
        }
    }

    fn deactivate(&mut self) {
        self.update_state();
    }
}

/// A mistake in the topology would make dead letters of the whole topic, so it ends the run instead.
fn is_fault_of_record(failure: &Failure) -> bool {
    use EmitError::{SpillFull, TooLarge, Unserializable};
    let refusal = failure.cause().downcast_ref::<EmitError>();
    !failure.is_fatal()
        && refusal
            .is_none_or(|it| matches!(it, TooLarge { .. } | Unserializable(_) | SpillFull { .. }))
}
