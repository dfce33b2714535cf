//! A small HTTP/1.1 server on hyper, with a thread and a runtime of its own.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::time;

/// Further clients wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 512;
/// How long a client may take over a request's head, or over its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails while the process is out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(crate) type Request = hyper::Request<Incoming>;

pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) content_type: &'static str,
    pub(crate) body: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the body is above the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the body did not arrive in time")]
    Late,
    #[error("{0}")]
    Broken(Box<dyn std::error::Error + Send + Sync>),
}

pub(crate) async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, BodyError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge(limit));
    }
    match time::timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge(limit)),
        Ok(Err(error)) => Err(BodyError::Broken(error)),
        Err(_) => Err(BodyError::Late),
    }
}

/// What a server serves.
pub(crate) trait Routes: Send + Sync + 'static {
    /// Names the thread, and the server in logs.
    const NAME: &str;
    /// The `Allow` header of a refused method.
    const METHODS: &str;

    /// The same, for a server whose paths differ in that.
    fn methods(_path: &str) -> &'static str {
        Self::METHODS
    }

    fn respond(&self, request: Request) -> impl Future<Output = Response> + Send;
}

/// Serves until it is dropped.
#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// Listens on `HOST:PORT`, or on 127.0.0.1 for a bare port.
    pub(crate) fn bind<R: Routes>(address: &str, routes: R) -> io::Result<Self> {
        let listener = match address.parse::<u16>() {
            Ok(port) => std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
            Err(_) => std::net::TcpListener::bind(address),
        };
        let listener = listener.map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"))
        })?;
        listener.set_nonblocking(true)?;
        let (asked, address) = (address, listener.local_addr()?);
        let host = asked.rsplit_once(':').map(|(host, _)| host);
        let is_a_host_name =
            asked.parse::<SocketAddr>().is_err() && host.is_some_and(|it| it != "localhost");
        if is_a_host_name && address.ip().is_loopback() {
            tracing::warn!(server = R::NAME, asked, %address, "other hosts cannot reach this address");
        }

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let entered = runtime.enter();
        runtime.spawn(accept(TcpListener::from_std(listener)?, Arc::new(routes)));
        drop(entered);
        let (stop, stopped) = oneshot::channel();
        let serve = move || _ = runtime.block_on(stopped);
        let thread = thread::Builder::new().name(R::NAME.into()).spawn(serve)?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

async fn accept<R: Routes>(listener: TcpListener, routes: Arc<R>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(server = R::NAME, %error, "cannot accept a connection");
                time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        socket.set_nodelay(true).ok();
        let routes = Arc::clone(&routes);
        tokio::spawn(async move {
            let service = service_fn(|request| serve(&*routes, request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
            if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
                tracing::debug!(server = R::NAME, %error, "a connection ended");
            }
            drop(permit);
        });
    }
}

async fn serve<R: Routes>(
    routes: &R,
    request: Request,
) -> Result<hyper::Response<Full<Bytes>>, Infallible> {
    let methods = R::methods(request.uri().path());
    let Response { status, content_type, body } = routes.respond(request).await;
    let mut response = hyper::Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    }
    Ok(response)
}
