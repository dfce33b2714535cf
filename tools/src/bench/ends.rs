//! The two ends of what is measured: a ring, or connections.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use microburst::transport::ring::{Consumer, Producer};
use microburst::transport::{Batch, IConnection, SendError};

/// Whatever stands still this long is broken.
const STALL: Duration = Duration::from_secs(10);
const DATA_TASK: u32 = 1;

pub(super) trait Outlet: Send {
    /// Waits for room if need be.
    fn put(&mut self, payload: &[u8]) -> Result<()>;

    /// Waits until everything is on its way.
    fn push_out(&mut self) -> Result<()>;
}

pub(super) trait Inlet {
    /// Waits for some messages, `gap` longer than it otherwise would, and shows each to `observe`.
    fn take(&mut self, gap: Duration, observe: impl FnMut(&[u8])) -> Result<()>;
}

impl Outlet for Box<dyn IConnection> {
    #[inline]
    fn put(&mut self, payload: &[u8]) -> Result<()> {
        loop {
            match self.try_send(DATA_TASK, payload) {
                Err(SendError::Full) => self.push_out()?,
                outcome => return Ok(outcome?),
            }
        }
    }

    fn push_out(&mut self) -> Result<()> {
        ensure!(self.flush(STALL)?, "nothing has left for {STALL:?}");
        Ok(())
    }
}

impl Inlet for (Box<dyn IConnection>, Batch) {
    fn take(&mut self, gap: Duration, mut observe: impl FnMut(&[u8])) -> Result<()> {
        let (connection, batch) = self;
        ensure!(connection.recv_batch(batch, STALL + gap)? > 0, "nothing has come for {STALL:?}");
        batch.iter().for_each(|message| observe(message.payload));
        Ok(())
    }
}

impl Outlet for Producer {
    #[inline]
    fn put(&mut self, payload: &[u8]) -> Result<()> {
        if self.push(payload).is_err() {
            self.publish();
            spin_until(STALL, || self.push(payload).is_ok())?;
        }
        Ok(())
    }

    fn push_out(&mut self) -> Result<()> {
        self.publish();
        Ok(())
    }
}

impl Inlet for Consumer {
    fn take(&mut self, gap: Duration, mut observe: impl FnMut(&[u8])) -> Result<()> {
        spin_until(STALL + gap, || self.drain(&mut observe) > 0)
    }
}

/// Yields now and then, in case the other end needs this core.
fn spin_until(timeout: Duration, mut done: impl FnMut() -> bool) -> Result<()> {
    let mut began = None;
    loop {
        for _ in 0..4096 {
            if done() {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        ensure!(
            began.get_or_insert_with(Instant::now).elapsed() < timeout,
            "the ring stands still"
        );
        std::thread::yield_now();
    }
}
