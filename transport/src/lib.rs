//! Moves bytes between threads and between hosts.

mod config;
pub mod conformance;
mod contract;
mod error;
mod event;
mod handshake;
mod inbox;
mod journal;
mod local;
mod message;
pub mod ring;
mod slab;
mod stats;
mod tcp;
mod wait;
pub mod wake;
pub mod wire;

pub use bytes::Bytes;
pub use config::{Config, Driver, Resolver, WhenFull};
pub use contract::{IConnection, IContext};
pub use error::{BatchError, Error, RecvError, SendError};
pub use event::{Event, PeerId, Reason};
pub use handshake::{Handshake, Mismatch, Role};
pub use local::{LocalContext, LocalNetwork};
pub use message::{Batch, Message, MessageRef, PAYLOAD_ALIGN};
pub use stats::{CloseReport, Dropped, PeerStats, Stats};
pub use tcp::TcpContext;
#[cfg(feature = "tls")]
pub use tcp::tls::Tls;
pub use wire::Protocol;
