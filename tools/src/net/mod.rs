//! The tool's two ends of the transport, and the options that they share.

mod address;
mod back_pressure;
mod http;
mod receiver;
mod sender;
mod tls;
mod wait;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use microburst::transport::{Config, Protocol, SharedMemory};

pub(crate) use address::Address;
pub(crate) use http::monitor_client;
pub(crate) use receiver::{Limits, Receiver, Sink};
pub(crate) use sender::{Delivery, Refused, Sender, is_final};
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
    /// Move to shared memory with a peer on this host that allows it too
    #[arg(long, value_name = "WHEN", value_parser = sharing(), hide_default_value = true)]
    #[arg(num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "off", default_missing_value = "when-possible")]
    pub(crate) shared_memory: SharedMemory,
    #[command(flatten)]
    pub(crate) tls: TlsFiles,
}

impl Wire {
    pub(crate) fn config(&self) -> Result<Config> {
        let mut config = Config::default();
        config.protocol = self.protocol;
        config.shared_memory = self.shared_memory;
        self.tls.secure(&mut config)?;
        Ok(config)
    }

    pub(crate) fn wants_shared_memory(&self) -> bool {
        self.shared_memory != SharedMemory::Off
    }
}

pub(crate) fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Storm { "storm" } else { "native" }
}

fn protocols() -> impl TypedValueParser<Value = Protocol> {
    PossibleValuesParser::new(["native", "storm"])
        .map(|name| if name == "storm" { Protocol::Storm } else { Protocol::Native })
}

fn sharing() -> impl TypedValueParser<Value = SharedMemory> {
    PossibleValuesParser::new(["off", "when-possible", "required"]).map(|name| match &*name {
        "when-possible" => SharedMemory::WhenPossible,
        "required" => SharedMemory::Required,
        _ => SharedMemory::Off,
    })
}
