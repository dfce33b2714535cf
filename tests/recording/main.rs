//! Recordings, through the library's public API.

mod files;
mod topologies;
