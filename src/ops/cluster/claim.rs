//! A worker's index in ZooKeeper.
//!
//! ```text
//! <root>/workers/<index>   ephemeral   v1 <number of workers> <port> <host>
//! <root>/holders/<index>   lasting     <a random number of its process> <port> <host>
//! ```
//!
//! Both are written together, on condition of the holder's version. The holder outlasts a session, so
//! a worker that was cut off can tell whether another has had its index in the meantime. If an index has
//! no holder, nobody has had it, or ZooKeeper has lost its data.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error, Stat};

use crate::io::store::StoreError;
use crate::io::store::zookeeper::{PERSISTENT, Session, if_present};

const EPHEMERAL: CreateOptions<'static> = CreateMode::Ephemeral.with_acls(Acls::anyone_all());

/// A host and a port.
pub(super) type Home = (String, u16);

#[derive(Clone, Debug)]
pub(super) struct Roster {
    pub(super) servers: String,
    pub(super) session_timeout: Duration,
    pub(super) root: String,
    pub(super) workers: usize,
    pub(super) home: Home,
}

pub(super) struct Claimant {
    roster: Roster,
    session: Session,
    /// What its two nodes hold.
    entry: String,
    signature: String,
}

/// The outcome of asking for an index.
pub(super) enum Claim {
    Granted(usize),
    AllTaken,
    /// The free indices have no holder, and the caller chose to leave those.
    OnlyWithoutHolder,
}

/// What to do about an index that has no holder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WithoutHolder {
    Take,
    /// ZooKeeper has lost its data, and the index's worker may be about to claim it again.
    Leave,
}

/// Whose a worker's index is now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tenure {
    Ours,
    Replaced,
}

/// The two nodes of an index.
struct Seat {
    index: usize,
    holder: Option<(Vec<u8>, Stat)>,
    worker: Option<(Vec<u8>, Stat)>,
}

impl Claimant {
    pub(super) fn new(roster: Roster) -> Self {
        let (host, port) = &roster.home;
        Self {
            session: Session::new(&roster.servers, roster.session_timeout),
            entry: format!("v1 {} {port} {host}", roster.workers),
            signature: format!(
                "{:x} {port} {host}",
                RandomState::new().hash_one(std::process::id())
            ),
            roster,
        }
    }

    /// How long a live worker may need to find that ZooKeeper has lost its data, and to claim again. Its
    /// old session has to time out first, and a first attempt at a new one may too.
    pub(super) fn time_to_reclaim(&self) -> Duration {
        self.roster.session_timeout * 3
    }

    fn path(&self, folder: &str, index: usize) -> String {
        format!("{}/{folder}/{index}", self.roster.root)
    }

    /// Where the workers that hold an index are.
    pub(super) fn homes(&self) -> Result<BTreeMap<usize, Home>, StoreError> {
        let Roster { root, workers, .. } = &self.roster;
        let entries = self.session.run(async |client| {
            let synced = client.sync(root);
            let reads: Vec<_> =
                (0..*workers).map(|index| client.get_data(&self.path("workers", index))).collect();
            synced.await?;
            let mut entries = Vec::new();
            for (index, read) in reads.into_iter().enumerate() {
                entries.extend(if_present(read.await)?.map(|(entry, _)| (index, entry)));
            }
            Ok(entries)
        })?;
        let home = |(index, entry): (usize, Vec<u8>)| {
            let reason = match parse_entry(&entry) {
                Some((theirs, home)) if theirs == *workers => return Ok((index, home)),
                Some((theirs, _)) => {
                    format!("it is one of {theirs} workers, and this one of {workers}")
                }
                None => "it is not a worker that this release knows".into(),
            };
            Err(StoreError::Unreadable { place: self.path("workers", index), reason })
        };
        entries.into_iter().map(home).collect()
    }

