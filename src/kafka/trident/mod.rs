//! A topic as a source of Trident batches.

mod history;
mod reader;
mod task;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use super::client::close_in_background;
use super::cluster::Cluster;
use super::config::require;
use super::position::{Lineage, Position};
use super::start::Log;
use super::{KafkaConfig, KafkaError, Scheme};
use crate::engine::base::Failure;
use crate::engine::component::Emitter;
use crate::trident::{Batch, PartitionedSpout, Readiness, ReplayableSpout, SpoutContext};
use history::Histories;
use reader::Reader;

type Logs = BTreeMap<i32, Log>;

/// A batch ends with the record that takes it past this, in each partition.
const BATCH_BYTES: usize = 8 << 20;

/// A topic as a partitioned source. Wrap it in [`Opaque`](crate::trident::Opaque) or
/// [`Transactional`](crate::trident::Transactional).
///
/// Its positions are in the topology's store, so `force_from_start` and `max_offset_behind`, which
/// override stored progress, are refused. A transactional replay whose records the log no longer has ends
/// the run.
///
/// A source that wraps this one must pass on `open_coordinator`, `open_emitter` and `is_batch_ready`, or
/// the next run cannot tell that the topic was made anew or its log cut short.
pub struct KafkaTopic<S> {
    cluster: Cluster,
    scheme: S,
    options: Options,
    histories: Histories,
    /// The coordinator's view of the logs, and when it was taken.
    survey: Option<(Instant, Logs)>,
    /// The transaction that the coordinator is being asked about.
    next_txid: u64,
    /// A task's partitions, in the order in which they are emitted.
    share: Vec<i32>,
    /// Their logs, as of the attempt that is being emitted.
    batch_logs: Option<(Batch, Logs)>,
    reader: Option<Reader>,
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
            !config.is_forced() && config.max_offset_behind.is_none(),
            "`force_from_start`, `force_from_earliest` and `max_offset_behind` do not apply to Trident",
        )?;
        let options =
            Options { batch_records: 10_000, until_caught_up: false, skips_bad_records: false };
        Ok(Self::unconnected(config, scheme, options))
    }

    fn unconnected(config: &KafkaConfig, scheme: S, options: Options) -> Self {
        Self {
            cluster: Cluster::new(config.clone(), None),
            scheme,
            options,
            histories: Histories::default(),
            survey: None,
            next_txid: u64::MAX,
            share: Vec::new(),
            batch_logs: None,
            reader: None,
        }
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

    fn logs(&mut self) -> Result<&Logs, Failure> {
        let (config, is_final) = (self.cluster.config(), self.options.until_caught_up);
        let survey = match self.survey.take() {
            Some(survey) if is_final || survey.0.elapsed() < config.fetch_max_wait => survey,
            _ => match survey(&self.cluster, config.hosts.fixed_partitions()) {
                Ok(logs) => (Instant::now(), logs),
                Err(error) if is_final => return Err(Failure::fatal(error)),
                Err(error) => return Err(failure(error)),
            },
        };
        Ok(&self.survey.insert(survey).1)
    }

    /// Whether a task must look at a partition though it seems to have nothing new: `offset` may be of
    /// another log than the present one, or be stored without saying of which.
    fn is_in_doubt(&mut self, name: &str, offset: i64, log: &Log) -> Result<bool, KafkaError> {
        let doubts = |known: Option<Lineage>| {
            known.is_none_or(|lineage| {
                lineage.is_of_another_topic_than(log.lineage)
                    || log.may_have_lost(Position { offset, lineage })
            })
        };
        Ok(self.histories.is_stored()
            && doubts(self.histories.get(name)?.before(self.next_txid))
            && doubts(self.catch_up_with_task(name, log)?))
    }

    /// Reads which log a partition's task has last seen, and forgets a survey that may be of an earlier
    /// one. A bounded run would otherwise wait for an end that the log no longer has.
    fn catch_up_with_task(&mut self, name: &str, log: &Log) -> Result<Option<Lineage>, KafkaError> {
        let known = self.histories.load(name)?.before(self.next_txid);
        let surveyed = log.lineage;
        if known
            .is_some_and(|it| surveyed.is_of_another_topic_than(it) || surveyed.is_older_than(it))
        {
            self.survey = None;
        }
        Ok(known)
    }

    /// Names include the topic, so that one topic's offsets are never taken for another's.
    fn number(&self, name: &str) -> Result<i32, Failure> {
        let topic = &self.cluster.config().topic;
        let number = name.strip_prefix(topic).and_then(|rest| rest.strip_prefix(':')?.parse().ok());
        number.ok_or_else(|| {
            Failure::fatal(format!("an unfinished batch reads {name}, and the topic is `{topic}`"))
        })
    }
}

