use std::collections::HashMap;
use std::time::Duration;

use rdkafka::Statistics;

use crate::kafka::{FetchMetrics, KafkaMetrics};

/// Turns the running totals in one client's statistics into figures per bucket.
#[derive(Default)]
pub(super) struct FetchMeter {
    calls_by_broker: HashMap<i32, u64>,
    records_by_partition: HashMap<i32, u64>,
}

impl FetchMeter {
    pub(super) fn record(&mut self, statistics: &Statistics, topic: &str, metrics: &KafkaMetrics) {
        let micros = |micros: i64| Duration::from_micros(micros.try_into().unwrap_or(0));
        let mut brokers = HashMap::new();
        // The group coordinator has an entry of its own, under the id of the broker that it is on.
        for broker in statistics.brokers.values().filter(|broker| broker.source != "logical") {
            let total = broker.req.get("Fetch").map_or(0, |&calls| calls.try_into().unwrap_or(0));
            let calls = growth(&mut self.calls_by_broker, broker.nodeid, total);
            let (mean, max) = broker.rtt.as_ref().map_or((0, 0), |rtt| (rtt.avg, rtt.max));
            let (latency_mean, latency_max) = (micros(mean), micros(max));
            brokers.insert(
                broker.nodeid,
                FetchMetrics { calls, records: 0, latency_mean, latency_max },
            );
        }

        let partitions =
            statistics.topics.get(topic).into_iter().flat_map(|it| it.partitions.values());
        for partition in partitions.filter(|partition| partition.desired) {
            let records =
                growth(&mut self.records_by_partition, partition.partition, partition.rxmsgs);
            let broker = brokers.get(&partition.broker).copied().unwrap_or_default();
            metrics.update(partition.partition, |it| it.fetch = FetchMetrics { records, ..broker });
        }
    }
}

fn growth(totals: &mut HashMap<i32, u64>, key: i32, total: u64) -> u64 {
    total.saturating_sub(totals.insert(key, total).unwrap_or(0))
}
