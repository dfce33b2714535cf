//! A topic as a source of Trident batches.

mod reader;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use super::cluster::Cluster;
use super::config::require;
use super::metrics::lag_gauge;
use super::start::{Log, Reason, resume_offset};
use super::{KafkaConfig, KafkaError, Record, Scheme};
use crate::engine::base::Failure;
use crate::engine::component::{EmitError, Emitter};
use crate::trident::{Batch, PartitionedSpout, Readiness, ReplayableSpout};
use reader::Reader;

/// A batch ends with the record that takes it past this, in each partition.
const BATCH_BYTES: usize = 8 << 20;

/// A topic as a partitioned source. Wrap it in [`Opaque`](crate::trident::Opaque) or
/// [`Transactional`](crate::trident::Transactional).
///
/// Its positions are in the topology's store, so `force_from_start` and `max_offset_behind`, which
/// override stored progress, are refused. A transactional replay whose records the log no longer has ends
/// the run.
pub struct KafkaTopic<S> {
    cluster: Cluster,
    scheme: S,
    options: Options,
    /// The coordinator's view of the logs, and when it was taken.
    survey: Option<(Instant, BTreeMap<i32, Log>)>,
    readers: BTreeMap<i32, Reader>,
}

#[derive(Clone, Copy, Debug)]
struct Options {
    batch_records: u64,
    until_caught_up: bool,
    skips_bad_records: bool,
}

/// The offsets that a batch holds of one partition.
#[microburst_macros::tuple]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetRange {
    start: i64,
    end: i64,
    records: u64,
}

impl<S: Scheme + Clone + Send> KafkaTopic<S> {
    /// Checks the configuration, and contacts nothing yet. A batch takes 10,000 records of each partition.
    pub fn new(config: &KafkaConfig, scheme: S) -> Result<Self, KafkaError> {
        config.validate()?;
        require(
            !config.force_from_start && config.max_offset_behind.is_none(),
            "`force_from_start` and `max_offset_behind` do not apply to Trident",
        )?;
        let options =
            Options { batch_records: 10_000, until_caught_up: false, skips_bad_records: false };
        Ok(Self::unconnected(config, scheme, options))
    }

    fn unconnected(config: &KafkaConfig, scheme: S, options: Options) -> Self {
        let cluster = Cluster::new(config.clone(), None);
        Self { cluster, scheme, options, survey: None, readers: BTreeMap::new() }
    }

    /// The most records that a batch takes from each partition. It also stops after 8 MiB.
    #[must_use]
    pub fn batch_records(mut self, records: u64) -> Self {
        self.options.batch_records = records.max(1);
        self
    }

    /// Is exhausted once all that the topic held at the start has committed. Such a source does not wait
    /// for a topic or a broker that is missing at the start.
    #[must_use]
    pub fn until_caught_up(mut self) -> Self {
        self.options.until_caught_up = true;
        self
    }

    /// Logs a record that the scheme refuses, and goes on. Default: it ends the run.
    #[must_use]
    pub fn skip_bad_records(mut self) -> Self {
        self.options.skips_bad_records = true;
        self
    }

    fn logs(&mut self) -> Result<&BTreeMap<i32, Log>, Failure> {
        let (config, is_final) = (self.cluster.config(), self.options.until_caught_up);
        let survey = match self.survey.take() {
            Some(survey) if is_final || survey.0.elapsed() < config.fetch_max_wait => survey,
            _ => match survey(&self.cluster) {
                Ok(logs) => (Instant::now(), logs),
                Err(error) if is_final => return Err(Failure::fatal(error)),
                Err(error) => return Err(failure(error)),
            },
        };
        Ok(&self.survey.insert(survey).1)
    }

    /// Emits the records of `reader` up to `end`, or until `is_full` says so of their number and size.
    fn emit(
        &mut self,
        mut reader: Reader,
        end: i64,
        is_full: impl Fn(u64, usize) -> bool,
        out: &mut Emitter<S::Output>,
    ) -> Result<OffsetRange, Failure> {
        let (start, mut records, mut bytes) = (reader.next_offset(), 0, 0);
        reader.read(&self.cluster, end, |record| {
            records += 1;
            bytes += record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
            let decoded = self.scheme.decode(record, out);
            decoded.or_else(|failure| refuse(record, failure, self.options))?;
            Ok(!is_full(records, bytes))
        })?;
        let end = reader.next_offset();
        self.readers.insert(reader.partition(), reader);
        Ok(OffsetRange { start, end, records })
    }

    /// Names include the topic, so that one topic's offsets are never taken for another's.
    fn number(&self, name: &str) -> Result<i32, Failure> {
        let topic = &self.cluster.config().topic;
        let number = name.strip_prefix(topic).and_then(|rest| rest.strip_prefix(':')?.parse().ok());
        number.ok_or_else(|| {
            Failure::fatal(format!("an unfinished batch reads {name}, and the topic is `{topic}`"))
        })
    }