/// The logs of the partitions that are `asked` for, or else of all.
fn survey(cluster: &Cluster, asked: Option<&[i32]>) -> Result<Logs, KafkaError> {
    let config = cluster.config();
    let found = cluster.partitions().inspect_err(|_| follow(cluster))?;
    let partitions = asked.map_or_else(|| found.keys().copied().collect(), Vec::from);
    if let Some(&partition) = partitions.iter().find(|it| !found.contains_key(it)) {
        return Err(KafkaError::MissingPartition { topic: config.topic.clone(), partition });
    }
    cluster.logs(&partitions, config.start_offset_time)
}

/// The brokers may have moved. If that cannot be told either, the next failure asks again.
fn follow(cluster: &Cluster) {
    cluster.follow_brokers().ok();
}

fn failure(error: KafkaError) -> Failure {
    if error.is_transient() { Failure::new(error) } else { Failure::fatal(error) }
}

impl<S: Scheme + Clone + Send> PartitionedSpout for KafkaTopic<S> {
    type Output = S::Output;
    type Position = OffsetRange;

    fn open_coordinator(&mut self, context: &SpoutContext) -> Result<(), Failure> {
        self.histories = Histories::open(context);
        Ok(())
    }

    fn open_emitter(&mut self, context: &SpoutContext) -> Result<(), Failure> {
        self.histories = Histories::open(context);
        Ok(())
    }

    fn is_batch_ready(&mut self, txid: u64) -> Result<Readiness, Failure> {
        self.next_txid = txid;
        Ok(Readiness::Ready)
    }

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
        let log = self.logs()?.get(&partition).cloned();
        // Even an empty first batch is worth having: it fixes where the partition starts.
        let Some((&OffsetRange { end, .. }, log)) = committed.zip(log) else {
            return Ok(Readiness::Ready);
        };
        if end < log.offsets.end && self.options.until_caught_up {
            self.catch_up_with_task(name, &log).map_err(failure)?;
        }
        Ok(if end < log.offsets.end || self.is_in_doubt(name, end, &log).map_err(failure)? {
            Readiness::Ready
        } else if self.options.until_caught_up {
            Readiness::Exhausted
        } else if end <= log.high_watermark {
            Readiness::AskAgainIn(self.cluster.config().fetch_max_wait)
        } else {
            Readiness::Ready
        })
    }

    fn refresh_partitions(&mut self, names: &[String]) -> Result<(), Failure> {
        self.share = names.iter().map(|name| self.number(name)).collect::<Result<_, _>>()?;
        self.batch_logs = None;
        self.histories.forget_all();
        self.close_reader();
        Ok(())
    }

    fn emit_new(
        &mut self,
        batch: Batch,
        name: &str,
        previous: Option<&OffsetRange>,
        out: &mut Emitter<S::Output>,
    ) -> Result<OffsetRange, Failure> {
        self.emit_next_range(batch, name, previous, out)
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
        self.emit_range_again(batch, name, range, out)
    }
}

impl<S> Drop for KafkaTopic<S> {
    fn drop(&mut self) {
        self.reader.take().into_iter().for_each(close_in_background);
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
