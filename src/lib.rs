//! Storm-style stream processing as a library.

#[cfg(feature = "recording")]
pub mod recording;
pub mod store;
