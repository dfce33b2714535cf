//! Storm's DRPC routes.

use std::io;
use std::net::SocketAddr;

use hyper::body::Incoming;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::time;

use super::{Drpc, DrpcError};
use crate::io::http::{BodyError, PLAIN_TEXT, Request, Response, Routes, Server, read_body};

/// Serves a [`Drpc`] over HTTP/1.1, on a thread of its own, until it is dropped. It has no authentication.
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct HttpServer(Server);

impl HttpServer {
    /// Storm's port, on loopback.
    pub const DEFAULT_ADDRESS: &str = "127.0.0.1:3774";

    /// Listens on `HOST:PORT`, or on 127.0.0.1 for a bare port. Port 0 takes any free one.
    pub fn bind(address: &str, drpc: &Drpc) -> io::Result<Self> {
        Server::bind(address, drpc.clone()).map(Self)
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }
}

/// A status, Storm's name for the error or one like it, and a message.
struct Refusal(StatusCode, &'static str, String);

impl Refusal {
    fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, "BAD_REQUEST", message.to_string())
    }
}

impl From<DrpcError> for Refusal {
    fn from(error: DrpcError) -> Self {
        let (status, name) = match error {
            DrpcError::Failed => (StatusCode::BAD_REQUEST, "FAILED_REQUEST"),
            DrpcError::UnknownFunction(_) => (StatusCode::NOT_FOUND, "UNKNOWN_FUNCTION"),
            DrpcError::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "REQUEST_TOO_LARGE"),
            DrpcError::QueueFull(_) => (StatusCode::TOO_MANY_REQUESTS, "QUEUE_FULL"),
            DrpcError::Shutdown => (StatusCode::SERVICE_UNAVAILABLE, "SERVER_SHUTDOWN"),
            DrpcError::Timeout(_) => (StatusCode::GATEWAY_TIMEOUT, "SERVER_TIMEOUT"),
        };
        Self(status, name, error.to_string())
    }
}

impl Routes for Drpc {
    const NAME: &str = "drpc-http";
    const METHODS: &str = "GET, POST";

    async fn respond(&self, request: Request) -> Response {
        match execute(self, request).await {
            Ok(body) => Response { status: StatusCode::OK, content_type: PLAIN_TEXT, body },
            Err(Refusal(status, name, message)) => {
                let body = serde_json::json!({ "error": name, "errorMessage": message });
                Response { status, content_type: "application/json", body: body.to_string() }
            }
        }
    }
}

async fn execute(drpc: &Drpc, request: Request) -> Result<String, Refusal> {
    let (head, body) = request.into_parts();
    let route = head.uri.path().strip_prefix("/drpc/").ok_or_else(|| {
        Refusal(StatusCode::NOT_FOUND, "NOT_FOUND", "the routes are under /drpc/".into())
    })?;
    let (function, args) = route.split_once('/').unwrap_or((route, ""));
    let decode = |part| percent_decode_str(part).decode_utf8().map_err(Refusal::bad_request);
    let args = match head.method {
        Method::GET => decode(args)?.into_owned(),
        Method::POST if args.is_empty() => read(body, drpc.limits.max_request_bytes).await?,
        Method::POST => return Err(Refusal::bad_request("a POST has its argument in its body")),
        _ => {
            let message = "use GET or POST".into();
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED", message));
        }
    };
    let call = drpc.call(&decode(function)?, args)?;
    let outcome = time::timeout_at(call.deadline().into(), call).await;
    Ok(outcome.unwrap_or(Err(DrpcError::Timeout(drpc.limits.timeout)))?)
}

async fn read(body: Incoming, limit: usize) -> Result<String, Refusal> {
    match read_body(body, limit).await {
        Ok(body) => String::from_utf8(body.into()).map_err(Refusal::bad_request),
        Err(BodyError::TooLarge(limit)) => Err(DrpcError::TooLarge { limit }.into()),
        Err(late @ BodyError::Late) => {
            Err(Refusal(StatusCode::REQUEST_TIMEOUT, "REQUEST_TIMEOUT", late.to_string()))
        }
        Err(error) => Err(Refusal::bad_request(error)),
    }
}