    /// Takes an index, if there is one to take. The caller must be listening at its home: that shows
    /// an earlier process there to be dead, so its session need not expire first.
    pub(super) fn claim(&self, without_holder: WithoutHolder) -> Result<Claim, StoreError> {
        let homes = self.homes()?;
        let is_open = |index: &usize| homes.get(index).is_none_or(|home| *home == self.roster.home);
        let open: Vec<usize> = (0..self.roster.workers).filter(is_open).collect();
        self.session.run(async |client| {
            let mut seats = Vec::new();
            for index in open {
                seats.push(self.read_seat(client, index).await?);
            }
            seats
                .retain(|seat| seat.worker.as_ref().is_none_or(|it| it.0 == self.entry.as_bytes()));
            // The index that was last held from this home comes first: its files are here.
            let suffix = self.signature.trim_start_matches(|c| c != ' ').as_bytes();
            seats
                .sort_by_key(|seat| !seat.holder.as_ref().is_some_and(|it| it.0.ends_with(suffix)));
            let mut outcome = Claim::AllTaken;
            for seat in seats {
                if seat.holder.is_none() && without_holder == WithoutHolder::Leave {
                    outcome = Claim::OnlyWithoutHolder;
                } else if self.take(client, &seat).await? {
                    return Ok(Claim::Granted(seat.index));
                }
            }
            Ok(outcome)
        })
    }

    /// Unless another process has had `index`, puts back what is missing of its nodes: the one that
    /// expired with our session, or both if ZooKeeper has lost its data.
    pub(super) fn renew(&self, index: usize) -> Result<Tenure, StoreError> {
        self.session.run(async |client| {
            let seat = self.read_seat(client, index).await?;
            if seat.holder.is_some() && !self.holds(&seat) {
                return Ok(Tenure::Replaced);
            }
            let owner = seat.worker.as_ref().map(|(_, stat)| stat.ephemeral_owner);
            if seat.holder.is_none() || owner != Some(client.session_id().0) {
                // If another gets in first, the next renewal finds that out.
                if self.take(client, &seat).await? && seat.holder.is_none() {
                    tracing::warn!(
                        index,
                        "ZooKeeper had lost this worker's index: claimed it again"
                    );
                }
            }
            Ok(Tenure::Ours)
        })
    }

    /// Frees `index` now, rather than when the session expires.
    pub(super) fn release(&self, index: usize) -> Result<(), StoreError> {
        self.session.run(async |client| {
            let seat = self.read_seat(client, index).await?;
            if let Some((_, holder)) = seat.holder.as_ref().filter(|_| self.holds(&seat)) {
                let mut request =
                    client.new_check_writer(&self.path("holders", index), Some(holder.version))?;
                request.add_delete(&self.path("workers", index), None)?;
                request.commit().await?;
            }
            Ok(())
        })
    }

    fn holds(&self, seat: &Seat) -> bool {
        seat.holder.as_ref().is_some_and(|(signature, _)| signature == self.signature.as_bytes())
    }

    /// The holder is read first, so its version vouches for what is read after it.
    async fn read_seat(&self, client: &Client, index: usize) -> Result<Seat, Error> {
        let synced = client.sync(&self.roster.root);
        let holder = client.get_data(&self.path("holders", index));
        let worker = client.get_data(&self.path("workers", index));
        synced.await?;
        Ok(Seat { index, holder: if_present(holder.await)?, worker: if_present(worker.await)? })
    }

    /// Says whether the seat was still as it had been read.
    async fn take(&self, client: &Client, seat: &Seat) -> Result<bool, Error> {
        for folder in ["holders", "workers"] {
            client.mkdir(&format!("{}/{folder}", self.roster.root), &PERSISTENT).await?;
        }
        let [holder, worker] = ["holders", "workers"].map(|folder| self.path(folder, seat.index));
        let (mut request, signature) = (client.new_multi_writer(), self.signature.as_bytes());
        match &seat.holder {
            Some((_, stat)) => request.add_set_data(&holder, signature, Some(stat.version))?,
            None => request.add_create(&holder, signature, &PERSISTENT)?,
        }
        if seat.worker.is_some() {
            request.add_delete(&worker, None)?;
        }
        request.add_create(&worker, self.entry.as_bytes(), &EPHEMERAL)?;
        match request.commit().await.map_err(Error::from) {
            Err(Error::BadVersion | Error::NodeExists | Error::NoNode) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}

fn parse_entry(entry: &[u8]) -> Option<(usize, Home)> {
    let (workers, home) = str::from_utf8(entry).ok()?.strip_prefix("v1 ")?.split_once(' ')?;
    let (port, host) = home.split_once(' ')?;
    Some((workers.parse().ok()?, (host.into(), port.parse().ok()?)))
}
