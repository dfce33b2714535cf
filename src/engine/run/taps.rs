//! Who is shown a stream's frames, from the run's start or for a while.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::engine::base::lock;
use crate::engine::plan::{Graph, Observer, StartError};

#[derive(Default)]
pub(crate) struct Taps {
    /// Rises with each change, so that a bolt can tell without a lock whether its copy is current.
    version: AtomicU64,
    attached: Mutex<Vec<Tap>>,
}

struct Tap {
    /// The version that attached it.
    id: u64,
    stream: usize,
    observer: Observer,
}

impl Taps {
    /// Returns the id to detach it by.
    pub(super) fn attach(
        &self,
        graph: &Graph,
        (component, name): (&str, &str),
        observer: Observer,
    ) -> Result<u64, StartError> {
        let refusal = |cause: String| StartError::Component { component: component.into(), cause };
        let stream = graph.position(component).and_then(|it| graph.find_stream(it, name));
        let stream = stream.ok_or_else(|| refusal(format!("it has no stream `{name}` to tap")))?;
        if graph.subscribers(stream).next().is_none() {
            return Err(refusal(format!(
                "its stream `{name}` has no subscriber, so a tap would see nothing"
            )));
        }
        let mut attached = lock(&self.attached);
        let id = self.version.fetch_add(1, Ordering::Relaxed) + 1;
        attached.push(Tap { id, stream, observer });
        Ok(id)
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    pub(crate) fn observers(&self, stream: usize) -> Vec<Observer> {
        let attached = lock(&self.attached);
        attached
            .iter()
            .filter(|tap| tap.stream == stream)
            .map(|tap| Arc::clone(&tap.observer))
            .collect()
    }
}

/// A tap on a running topology. Dropping it detaches it, and each bolt lets go of the observer at its next frame.
pub(crate) struct AttachedTap {
    pub(super) taps: Arc<Taps>,
    pub(super) id: u64,
}

impl Drop for AttachedTap {
    fn drop(&mut self) {
        lock(&self.taps.attached).retain(|tap| tap.id != self.id);
        self.taps.version.fetch_add(1, Ordering::Relaxed);
    }
}
