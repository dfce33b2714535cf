//! Those of the engine's tests that lean most on its `unsafe` code, as a small program that `.ci/unsafe` can afford to
//! optimize or to interpret.

#[path = "engine/slices.rs"]
mod slices;
#[expect(dead_code, reason = "the engine's other tests use the rest")]
#[path = "engine/support.rs"]
mod support;
#[path = "engine/tuples.rs"]
mod tuples;
