//! Why a worker ended badly.

use std::io;
use std::process::ExitCode;

use crate::engine::base::Failure;
use crate::engine::plan::RunError;
use crate::io::store::StoreError;

/// A worker could not start, or its run did not complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The settings cannot be used.
    #[error("{place}: {complaint}")]
    #[non_exhaustive]
    Settings {
        /// A file and a line in it, or an environment variable.
        place: String,
        /// The key, and what is wrong with it.
        complaint: String,
    },
    /// ZooKeeper refused the worker, or holds the workers of another deployment.
    #[error("cannot join the workers: {0}")]
    Membership(StoreError),
    /// The system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
    /// The function that starts the topology failed.
    #[error("{0}")]
    Start(Failure),
    /// The run was incomplete.
    #[error(transparent)]
    Run(#[from] RunError),
}

impl WorkerError {
    /// The status to exit with: 78, which is `EX_CONFIG`, for settings that no restart would mend, and
    /// otherwise 1.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Settings { .. } => ExitCode::from(78),
            _ => ExitCode::FAILURE,
        }
    }

    /// Both parts quote the user's text, which must not be able to steer a terminal or forge a log line.
    pub(super) fn settings(place: &str, complaint: &str) -> Self {
        Self::Settings { place: printable(place), complaint: printable(complaint) }
    }

    pub(super) fn system(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::System { action: printable(&action.into()), cause }
    }
}

fn printable(text: &str) -> String {
    // `escape_debug` would also escape the quotes and backslashes of our own messages.
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}
