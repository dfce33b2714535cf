//! What every other module needs.

mod codegen;
mod debug;
mod failure;
mod task_id;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use codegen::CodegenUnit;
pub(crate) use debug::impl_debug;
pub use failure::Failure;
pub(crate) use failure::guard;
pub use task_id::TaskId;

/// Our locks guard plain data that is whole between statements, so a panic elsewhere spoils nothing.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
