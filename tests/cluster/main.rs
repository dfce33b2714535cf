//! Workers that come, go and lose each other.

mod guests;
mod recovery;
mod relay;
#[allow(dead_code, reason = "the store's tests use the rest")]
#[path = "../store/server.rs"]
mod server;
#[cfg(target_os = "linux")]
mod shared_memory;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../engine/support.rs"]
mod support;

#[cfg(all(feature = "cluster", feature = "http", feature = "tls", feature = "zookeeper"))]
mod deployed {
    mod fleet;
    mod kubernetes;
    mod lab;
    mod process;
    mod settings;
    mod signals;
    mod zookeeper;
}
