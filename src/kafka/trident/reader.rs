//! Reads one partition up to a given offset. It keeps fetching between batches.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};

use super::failure;
use crate::engine::base::Failure;
use crate::kafka::client::{
    Client, Listener, close_in_background, config_error, consumer_settings,
};
use crate::kafka::cluster::{Cluster, number, partition_list};
use crate::kafka::reader::fetcher::record_of;
use crate::kafka::{KafkaError, Record};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// After an error it is of no more use.
pub(super) struct Reader {
    partition: i32,
    next_offset: i64,
    /// If there is one, its next record is the first from `next_offset` on.
    client: Option<Client>,
}

impl Reader {
    /// `last` if it stands at `offset`, and otherwise a new one.
    pub(super) fn at(partition: i32, offset: i64, last: Option<Self>) -> Self {
        let new = Self { partition, next_offset: offset, client: None };
        last.filter(|it| it.next_offset == offset).unwrap_or(new)
    }

    pub(super) fn partition(&self) -> i32 {
        self.partition
    }

    pub(super) fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Hands `take` each record before `end`, which the log has reached, for as long as it says true.
    pub(super) fn read(
        &mut self,
        cluster: &Cluster,
        end: i64,
        mut take: impl FnMut(Record) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        if self.next_offset >= end {
            return Ok(());
        }
        // An older client may still hold word of an end that the log has since grown past.
        let trusts_end_of_log = self.client.is_none();
        let client = match &mut self.client {
            Some(client) => client,
            none => {
                none.insert(connect(cluster, self.partition, self.next_offset).map_err(failure)?)
            }
        };
        let (topic, patience) = (&cluster.config().topic, cluster.config().socket_timeout);
        let mut waiting_since = None;
        while self.next_offset < end {
            match client.poll(POLL_TIMEOUT) {
                Some(Ok(message)) => {
                    let record = Record { topic, ..record_of(&message) };
                    if record.offset >= end {
                        self.next_offset = end;
                        drop(message);
                        self.client.take().into_iter().for_each(close_in_background);
                        break;
                    }
                    (self.next_offset, waiting_since) = (record.offset + 1, None);
                    if !take(record)? {
                        break;
                    }
                    continue;
                }
                // Transaction markers and compaction leave offsets without records.
                Some(Err(ClientError::PartitionEOF(_)))
                    if trusts_end_of_log
                        || position(client, topic, self.partition) >= Some(end) =>
                {
                    self.next_offset = end;
                    break;
                }
                Some(Err(error)) => complain(cluster, client, &error)?,
                None => {}
            }
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > patience {
                return Err(unavailable(
                    cluster,
                    client,
                    format!("no record came for {patience:?}"),
                ));
            }
        }
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.client.take().into_iter().for_each(close_in_background);
    }
}

fn connect(cluster: &Cluster, partition: i32, offset: i64) -> Result<Client, KafkaError> {
    let (config, connection) = (cluster.config(), cluster.connection()?);
    let client: Client = consumer_settings(config)
        .set("bootstrap.servers", connection.brokers.join(","))
        // librdkafka wants one, though the partition is assigned by hand and nothing is committed.
        .set("group.id", config.properties.get("group.id").unwrap_or(&config.client_id))
        .remove("statistics.interval.ms")
        .create_with_context(Listener::default())
        .map_err(config_error)?;
    let assigned =
        client.assign(&partition_list(&config.topic, [(partition, Offset::Offset(offset))]));
    assigned.map(|()| client).map_err(|error| connection.unavailable(error))
}

fn position(client: &Client, topic: &str, partition: i32) -> Option<i64> {
    number(client.position().ok()?.find_partition(topic, partition)?.offset())
}

fn complain(cluster: &Cluster, client: &Client, error: &ClientError) -> Result<(), Failure> {
    use RDKafkaErrorCode::{AutoOffsetReset, BadCompression, BadMessage, NotImplemented};
    match error.rdkafka_error_code() {
        // librdkafka goes on to the next records after these, which would lose some.
        Some(BadMessage | BadCompression | NotImplemented) => {
            let (topic, reason) = (cluster.config().topic.clone(), error.to_string());
            Err(failure(KafkaError::UnreadableRecords { topic, reason }))
        }
        // The replay looks at the log again.
        Some(AutoOffsetReset) => Err(unavailable(cluster, client, error.to_string())),
        _ => Ok(()),
    }
}

fn unavailable(cluster: &Cluster, client: &Client, otherwise: String) -> Failure {
    let reason = client.context().take_complaint().unwrap_or(otherwise);
    failure(cluster.connection().map_or_else(|error| error, |it| it.unavailable(reason)))
}
