//! How a component says that something went wrong.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A component's error. `?` makes one from any standard error.
///
/// From a bolt's `execute` it fails that one tuple, unless it is [`fatal`](Self::fatal). From a
/// factory, a spout or a hook it ends the run. A spout replays what has failed, so send input that can
/// never succeed to a stream of its own.
///
/// ```
/// use microburst::prelude::*;
///
/// fn store(text: Input<String>, _: &mut Emitter<()>) -> Result<(), Failure> {
///     let folder = std::env::var("FOLDER").map_err(Failure::fatal)?;
///     std::fs::write(format!("{folder}/latest"), text.as_bytes())?;
///     Ok(())
/// }
/// ```
pub struct Failure(Box<Inner>);

struct Inner {
    cause: Box<dyn Error + Send + Sync>,
    severity: Severity,
}

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    Ordinary,
    Fatal,
    Panic,
}

impl Failure {
    /// A failure with this message or error.
    #[cold]
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Box::new(Inner { cause: cause.into(), severity: Severity::Ordinary }))
    }

    /// A failure that ends the run, wherever it is returned.
    pub fn fatal(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(cause).with(Severity::Fatal)
    }

    /// The error that it was made from.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.cause
    }

    /// Whether it ends the run even when a bolt's `execute` returns it.
    pub fn is_fatal(&self) -> bool {
        self.0.severity != Severity::Ordinary
    }

    pub(crate) fn is_panic(&self) -> bool {
        self.0.severity == Severity::Panic
    }

    fn with(mut self, severity: Severity) -> Self {
        self.0.severity = severity;
        self
    }

    #[cold]
    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::new(format!("panicked: {}", text.unwrap_or("no message"))).with(Severity::Panic)
    }
}

/// Runs a user's code, and turns its panic into a failure. The component is dropped after a panic, so
/// nobody sees what it left half done.
#[inline(always)]
pub(crate) fn guard<T>(code: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| Err(Failure::from_panic(payload)))
}

impl<E: Error + Send + Sync + 'static> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl From<Failure> for Box<dyn Error + Send + Sync> {
    fn from(failure: Failure) -> Self {
        failure.0.cause
    }
}

impl From<Failure> for Box<dyn Error> {
    fn from(failure: Failure) -> Self {
        failure.0.cause
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause.fmt(f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Failure({self})")
    }
}
