//! Ctrl-C, SIGTERM and SIGHUP, as a request to stop in good order.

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
        #[cfg(unix)]
        if !outlives_its_terminal() {
            flag::register(signal_hook::consts::SIGHUP, STOP.clone())?;
        }
        // Unhandled, a limit on file sizes kills the process. Handled, it fails the write.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        std::io::Result::Ok(())
    };
    register().context("cannot handle signals")
}

/// Whether SIGHUP is being ignored, as under `nohup`. A handler would undo that.
#[cfg(unix)]
fn outlives_its_terminal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()) {
        Some(mask) => mask >> (signal_hook::consts::SIGHUP - 1) & 1 == 1,
        // Without Linux's account of the signals, go by what `nohup` does to the output.
        None => !std::io::IsTerminal::is_terminal(&std::io::stderr()),
    }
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
