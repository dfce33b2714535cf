//! The supervisor's request to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{SigId, flag, low_level};

use super::WorkerError;

#[derive(Default)]
pub(super) struct StopSignal {
    is_raised: Arc<AtomicBool>,
    hooks: Vec<SigId>,
}

impl StopSignal {
    pub(super) fn catch() -> Result<Self, WorkerError> {
        let mut caught = Self::default();
        for signal in [SIGTERM, SIGINT] {
            let hook = flag::register(signal, Arc::clone(&caught.is_raised));
            caught.hooks.push(hook.map_err(WorkerError::system("catch signals"))?);
        }
        Ok(caught)
    }

    pub(super) fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::Relaxed)
    }
}

impl Drop for StopSignal {
    fn drop(&mut self) {
        self.hooks.drain(..).for_each(|hook| _ = low_level::unregister(hook));
    }
}
