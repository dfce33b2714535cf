use super::ledger::GivenUp;
use super::{Header, Record};
use crate::engine::component::{EmitError, Emitter};
use crate::engine::plan::StreamId;
use crate::engine::tuple::{AsTuple, Tuple};

/// The stream on which a [`KafkaSpout`](super::KafkaSpout) emits the records that it gives up on.
pub const DEAD_LETTERS: StreamId<'static, DeadLetter> = StreamId::new("dead-letters");

/// As [`DEAD_LETTERS`], with each record's headers. A spout emits on whichever of the two it declares.
pub const DEAD_LETTERS_WITH_HEADERS: StreamId<'static, DeadLetterWithHeaders> =
    StreamId::new("dead-letters-with-headers");

/// A record that could not be decoded, was refused for good, or failed more often than the retry limit
/// allows.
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

/// A [`DeadLetter`] with its record's headers.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterWithHeaders {
    /// The record, its origin and the reason.
    pub letter: DeadLetter,
    /// Its headers, in order. They are left out only if they alone are too large for a tuple, and the
    /// letter's reason then says so.
    pub headers: Vec<Header>,
}

/// A parser's complaint may quote the whole record.
const MAX_REASON_BYTES: usize = 500;

pub(super) fn emit(
    record: Record<'_>,
    given_up: &GivenUp,
    out: &mut Emitter<impl Tuple>,
) -> Result<(), EmitError> {
    let Record { topic, partition, offset, timestamp_millis, key, value, headers } = record;
    let GivenUp { reason, attempts } = given_up;
    let end = reason.char_indices().map(|(at, _)| at).find(|&at| at >= MAX_REASON_BYTES);
    let (reason, attempts) = (&reason[..end.unwrap_or(reason.len())], *attempts);
    tracing::warn!(
        attempts,
        "giving up on offset {offset} of partition {partition} of `{topic}`: {reason}"
    );

    let whole = DeadLetter {
        topic: topic.to_owned(),
        partition,
        offset,
        timestamp_millis,
        key: key.map(<[u8]>::to_vec),
        value: value.map(<[u8]>::to_vec),
        content_omitted: false,
        attempts,
        reason: reason.to_owned(),
    };
    let brief = DeadLetter { key: None, value: None, content_omitted: true, ..whole.clone() };
    emit_first_that_fits(DEAD_LETTERS, [whole.clone(), brief.clone()], out)?;

    let Some(headers) = headers else { return Ok(()) };
    let bare =
        DeadLetter { reason: format!("{reason} (its headers are left out)"), ..brief.clone() };
    let forms = [(whole, headers.to_vec()), (brief, headers.to_vec()), (bare, Vec::new())];
    let forms = forms.map(|(letter, headers)| DeadLetterWithHeaders { letter, headers });
    emit_first_that_fits(DEAD_LETTERS_WITH_HEADERS, forms, out)
}

/// Does nothing if the spout does not declare `stream`.
fn emit_first_that_fits<T: Tuple + AsTuple<T>>(
    stream: StreamId<T>,
    forms: impl IntoIterator<Item = T>,
    out: &mut Emitter<impl Tuple>,
) -> Result<(), EmitError> {
    let mut out = match out.to(stream) {
        Err(EmitError::UnknownStream(_)) => return Ok(()),
        out => out?,
    };
    let mut outcome = Ok(());
    for form in forms {
        outcome = out.emit(form);
        if !matches!(outcome, Err(EmitError::TooLarge { .. })) {
            break;
        }
    }
    outcome
}
