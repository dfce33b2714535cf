//! The engine: all that runs a topology. Each module here imports only from those before it in
//! `base`, `tuple`, `ack`, `flow`, `metrics`, `plan`, `run`, `net`, `component`, `runtime`, `topology`, `host`.
//!
//! The rest of the crate uses its public API, and [`extension`].

mod ack;
pub(crate) mod base;
pub(crate) mod component;
pub(crate) mod extension;
mod flow;
pub(crate) mod host;
pub mod metrics;
mod net;
pub(crate) mod plan;
mod run;
pub(crate) mod runtime;
pub(crate) mod topology;
pub mod tuple;

pub use ack::Anchors;
pub use net::traffic;
