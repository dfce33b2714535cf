//! A running spout whose tuples the test acks and fails by hand.

use std::iter;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use microburst::kafka::{KafkaMetrics, KafkaSpout, Message, MetadataScheme, Scheme, SpoutConfig};
use microburst::prelude::*;
use microburst::{Idle, Running};

use crate::server::{PATIENCE, comes_true};

pub(crate) struct Run {
    pub(crate) running: Running,
    pub(crate) metrics: KafkaMetrics,
    deliveries: Receiver<Delivery>,
}

#[must_use]
pub(crate) struct Delivery {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    /// The index of the spout task that emitted it.
    pub(crate) task: usize,
    receipt: DetachedReceipt,
}

impl Delivery {
    pub(crate) fn ack(self) -> (i32, i64) {
        self.receipt.ack();
        (self.partition, self.offset)
    }

    pub(crate) fn fail(self) {
        self.receipt.fail();
    }
}

struct HandOver(Sender<Delivery>);

impl Component for HandOver {
    type Output = ();
}

impl Bolt<Message> for HandOver {
    fn execute(
        &mut self,
        input: Input<Message>,
        receipt: Receipt,
        out: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        let first = out.context().tasks_of("kafka")[0];
        let task = usize::from(out.source().unwrap().task.0 - first.0);
        let (partition, offset) = (input.partition.into(), input.offset.into());
        _ = self.0.send(Delivery { partition, offset, task, receipt: receipt.detach() });
        Ok(())
    }
}

/// Leaves the machine to the servers, and lets a test hold a tuple for as long as it likes.
pub(crate) fn engine() -> Config {
    Config::default().executors(1).pin(false).idle(Idle::Park).message_timeout(None)
}

impl Run {
    pub(crate) fn start(config: &SpoutConfig, tasks: usize) -> Self {
        Self::custom(config, tasks, MetadataScheme, engine())
    }

    pub(crate) fn custom(
        config: &SpoutConfig,
        tasks: usize,
        scheme: impl Scheme<Output = Message> + Copy + Send,
        engine: Config,
    ) -> Self {
        let (config, metrics) = (config.clone(), KafkaMetrics::new());
        let shared = metrics.clone();
        let (sender, deliveries) = mpsc::channel();
        let mut sender = Some(sender);
        let mut topology = TopologyBuilder::new("test");
        let spout = move |_: &_| {
            KafkaSpout::with_scheme(&config, scheme).map(|it| it.with_metrics(&shared))
        };
        let records = topology.spout("kafka", tasks, spout).output();
        topology
            .bolt("test", 1, move |_| HandOver(sender.take().unwrap()))
            .shuffle_grouping(&records);
        Self { running: topology.build().unwrap().start(engine).unwrap(), metrics, deliveries }
    }

    /// Every tuple until the run ends.
    pub(crate) fn rest(&self) -> impl Iterator<Item = Delivery> {
        iter::from_fn(|| match self.deliveries.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("nothing came: {:#?}", self.metrics),
            outcome => outcome.ok(),
        })
    }

    pub(crate) fn next(&self) -> Delivery {
        self.rest().next().expect("the run ended")
    }

    /// One tuple, and any more that are at hand.
    pub(crate) fn next_few(&self) -> Option<Vec<Delivery>> {
        Some(iter::once(self.rest().next()?).chain(self.deliveries.try_iter().take(1000)).collect())
    }

    pub(crate) fn take(&self, count: usize) -> Vec<Delivery> {
        iter::repeat_with(|| self.next()).take(count).collect()
    }

    pub(crate) fn ack(&self, count: usize) -> Vec<(i32, i64)> {
        iter::repeat_with(|| self.next().ack()).take(count).collect()
    }

    pub(crate) fn ack_to_the_end(self) -> Result<Vec<(i32, i64)>, String> {
        let acked = self.rest().map(Delivery::ack).collect();
        self.wait().map(|()| acked)
    }

    /// Waits until these are the saved offsets, in the order of the partitions.
    #[track_caller]
    pub(crate) fn await_saved(&self, offsets: &[i64]) {
        let saved = || Vec::from_iter(self.metrics.partitions().values().map(|it| it.saved_offset));
        assert!(comes_true(|| saved() == offsets), "not {offsets:?}: {:#?}", self.metrics);
    }

    #[track_caller]
    pub(crate) fn await_warning(&self, part: &str) {
        let warned = || self.metrics.last_warning().is_some_and(|it| it.contains(part));
        assert!(comes_true(warned), "{:#?}", self.metrics);
    }

    pub(crate) fn wait(self) -> Result<(), String> {
        assert!(self.running.wait_until_ended(PATIENCE), "{:#?}", self.metrics);
        self.running.wait().map(drop).map_err(|error| error.to_string())
    }

    pub(crate) fn stop(self) -> Result<(), String> {
        self.stop_within(PATIENCE)
    }

    pub(crate) fn stop_within(self, timeout: Duration) -> Result<(), String> {
        self.running.stop(timeout).map(drop).map_err(|error| error.to_string())
    }
}

/// The offsets that a spout reads until it has caught up.
pub(crate) fn read_all(config: &SpoutConfig) -> Result<(Vec<i64>, KafkaMetrics), String> {
    let mut config = config.clone();
    config.until_caught_up = true;
    let run = Run::start(&config, 1);
    let metrics = run.metrics.clone();
    Ok((run.ack_to_the_end()?.into_iter().map(|(_, offset)| offset).collect(), metrics))
}
