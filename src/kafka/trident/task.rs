//! What a task's clone of the source does: emit the partitions of its share.

use super::reader::{Outcome, Reader, Span};
use super::{BATCH_BYTES, KafkaTopic, OffsetRange, Options, failure, survey};
use crate::engine::base::Failure;
use crate::engine::component::{EmitError, Emitter};
use crate::kafka::client::close_in_background;
use crate::kafka::consumer::HeaderBuffer;
use crate::kafka::metrics::lag_gauge;
use crate::kafka::position::Position;
use crate::kafka::start::{Displacement, Log, Start, recover, resume};
use crate::kafka::{Record, Scheme};
use crate::trident::Batch;

impl<S: Scheme + Clone + Send> KafkaTopic<S> {
    pub(super) fn emit_next_range(
        &mut self,
        batch: Batch,
        name: &str,
        previous: Option<&OffsetRange>,
        out: &mut Emitter<S::Output>,
    ) -> Result<OffsetRange, Failure> {
        let partition = self.number(name)?;
        let mut log = self.log(batch, partition)?;
        let mut history = self.histories.get(name).map_err(failure)?.clone();
        history.rewind_to(batch.txid, previous);
        let mut from = log.at(log.start);
        if let Some(previous) = previous {
            let lineage = history.before(batch.txid).unwrap_or_default();
            let stored = Position { offset: previous.end, lineage };
            let start = resume(self.cluster.config(), partition, stored, &log);
            from = self.announce(partition, start.map_err(failure)?);
        }

        let (limit, mut records, mut has_moved) = (self.options.batch_records, 0, false);
        let is_full = |records, bytes| records >= limit || bytes >= BATCH_BYTES;
        let mut next = loop {
            let is_in_doubt = log.may_have_lost(from);
            if from.offset > log.high_watermark {
                // A client that is already connected could fetch before it has checked the epoch.
                self.close_reader();
            }
            let span = Span { partition, from, end: log.offsets.end, is_in_doubt };
            match self.emit(span, &mut records, is_full, out)? {
                Outcome::Reached(next) => break next,
                Outcome::Displaced(how) if records == 0 && !has_moved => {
                    self.batch_logs = None;
                    log = self.log(batch, partition)?;
                    let start = recover(self.cluster.config(), partition, from, how, &log);
                    (from, has_moved) = (self.announce(partition, start.map_err(failure)?), true);
                }
                Outcome::Displaced(_) => return Err(changed_while_read(name)),
            }
        };
        self.check_topic(partition, name, &log)?;

        if next.offset <= log.offsets.end {
            // The present leader has confirmed the position, so it need not be asked again.
            next.lineage.leader_epoch = next.lineage.leader_epoch.max(log.lineage.leader_epoch);
        }
        let range = OffsetRange { start: from.offset, end: next.offset, records };
        history.push(batch.txid, previous, &range, next.lineage);
        self.histories.put(name, history).map_err(failure)?;
        let lag = (log.high_watermark - range.end).max(0);
        lag_gauge(out.context(), &self.cluster.config().topic, partition).set(lag as f64);
        Ok(range)
    }

    pub(super) fn emit_range_again(
        &mut self,
        batch: Batch,
        name: &str,
        range: &OffsetRange,
        out: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        let partition = self.number(name)?;
        let log = self.log(batch, partition)?;
        let known = self.histories.get(name).map_err(failure)?.before(batch.txid + 1);
        let from = Position { offset: range.start, lineage: known.unwrap_or(log.lineage) };
        let is_in_log = log.offsets.start <= range.start && range.end <= log.high_watermark;
        let is_whole = if range.records == 0 {
            true
        } else if is_in_log && !from.lineage.is_of_another_topic_than(log.lineage) {
            let is_in_doubt = log.may_have_lost(from);
            let (span, mut records) = (Span { partition, from, end: range.end, is_in_doubt }, 0);
            match self.emit(span, &mut records, |_, _| false, out)? {
                // Records that a later leader took are not the ones that were read.
                Outcome::Reached(next) => {
                    records == range.records && !from.lineage.is_older_than(next.lineage)
                }
                Outcome::Displaced(Displacement::OutOfRange) => {
                    return Err(changed_while_read(name));
                }
                Outcome::Displaced(Displacement::Truncated { .. }) => false,
            }
        } else {
            false
        };
        if is_whole {
            return self.check_topic(partition, name, &log);
        }
        Err(Failure::fatal(format!(
            "cannot replay {batch}: {name} no longer has all its records from offset {} to {}",
            range.start, range.end
        )))
    }

