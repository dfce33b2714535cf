//! Ctrl-C and SIGTERM, as a request to stop in good order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The longest that any wait may last before it looks at [`stop_requested`] again.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(25);

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted;

pub(crate) fn catch() -> Result<()> {
    let register = || {
        for signal in [SIGINT, SIGTERM] {
            flag::register(signal, STOP.clone())?;
        }
        // Unhandled, a limit on file sizes kills the process. Handled, it fails the write.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        std::io::Result::Ok(())
    };
    register().context("cannot handle signals")
}

pub(crate) fn stop_requested() -> bool {
    STOP.load(Ordering::Relaxed)
}

/// Ends the process if it is still there some time after a signal, as when it is writing to a pipe
/// that nobody reads. A second signal cannot be the way out: `timeout` delivers the first one twice.
pub(crate) fn limit_farewell() {
    const PATIENCE: Duration = Duration::from_secs(5);
    std::thread::spawn(|| {
        while !stop_requested() {
            std::thread::sleep(10 * POLL_INTERVAL);
        }
        std::thread::sleep(PATIENCE);
        crate::console::say!("error: interrupted, and still not finished after {PATIENCE:?}");
        std::process::exit(1);
    });
}
