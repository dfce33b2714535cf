//! Why a call has no result.

use std::time::Duration;

/// A DRPC call has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DrpcError {
    /// No spout has been declared for this function.
    #[error("there is no function `{0}`")]
    UnknownFunction(String),
    /// The argument is above [`Limits::max_request_bytes`](super::Limits::max_request_bytes).
    #[error("the request is above the limit of {limit} bytes")]
    #[non_exhaustive]
    TooLarge {
        /// The limit.
        limit: usize,
    },
    /// [`Limits::max_queued`](super::Limits::max_queued) calls are waiting for this function.
    #[error("the queue of `{0}` is full")]
    QueueFull(String),
    /// No result came within [`Limits::timeout`](super::Limits::timeout).
    #[error("no result came within {0:?}")]
    Timeout(Duration),
    /// The call's tuple tree failed, or timed out in the topology.
    #[error("the topology failed the request")]
    Failed,
    /// The function's topology has stopped.
    #[error("the function's topology has stopped")]
    Shutdown,
}
