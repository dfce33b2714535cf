//! Which way each worker reaches its peers.

use std::collections::BTreeMap;

use microburst::transport::Obstacle;

/// A larger cluster's pairs are only counted.
const PAIRS_SHOWN: usize = 12;

/// For each way in words, the pairs of a worker and the peer that it reaches so.
#[derive(Clone, Default)]
pub(super) struct Peers(BTreeMap<String, Vec<(usize, usize)>>);

impl Peers {
    /// Takes the labels of a sample of `peer_medium`.
    pub(super) fn add(&mut self, pair: (usize, usize), medium: &str, obstacle: &str) {
        let medium = if medium == "tcp" { "TCP".into() } else { medium.replace('_', " ") };
        let way = match obstacle {
            "" => medium,
            obstacle => format!("{medium}, because {}", explain(obstacle)),
        };
        self.0.entry(way).or_default().push(pair);
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        for (way, pairs) in &other.0 {
            self.0.entry(way.clone()).or_default().extend(pairs);
        }
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(way, pairs)| {
            let mut pairs = pairs.clone();
            pairs.sort_unstable();
            let shown = pairs.iter().take(PAIRS_SHOWN).map(|(from, to)| format!("{from}→{to}"));
            let rest = (pairs.len() > PAIRS_SHOWN)
                .then(|| format!("and {} more", pairs.len() - PAIRS_SHOWN));
            format!("Peers by {way}: {}", shown.chain(rest).collect::<Vec<_>>().join(" "))
        })
    }
}

/// A later release's worker may give a reason that we have no words for.
fn explain(name: &str) -> String {
    use Obstacle::*;
    let known = [
        Off,
        PeerOff,
        Unsupported,
        Tls,
        StormProtocol,
        NotLocal,
        OtherUser,
        MemoryLimit,
        SystemRefused,
    ];
    let obstacle = known.into_iter().find(|obstacle| obstacle.name() == name);
    obstacle.map_or_else(|| format!("of {name}"), |obstacle| obstacle.to_string())
}
