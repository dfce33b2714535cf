//! Which cores a worker uses, and pinning to them.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::thread;

use core_affinity::CoreId;

use super::{Config, Idle, StartError};

thread_local! {
    static PINNED_TO: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(crate) struct Cores {
    /// What the starting thread may use, and so what an unpinned thread gets.
    allowed: Vec<usize>,
    /// This worker's share of them. Empty if executors are not pinned.
    pinned: Vec<usize>,
    /// The number of executors that can really run at once.
    pub(crate) parallelism: usize,
    /// How shared executors idle.
    pub(crate) idle: Idle,
}

impl Cores {
    pub(crate) fn detect(config: &Config) -> Result<Self, StartError> {
        let allowed = core_affinity::get_core_ids().unwrap_or_default();
        // Unlike the mask, this knows of a container's CPU quota.
        let quota = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let host_share = config.cluster.as_ref().map_or((0, 1), |cluster| cluster.rank_on_host());
        Self::choose(config, allowed.iter().map(|core| core.id).collect(), quota, host_share)
    }

    fn choose(
        config: &Config,
        allowed: Vec<usize>,
        quota: usize,
        (rank, workers_on_host): (usize, usize),
    ) -> Result<Self, StartError> {
        // Under such a quota the cores are shared with other containers, all of which would pin to
        // the first few, and time spent spinning is taken from work.
        let is_rationed = config.cores.is_none() && quota < allowed.len();
        let (mut pinned, parallelism) = match &config.cores {
            Some(cores) => {
                if let Some(&core) = cores.iter().find(|core| !allowed.contains(core)) {
                    return Err(StartError::ImpossibleCore { core, allowed });
                }
                (cores.clone(), cores.len())
            }
            None => {
                let share = allowed.len() / workers_on_host;
                (allowed[rank * share..][..share].to_vec(), (quota / workers_on_host).max(1))
            }
        };
        if !config.pin || is_rationed {
            pinned.clear();
        }
        let idle = if is_rationed && !config.is_idle_chosen { Idle::Park } else { config.idle };
        Ok(Self { allowed, pinned, parallelism, idle })
    }

    pub(crate) fn core_of(&self, executor: usize) -> Option<usize> {
        self.pinned.iter().cycle().nth(executor).copied()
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

    fn plan(config: Config, allowed: &[usize], host_share: (usize, usize)) -> Vec<Option<usize>> {
        let cores = Cores::choose(&config, allowed.into(), allowed.len(), host_share).unwrap();
        (0..cores.parallelism).map(|executor| cores.core_of(executor)).collect()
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
            let cores = Cores::choose(&config, (0..8).collect(), quota, (0, 1)).unwrap();
            (cores.parallelism, cores.core_of(0), cores.idle)
        };
        assert_eq!(under(8, Config::default()), (8, Some(0), Config::default().idle));
        assert_eq!(under(2, Config::default()), (2, None, Idle::Park));
        assert_eq!(under(2, Config::default().idle(Idle::Spin)), (2, None, Idle::Spin));
        assert_eq!(under(2, Config::default().cores([5, 6])), (2, Some(5), Config::default().idle));
    }

    #[test]
    fn a_core_outside_the_set_is_named() {
        let refusal = Cores::choose(&Config::default().cores([2, 0]), vec![2, 4], 2, (0, 1));
        let message = refusal.err().unwrap().to_string();
        assert_eq!(message, "core 0 is not among the allowed cores [2, 4]");
    }
}
