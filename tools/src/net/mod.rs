//! The tool's two ends of the transport, and the options that they share.

mod address;
mod back_pressure;
mod receiver;
mod sender;
mod tls;
mod wait;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use microburst::transport::{Config, Protocol};

pub(crate) use address::Address;
pub(crate) use receiver::{Limits, Receiver, Sink};
pub(crate) use sender::{Delivery, Refused, Sender};
use tls::TlsFiles;
pub(crate) use wait::{Patience, Wait};

#[derive(Clone, clap::Args)]
pub(crate) struct Wire {
    /// The wire protocol
    #[arg(long, default_value = "native", value_parser = protocols())]
    pub(crate) protocol: Protocol,
    /// The topology id to present, or the only one to take [default: the recorded one; any]
    #[arg(long, value_name = "ID")]
    pub(crate) topology: Option<String>,
    #[command(flatten)]
    pub(crate) tls: TlsFiles,
}

impl Wire {
    pub(crate) fn config(&self) -> Result<Config> {
        let mut config = Config::default();
        config.protocol = self.protocol;
        self.tls.secure(&mut config)?;
        Ok(config)
    }
}

pub(crate) fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Storm { "storm" } else { "native" }
}

fn protocols() -> impl TypedValueParser<Value = Protocol> {
    PossibleValuesParser::new(["native", "storm"])
        .map(|name| if name == "storm" { Protocol::Storm } else { Protocol::Native })
}
