//! One measurement: a thread that sends, and one that receives.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::ends::{Inlet, Outlet};
use crate::latency::{Percentiles, approach, histogram};

/// What is put into the outlet comes out of the inlet.
pub(super) struct Circuit<O, I> {
    /// Dropped first, or the outlet would linger for a receipt that nobody is there to send.
    pub(super) inlet: I,
    pub(super) outlet: O,
}

impl<O: Outlet, I: Inlet> Circuit<O, I> {
    /// Messages a second, up to the arrival of the last.
    pub(super) fn throughput(&mut self, size: usize, duration: Duration) -> Result<f64> {
        let (start, payload) = (Instant::now(), vec![0x5a; size]);
        let per_clock_read = ((1 << 20) / size as u64).clamp(1, 256);
        let send = |outlet: &mut O| {
            let mut sent = 0;
            while sent == 0 || start.elapsed() < duration {
                (0..per_clock_read).try_for_each(|_| outlet.put(&payload))?;
                sent += per_clock_read;
            }
            Ok(sent)
        };
        let count = self.run(Duration::ZERO, send, |stamp| _ = std::hint::black_box(stamp))?;
        Ok(count as f64 / start.elapsed().as_secs_f64())
    }

    /// Each message carries its due time, so time lost before it could be sent is counted too.
    pub(super) fn latency(
        &mut self,
        size: usize,
        duration: Duration,
        rate: f64,
    ) -> Result<Percentiles> {
        /// Leaves the sending thread time to start.
        const LEAD_NS: u64 = 20_000_000;
        let count = (duration.as_secs_f64() * rate).max(1.0) as u64;
        let (mut delays, mut payload) = (histogram(), vec![0x5a; size]);
        let start = Instant::now();
        let send = |outlet: &mut O| {
            for n in 0..count {
                let due_ns = LEAD_NS + (n as f64 * 1e9 / rate) as u64;
                let due = Duration::from_nanos(due_ns);
                if start.elapsed() < due {
                    outlet.push_out()?;
                    while !approach(start, due) {}
                }
                payload[..8].copy_from_slice(&due_ns.to_le_bytes());
                outlet.put(&payload)?;
            }
            Ok(count)
        };
        self.run(Duration::from_nanos((1e9 / rate) as u64), send, |due_ns| {
            delays.saturating_record((start.elapsed().as_nanos() as u64).saturating_sub(due_ns));
        })?;
        Ok(Percentiles::of(&delays))
    }

    /// Shows `observe` the first 8 bytes of each message, and returns their number once all have
    /// arrived. An empty message marks the end.
    fn run(
        &mut self,
        gap: Duration,
        send: impl FnOnce(&mut O) -> Result<u64> + Send,
        mut observe: impl FnMut(u64),
    ) -> Result<u64> {
        let Self { inlet, outlet } = self;
        thread::scope(|scope| {
            let sending = scope.spawn(|| {
                let sent = send(outlet)?;
                outlet.put(&[]).and_then(|()| outlet.push_out()).map(|()| sent)
            });
            let (mut received, mut ended) = (0, false);
            while !ended {
                inlet.take(gap, |payload| match payload.first_chunk() {
                    Some(&stamp) => {
                        received += 1;
                        observe(u64::from_le_bytes(stamp));
                    }
                    None => ended = true,
                })?;
            }
            let sent = sending.join().ok().context("the sending thread panicked")??;
            ensure!(received == sent, "{sent} messages were sent, but {received} arrived");
            Ok(sent)
        })
    }
}
