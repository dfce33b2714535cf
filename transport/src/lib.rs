//! Moves bytes between threads and between hosts.
