//! The framing that Apache Storm's workers use: a big-endian 16-bit code, which is a task id
//! unless it is negative, and for some codes a 32-bit length and a body.

use super::{DecodeError, Frame, Parsed};

pub(super) const HEADER_LEN: usize = 6;
pub(super) const MAX_TASK: u32 = i16::MAX as u32;
pub(super) const END_OF_BATCH_FRAME: [u8; CODE_LEN] = END_OF_BATCH.to_be_bytes();
const CODE_LEN: usize = 2;
/// Reports list a worker's tasks, so this is far above any real one.
const MAX_CONTROL_BYTES: usize = 1 << 20;

const LOAD_REPORT: i16 = -1;
const CLOSE: i16 = -100;
const OK: i16 = -200;
const END_OF_BATCH: i16 = -201;
const SASL_TOKEN_REQUEST: i16 = -202;
const SASL_COMPLETE: i16 = -203;
const FAILURE: i16 = -400;
const SASL_TOKEN: i16 = -500;
const BACK_PRESSURE: i16 = -600;

/// A Storm frame that is not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control<'a> {
    /// Ends a run of messages. Delivery does not wait for it.
    EndOfBatch,
    /// A server's load per task, in Kryo. Storm itself treats it as a message for task -1.
    LoadReport(&'a [u8]),
    /// A server's congested tasks, in Kryo.
    BackPressure(&'a [u8]),
    /// An early Storm client is closing.
    Close,
    /// An early Storm server took a batch.
    Ok,
    /// An early Storm server did not.
    Failure,
    /// A client asks to start SASL authentication.
    SaslTokenRequest,
    /// A SASL challenge or response.
    SaslToken(&'a [u8]),
    /// SASL authentication has succeeded.
    SaslComplete,
}

impl Control<'_> {
    /// Whether this frame is part of SASL authentication.
    pub fn is_sasl(&self) -> bool {
        matches!(self, Self::SaslTokenRequest | Self::SaslToken(_) | Self::SaslComplete)
    }

    /// Appends this frame to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (code, body) = match *self {
            Self::EndOfBatch => (END_OF_BATCH, None),
            Self::LoadReport(body) => (LOAD_REPORT, Some(body)),
            Self::BackPressure(body) => (BACK_PRESSURE, Some(body)),
            Self::Close => (CLOSE, None),
            Self::Ok => (OK, None),
            Self::Failure => (FAILURE, None),
            Self::SaslTokenRequest => (SASL_TOKEN_REQUEST, None),
            Self::SaslToken(body) => (SASL_TOKEN, Some(body)),
            Self::SaslComplete => (SASL_COMPLETE, None),
        };
        match body {
            Some(body) => {
                out.extend_from_slice(&header(code, body.len()));
                out.extend_from_slice(body);
            }
            None => out.extend_from_slice(&code.to_be_bytes()),
        }
    }
}

#[inline]
pub(super) fn header(code: i16, len: usize) -> [u8; HEADER_LEN] {
    let ([a, b], [c, d, e, f]) = (code.to_be_bytes(), (len as u32).to_be_bytes());
    [a, b, c, d, e, f]
}

#[inline]
pub(super) fn parse(bytes: &[u8], max_message_bytes: usize) -> Result<Parsed<'_>, DecodeError> {
    let Some(&code) = bytes.first_chunk() else {
        return Ok(Parsed::Partial(CODE_LEN));
    };
    let bare = |control| Ok(Parsed::Frame(Frame::Storm(control), CODE_LEN));
    let report = |control: fn(_) -> _| {
        with_body(bytes, MAX_CONTROL_BYTES, |body| Frame::Storm(control(body)))
    };
    match i16::from_be_bytes(code) {
        task @ 0.. => with_body(bytes, max_message_bytes, |payload| Frame::Message {
            task: task as u32,
            payload,
        }),
        END_OF_BATCH => bare(Control::EndOfBatch),
        LOAD_REPORT => report(Control::LoadReport),
        BACK_PRESSURE => report(Control::BackPressure),
        CLOSE => bare(Control::Close),
        OK => bare(Control::Ok),
        FAILURE => bare(Control::Failure),
        SASL_TOKEN_REQUEST => bare(Control::SaslTokenRequest),
        SASL_TOKEN => report(Control::SaslToken),
        SASL_COMPLETE => bare(Control::SaslComplete),
        // Storm would deliver this to a task that cannot exist.
        _ => Err(DecodeError::WrongProtocol),
    }
}

#[inline]
fn with_body<'a>(
    bytes: &'a [u8],
    limit: usize,
    frame: impl FnOnce(&'a [u8]) -> Frame<'a>,
) -> Result<Parsed<'a>, DecodeError> {
    let Some(&len) = bytes[CODE_LEN..].first_chunk() else {
        return Ok(Parsed::Partial(HEADER_LEN));
    };
    let len = usize::try_from(i32::from_be_bytes(len))
        .map_err(|_| DecodeError::Malformed("a negative length"))?;
    if len > limit {
        return Err(DecodeError::TooLarge { len, limit });
    }
    let end = HEADER_LEN + len;
    Ok(match bytes.get(HEADER_LEN..end) {
        Some(body) => Parsed::Frame(frame(body), end),
        None => Parsed::Partial(end),
    })
}
