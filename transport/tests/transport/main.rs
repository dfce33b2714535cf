//! The transport's public behaviour.

mod allocation;
mod bad_input;
mod child;
mod conformance;
mod faults;
mod proxy;
mod restarts;
#[cfg(target_os = "linux")]
mod shared_memory;
mod storm;
mod support;
#[cfg(feature = "tls")]
mod tls;
mod wire;
