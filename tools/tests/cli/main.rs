//! The `microburst` binary, run as a user runs it.
#![cfg(unix)]

mod bench;
mod captures;
mod inspect;
mod lines;
mod packets;
mod proxy;
mod record;
mod replay;
mod samples;
mod support;
mod tuples;
mod workers;
