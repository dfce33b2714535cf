//! Moves bytes between threads and between hosts.

mod config;
mod contract;
mod error;
mod event;
mod handshake;
mod message;
pub mod ring;
mod stats;
pub mod wake;
pub mod wire;

pub use bytes::Bytes;
pub use config::{Config, Driver, Resolver, WhenFull};
pub use contract::{IConnection, IContext};
pub use error::{BatchError, Error, RecvError, SendError};
pub use event::{Event, PeerId, Reason};
pub use handshake::{Handshake, Mismatch, Role};
pub use message::{Batch, Message, MessageRef, PAYLOAD_ALIGN};
pub use stats::{CloseReport, Dropped, PeerStats, Stats};
pub use wire::Protocol;
