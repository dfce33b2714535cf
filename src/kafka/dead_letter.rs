use super::Record;
use super::ledger::GivenUp;
use crate::engine::component::{EmitError, Emitter};
use crate::engine::plan::StreamId;
use crate::engine::tuple::Tuple;

/// The stream on which a [`KafkaSpout`](super::KafkaSpout) emits the records that it gives up on.
pub const DEAD_LETTERS: StreamId<'static, DeadLetter> = StreamId::new("dead-letters");

/// A record that could not be decoded, or that failed more often than the retry limit allows.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// The record's topic.
    pub topic: String,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its time in milliseconds since 1970, if it has one.
    pub timestamp_millis: Option<i64>,
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// Its value.
    pub value: Option<Vec<u8>>,
    /// Whether the key and the value are left out, being too large for a tuple.
    pub content_omitted: bool,
    /// How often it was tried.
    pub attempts: u32,
    /// What went wrong the last time.
    pub reason: String,
}

/// A parser's complaint may quote the whole record.
const MAX_REASON_BYTES: usize = 500;

pub(super) fn emit(
    record: Record<'_>,
    given_up: &GivenUp,
    out: &mut Emitter<impl Tuple>,
) -> Result<(), EmitError> {
    let Record { topic, partition, offset, timestamp_millis, key, value } = record;
    let GivenUp { reason, attempts } = given_up;
    let end = reason.char_indices().map(|(at, _)| at).find(|&at| at >= MAX_REASON_BYTES);
    let (reason, attempts) = (&reason[..end.unwrap_or(reason.len())], *attempts);
    tracing::warn!(
        attempts,
        "giving up on offset {offset} of partition {partition} of `{topic}`: {reason}"
    );

    let mut out = match out.to(DEAD_LETTERS) {
        Err(EmitError::UnknownStream(_)) => return Ok(()),
        out => out?,
    };
    let letter = DeadLetterRef {
        topic,
        partition,
        offset,
        timestamp_millis,
        key,
        value,
        content_omitted: false,
        attempts,
        reason,
    };
    match out.emit(letter) {
        Err(EmitError::TooLarge { .. }) => {
            out.emit(DeadLetterRef { key: None, value: None, content_omitted: true, ..letter })
        }
        outcome => outcome,
    }
}
