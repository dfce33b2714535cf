//! Which cores a worker uses, and pinning to them.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::{fmt, fs, thread};

use core_affinity::CoreId;
use indexmap::IndexMap;

use super::{Config, Idle, StartError};

thread_local! {
    static PINNED_TO: Cell<Option<usize>> = const { Cell::new(None) };
}

/// A core here is what the system schedules on: with SMT, a physical core has several.
pub(crate) struct Cores {
    /// What the starting thread may use, and so what an unpinned thread gets.
    allowed: Vec<usize>,
    pinning: Pinning,
    /// The number of executors that can really run at once.
    pub(crate) parallelism: usize,
    /// How shared executors idle.
    pub(crate) idle: Idle,
}

enum Pinning {
    /// Executors take these cores in turn.
    To(Vec<usize>),
    /// They are not pinned, for this reason.
    Off(&'static str),
}

/// What the system says of the cores that the starting thread may use.
struct Host {
    /// The allowed cores, grouped by the physical core that they share.
    physical: Vec<Vec<usize>>,
    /// How many can be kept busy. Unlike the mask, this knows of a container's CPU quota.
    quota: usize,
    /// The process is in a container that was given no cores of its own, and so cannot see who shares them.
    is_shared_container: bool,
}

impl Host {
    fn detect() -> Self {
        /// Linux gives its first PID namespace this fixed name.
        const HOST_NAMESPACE: &str = "pid:[4026531836]";
        let read = |path: &str| fs::read_to_string(format!("/sys/devices/system/cpu/{path}")).ok();
        let allowed = core_affinity::get_core_ids().unwrap_or_default();
        let mut physical = IndexMap::<String, Vec<usize>>::new();
        for &CoreId { id } in &allowed {
            let siblings = read(&format!("cpu{id}/topology/thread_siblings_list"));
            physical.entry(siblings.unwrap_or_else(|| id.to_string())).or_default().push(id);
        }
        let is_container =
            fs::read_link("/proc/self/ns/pid").is_ok_and(|it| it.as_os_str() != HOST_NAMESPACE);
        let has_all_cores =
            read("online") == Some(format!("0-{}\n", allowed.len().saturating_sub(1)));
        Self {
            physical: physical.into_values().collect(),
            quota: thread::available_parallelism().map_or(1, NonZeroUsize::get),
            is_shared_container: is_container && has_all_cores,
        }
    }

    /// The cores of one of `workers`. Workers share no physical core unless there are too few, and one
    /// core of each physical core comes before the second of any.
    fn share(&self, rank: usize, workers: usize) -> Vec<usize> {
        let singly = || self.physical.iter().flatten().map(|&core| vec![core]).collect();
        let units: Vec<_> =
            if workers <= self.physical.len() { self.physical.clone() } else { singly() };
        let each = units.len() / workers;
        let own = units[rank * each..][..each].iter();
        let mut cores = Vec::from_iter(own.flat_map(|unit| unit.iter().copied().enumerate()));
        cores.sort_unstable();
        cores.into_iter().map(|(_, core)| core).collect()
    }
}

impl Cores {
    pub(crate) fn detect(config: &Config) -> Result<Self, StartError> {
        let host_share = config.cluster.as_ref().map_or((0, 1), |cluster| cluster.rank_on_host());
        let cores = Self::choose(config, &Host::detect(), host_share);
        // The kernel may allow a core outside the mask, such as one that `isolcpus` has set aside.
        let is_impossible = |core: &&usize| !cores.allowed.contains(core) && !can_pin(**core);
        if let Some(&core) = config.cores.iter().flatten().find(is_impossible) {
            return Err(StartError::ImpossibleCore { core, allowed: cores.allowed });
        }
        tracing::info!(idle = ?cores.idle, "{cores}");
        Ok(cores)
    }

    fn choose(config: &Config, host: &Host, (rank, workers_on_host): (usize, usize)) -> Self {
        let mut allowed = host.physical.concat();
        allowed.sort_unstable();
        // Under such a quota the cores are shared with other containers, all of which would pin to
        // the first few, and time spent spinning is taken from work.
        let is_rationed = config.cores.is_none() && host.quota < allowed.len();
        // So would workers whose addresses differ because each has a container, not a host, of its own.
        let has_unseen_neighbours =
            host.is_shared_container && workers_on_host < config.worker_count();
        let share = host.share(rank, workers_on_host);
        let parallelism = match &config.cores {
            Some(cores) => cores.len(),
            None => (host.quota / workers_on_host).min(share.len()).max(1),
        };
        let pinning = match &config.cores {
            _ if !config.pin => Pinning::Off("pinning is off"),
            Some(cores) => Pinning::To(cores.clone()),
            None if is_rationed => Pinning::Off("a CPU quota grants only part of the cores"),
            None if has_unseen_neighbours => Pinning::Off("the container has no cores of its own"),
            None if share.is_empty() => Pinning::Off("this host has more workers than cores"),
            None => Pinning::To(share),
        };
        let idle = if is_rationed && !config.is_idle_chosen { Idle::Park } else { config.idle };
        Self { allowed, pinning, parallelism, idle }
    }

    pub(crate) fn core_of(&self, executor: usize) -> Option<usize> {
        match &self.pinning {
            Pinning::To(cores) => Some(cores[executor % cores.len()]),
            Pinning::Off(_) => None,
        }
    }

    /// Pins the calling thread. Some systems only take it as a hint, or refuse.
    pub(crate) fn pin(core: usize) {
        if core_affinity::set_for_current(CoreId { id: core }) {
            PINNED_TO.set(Some(core));
        } else {
            tracing::warn!(core, "the system did not pin an executor");
        }
    }