    fn log(&mut self, partition: i32) -> Result<Log, Failure> {
        if self.options.until_caught_up {
            // A replay can be the first to find that there is nothing to catch up with.
            self.logs()?;
        }
        let start = self.cluster.config().start_offset_time;
        let logs = self.cluster.logs(&[partition], start).inspect_err(|_| follow(&self.cluster));
        Ok(logs.map_err(failure)?.remove(0))
    }
}

fn survey(cluster: &Cluster) -> Result<BTreeMap<i32, Log>, KafkaError> {
    let config = cluster.config();
    let found = cluster.partitions().inspect_err(|_| follow(cluster))?;
    let partitions =
        config.hosts.fixed_partitions().map_or_else(|| found.keys().copied().collect(), Vec::from);
    if let Some(&partition) = partitions.iter().find(|it| !found.contains_key(it)) {
        return Err(KafkaError::MissingPartition { topic: config.topic.clone(), partition });
    }
    Ok(partitions
        .iter()
        .copied()
        .zip(cluster.logs(&partitions, config.start_offset_time)?)
        .collect())
}

/// The brokers may have moved. If that cannot be told either, the next failure asks again.
fn follow(cluster: &Cluster) {
    cluster.follow_brokers().ok();
}

fn failure(error: KafkaError) -> Failure {
    if error.is_transient() { Failure::new(error) } else { Failure::fatal(error) }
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

impl<S: Scheme + Clone + Send> PartitionedSpout for KafkaTopic<S> {
    type Output = S::Output;
    type Position = OffsetRange;

    fn partitions(&mut self) -> Result<Vec<String>, Failure> {
        let topic = self.cluster.config().topic.clone();
        Ok(self.logs()?.keys().map(|partition| format!("{topic}:{partition}")).collect())
    }

    fn is_ready(
        &mut self,
        name: &str,
        committed: Option<&OffsetRange>,
    ) -> Result<Readiness, Failure> {
        let partition = self.number(name)?;
        let end = self.logs()?.get(&partition).map(|log| log.offsets.end);
        Ok(match committed.zip(end) {
            Some((it, end)) if it.end >= end && self.options.until_caught_up => {
                Readiness::Exhausted
            }
            Some((it, end)) if it.end == end => {
                Readiness::AskAgainIn(self.cluster.config().fetch_max_wait)
            }
            // Even an empty first batch is worth having: it fixes where the partition starts.
            _ => Readiness::Ready,
        })
    }

    fn refresh_partitions(&mut self, _: &[String]) -> Result<(), Failure> {
        self.readers.clear();
        Ok(())
    }

    fn emit_new(
        &mut self,
        _: Batch,
        name: &str,
        previous: Option<&OffsetRange>,
        out: &mut Emitter<S::Output>,
    ) -> Result<OffsetRange, Failure> {
        let partition = self.number(name)?;
        let (log, mut start) = (self.log(partition)?, None);
        if let Some(&OffsetRange { end, .. }) = previous {
            let resumed =
                resume_offset(self.cluster.config(), partition, end, &log).map_err(failure)?;
            if resumed.reason != Reason::Resumed {
                tracing::warn!(
                    "offset {end} of {name} is not in the log: going on from {}",
                    resumed.offset
                );
            }
            start = Some(resumed.offset);
        }
        let (start, limit) = (start.unwrap_or(log.start), self.options.batch_records);
        let reader = Reader::at(partition, start, self.readers.remove(&partition));
        let is_full = |records, bytes| records >= limit || bytes >= BATCH_BYTES;
        let range = self.emit(reader, log.offsets.end, is_full, out)?;
        let lag = (log.offsets.end - range.end).max(0);
        lag_gauge(out.context(), &self.cluster.config().topic, partition).set(lag as f64);
        Ok(range)
    }
}

impl<S: Scheme + Clone + Send> ReplayableSpout for KafkaTopic<S> {
    fn emit_again(
        &mut self,
        batch: Batch,
        name: &str,
        range: &OffsetRange,
        out: &mut Emitter<S::Output>,
    ) -> Result<(), Failure> {
        if range.records == 0 {
            return Ok(());
        }
        let partition = self.number(name)?;
        let log = self.log(partition)?.offsets;
        let reader = Reader::at(partition, range.start, self.readers.remove(&partition));
        let is_in_log = log.start <= range.start && range.end <= log.end;
        if is_in_log && self.emit(reader, range.end, |_, _| false, out)? == *range {
            return Ok(());
        }
        Err(Failure::fatal(format!(
            "cannot replay {batch}: {name} no longer has all its records from offset {} to {}",
            range.start, range.end
        )))
    }
}

/// A clone has the same settings, and connections of its own.
impl<S: Scheme + Clone + Send> Clone for KafkaTopic<S> {
    fn clone(&self) -> Self {
        Self::unconnected(self.cluster.config(), self.scheme.clone(), self.options)
    }
}

impl<S> fmt::Debug for KafkaTopic<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KafkaTopic({}, {:?})", self.cluster.config().topic, self.options)
    }
}
