//! Distributed remote procedure calls: a topology as a function from text to text. `docs/drpc.md` is the
//! manual.
//!
//! ```
//! use microburst::drpc::{Drpc, Reply, Request};
//! use microburst::prelude::*;
//!
//! let drpc = Drpc::default();
//! let exclaim = |request: Input<Request>, out: &mut Emitter<Reply>| {
//!     Ok(out.emit(request.reply(format!("{}!!!", request.args)))?)
//! };
//!
//! let mut topology = TopologyBuilder::new("exclaim");
//! let (spout, results) = (drpc.spout("exclaim"), drpc.return_results());
//! let requests = topology.spout("requests", 1, move |_| spout.clone()).output();
//! let replies = topology.bolt_fn("exclaim", 2, exclaim).shuffle_grouping(&requests).output();
//! topology.bolt("return", 1, move |_| results.clone()).shuffle_grouping(&replies);
//! let _running = topology.build()?.start(Config::default())?;
//!
//! assert_eq!(drpc.execute("exclaim", "aaa")?, "aaa!!!");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod call;
mod components;
mod error;
mod exchange;
#[cfg(feature = "http")]
mod http;

pub use call::Call;
#[doc(hidden)]
pub use components::CallIdRef;
pub use components::{
    ArchivedCallId, ArchivedReply, ArchivedRequest, CallId, DrpcSpout, Reply, ReplyRef, Request,
    RequestRef, ReturnResults,
};
pub use error::DrpcError;
pub use exchange::{Drpc, DrpcCounts, Limits};
#[cfg(feature = "http")]
pub use http::HttpServer;
