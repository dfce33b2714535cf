//! Getting users' code inlined into the engine's loops, with no attribute on their side.

/// A type whose code a loop of ours calls for each tuple.
///
/// LLVM inlines a function of any size if it has a single call, and that call is in the function's own codegen unit.
/// rustc puts a method in the unit of the module that defines its `Self` type. So a loop that runs as a method of the
/// user's type, and calls the user's code in one place only, is compiled as one with it.
pub(crate) trait CodegenUnit {
    #[inline(never)]
    fn compile_beside<R>(code: impl FnOnce() -> R) -> R {
        code()
    }
}

impl<T> CodegenUnit for T {}
