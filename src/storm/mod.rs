//! Apache Storm's own protocols and services.

pub mod drpc;
pub mod kryo;
pub mod multilang;
