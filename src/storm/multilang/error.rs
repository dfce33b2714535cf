//! Why a shell component stopped.

use std::io;
use std::path::PathBuf;

use crate::engine::plan::RunError;
use crate::engine::topology::BuildError;

/// A shell component could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ShellError {
    /// The first message is not Storm's handshake.
    #[error("expected Storm's multilang handshake: {0}")]
    Handshake(String),
    /// The file that tells Storm's supervisor of this process cannot be made.
    #[error("cannot create {}: {cause}", path.display())]
    #[non_exhaustive]
    PidFile {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The component has a place in Storm's topology that Microburst cannot give it.
    #[error("cannot take this place in Storm's topology: {0}")]
    Topology(String),
    /// A spout got something that is not a command.
    #[error("expected a command for a spout: {0}")]
    Command(String),
    /// A pipe failed.
    #[error("cannot talk to Storm: {0}")]
    Io(#[from] io::Error),
    /// The component failed, or could not be closed in good order.
    #[error(transparent)]
    Run(#[from] RunError),
}

impl From<BuildError> for ShellError {
    fn from(error: BuildError) -> Self {
        Self::Topology(error.to_string())
    }
}
