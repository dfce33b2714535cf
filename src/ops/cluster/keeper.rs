//! The thread that talks to ZooKeeper, so that a server's silence holds up nothing else.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use microburst_transport::Resolver;

use super::claim::{Claim, Claimant, Home, Roster, Tenure, WithoutHolder};
use super::signal::StopSignal;
use super::{POLL, WorkerError};
use crate::engine::base::lock;
use crate::engine::plan::Cluster;
use crate::io::store::StoreError;

/// How often a spare looks for a free index, and a worker checks its own.
const ROUND: Duration = Duration::from_millis(250);
/// How long a lookup or a release waits for ZooKeeper. After that the last known address has to do,
/// and the session's expiry frees the index.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct Keeper {
    roster: Roster,
    shared: Arc<Shared>,
    /// The index or the reason why there will be none. It disconnects when the thread has ended.
    claimed: Receiver<Result<usize, StoreError>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// An address is kept when its node goes: the worker may only have lost ZooKeeper.
    homes: BTreeMap<usize, Home>,
    /// The number of lookups that were asked for, and how many of them `homes` is later than.
    asked: u64,
    answered: u64,
    is_replaced: bool,
    is_leaving: bool,
}

impl Keeper {
    pub(super) fn start(roster: Roster, cluster: &Cluster) -> Result<Self, WorkerError> {
        let (host, port) = &roster.home;
        let host = cluster.interface.map_or_else(|| host.clone(), |it| it.to_string());
        let home = TcpListener::bind((host.as_str(), *port))
            .map_err(WorkerError::system(format!("listen on {host}, port {port}")))?;
        let (shared, (report, claimed)) = (Arc::<Shared>::default(), mpsc::sync_channel(1));
        let (claimant, for_thread) = (Claimant::new(roster.clone()), Arc::clone(&shared));
        thread::Builder::new()
            .name("mb-zookeeper".into())
            .spawn(move || for_thread.keep(&claimant, home, &report))
            .map_err(WorkerError::system("start a thread"))?;
        Ok(Self { roster, shared, claimed })
    }

    pub(super) fn wait_for_index(&self, signal: &StopSignal) -> Result<Option<usize>, WorkerError> {
        while !signal.is_raised() {
            match self.claimed.recv_timeout(POLL) {
                Ok(claimed) => return claimed.map(Some).map_err(WorkerError::Membership),
                Err(RecvTimeoutError::Timeout) => {}
                Err(ended) => return Err(WorkerError::system("join")(io::Error::other(ended))),
            }
        }
        Ok(None)
    }

    /// Makes `cluster` that of `worker`, whose peers are looked up here on each attempt to connect.
    pub(super) fn cluster(&self, mut cluster: Cluster, worker: usize) -> Cluster {
        // A peer's node stands for its host.
        let folder = format!("{}/workers/", self.roster.root);
        let own = cluster.addresses.remove(0);
        cluster.addresses = (0..self.roster.workers).map(|it| format!("{folder}{it}:0")).collect();
        (cluster.worker, cluster.addresses[worker]) = (worker, own);
        let shared = Arc::clone(&self.shared);
        cluster.transport.resolver = Resolver::new(move |host, port| {
            let (host, port) = match host.strip_prefix(&folder).and_then(|it| it.parse().ok()) {
                Some(index) => shared.home_of(index)?,
                None => (host.into(), port),
            };
            Resolver::default().resolve(&host, port)
        });
        cluster
    }

    pub(super) fn is_replaced(&self) -> bool {
        lock(&self.shared.state).is_replaced
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.shared.update(|state| state.is_leaving = true);
        while self.claimed.recv_timeout(PATIENCE).is_ok() {}
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait_until(&self, timeout: Duration, holds: impl Fn(&State) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.state), timeout, |state| !holds(state)));
    }

    fn home_of(&self, index: usize) -> io::Result<Home> {
        let mut ticket = 0;
        self.update(|state| (ticket, state.asked) = (state.asked + 1, state.asked + 1));
        self.wait_until(PATIENCE, |state| state.answered >= ticket);
        let home = lock(&self.state).homes.get(&index).cloned();
        home.ok_or_else(|| io::Error::other("no worker has claimed this index in ZooKeeper"))
    }

    fn keep(
        &self,
        claimant: &Claimant,
        home: TcpListener,
        report: &SyncSender<Result<usize, StoreError>>,
    ) {
        let Some(claimed) = self.claim(claimant).transpose() else { return };
        drop(home);
        let index = claimed.as_ref().ok().copied();
        report.send(claimed).ok();
        if let Some(index) = index {
            tracing::info!(index, "claimed an index");
            self.hold(claimant, index);
            claimant.release(index).unwrap_or_else(|error| tracing::debug!(%error));
        }
    }

    fn claim(&self, claimant: &Claimant) -> Result<Option<usize>, StoreError> {
        let mut log = Log::default();
        // A spare has seen every index held. If one then has no holder, ZooKeeper has lost its data, and
        // the spare must not replace a healthy worker just by reconnecting first.
        let (mut without_holder, mut loss_seen) = (WithoutHolder::Take, None::<Instant>);
        while !lock(&self.state).is_leaving {
            match claimant.claim(without_holder) {
                Ok(Claim::Granted(index)) => return Ok(Some(index)),
                Ok(Claim::AllTaken) => {
                    (without_holder, loss_seen) = (WithoutHolder::Leave, None);
                    log.once("every index is taken: waiting as a spare".into());
                }
                Ok(Claim::OnlyWithoutHolder) => {
                    log.once("ZooKeeper has lost its data: the workers may claim first".into());
                    if loss_seen.get_or_insert_with(Instant::now).elapsed()
                        > claimant.time_to_reclaim()
                    {
                        without_holder = WithoutHolder::Take;
                    }
                }
                Err(error @ StoreError::Unavailable { .. }) => log.once(error.to_string()),
                Err(error) => return Err(error),
            }
            self.wait_until(ROUND, |state| state.is_leaving);
        }
        Ok(None)
    }

    /// The run goes on while ZooKeeper is away: workers need it only to find a newcomer.
    fn hold(&self, claimant: &Claimant, index: usize) {
        let mut log = Log::default();
        while !lock(&self.state).is_leaving {
            let asked = lock(&self.state).asked;
            let round = claimant.renew(index).and_then(|tenure| {
                self.update(|state| state.is_replaced |= tenure == Tenure::Replaced);
                if asked > lock(&self.state).answered {
                    let homes = claimant.homes()?;
                    self.update(|state| {
                        state.homes.extend(homes);
                        state.answered = asked;
                    });
                }
                Ok(())
            });
            match round {
                Ok(()) => log = Log::default(),
                Err(error) => log.once(error.to_string()),
            }
            self.wait_until(ROUND, |state| state.is_leaving || state.asked > asked);
        }
    }
}

/// Keeps a lasting condition from filling the log.
#[derive(Default)]
struct Log(String);

impl Log {
    fn once(&mut self, message: String) {
        if message != self.0 {
            tracing::warn!("{message}");
            self.0 = message;
        }
    }
}
