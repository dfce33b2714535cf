//! What a file holds, in numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hdrhistogram::Histogram;
use microburst::recording::Connection;
use serde::Serialize;
use serde_json::{Value, json};

use super::timeline::Timeline;
use crate::console::{printable, table};
use crate::input::Input;
use crate::latency::histogram;
use crate::message::Message;
use crate::net::protocol_name;
use crate::units::{bytes, nanos, per_second, utc};

/// The counts of all messages, or of one task's or one stream's.
#[derive(Clone, Default)]
struct Tally {
    messages: u64,
    bytes: u64,
    min_size: Option<u64>,
    max_size: u64,
    /// The earliest and the latest time.
    span_ns: Option<(u64, u64)>,
}

#[derive(Serialize)]
struct Figures {
    messages: u64,
    bytes: u64,
    min_size: u64,
    mean_size: f64,
    max_size: u64,
    duration_ns: Option<u64>,
    messages_per_second: Option<f64>,
    bytes_per_second: Option<f64>,
}

impl Tally {
    fn add(&mut self, message: &Message<'_>) {
        let size = message.payload.len() as u64;
        self.messages += 1;
        self.bytes += size;
        self.min_size = Some(self.min_size.map_or(size, |min| min.min(size)));
        self.max_size = self.max_size.max(size);
        if let Some(time) = message.time_ns {
            let (first, last) = self.span_ns.unwrap_or((time, time));
            self.span_ns = Some((first.min(time), last.max(time)));
        }
    }

    fn duration_ns(&self) -> Option<u64> {
        self.span_ns.map(|(first, last)| last - first)
    }

    /// Rates are over the whole file's duration, so that those of the tasks add up.
    fn figures(&self, whole: &Self) -> Figures {
        let seconds = whole.duration_ns().filter(|&ns| ns > 0).map(|ns| ns as f64 / 1e9);
        Figures {
            messages: self.messages,
            bytes: self.bytes,
            min_size: self.min_size.unwrap_or(0),
            mean_size: self.bytes as f64 / self.messages as f64,
            max_size: self.max_size,
            duration_ns: self.duration_ns(),
            messages_per_second: seconds.map(|seconds| self.messages as f64 / seconds),
            bytes_per_second: seconds.map(|seconds| self.bytes as f64 / seconds),
        }
    }
}

impl Figures {
    const HEADINGS: [&str; 8] =
        ["messages", "bytes", "rate", "bytes/s", "min", "mean", "max", "duration"];

    fn cells(&self) -> [String; 8] {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
        [
            self.messages.to_string(),
            bytes(self.bytes as f64),
            or_dash(self.messages_per_second.map(per_second)),
            or_dash(self.bytes_per_second.map(bytes)),
            bytes(self.min_size as f64),
            bytes(self.mean_size.round()),
            bytes(self.max_size as f64),
            or_dash(self.duration_ns.map(nanos)),
        ]
    }

    /// A JSON object of these figures and the entries of `more`.
    fn json_with(&self, mut more: Value) -> Value {
        if let (Some(entries), Value::Object(figures)) = (more.as_object_mut(), json!(self)) {
            entries.extend(figures);
        }
        more
    }
}

pub(super) struct Summary {
    whole: Tally,
    sizes: Histogram<u64>,
    timeline: Timeline,
    tasks: BTreeMap<i64, Tally>,
    connections: BTreeMap<u64, (Arc<Connection>, u64)>,
}

impl Summary {
    pub(super) fn new() -> Self {
        Self {
            whole: Tally::default(),
            sizes: histogram(),
            timeline: Timeline::new(),
            tasks: BTreeMap::new(),
            connections: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, message: &Message<'_>) {
        self.whole.add(message);
        self.sizes.saturating_record(message.payload.len() as u64);
        self.tasks.entry(message.task).or_default().add(message);
        if let Some(time_ns) = message.time_ns {
            self.timeline.add(time_ns);
        }
        if let Some(connection) = message.connection {
            self.connections.entry(connection.id).or_insert_with(|| (connection.clone(), 0)).1 += 1;
        }
    }

    fn size_at(&self, quantile: f64) -> u64 {
        self.sizes.value_at_quantile(quantile).min(self.whole.max_size)
    }

    pub(super) fn json(&self, input: &Input, complete: bool) -> Value {
        let tasks = self.tasks.iter();
        let tasks = tasks
            .map(|(task, tally)| tally.figures(&self.whole).json_with(json!({ "task": task })));
        let connections = self.connections.values().map(|(connection, messages)| {
            json!({
                "connection": connection.id,
                "protocol": protocol_name(connection.protocol),
                "client": connection.client,
                "topology": connection.handshake.as_ref().map(|handshake| &handshake.topology),
                "messages": messages,
            })
        });
        self.whole.figures(&self.whole).json_with(json!({
            "kind": input.kind.name(),
            "complete": complete,
            "dropped": input.dropped,
            "start_ns": self.whole.span_ns.map(|(first, _)| first),
            "median_size": self.size_at(0.5),
            "p99_size": self.size_at(0.99),
            "connections": connections.collect::<Value>(),
            "tasks": tasks.collect::<Value>(),
            "timeline": self.timeline.series(),
        }))
    }

    pub(super) fn text(&self, input: &Input) -> String {
        let mut sections = vec![self.overview(input)];
        let tasks = self.tasks.iter().map(|(task, tally)| (task.to_string(), tally));
        let rows = tasks.chain([("all".into(), &self.whole)]);
        let rows = rows.map(|(name, tally)| {
            [name].into_iter().chain(tally.figures(&self.whole).cells()).collect()
        });
        let headings = ["task"].into_iter().chain(Figures::HEADINGS).map(String::from).collect();
        sections.push(table(&[headings].into_iter().chain(rows).collect::<Vec<_>>()));
        let duration_ns = self.whole.duration_ns().unwrap_or(0);
        sections.extend(self.timeline.series().map(|series| series.chart(duration_ns)));
        sections.join("\n")
    }

    fn overview(&self, input: &Input) -> String {
        let connections = || self.connections.values().map(|(connection, _)| connection);
        let list = |names: BTreeSet<&str>| {
            Some(Vec::from_iter(names).join(", ")).filter(|list| !list.is_empty())
        };
        let topologies =
            connections().filter_map(|connection| Some(&*connection.handshake.as_ref()?.topology));
        let [median, p99] = [0.5, 0.99].map(|quantile| bytes(self.size_at(quantile) as f64));
        let facts = [
            (
                "file",
                Some(format!(
                    "{} ({}, {})",
                    input.name,
                    input.kind.name(),
                    bytes(input.len as f64)
                )),
            ),
            (
                "protocol",
                list(connections().map(|connection| protocol_name(connection.protocol)).collect()),
            ),
            ("topology", list(topologies.collect())),
            ("connections", Some(self.connections.len()).filter(|&n| n > 0).map(|n| n.to_string())),
            ("start", self.whole.span_ns.map(|(first, _)| utc(first))),
            ("messages", Some(self.whole.messages.to_string())),
            (
                "dropped",
                (input.dropped > 0).then(|| format!("{} (by the recorder)", input.dropped)),
            ),
            ("sizes", Some(format!("median {median}, p99 {p99}"))),
        ];
        let line = |(name, value): (&str, Option<String>)| {
            Some(format!("{name:12} {}\n", printable(&value?)))
        };
        facts.into_iter().filter_map(line).collect()
    }
}
