//! Storm-style stream processing as a library.

pub mod store;
