//! Declaring a topology, and checking it.

mod builder;
mod declarer;
mod draw;
mod error;
mod fusion;
mod resolve;

use std::sync::Arc;

pub use builder::TopologyBuilder;
pub use declarer::Declarer;
pub use error::BuildError;
pub use fusion::{Fused, Steps};

use microburst_transport::Handshake;

use crate::engine::net::traffic;
use crate::engine::plan::Graph;
use crate::engine::plan::{Config, Report, RunError, StartError};
use crate::engine::runtime::{self, Factory, Running, Stepper};

/// A checked topology, ready to run.
pub struct Topology {
    pub(crate) graph: Arc<Graph>,
    /// One per component. They stay out of the graph so that what they captured is dropped as soon as
    /// their tasks have ended.
    pub(crate) factories: Vec<Factory>,
}

impl Topology {
    /// Runs until every spout is done and every stream has ended. A run that loses tuples or is cut
    /// short is an error, which holds its report.
    pub fn run(self, config: Config) -> Result<Report, RunError> {
        self.start(config)?.wait()
    }

    /// Starts the executors and returns at once.
    pub fn start(self, config: Config) -> Result<Running, StartError> {
        runtime::start(self.graph, self.factories, config)
    }

    /// Like [`start`](Self::start), but the first executor has no thread: the caller steps it. With
    /// `executors(1)`, that is the whole topology but for dedicated threads.
    pub fn start_stepped(self, config: Config) -> Result<(Running, Stepper), StartError> {
        runtime::start_stepped(self.graph, self.factories, config)
    }

    /// The topology's name.
    pub fn name(&self) -> &str {
        &self.graph.name
    }

    /// What its workers present to each other: its components, tasks, groupings and schemas.
    pub fn handshake(&self) -> Handshake {
        traffic::handshake(&self.graph)
    }

    /// The topology as a Graphviz graph.
    pub fn to_graphviz(&self) -> String {
        draw::graphviz(&self.graph)
    }

    /// The topology as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        draw::mermaid(&self.graph)
    }
}

impl std::fmt::Debug for Topology {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Topology").field("name", &self.name()).finish_non_exhaustive()
    }
}
