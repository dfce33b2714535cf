//! The tool's two ends of the transport, and the options that they share.

mod address;
mod receiver;
mod sender;
mod wait;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use microburst::transport::{Config, Protocol};

pub(crate) use address::Address;
pub(crate) use receiver::{Limits, Receiver, Sink};
pub(crate) use sender::{Delivery, Sender};
pub(crate) use wait::{Patience, Wait};

#[derive(Clone, clap::Args)]
pub(crate) struct Wire {
    /// The wire protocol
    #[arg(long, default_value = "native", value_parser = protocols())]
    pub(crate) protocol: Protocol,
    /// The topology id to present, or the only one to take [default: the recorded one; any]
    #[arg(long, value_name = "ID")]
    pub(crate) topology: Option<String>,
}

impl Wire {
    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default();
        config.protocol = self.protocol;
        config
    }
}

pub(crate) fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Storm { "storm" } else { "native" }
}

fn protocols() -> impl TypedValueParser<Value = Protocol> {
    PossibleValuesParser::new(["native", "storm"])
        .map(|name| if name == "storm" { Protocol::Storm } else { Protocol::Native })
}
