//! The engine across workers: frames, credits and end markers over any transport.
//!
//! Each worker binds one connection and opens one to every peer. What a worker says about a flow is
//! cumulative, so after a reconnect it only has to say it again.

mod contact;
mod credit;
mod message;
mod network;
mod peer;
mod recovery;
mod terms;
pub mod traffic;
mod wire;

pub(crate) use message::{Message, envelop};
pub(crate) use network::{Network, NetworkWiring};
