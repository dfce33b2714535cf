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
#[cfg(feature = "recording")]
mod recording;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::{Method, StatusCode};

use crate::engine::runtime::Control;
use crate::io::http::{PLAIN_TEXT, Request, Response, Routes, Server};

const RECORDING: &str = "/recording";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves these on a thread of its own, until it is dropped. It has no authentication.
///
/// | Path | Answer |
/// |---|---|
/// | `/metrics` | [`Control::metrics`], in Prometheus's text format |
/// | `/healthz` | 200 until the run has ended, then 503 |
/// | `/readyz` | 200 while [`Control::is_ready`], else 503 |
/// | `/recording` | 403, unless it was bound to allow that |
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct Monitor(Server);

impl Monitor {
    /// Listens on `HOST:PORT`, or on 127.0.0.1 for a bare port. Port 0 takes any free one.
    pub fn bind(address: &str, control: Control) -> io::Result<Self> {
        let routes = MonitorRoutes {
            control,
            #[cfg(feature = "recording")]
            recording: None,
        };
        Server::bind(address, routes).map(Self)
    }

    /// Like [`bind`](Self::bind), and whoever reaches the monitor may have streams recorded to files in
    /// `folder`. `PUT /recording` with `{"streams":["COMPONENT/STREAM"]}` starts that, `GET` tells how it
    /// goes, and `DELETE` stops it, as does dropping the monitor. The topology never waits for the disk:
    /// what the recorder has no room for is dropped and counted.
    #[cfg(feature = "recording")]
    pub fn bind_with_recording(
        address: &str,
        control: Control,
        folder: impl Into<std::path::PathBuf>,
    ) -> io::Result<Self> {
        let recording = Some(recording::Route::new(control.clone(), folder.into()));
        Server::bind(address, MonitorRoutes { control, recording }).map(Self)
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }
}

struct MonitorRoutes {
    control: Control,
    #[cfg(feature = "recording")]
    recording: Option<recording::Route>,
}

impl Routes for MonitorRoutes {
    const NAME: &str = "monitor";
    const METHODS: &str = "GET, HEAD";

    fn methods(path: &str) -> &'static str {
        if path == RECORDING { "GET, HEAD, PUT, DELETE" } else { Self::METHODS }
    }

    async fn respond(&self, request: Request) -> Response {
        let text =
            |status, line| Response { status, content_type: PLAIN_TEXT, body: format!("{line}\n") };
        let probe = |holds, otherwise| match holds {
            true => text(StatusCode::OK, "ok"),
            false => text(StatusCode::SERVICE_UNAVAILABLE, otherwise),
        };
        if request.uri().path() == RECORDING {
            #[cfg(feature = "recording")]
            if let Some(route) = &self.recording {
                return route.respond(request).await;
            }
            return text(
                StatusCode::FORBIDDEN,
                "this worker does not record on request: set `process.recording_folder`",
            );
        }
        let control = &self.control;
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        match request.uri().path() {
            "/metrics" => {
                let body = families::describe(control);
                Response { status: StatusCode::OK, content_type: PROMETHEUS_TEXT, body }
            }
            "/healthz" => probe(!control.wait_until_ended(Duration::ZERO), "the run has ended"),
            "/readyz" => {
                probe(control.is_ready(), "draining, ended, or cut off from another worker")
            }
            _ => text(StatusCode::NOT_FOUND, "the routes are /metrics, /healthz and /readyz"),
        }
    }
}
