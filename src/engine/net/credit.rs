//! Flow control for one flow, from one worker to one task. No socket and no clock.
//!
//! Both ends speak of the flow's position: the bytes sent on it since the sender started. A position
//! covers everything before it, so a lost frame or a lost credit is made good by the next message,
//! and no credit can leak.

use super::message::Progress;
use crate::engine::flow::{Frame, Kind};

/// The tuples in a frame that nothing would replay.
fn untracked(frame: Frame) -> u64 {
    let is_untracked = frame.header.kind() == Some(Kind::Tuples) && !frame.header.is_tracked();
    if is_untracked { frame.count.into() } else { 0 }
}

#[derive(Debug, Default)]
pub(super) struct Outflow {
    sent: u64,
    credited: u64,
    untracked: u64,
    ended: bool,
    /// The receiver has to be told the flow's progress.
    announce: bool,
}

impl Outflow {
    /// The position after `frame`, if it may go now. Any credit admits one frame of any size.
    pub(super) fn admit(&self, frame: Frame, window: u64) -> Option<u64> {
        (self.sent - self.credited < window).then(|| self.sent + frame.bytes.len() as u64)
    }

    pub(super) fn on_sent(&mut self, frame: Frame) {
        self.sent += frame.bytes.len() as u64;
        self.untracked += untracked(frame);
    }

    pub(super) fn on_credit(&mut self, position: u64) {
        self.credited = position.clamp(self.credited, self.sent);
    }

    pub(super) fn end(&mut self) {
        self.announce |= !std::mem::replace(&mut self.ended, true);
    }

    pub(super) fn on_reconnect(&mut self) {
        self.announce = true;
    }

    /// Offers `send` the progress, if it is due. Says whether nothing is left to announce.
    pub(super) fn announce(&mut self, send: impl FnOnce(Progress) -> bool) -> bool {
        let progress =
            Progress { position: self.sent, untracked: self.untracked, ended: self.ended };
        self.announce = self.announce && !send(progress);
        !self.announce
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(super) fn is_complete(&self) -> bool {
        self.ended && !self.announce
    }
}

#[derive(Debug, Default)]
pub(super) struct Inflow {
    received: u64,
    credited: u64,
    untracked: u64,
    pub(super) ended: bool,
}

impl Inflow {
    /// Says whether the frame is new.
    pub(super) fn on_data(&mut self, position: u64, frame: Frame) -> bool {
        let is_new = position > self.received;
        if is_new {
            self.received = position;
            self.untracked = self.untracked.saturating_add(untracked(frame));
        }
        is_new
    }

    /// Returns the number of untracked tuples that this shows to be lost.
    pub(super) fn on_progress(&mut self, progress: Progress) -> u64 {
        self.received = self.received.max(progress.position);
        // The sender has reconnected, perhaps as the last credit was lost.
        self.on_reconnect();
        let lost = progress.untracked.saturating_sub(self.untracked);
        self.untracked += lost;
        lost
    }

    pub(super) fn on_reconnect(&mut self) {
        self.credited = 0;
    }

    pub(super) fn has_carried_untracked(&self) -> bool {
        self.untracked > 0
    }

    /// The sender is a new process, which counts from zero. A flow that has ended stays so.
    pub(super) fn on_restart(&mut self) {
        *self = Self { ended: self.ended, ..Self::default() };
    }

    /// The credit to send, once all that was received has been passed on. A sender stalls only a whole
    /// window ahead, so a quarter of one is soon enough.
    pub(super) fn credit_due(&self, window: u64) -> Option<u64> {
        (self.received - self.credited >= window.div_ceil(4)).then_some(self.received)
    }

    pub(super) fn on_credit_sent(&mut self) {
        self.credited = self.received;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::engine::base::TaskId;
    use crate::engine::flow::FrameHeader;

    const WINDOW: u64 = 1000;

    #[test]
    fn a_flow_survives_any_resets_within_its_window_and_counts_its_losses() {
        let bytes = [0; 300];
        let frame = |len| Frame {
            header: FrameHeader::tuples(0, TaskId(1)),
            count: 1,
            bytes: &bytes[..len],
        };
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut sender, mut receiver) = (Outflow::default(), Inflow::default());
            let (mut forth, mut back) = (VecDeque::new(), VecDeque::new());
            let (mut unsent, mut delivered, mut lost) = (200, 0, 0);
            for step in 0.. {
                assert!(step < 100_000, "seed {seed} stalled");
                match rng.u8(..100) {
                    0 => {
                        forth.truncate(rng.usize(..=forth.len()));
                        sender.on_reconnect();
                    }
                    1 => {
                        back.clear();
                        receiver.on_reconnect();
                    }
                    2..50 => {
                        let next = frame(rng.usize(16..300));
                        sender.announce(|progress| {
                            forth.push_back(Err(progress));
                            true
                        });
                        if unsent == 0 {
                            sender.end();
                        } else if let Some(position) = sender.admit(next, WINDOW) {
                            sender.on_sent(next);
                            forth.push_back(Ok((position, next)));
                            unsent -= 1;
                        }
                    }
                    50..90 => match forth.pop_front() {
                        Some(Ok((position, frame))) => {
                            delivered += u64::from(receiver.on_data(position, frame))
                        }
                        Some(Err(progress)) => {
                            lost += receiver.on_progress(progress);
                            if progress.ended {
                                break;
                            }
                        }
                        None => {}
                    },
                    _ => {
                        back.drain(..).for_each(|position| sender.on_credit(position));
                        if let Some(position) = receiver.credit_due(WINDOW) {
                            back.push_back(position);
                            receiver.on_credit_sent();
                        }
                    }
                }
                assert!(sender.sent - receiver.received < WINDOW + 300, "seed {seed}");
            }
            assert_eq!(delivered + lost, 200, "seed {seed}");
        }
    }
}
