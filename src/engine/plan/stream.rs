//! Typed names for streams.

use std::fmt;
use std::marker::PhantomData;

/// The name of the stream that carries a component's `Output`.
pub const DEFAULT_STREAM: &str = "default";

/// The name and type of a further stream of a component. The same constant serves to declare it, with
/// [`Declarer::stream`](crate::Declarer::stream), and to emit on it, with
/// [`Emitter::to`](crate::Emitter::to).
///
/// ```
/// const REJECTS: microburst::StreamId<String> = microburst::StreamId::new("rejects");
/// ```
pub struct StreamId<'a, T> {
    name: &'a str,
    _type: PhantomData<fn(T) -> T>,
}

impl<'a, T> StreamId<'a, T> {
    /// The stream called `name`.
    pub const fn new(name: &'a str) -> Self {
        Self { name, _type: PhantomData }
    }

    /// Its name.
    pub const fn name(self) -> &'a str {
        self.name
    }
}

impl<T> Clone for StreamId<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for StreamId<'_, T> {}

impl<T> fmt::Debug for StreamId<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamId({})", self.name)
    }
}

/// One stream of one component, which bolts subscribe to.
pub struct Stream<T> {
    pub(crate) address: StreamAddress,
    _type: PhantomData<fn(T) -> T>,
}

#[derive(Clone, Debug)]
pub(crate) struct StreamAddress {
    /// The builder that gave out the handle, if one did.
    pub(crate) builder: Option<u64>,
    pub(crate) component: String,
    pub(crate) name: String,
}

impl<T> Stream<T> {
    /// A stream by name, for wiring that is read from configuration. `build` checks that it exists
    /// and carries `T`.
    pub fn named(component: &str, stream: &str) -> Self {
        Self::of(None, component, stream)
    }

    pub(crate) fn of(builder: Option<u64>, component: &str, name: &str) -> Self {
        let address = StreamAddress { builder, component: component.into(), name: name.into() };
        Self { address, _type: PhantomData }
    }

    /// The id of the component that emits it.
    pub fn component(&self) -> &str {
        &self.address.component
    }

    /// Its name within that component.
    pub fn name(&self) -> &str {
        &self.address.name
    }
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), _type: PhantomData }
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({}/{})", self.component(), self.name())
    }
}
