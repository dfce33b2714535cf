//! Which way a connection's messages travel, and why not through shared memory.

use std::fmt;

/// What carries a connection's messages. It is settled before the connection is up, and never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Medium {
    /// A socket, because of this obstacle to shared memory.
    Tcp(Obstacle),
    /// Memory that both processes map.
    SharedMemory,
    /// A [`LocalNetwork`](crate::LocalNetwork).
    InProcess,
    /// A transport of your own.
    Unspecified,
}

impl Medium {
    /// A label for metrics, such as `tcp` or `shared_memory`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp(_) => "tcp",
            Self::SharedMemory => "shared_memory",
            Self::InProcess => "in_process",
            Self::Unspecified => "unspecified",
        }
    }

    /// Why a TCP connection does not use shared memory.
    pub fn obstacle(self) -> Option<Obstacle> {
        match self {
            Self::Tcp(obstacle) => Some(obstacle),
            _ => None,
        }
    }
}

impl fmt::Display for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(Obstacle::Off) => f.write_str("TCP"),
            Self::Tcp(obstacle) => write!(f, "TCP, because {obstacle}"),
            Self::SharedMemory => f.write_str("shared memory"),
            Self::InProcess => f.write_str("in process"),
            Self::Unspecified => f.write_str("unspecified"),
        }
    }
}

/// Why a connection cannot use shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// Our [`Config::shared_memory`](crate::Config::shared_memory) is off.
    #[error("shared memory is off")]
    Off,
    /// The peer's is off, or its release has no shared memory.
    #[error("the peer has shared memory off, or is an older release")]
    PeerOff,
    /// One end does not run on Linux.
    #[error("shared memory needs Linux")]
    Unsupported,
    /// The connection uses TLS, which shared memory would bypass.
    #[error("the connection uses TLS")]
    Tls,
    /// Storm's protocol has no handshake to agree on it.
    #[error("the connection uses Storm's protocol")]
    StormProtocol,
    /// The peer is on another host or in another network namespace, or a proxy lies between.
    #[error("the peer is on another host, or behind a proxy")]
    NotLocal,
    /// The two processes have different effective user ids.
    #[error("the peer runs as another user")]
    OtherUser,
    /// The server is at [`Config::max_shared_memory_bytes`](crate::Config::max_shared_memory_bytes).
    #[error("the server is at its limit of shared memory")]
    MemoryLimit,
    /// The system refused one end the memory or a descriptor. That end logs the error.
    #[error("the system refused the memory or a descriptor")]
    SystemRefused,
}

impl Obstacle {
    /// A label for metrics, such as `not_local`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::PeerOff => "peer_off",
            Self::Unsupported => "unsupported",
            Self::Tls => "tls",
            Self::StormProtocol => "storm_protocol",
            Self::NotLocal => "not_local",
            Self::OtherUser => "other_user",
            Self::MemoryLimit => "memory_limit",
            Self::SystemRefused => "system_refused",
        }
    }
}
