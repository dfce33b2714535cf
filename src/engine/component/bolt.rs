//! The ways to write a bolt.

use std::marker::PhantomData;

use super::{Component, Emitter, Receipt, Slice};
use crate::engine::base::{CodegenUnit, Failure, impl_debug};
use crate::engine::tuple::{Input, Tuple};

/// A bolt whose tuples are anchored and acked for it. Implement it once for each input type.
///
/// ```
/// use microburst::prelude::*;
///
/// struct Split;
///
/// impl Component for Split {
///     type Output = String;
/// }
///
/// impl BasicBolt<String> for Split {
///     fn execute(&mut self, line: Input<String>, out: &mut Emitter<String>) -> Result<(), Failure> {
///         for word in line.split_ascii_whitespace() {
///             out.emit(word)?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait BasicBolt<T: Tuple>: Component {
    /// Handles one tuple. All that it emits is anchored to it. `Ok` acks it, and `Err` fails it.
    fn execute(&mut self, input: Input<T>, out: &mut Emitter<Self::Output>) -> Result<(), Failure>;

    /// Runs a loop in the codegen unit that has the user's code.
    #[doc(hidden)]
    #[inline(always)]
    fn compile_beside_execute<R>(code: impl FnOnce() -> R) -> R
    where
        Self: Sized,
    {
        Self::compile_beside(code)
    }
}

/// A bolt that anchors and acks for itself, so that it can join, batch, or finish on another thread.
///
/// ```
/// use microburst::prelude::*;
///
/// /// Emits the sum of every two numbers, anchored to both.
/// struct Pairs(Option<(u64, DetachedReceipt)>);
///
/// impl Component for Pairs {
///     type Output = u64;
/// }
///
/// impl Bolt<u64> for Pairs {
///     fn execute(
///         &mut self,
///         number: Input<u64>,
///         receipt: Receipt,
///         out: &mut Emitter<u64>,
///     ) -> Result<(), Failure> {
///         match self.0.take() {
///             None => self.0 = Some((number.to_native(), receipt.detach())),
///             Some((first, held)) => {
///                 out.anchored(&(&held, &receipt)).emit(first + *number)?;
///                 held.ack();
///                 receipt.ack();
///             }
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Bolt<T: Tuple>: Component {
    /// Handles one tuple, whose fate the receipt decides. Emits belong to no tree unless they are
    /// [`anchored`](Emitter::anchored). An `Err` is logged and kept for the report.
    fn execute(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<Self::Output>,
    ) -> Result<(), Failure>;
}

/// A bolt that takes as many tuples at once as have arrived together, up to a frame of 16 KiB. They are anchored and
/// acked for it, and get one verdict: a failure fails them all, so the whole slice is replayed.
///
/// ```
/// use microburst::prelude::*;
/// use microburst::{Slice, SliceBolt};
///
/// /// Passes on the sum of each slice.
/// struct Subtotal;
///
/// impl Component for Subtotal {
///     type Output = u64;
/// }
///
/// impl SliceBolt<u64> for Subtotal {
///     fn execute(&mut self, numbers: Slice<u64>, out: &mut Emitter<u64>) -> Result<(), Failure> {
///         Ok(out.emit(numbers.as_slice().iter().map(|n| n.to_native()).sum::<u64>())?)
///     }
/// }
/// ```
pub trait SliceBolt<T: Tuple>: Component {
    /// Handles some tuples. All that it emits is anchored to all of them. `Ok` acks them, and `Err` fails them.
    fn execute(&mut self, tuples: Slice<T>, out: &mut Emitter<Self::Output>)
    -> Result<(), Failure>;
}

/// A closure as a basic bolt. [`TopologyBuilder::bolt_fn`](crate::TopologyBuilder::bolt_fn) makes it.
pub struct FnBolt<F, T, U> {
    closure: F,
    _types: PhantomData<fn(T) -> U>,
}

impl_debug!(FnBolt < F, T, U > {});

impl<F, T, U> FnBolt<F, T, U> {
    pub(crate) fn new(closure: F) -> Self {
        Self { closure, _types: PhantomData }
    }
}

impl<F: 'static, T: Tuple, U: Tuple> Component for FnBolt<F, T, U> {
    type Output = U;
}

impl<F, T: Tuple, U: Tuple> BasicBolt<T> for FnBolt<F, T, U>
where
    F: FnMut(Input<T>, &mut Emitter<U>) -> Result<(), Failure> + 'static,
{
    #[inline(always)]
    fn execute(&mut self, input: Input<T>, out: &mut Emitter<U>) -> Result<(), Failure> {
        (self.closure)(input, out)
    }

    #[inline(always)]
    fn compile_beside_execute<R>(code: impl FnOnce() -> R) -> R {
        F::compile_beside(code)
    }
}
