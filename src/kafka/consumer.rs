//! A client that fetches records, and the meaning of its errors. The spout and Trident share it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset};

use super::client::{Client, Listener, complaint, config_error};
use super::cluster::{Cluster, Connection, number, partition_list, position_list};
use super::headers::Headers;
use super::native::{self, Fetched, Queue, Trouble};
use super::position::Position;
use super::start::Displacement;
use super::{KafkaError, Record, Scheme};

/// How often to ask whether a partition that was just assigned can seek yet.
const SEEK_PAUSE: Duration = Duration::from_millis(1);

/// Dropping it can take arbitrarily long.
pub(super) struct Consumer {
    /// All that it reports, but for partitions that have been given queues of their own.
    pub(super) queue: Queue,
    client: Arc<Client>,
    connection: Arc<Connection>,
    timeout: Duration,
}

/// Trouble after which a new client, at least, can read on.
pub(super) enum Setback {
    /// The partition is no longer fetched, since its log does not go on from where reading stands.
    Displaced(i32, Displacement),
    /// librdkafka keeps trying, and may well succeed.
    Passing(KafkaError),
    /// librdkafka keeps trying, in vain until somebody changes the brokers' access rules.
    Denied(KafkaError),
}

impl Consumer {
    /// librdkafka wants a `group`, though partitions are assigned by hand and nothing is committed.
    pub(super) fn new(
        cluster: &Cluster,
        mut settings: ClientConfig,
        group: &str,
    ) -> Result<Self, KafkaError> {
        let connection = cluster.connection()?;
        settings.set("bootstrap.servers", connection.brokers.join(",")).set("group.id", group);
        let client = settings.create_with_context(Listener::default()).map_err(config_error)?;
        let client = Arc::new(client);
        let queue = Queue::of_consumer(&client)
            .ok_or_else(|| KafkaError::Config("`group.id` is empty".to_owned()))?;
        Ok(Self { queue, client, connection, timeout: cluster.config().socket_timeout })
    }

    /// Takes a partition's events out of the common queue. Call it before [`start`](Self::start).
    pub(super) fn queue_of(&self, partition: i32) -> Result<Queue, KafkaError> {
        Queue::of_partition(&self.client, &self.connection.topic, partition)
            .ok_or_else(|| self.unavailable(format_args!("partition {partition} has no queue")))
    }

    /// Starts to fetch. No record of a partition comes until its leader has confirmed that the log
    /// still holds all that was read before the position.
    pub(super) fn start(&self, positions: &[(i32, Position)]) -> Result<(), KafkaError> {
        let topic = &self.connection.topic;
        let assigned = self.client.incremental_assign(&position_list(topic, positions));
        assigned.map_err(|error| self.unavailable(error))?;

        // librdkafka checks the leader epoch on every seek, but on assignment only by luck of timing.
        // It refuses to seek until the assignment has taken effect.
        let mut unchecked = positions.to_vec();
        unchecked.retain(|(_, it)| it.offset > 0 && it.lineage.leader_epoch.is_some());
        let started = Instant::now();
        while !unchecked.is_empty() {
            let sought =
                self.client.seek_partitions(position_list(topic, &unchecked), self.timeout);
            let sought = sought.map_err(|error| self.unavailable(error))?;
            let mut outcomes = sought.elements().into_iter().map(|it| it.error());
            unchecked.retain(|_| outcomes.next().is_some_and(|outcome| outcome.is_err()));
            if let Some((partition, _)) = unchecked.first() {
                if started.elapsed() > self.timeout {
                    return Err(self.unavailable(format_args!("partition {partition} cannot seek")));
                }
                thread::sleep(SEEK_PAUSE);
            }
        }
        Ok(())
    }

    pub(super) fn stop(&self, partitions: impl IntoIterator<Item = i32>) -> Result<(), KafkaError> {
        let partitions = partitions.into_iter().map(|partition| (partition, Offset::Invalid));
        let list = partition_list(&self.connection.topic, partitions);
        self.client.incremental_unassign(&list).map_err(|error| self.unavailable(error))
    }

