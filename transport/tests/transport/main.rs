//! The transport's public behaviour.

mod allocation;
mod bad_input;
mod conformance;
mod faults;
mod proxy;
mod restarts;
mod storm;
mod support;
#[cfg(feature = "tls")]
mod tls;
mod wire;
