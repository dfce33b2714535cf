//! The handles by which a host program feeds a topology and takes its output.

mod feed;
mod feed_spout;
mod flush;
mod output;
mod queue;
mod ring;
pub mod testkit;
mod wait;

pub use feed::{Feed, FeedError};
pub use flush::FlushError;
pub use output::{Output, OutputError};
