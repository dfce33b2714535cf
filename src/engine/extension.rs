//! The few private parts of the engine that the add-ons in this crate use beside its public API.

pub(crate) use super::ack::{Anchoring, RootId};
#[cfg(all(feature = "http", feature = "recording"))]
pub(crate) use super::run::AttachedTap;
pub(crate) use super::run::{Mode, RunState};
pub(crate) use super::tuple::{MAX_TUPLE_BYTES, Packed, deserialize};