    pub(super) fn close_reader(&mut self) {
        self.reader.take().into_iter().for_each(close_in_background);
    }

    /// Emits and counts the records of `span`, until `is_full` says so of their number and size.
    fn emit(
        &mut self,
        span: Span,
        records: &mut u64,
        is_full: impl Fn(u64, usize) -> bool,
        out: &mut Emitter<S::Output>,
    ) -> Result<Outcome, Failure> {
        if span.from.offset >= span.end && !span.is_in_doubt {
            return Ok(Outcome::Reached(span.from));
        }
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => {
                let headers = HeaderBuffer::for_scheme(&self.scheme);
                none.insert(Reader::new(&self.cluster, self.share.len(), headers).map_err(failure)?)
            }
        };
        let mut bytes = 0;
        let outcome = reader.read(self.cluster.config(), span, |record| {
            let parts = [record.key, record.value, record.headers.map(|it| it.as_bytes())];
            bytes += parts.into_iter().flatten().map(<[u8]>::len).sum::<usize>();
            *records += 1;
            let decoded = self.scheme.decode(record, out);
            decoded.or_else(|failure| refuse(record, failure, self.options))?;
            Ok(!is_full(*records, bytes))
        });
        if !matches!(outcome, Ok(Outcome::Reached(_))) {
            self.close_reader();
        }
        outcome
    }

    /// The partition's log as this attempt at the batch found it. One survey covers the task's share.
    fn log(&mut self, batch: Batch, partition: i32) -> Result<Log, Failure> {
        let surveyed = self.batch_logs.as_ref().filter(|(surveyed, _)| *surveyed == batch);
        if let Some(log) = surveyed.and_then(|(_, logs)| logs.get(&partition)) {
            return Ok(log.clone());
        }
        if self.options.until_caught_up {
            // A replay can be the first to find that there is nothing to catch up with.
            self.logs()?;
        }
        let asked = if self.share.contains(&partition) { &self.share[..] } else { &[partition] };
        let logs = survey(&self.cluster, Some(asked)).map_err(failure)?;
        Ok(self.batch_logs.insert((batch, logs)).1[&partition].clone())
    }

    /// After the share's last partition, fails the batch if the topic was made anew meanwhile: librdkafka
    /// would have read on in the new one, and the next batch would read the same records again.
    fn check_topic(&self, partition: i32, name: &str, log: &Log) -> Result<(), Failure> {
        let is_last = self.share.last().is_none_or(|&last| last == partition);
        if is_last && self.cluster.topic_id().map_err(failure)? != log.lineage.topic_id {
            return Err(changed_while_read(name));
        }
        Ok(())
    }

    fn announce(&self, partition: i32, start: Start) -> Position {
        if let Some(warning) = start.warning(&self.cluster.config().topic, partition) {
            tracing::warn!("{warning}");
        }
        start.position
    }
}

/// The replay looks at the log again.
fn changed_while_read(name: &str) -> Failure {
    Failure::new(format!("the log of {name} changed while it was read"))
}

#[cold]
fn refuse(record: Record, failure: Failure, options: Options) -> Result<(), Failure> {
    let Record { topic, partition, offset, .. } = record;
    let place = format!("offset {offset} of partition {partition} of `{topic}`");
    match failure.cause().downcast_ref() {
        Some(EmitError::SpillFull { .. }) => Err(failure),
        _ if failure.is_fatal() || !options.skips_bad_records => {
            Err(Failure::fatal(format!("{place}: {failure}")))
        }
        _ => {
            tracing::warn!("skipping {place}: {failure}");
            Ok(())
        }
    }
}
