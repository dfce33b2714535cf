//! What Storm's handshake says of the topology, and of this task's place in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::engine::plan::Config;

/// Rings only pass tuples between tasks on one thread, and the pipe sets the pace.
const RING_BYTES: usize = 16 << 10;
/// The most messages that a spout has in flight, and inputs from one task that a bolt holds.
pub(super) const MAX_PENDING: usize = 1 << 20;

#[derive(Deserialize)]
pub(super) struct Setup {
    #[serde(rename = "pidDir")]
    pub(super) pid_dir: PathBuf,
    pub(super) conf: BTreeMap<String, Json>,
    pub(super) context: Context,
}

/// The field names of each stream.
pub(super) type Streams = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
pub(super) struct Context {
    #[serde(rename = "taskid")]
    pub(super) task: u16,
    #[serde(rename = "componentid")]
    pub(super) component: String,
    #[serde(rename = "task->component")]
    pub(super) tasks: BTreeMap<i64, String>,
    #[serde(rename = "stream->outputfields")]
    pub(super) outputs: Streams,
    #[serde(rename = "stream->target->grouping")]
    pub(super) targets: BTreeMap<String, BTreeMap<String, Grouping>>,
    #[serde(rename = "source->stream->fields")]
    pub(super) sources: BTreeMap<String, Streams>,
}

#[derive(Deserialize)]
pub(super) struct Grouping {
    #[serde(rename = "type")]
    kind: String,
}

impl Grouping {
    pub(super) fn is_direct(&self) -> bool {
        self.kind == "DIRECT"
    }
}

/// Whether a component or a stream is one of Storm's own, such as `__acker`.
pub(super) fn is_system(id: &str) -> bool {
    id.starts_with("__")
}

impl Setup {
    pub(super) fn topology_name(&self) -> &str {
        self.conf.get("topology.name").and_then(Json::as_str).unwrap_or("storm")
    }

    fn positive(&self, key: &str) -> Option<u64> {
        self.conf.get(key)?.as_u64().filter(|&number| number > 0)
    }

    pub(super) fn tick_interval(&self) -> Option<Duration> {
        self.positive("topology.tick.tuple.freq.secs").map(Duration::from_secs)
    }

    pub(super) fn max_spout_pending(&self) -> Option<usize> {
        self.positive("topology.max.spout.pending")
            .map(|limit| limit.min(MAX_PENDING as u64) as usize)
    }

    /// One executor, which the caller steps, with Storm's message timeout.
    pub(super) fn engine_config(&self) -> Config {
        let has_timeouts = self.conf.get("topology.enable.message.timeouts") != Some(&false.into());
        let timeout = self.positive("topology.message.timeout.secs").filter(|_| has_timeouts);
        let config = Config::default().executors(1).pin(false).ring_bytes(RING_BYTES);
        config.message_timeout(timeout.map(Duration::from_secs))
    }
}
