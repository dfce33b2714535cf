use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_lite::future::block_on;
use zookeeper_client::{Client, Error};

use crate::io::store::StoreError;

/// A server that is starting may accept a connection and never answer. However long the session may
/// last, another connection is tried after this.
const MAX_SILENCE: Duration = Duration::from_secs(4);

/// A blocking connection to ZooKeeper that opens on first use, and again after it is lost.
#[derive(Debug)]
pub(crate) struct Session {
    servers: String,
    timeout: Duration,
    client: Mutex<Option<Client>>,
}

impl Session {
    pub(crate) fn new(servers: &str, timeout: Duration) -> Self {
        Self { servers: servers.to_owned(), timeout, client: Mutex::new(None) }
    }

    pub(crate) fn run<T>(
        &self,
        request: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, StoreError> {
        self.client().and_then(|client| block_on(request(&client))).map_err(|it| self.failed(it))
    }

    fn client(&self) -> Result<Client, Error> {
        let mut current = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        // An expired session never recovers.
        if let Some(client) = current.as_ref().filter(|client| !client.state().is_terminated()) {
            return Ok(client.clone());
        }
        let connector = Client::connector().with_session_timeout(self.timeout);
        let connector = connector.with_connection_timeout(MAX_SILENCE.min(self.timeout * 2 / 5));
        Ok(current.insert(block_on(connector.connect(&self.servers))?).clone())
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
