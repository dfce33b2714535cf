//! Workers that come, go and lose each other.

mod recovery;
mod relay;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../store/server.rs"]
mod server;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../engine/support.rs"]
mod support;
