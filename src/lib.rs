//! Storm-style stream processing as a library.
