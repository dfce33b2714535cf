//! Running in production: starting a worker, watching it, and recording its traffic.

#[cfg(feature = "cluster")]
pub mod cluster;
#[cfg(feature = "http")]
pub mod monitor;
#[cfg(feature = "recording")]
pub mod recording;