    pub(crate) fn unpinned<R>(&self, code: impl FnOnce() -> R) -> R {
        struct Repin(usize);

        impl Drop for Repin {
            fn drop(&mut self) {
                Cores::pin(self.0);
            }
        }

        let _repin = PINNED_TO.take().map(Repin).inspect(|_| allow(&self.allowed));
        code()
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pinning {
            Pinning::To(cores) => write!(f, "executors are pinned to cores {cores:?}"),
            Pinning::Off(reason) => write!(f, "executors are not pinned, because {reason}"),
        }
    }
}

/// Tries the pin, on a thread that then ends.
#[cfg(target_os = "linux")]
fn can_pin(core: usize) -> bool {
    let pin = move || core_affinity::set_for_current(CoreId { id: core });
    core < rustix::thread::CpuSet::MAX_CPU
        && thread::Builder::new().spawn(pin).is_ok_and(|it| it.join().unwrap_or(false))
}

/// Elsewhere a pin is only a hint, so that trying it would show nothing.
#[cfg(not(target_os = "linux"))]
fn can_pin(_core: usize) -> bool {
    false
}

/// Lets the calling thread run on all of `cores`, which `core_affinity` has no call for.
#[cfg(target_os = "linux")]
fn allow(cores: &[usize]) {
    let mut set = rustix::thread::CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    if let Err(error) = rustix::thread::sched_setaffinity(None, &set) {
        tracing::warn!(%error, "the system did not unpin a thread");
    }
}

/// Elsewhere a new thread does not inherit its parent's pin.
#[cfg(not(target_os = "linux"))]
fn allow(_cores: &[usize]) {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::plan::Cluster;

    fn host(physical: impl IntoIterator<Item: Into<Vec<usize>>>) -> Host {
        let physical: Vec<Vec<usize>> = physical.into_iter().map(Into::into).collect();
        Host { quota: physical.concat().len(), physical, is_shared_container: false }
    }

    fn plan_on(host: &Host, config: Config, host_share: (usize, usize)) -> Vec<Option<usize>> {
        let cores = Cores::choose(&config, host, host_share);
        (0..cores.parallelism).map(|executor| cores.core_of(executor)).collect()
    }

    fn plan(config: Config, allowed: &[usize], host_share: (usize, usize)) -> Vec<Option<usize>> {
        plan_on(&host(allowed.iter().map(|&core| [core])), config, host_share)
    }

    #[test]
    fn executors_use_a_sparse_set_as_it_is() {
        assert_eq!(plan(Config::default(), &[2, 4], (0, 1)), [Some(2), Some(4)]);
        assert_eq!(plan(Config::default().cores([4]), &[2, 4], (0, 1)), [Some(4)]);
        assert_eq!(plan(Config::default().pin(false), &[2, 4], (0, 1)), [None, None]);
    }

    #[test]
    fn workers_on_one_host_get_disjoint_cores_or_none() {
        assert_eq!(plan(Config::default(), &[1, 3, 5, 7], (0, 2)), [Some(1), Some(3)]);
        assert_eq!(plan(Config::default(), &[1, 3, 5, 7], (1, 2)), [Some(5), Some(7)]);
        assert_eq!(plan(Config::default(), &[1, 3], (2, 3)), [None]);
    }

    #[test]
    fn a_quota_below_the_cores_limits_executors_and_stops_pinning_and_spinning() {
        let under = |quota, config: Config| {
            let cores =
                Cores::choose(&config, &Host { quota, ..host((0..8).map(|it| [it])) }, (0, 1));
            (cores.parallelism, cores.core_of(0), cores.idle)
        };
        assert_eq!(under(8, Config::default()), (8, Some(0), Config::default().idle));
        assert_eq!(under(2, Config::default()), (2, None, Idle::Park));
        assert_eq!(under(2, Config::default().idle(Idle::Spin)), (2, None, Idle::Spin));
        assert_eq!(under(2, Config::default().cores([5, 6])), (2, Some(5), Config::default().idle));
    }

    #[test]
    fn whole_cores_come_first_however_siblings_are_numbered() {
        let pins = |host: &Host, host_share| {
            Vec::from_iter(plan_on(host, Config::default(), host_share).into_iter().flatten())
        };
        let apart = host([[0, 4], [1, 5], [2, 6], [3, 7]]);
        assert_eq!([0, 1].map(|rank| pins(&apart, (rank, 2))), [[0, 1, 4, 5], [2, 3, 6, 7]]);
        let adjacent = host([[0, 1], [2, 3], [4, 5]]);
        assert_eq!(pins(&adjacent, (0, 1)), [0, 2, 4, 1, 3, 5]);
        assert_eq!([0, 1].map(|rank| pins(&adjacent, (rank, 2))), [[0, 1], [2, 3]]);
        assert_eq!([0, 1, 5].map(|rank| pins(&adjacent, (rank, 6))), [[0], [1], [5]]);
    }

    #[test]
    fn a_worker_in_a_container_with_no_cores_of_its_own_is_not_pinned_and_says_so() {
        let container = Host { is_shared_container: true, ..host([[0], [1]]) };
        let worker = Config::default().cluster(Cluster::new(0, ["pod-0:6700", "pod-1:6700"]));
        let says = |config: &Config, host: &Host| Cores::choose(config, host, (0, 1)).to_string();
        assert_eq!(
            says(&worker, &container),
            "executors are not pinned, because the container has no cores of its own"
        );
        assert_eq!(says(&worker, &host([[0], [1]])), "executors are pinned to cores [0, 1]");
        assert_eq!(says(&worker.cores([1]), &container), "executors are pinned to cores [1]");
    }
}
