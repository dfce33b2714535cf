use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use zookeeper_client::{Client, Error};

use crate::engine::base::lock;
use crate::io::store::StoreError;

/// A server that is starting may accept a connection and never answer. However long the session will
/// last, the search for a server goes on to another connection after this.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

static SHARED: Mutex<Vec<Weak<Session>>> = Mutex::new(Vec::new());

/// A blocking connection to ZooKeeper that opens on first use, and again after it is lost.
///
/// The client gives up a connection that has been silent for 2/5 of the session's timeout, and carries
/// the session over to another.
#[derive(Debug)]
pub(crate) struct Session {
    servers: String,
    timeout: Duration,
    last_attempt: Mutex<Option<Attempt>>,
}

/// An attempt to open a session.
#[derive(Debug)]
struct Attempt {
    ended: Instant,
    outcome: Result<Client, Error>,
}

impl Session {
    /// A session of the caller's own, as ephemeral nodes need.
    pub(crate) fn new(servers: &str, timeout: Duration) -> Self {
        Self { servers: servers.to_owned(), timeout, last_attempt: Mutex::new(None) }
    }

    /// The process's session for these servers and this timeout. A server with default settings takes
    /// only 60 connections from one host.
    pub(crate) fn shared(servers: &str, timeout: Duration) -> Arc<Self> {
        let mut sessions = lock(&SHARED);
        sessions.retain(|session| session.strong_count() > 0);
        let is_alike = |it: &Arc<Self>| it.servers == servers && it.timeout == timeout;
        sessions.iter().filter_map(Weak::upgrade).find(is_alike).unwrap_or_else(|| {
            let session = Arc::new(Self::new(servers, timeout));
            sessions.push(Arc::downgrade(&session));
            session
        })
    }

    pub(crate) fn run<T>(
        &self,
        request: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, StoreError> {
        self.client().and_then(|client| block_on(request(&client))).map_err(|it| self.failed(it))
    }

    fn client(&self) -> Result<Client, Error> {
        let asked = Instant::now();
        let mut last_attempt = lock(&self.last_attempt);
        match &*last_attempt {
            // An expired session never recovers.
            Some(Attempt { outcome: Ok(client), .. }) if !client.state().is_terminated() => {
                Ok(client.clone())
            }
            // Threads that waited for an attempt share its failure, or each would wait for all the others.
            Some(Attempt { outcome: Err(error), ended }) if *ended > asked => Err(error.clone()),
            _ => {
                let outcome = block_on(self.connect());
                last_attempt.insert(Attempt { ended: Instant::now(), outcome }).outcome.clone()
            }
        }
    }

    async fn connect(&self) -> Result<Client, Error> {
        let connector = || Client::connector().with_session_timeout(self.timeout);
        // The client has one limit for a first answer and for any later silence, so a long session is
        // opened only once a throwaway one has been answered.
        if self.timeout * 2 / 5 > FIRST_ANSWER_TIMEOUT {
            connector()
                .with_connection_timeout(FIRST_ANSWER_TIMEOUT)
                .connect(&self.servers)
                .await?;
        }
        connector().connect(&self.servers).await
    }

    pub(super) fn name(&self) -> String {
        format!("ZooKeeper at {}", self.servers)
    }

    fn failed(&self, error: Error) -> StoreError {
        let (server, reason) = (self.name(), error.to_string());
        match error {
            Error::NoAuth
            | Error::AuthFailed
            | Error::InvalidAcl
            | Error::BadArguments(_)
            | Error::NoChildrenForEphemerals
            | Error::QuotaExceeded
            | Error::Unimplemented => StoreError::Refused { server, reason },
            _ => StoreError::Unavailable { server, reason },
        }
    }
}

/// Turns "no such node" from an error into an answer.
pub(crate) fn if_present<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NoNode) => Ok(None),
        outcome => outcome.map(Some),
    }
}
