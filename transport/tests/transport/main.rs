//! The transport's public behaviour.

mod conformance;
