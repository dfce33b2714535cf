//! Which process a peer is, and whether we are in touch with it. No socket and no clock.
//!
//! Any process can call us under a worker's index. That worker is the one that its address leads to,
//! so each of our connections carries a numbered call, and only the life that answers it is heard. A
//! second claim to an index, or a worker that has been replaced, gets no call and so has no say.

use std::collections::BTreeMap;

use microburst_transport::PeerId;

use super::message::Message;
use super::recovery::Generation;

#[derive(Debug, Default)]
pub(super) struct Contact {
    /// The incarnation that answered last.
    life: Option<u32>,
    /// It has been sent our answer, and so will hear what follows.
    is_introduced: bool,
    /// How many of our connections have come up, and the latest of them to be answered.
    calls: u64,
    answered: u64,
    is_up: bool,
    call_due: bool,
    /// By incarnation, those that are connected to us under the peer's index.
    callers: BTreeMap<u32, Caller>,
    /// By incarnation, the newest connection that it has been heard on.
    heard_on: BTreeMap<u32, PeerId>,
    generation: Generation,
}

#[derive(Debug)]
struct Caller {
    connection: PeerId,
    call: u64,
    answer_due: bool,
    /// The address has been tried anew on its account.
    is_vetted: bool,
}

impl Contact {
    #[inline]
    pub(super) fn life(&self) -> Option<u32> {
        self.life
    }

    #[inline]
    pub(super) fn is_introduced(&self) -> bool {
        self.is_introduced
    }

    /// Whether our connection is known to lead to [`life`](Self::life), and not to its successor.
    pub(super) fn is_answered(&self) -> bool {
        self.is_up && self.answered == self.calls
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_up
    }

    pub(super) fn generation(&self) -> Generation {
        self.generation
    }

    pub(super) fn on_up(&mut self) {
        (self.calls, self.is_up, self.call_due) = (self.calls + 1, true, true);
        self.callers.values_mut().for_each(|caller| caller.answer_due = true);
        self.review();
    }

    pub(super) fn on_down(&mut self) {
        (self.is_up, self.call_due) = (false, false);
        self.review();
    }

    /// Says whether a message on `connection` still counts. After a redial, the last messages of the old
    /// connection may come behind those of the new one, which has repeated all that matters.
    pub(super) fn on_message(&mut self, connection: PeerId, incarnation: u32) -> bool {
        let newest = self.heard_on.entry(incarnation).or_insert(connection);
        *newest = connection.max(*newest);
        *newest == connection
    }

    pub(super) fn on_call(&mut self, connection: PeerId, incarnation: u32, call: u64) {
        let is_vetted = self.life == Some(incarnation);
        self.callers.insert(incarnation, Caller { connection, call, answer_due: true, is_vetted });
        self.review();
    }

    /// A connection to us has ended, which need not be this peer's.
    pub(super) fn on_hangup(&mut self, connection: PeerId) {
        self.callers.retain(|_, caller| caller.connection != connection);
        self.heard_on.retain(|&it, newest| *newest != connection || self.life == Some(it));
        self.review();
    }

    /// Says whether the answer makes a new life the peer.
    pub(super) fn on_answer(&mut self, incarnation: u32, call: u64) -> bool {
        if call <= self.answered || call > self.calls {
            return false;
        }
        self.answered = call;
        let is_new = self.life.replace(incarnation) != Some(incarnation);
        self.is_introduced &= !is_new;
        if let Some(caller) = self.callers.get_mut(&incarnation) {
            caller.is_vetted = true;
            caller.answer_due |= is_new;
        }
        self.review();
        is_new
    }

    /// Whether to drop our connection and ask the address anew, because a stranger has called. If it
    /// is the peer's successor, our connection leads to a process that is dead or deposed.
    pub(super) fn take_redial(&mut self) -> bool {
        let callers = self.callers.values_mut().filter(|_| self.life.is_some());
        callers.map(|caller| !std::mem::replace(&mut caller.is_vetted, true)).max() == Some(true)
    }

    /// Offers `send` the call and the answers that are due. Says whether it took them all.
    pub(super) fn greet(
        &mut self,
        call: impl FnOnce(u64) -> Message<'static>,
        mut send: impl FnMut(Message) -> bool,
    ) -> bool {
        self.call_due = self.call_due && !send(call(self.calls));
        for (&incarnation, caller) in self.callers.iter_mut().filter(|(_, it)| it.answer_due) {
            if !send(Message::Answer { call: caller.call, incarnation }) {
                return false;
            }
            caller.answer_due = false;
            self.is_introduced |= self.life == Some(incarnation);
        }
        !self.call_due
    }

    fn review(&mut self) {
        let calls_us = self.life.is_some_and(|life| self.callers.contains_key(&life));
        self.generation.set(self.is_answered() && calls_us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: u32 = 71;
    const SECOND: u32 = 72;

    fn in_touch_with_first() -> Contact {
        let mut contact = Contact::default();
        contact.on_up();
        contact.on_call(PeerId(1), FIRST, 1);
        assert!(!contact.take_redial() && !contact.generation().is_in_touch());
        assert!(contact.on_answer(FIRST, 1) && contact.generation().is_in_touch());
        contact
    }

    #[test]
    fn either_direction_breaks_the_contact() {
        let mut contact = in_touch_with_first();
        contact.on_hangup(PeerId(1));
        assert!(!contact.generation().is_in_touch());
        contact.on_call(PeerId(2), FIRST, 2);
        assert!(contact.generation().is_in_touch() && !contact.take_redial());

        contact.on_down();
        contact.on_up();
        assert!(!contact.generation().is_in_touch());
        assert!(!contact.on_answer(FIRST, 2) && contact.generation().is_in_touch());
    }

    #[test]
    fn a_replaced_connections_last_messages_do_not_count() {
        let mut contact = in_touch_with_first();
        assert!(contact.on_message(PeerId(1), FIRST) && contact.on_message(PeerId(2), FIRST));
        contact.on_hangup(PeerId(2));
        assert!(!contact.on_message(PeerId(1), FIRST) && contact.on_message(PeerId(1), SECOND));
    }

    #[test]
    fn a_second_claim_wins_only_if_the_address_leads_to_it() {
        for (at_address, other) in [(FIRST, SECOND), (SECOND, FIRST)] {
            let mut contact = in_touch_with_first();
            contact.on_call(PeerId(2), SECOND, 1);
            assert!(contact.take_redial() && !contact.take_redial());
            contact.on_down();
            contact.on_up();
            assert_eq!(contact.on_answer(at_address, 2), at_address == SECOND);
            for call in 0..4 {
                assert!(!contact.on_answer(other, call));
            }
            assert_eq!(contact.life(), Some(at_address));
            assert!(contact.generation().is_in_touch() && !contact.take_redial());
        }
    }
}
