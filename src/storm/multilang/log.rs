//! A component's log, which reaches Storm by the protocol's `log` command.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::engine::base::lock;

/// How much may wait for Storm. A write that would exceed it is dropped, and counted in the log.
const MAX_WAITING_BYTES: usize = 4 << 20;

/// Writes lines to the log of Storm's worker, from any thread, and never blocks.
/// [`Shell::log`](super::Shell::log) gives one.
///
/// Use it in place of standard error. A `ShellBolt` empties that pipe only after it has written to the
/// bolt, so a bolt that fills the pipe hangs, and Storm's worker with it.
///
/// Lines leave with the component's next message, at the latest with its answer to a heartbeat or a command.
/// Up to 4 MiB wait for that. What is written beyond it is dropped, and a line in the log says how much.
///
/// ```no_run
/// let shell = microburst::multilang::Shell::connect()?;
/// let log = shell.log();
/// tracing_subscriber::fmt().with_writer(move || log.clone()).init();
/// # Ok::<(), microburst::multilang::ShellError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ShellLog(Arc<Mutex<Waiting>>);

#[derive(Debug, Default)]
struct Waiting {
    text: Vec<u8>,
    /// How much of `text` is whole lines.
    whole_lines_len: usize,
    dropped_bytes: u64,
}

impl ShellLog {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Passes each whole line that waits to `send`, and forgets it.
    pub(super) fn take_lines(&self, mut send: impl FnMut(&str)) {
        let Waiting { text, whole_lines_len, dropped_bytes } = &mut *lock(&self.0);
        let len = std::mem::take(whole_lines_len);
        String::from_utf8_lossy(&text[..len]).lines().for_each(&mut send);
        text.drain(..len);
        if let bytes @ 1.. = std::mem::take(dropped_bytes) {
            send(&format!("{bytes} bytes of this log were dropped, as they came too fast"));
        }
    }

    /// Ends a line that was left open, so that it is sent too.
    pub(super) fn end_line(&self) {
        lock(&self.0).end_line();
    }
}

impl Waiting {
    fn end_line(&mut self) {
        if self.text.len() > self.whole_lines_len {
            self.text.push(b'\n');
            self.whole_lines_len = self.text.len();
        }
    }
}

impl Write for ShellLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let waiting = &mut *lock(&self.0);
        if waiting.text.len() + bytes.len() > MAX_WAITING_BYTES {
            waiting.dropped_bytes += bytes.len() as u64;
            // Otherwise one endless line would keep the buffer full for good.
            waiting.end_line();
        } else {
            if let Some(last_break) = memchr::memrchr(b'\n', bytes) {
                waiting.whole_lines_len = waiting.text.len() + last_break + 1;
            }
            waiting.text.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
