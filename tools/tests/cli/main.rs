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
mod top;
mod tuples;
mod workers;
