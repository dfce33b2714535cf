//! Runs one task of a spout or a bolt inside an Apache Storm topology, as the child process of a
//! `ShellSpout` or a `ShellBolt`. `docs/from-storm.md` is the manual.
//!
//! ```no_run
//! use microburst::multilang::Shell;
//! use microburst::prelude::*;
//! use microburst::{Values, values};
//!
//! struct Exclaim;
//!
//! impl Component for Exclaim {
//!     type Output = Values;
//! }
//!
//! impl BasicBolt<Values> for Exclaim {
//!     fn execute(&mut self, input: Input<Values>, out: &mut Emitter<Values>) -> Result<(), Failure> {
//!         let word = input[0].as_str().ok_or_else(|| Failure::new("expected a word"))?;
//!         Ok(out.emit(values![format!("{word}!!!")])?)
//!     }
//! }
//!
//! Shell::connect()?.run_bolt(|_| Exclaim)?;
//! # Ok::<(), microburst::multilang::ShellError>(())
//! ```
//!
//! The component runs on the engine itself, in a mirror of Storm's topology, so its context has Storm's
//! task ids and its receipts work as they do anywhere.

mod bolt;
mod error;
mod exchange;
mod hosted;
mod log;
mod mirror;
mod relay;
mod session;
mod setup;
mod spout;
mod wire;

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};

pub use error::ShellError;
pub use log::ShellLog;

use crate::engine::component::{IntoComponent, Spout, TaskContext};
use crate::engine::runtime::Accepts;
use crate::engine::tuple::{Value, Values};
use crate::io::json;
use setup::Setup;
use wire::{Reader, Replies};

/// A connection to the Storm worker that started this process.
pub struct Shell<'a> {
    setup: Setup,
    input: Reader,
    output: Box<dyn Write + 'a>,
    log: ShellLog,
}

impl Shell<'static> {
    /// Takes Storm's handshake from standard input, and leaves the file by which Storm's supervisor
    /// knows this process. Standard output is Storm's from now on: write to [`log`](Self::log) instead.
    pub fn connect() -> Result<Self, ShellError> {
        let shell = Self::over(io::stdin(), io::stdout())?;
        let path = shell.setup.pid_dir.join(std::process::id().to_string());
        File::create(&path).map_err(|cause| ShellError::PidFile { path, cause })?;
        Ok(shell)
    }
}

impl<'a> Shell<'a> {
    /// Takes the handshake from any pair of streams, as a test would. It touches no file.
    pub fn over(
        input: impl Read + Send + 'static,
        output: impl Write + 'a,
    ) -> Result<Self, ShellError> {
        let (mut input, mut output) = (Reader::new(input), Box::new(output));
        let setup = input.next()?.unwrap_or_else(|| Err("the input is empty".into()));
        let setup = setup.map_err(ShellError::Handshake)?;
        let log = ShellLog::new();
        let mut replies = Replies::new(&log);
        replies.pid(std::process::id());
        replies.write_to(&mut output)?;
        Ok(Self { setup, input, output, log })
    }

    /// The id of the component that Storm wants run, so that one program can serve several.
    pub fn component_id(&self) -> &str {
        &self.setup.context.component
    }

    /// An entry of Storm's configuration for this component, such as `topology.name`.
    pub fn setting(&self, key: &str) -> Option<Value> {
        json::to_value(self.setup.conf.get(key)?.clone()).ok()
    }

    /// A writer to the log of Storm's worker. Much output to standard error would hang that worker.
    pub fn log(&self) -> ShellLog {
        self.log.clone()
    }

    /// Serves a `ShellBolt` on this thread, until Storm closes the input or the bolt fails for good.
    pub fn run_bolt<M, Kind: 'static>(
        mut self,
        factory: impl FnMut(&TaskContext) -> M + Send + 'static,
    ) -> Result<(), ShellError>
    where
        M: IntoComponent<Component: Accepts<Values, Kind, Output = Values>>,
    {
        let outcome = bolt::run(&self.setup, self.input, &mut self.output, &self.log, factory);
        session::report(outcome, &mut self.output, &self.log)
    }

    /// Serves a `ShellSpout` on this thread, until Storm closes the input or the spout fails.
    pub fn run_spout<M: IntoComponent<Component: Spout<Output = Values>>>(
        mut self,
        factory: impl FnMut(&TaskContext) -> M + Send + 'static,
    ) -> Result<(), ShellError> {
        let outcome = spout::run(&self.setup, self.input, &mut self.output, &self.log, factory);
        session::report(outcome, &mut self.output, &self.log)
    }
}

impl fmt::Debug for Shell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shell(task {} of {})", self.setup.context.task, self.component_id())
    }
}
