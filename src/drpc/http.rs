//! Storm's DRPC routes, on hyper.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::time;

use super::{Drpc, DrpcError};

/// Further clients wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 512;
/// How long a client may take over a request's head, or over its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails while the process is out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves a [`Drpc`] over HTTP/1.1, on a thread of its own, until it is dropped. It has no authentication.
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct HttpServer {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl HttpServer {
    /// Storm's port, on loopback.
    pub const DEFAULT_ADDRESS: &str = "127.0.0.1:3774";

    /// Listens on `HOST:PORT`, or on 127.0.0.1 for a bare port. Port 0 takes any free one.
    pub fn bind(drpc: &Drpc, address: &str) -> io::Result<Self> {
        let listener = match address.parse::<u16>() {
            Ok(port) => std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
            Err(_) => std::net::TcpListener::bind(address),
        };
        let listener = listener.map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"))
        })?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let entered = runtime.enter();
        runtime.spawn(accept(TcpListener::from_std(listener)?, drpc.clone()));
        drop(entered);
        let (stop, stopped) = oneshot::channel();
        let serve = move || _ = runtime.block_on(stopped);
        let thread = thread::Builder::new().name("drpc-http".into()).spawn(serve)?;
        Ok(Self { address, running: Some((stop, thread)) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

async fn accept(listener: TcpListener, drpc: Drpc) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a DRPC connection");
                time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        socket.set_nodelay(true).ok();
        let drpc = drpc.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| respond(&drpc, request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
            if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
                tracing::debug!(%error, "a DRPC connection ended");
            }
            drop(permit);
        });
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

async fn respond(
    drpc: &Drpc,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, content_type, body) = match execute(drpc, request).await {
        Ok(result) => (StatusCode::OK, "text/plain; charset=utf-8", result),
        Err(Refusal(status, name, message)) => {
            let body = serde_json::json!({ "error": name, "errorMessage": message });
            (status, "application/json", body.to_string())
        }
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, POST"));
    }
    Ok(response)
}

async fn execute(drpc: &Drpc, request: Request<Incoming>) -> Result<String, Refusal> {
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
    if body.size_hint().lower() > limit as u64 {
        return Err(DrpcError::TooLarge { limit }.into());
    }
    match time::timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => String::from_utf8(body.to_bytes().into()).map_err(Refusal::bad_request),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(DrpcError::TooLarge { limit }.into())
        }
        Ok(Err(error)) => Err(Refusal::bad_request(error)),
        Err(_) => {
            let message = "the body did not arrive in time".into();
            Err(Refusal(StatusCode::REQUEST_TIMEOUT, "REQUEST_TIMEOUT", message))
        }
    }
}
