//! Serves a worker's metrics and health over HTTP, for Prometheus, Kubernetes and `microburst top`.
//! `docs/metrics.md` lists the metrics.
//!
//! ```
//! use microburst::monitor::Monitor;
//! use microburst::prelude::*;
//!
//! # let mut topology = TopologyBuilder::new("example");
//! # let (_feed, _) = topology.feed::<u64>("numbers", 16);
//! let running = topology.build()?.start(Config::default())?;
//! let monitor = Monitor::bind("0", running.control())?;
//! println!("http://{}/metrics", monitor.local_addr());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod families;
mod page;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::{Method, StatusCode};

use crate::engine::runtime::Control;
use crate::io::http::{PLAIN_TEXT, Request, Response, Routes, Server};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves these on a thread of its own, until it is dropped. It has no authentication.
///
/// | Path | Answer |
/// |---|---|
/// | `/metrics` | [`Control::metrics`], in Prometheus's text format |
/// | `/healthz` | 200 until the run has ended, then 503 |
/// | `/readyz` | 200 while [`Control::is_ready`], else 503 |
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct Monitor(Server);

impl Monitor {
    /// Listens on `HOST:PORT`, or on 127.0.0.1 for a bare port. Port 0 takes any free one.
    pub fn bind(address: &str, control: Control) -> io::Result<Self> {
        Server::bind(address, control).map(Self)
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }
}

impl Routes for Control {
    const NAME: &str = "monitor";
    const METHODS: &str = "GET, HEAD";

    async fn respond(&self, request: Request) -> Response {
        let text =
            |status, line| Response { status, content_type: PLAIN_TEXT, body: format!("{line}\n") };
        let probe = |holds, otherwise| match holds {
            true => text(StatusCode::OK, "ok"),
            false => text(StatusCode::SERVICE_UNAVAILABLE, otherwise),
        };
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        match request.uri().path() {
            "/metrics" => {
                let body = families::describe(self);
                Response { status: StatusCode::OK, content_type: PROMETHEUS_TEXT, body }
            }
            "/healthz" => probe(!self.wait_until_ended(Duration::ZERO), "the run has ended"),
            "/readyz" => probe(self.is_ready(), "draining, ended, or cut off from another worker"),
            _ => text(StatusCode::NOT_FOUND, "the routes are /metrics, /healthz and /readyz"),
        }
    }
}
