//! The handles by which a host program feeds a topology and takes its output.

mod feed;
mod output;
mod queue;
pub mod testkit;

pub use feed::{Feed, FeedError};
pub use output::{Output, OutputError};