    /// Moves `position` past what has been polled since but is no record: transaction markers, and
    /// aborted records.
    pub(super) fn past_markers(&self, partition: i32, position: Position) -> Position {
        let mut list = partition_list(&self.connection.topic, [(partition, Offset::Invalid)]);
        native::read_positions(&self.client, &mut list);
        match number(list.elements()[0].offset()) {
            Some(offset) if offset > position.offset => {
                position.moved(offset, native::leader_epoch(&list, 0))
            }
            _ => position,
        }
    }

    /// An error if reading on would skip records, or the client is of no more use.
    pub(super) fn diagnose(&self, trouble: Trouble) -> Result<Option<Setback>, KafkaError> {
        use RDKafkaErrorCode::*;
        let Trouble { partition, code, detail } = trouble;
        let Some(cause) = complaint(code, &detail) else { return Ok(None) };
        let place = partition.map(|it| format!("partition {it}: ")).unwrap_or_default();
        let unreadable = |advice| KafkaError::UnreadableRecords {
            topic: self.connection.topic.clone(),
            reason: format!("{place}{cause}{advice}"),
        };
        Ok(Some(match (code, partition) {
            (AutoOffsetReset, Some(partition)) => {
                Setback::Displaced(partition, displacement(&detail))
            }
            // librdkafka has one error for both.
            (BadCompression, _) => {
                return Err(unreadable(
                    "; either the batch is damaged, or it unpacks to more than a third of the property \
                     `receive.message.max.bytes`, which you can raise",
                ));
            }
            // After the first two librdkafka goes on to the next records. The others it asks for again,
            // for ever.
            (BadMessage | NotImplemented | InvalidMessage | UnsupportedCompressionType, _) => {
                return Err(unreadable(""));
            }
            (Fatal, _) => return Err(self.unavailable(cause)),
            (TopicAuthorizationFailed, _) => Setback::Denied(KafkaError::Denied {
                topic: self.connection.topic.clone(),
                reason: cause.to_owned(),
            }),
            _ => Setback::Passing(self.unavailable(cause)),
        }))
    }

    pub(super) fn unavailable(&self, reason: impl ToString) -> KafkaError {
        let Connection { brokers, topic, .. } = &*self.connection;
        let (brokers, topic) = (brokers.join(","), topic.clone());
        KafkaError::Unavailable { brokers, topic, reason: reason.to_string() }
    }
}

/// Where the headers of the latest record are kept, if anybody wants them.
pub(super) enum HeaderBuffer {
    Unwanted,
    Wanted(Vec<u8>),
}

impl HeaderBuffer {
    pub(super) fn for_scheme(scheme: &impl Scheme) -> Self {
        if scheme.reads_headers() { Self::Wanted(Vec::new()) } else { Self::Unwanted }
    }

    #[inline]
    pub(super) fn record<'a>(
        &'a mut self,
        fetched: &'a Fetched<'_>,
        topic: &'a str,
    ) -> Result<Record<'a>, KafkaError> {
        let record = fetched.record(topic);
        let headers = match self {
            Self::Unwanted => None,
            Self::Wanted(buffer) => Some(read_headers(fetched, record, buffer)?),
        };
        Ok(Record { headers, ..record })
    }
}

fn read_headers<'a>(
    fetched: &Fetched<'_>,
    Record { topic, partition, offset, .. }: Record<'_>,
    buffer: &'a mut Vec<u8>,
) -> Result<Headers<'a>, KafkaError> {
    fetched.headers(buffer).map_err(|error| KafkaError::UnreadableRecords {
        topic: topic.to_owned(),
        reason: format!("the headers of offset {offset} of partition {partition}: {error}"),
    })
}

/// librdkafka tells of a truncation, and of where it begins, only in the text of its error.
fn displacement(detail: &str) -> Displacement {
    if !detail.to_ascii_lowercase().contains("log truncation") {
        return Displacement::OutOfRange;
    }
    let end =
        detail.split_once("broker end offset is ").and_then(|(_, rest)| rest.split(' ').next());
    Displacement::Truncated { at: end.and_then(|end| end.parse().ok()).filter(|&end| end >= 0) }
}
