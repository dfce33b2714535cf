//! What a spout and a state can promise together.

use std::fmt;

/// How a spout replays a batch, or which replays a state can absorb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A record may succeed in several batches. Such a state applies every update.
    NonTransactional,
    /// A replay may differ, but each record succeeds in one batch. Such a state undoes a failed commit.
    Opaque,
    /// A replay has the same records. Such a state skips what a failed commit has written.
    Transactional,
}

/// How often each record counts in a state, whatever fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Guarantee {
    /// A failure can both drop and repeat records.
    None,
    /// A failure can repeat records.
    AtLeastOnce,
    /// Each record counts once.
    ExactlyOnce,
}

impl Guarantee {
    /// What a state of one kind gives, when it is fed by a spout of another.
    pub fn of(spout: Kind, state: Kind) -> Self {
        match (spout, state) {
            (_, Kind::NonTransactional) | (Kind::NonTransactional, Kind::Opaque) => {
                Self::AtLeastOnce
            }
            (Kind::Transactional, _) | (Kind::Opaque, Kind::Opaque) => Self::ExactlyOnce,
            // The state would skip a key for which the replay has other records.
            (_, Kind::Transactional) => Self::None,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NonTransactional => "non-transactional",
            Self::Opaque => "opaque",
            Self::Transactional => "transactional",
        })
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "no guarantee",
            Self::AtLeastOnce => "at least once",
            Self::ExactlyOnce => "exactly once",
        })
    }
}
