//! The bounded queue behind a handle. Both ends wait by `Waker`, so one queue serves a task, a blocked
//! thread and a future.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::engine::base::lock;

pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
}

struct State<T> {
    items: VecDeque<T>,
    capacity: usize,
    closed: bool,
    /// How often a push found it full.
    refusals: u64,
    pushers: Vec<Waker>,
    poppers: Vec<Waker>,
}

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        let (items, pushers, poppers) = Default::default();
        let state = State {
            items,
            capacity: capacity.max(1),
            closed: false,
            refusals: 0,
            pushers,
            poppers,
        };
        Arc::new(Self { state: Mutex::new(state) })
    }

    /// Takes `item` if there is room. `Ready(false)` means that the queue is closed.
    pub(super) fn poll_push(&self, item: &mut Option<T>, waker: Option<&Waker>) -> Poll<bool> {
        let mut state = lock(&self.state);
        if state.closed {
            return Poll::Ready(false);
        }
        if state.items.len() >= state.capacity {
            state.refusals += 1;
            enlist(&mut state.pushers, waker);
            return Poll::Pending;
        }
        state.items.extend(item.take());
        state.poppers.drain(..).for_each(Waker::wake);
        Poll::Ready(true)
    }

    /// `Ready(None)` means that the queue is closed and empty.
    pub(super) fn poll_pop(&self, waker: Option<&Waker>) -> Poll<Option<T>> {
        let mut state = lock(&self.state);
        let item = state.items.pop_front();
        if item.is_none() && !state.closed {
            enlist(&mut state.poppers, waker);
            return Poll::Pending;
        }
        state.pushers.drain(..).for_each(Waker::wake);
        Poll::Ready(item)
    }

    /// Refuses further pushes. What it holds can still be popped.
    pub(super) fn close(&self) {
        let State { closed, pushers, poppers, .. } = &mut *lock(&self.state);
        *closed = true;
        pushers.drain(..).chain(poppers.drain(..)).for_each(Waker::wake);
    }

    pub(super) fn take_if_closed(&self) -> VecDeque<T> {
        let mut state = lock(&self.state);
        if state.closed { std::mem::take(&mut state.items) } else { VecDeque::new() }
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.state).items.len()
    }

    pub(super) fn refusals(&self) -> u64 {
        lock(&self.state).refusals
    }
}

fn enlist(waiting: &mut Vec<Waker>, waker: Option<&Waker>) {
    if let Some(waker) = waker.filter(|new| !waiting.iter().any(|old| old.will_wake(new))) {
        waiting.push(waker.clone());
    }
}

/// Closes a queue when the last owner on one side of it is dropped.
pub(super) struct End<T>(pub(super) Arc<Queue<T>>);

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Polls on this thread until ready or for `timeout`. With a zero timeout, `poll` gets no waker.
pub(super) fn block_on<R>(
    timeout: Duration,
    mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
) -> Poll<R> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    thread_local! {
        static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
    }

    if timeout.is_zero() {
        return poll(None);
    }
    let mut began = None;
    loop {
        let outcome = WAKER.with(|waker| poll(Some(waker)));
        if outcome.is_ready() {
            return outcome;
        }
        match timeout.checked_sub(began.get_or_insert_with(Instant::now).elapsed()) {
            Some(left) => thread::park_timeout(left),
            None => return Poll::Pending,
        }
    }
}
