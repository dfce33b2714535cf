use std::io;
use std::path::PathBuf;

/// Why a [`Store`](super::Store) could not read or write.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A key did not hold the value that the transaction expected.
    #[error("`{key}` was changed by another writer")]
    Conflict {
        /// The key that differed.
        key: String,
    },
    /// The transaction's [`Lease`](super::Lease) has been claimed again since.
    #[error("another owner has claimed `{key}`")]
    Fenced {
        /// The lease's key.
        key: String,
    },
    /// A key, a value or a transaction is not one that the store can hold.
    #[error("cannot store `{key}`: {reason}")]
    Invalid {
        /// The key at fault.
        key: String,
        /// The rule that it breaks.
        reason: &'static str,
    },
    /// Another process has the folder open.
    #[error("the state folder {} is in use by another process", dir.display())]
    Locked {
        /// The folder.
        dir: PathBuf,
    },
    /// The worker may move to another host, and the store would not.
    #[error(
        "the store in {place} would not survive this worker's move to another host; use one that \
         all hosts reach, or set `local_stores` to allow it"
    )]
    Local {
        /// Where the store is.
        place: String,
    },
    /// What is stored is damaged, or in a format that this release does not know.
    #[error("cannot read {place}: {reason}")]
    Unreadable {
        /// The file or key.
        place: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The file system failed.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The server did not answer. Trying again later may succeed.
    #[error("{server} is unavailable: {reason}")]
    Unavailable {
        /// The server.
        server: String,
        /// What happened instead.
        reason: String,
    },
    /// The server refused the request, and would do so again.
    #[error("{server} refused the request: {reason}")]
    Refused {
        /// The server.
        server: String,
        /// Its answer.
        reason: String,
    },
}
