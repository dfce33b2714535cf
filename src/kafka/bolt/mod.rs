mod courier;
mod outgoing;

use std::marker::PhantomData;
use std::time::Instant;

use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};

use super::client::{close_in_background, closing_deadline, config_error};
use super::config::validate_topic;
use super::{BoltConfig, KafkaError};
use crate::engine::base::{Failure, impl_debug};
use crate::engine::component::{Bolt, Component, Emitter, Receipt, TaskContext};
use crate::engine::tuple::{Input, Tuple};
use courier::Courier;
pub use outgoing::Outgoing;

/// Writes a record for each tuple, and acks the tuple when Kafka has confirmed the record.
///
/// A record that is refused, or not confirmed within the delivery timeout, fails its tuple. The
/// [module](super) has an example.
pub struct KafkaBolt<T, F> {
    config: BoltConfig,
    to_record: F,
    /// Present from `open` to `close`.
    producer: Option<ThreadedProducer<Courier>>,
    _input: PhantomData<fn(T)>,
}

impl_debug!(KafkaBolt < T, F > { config });

impl<T: Tuple, F> KafkaBolt<T, F>
where
    F: for<'a> FnMut(Input<'a, T>) -> Result<Outgoing<'a>, Failure> + 'static,
{
    /// A bolt that writes what `to_record` makes of each tuple. An error from that fails the tuple.
    ///
    /// Write a closure within this call: only there does Rust let its result borrow from its argument.
    pub fn new(config: &BoltConfig, to_record: F) -> Result<Self, KafkaError> {
        config.validate()?;
        Ok(Self { config: config.clone(), to_record, producer: None, _input: PhantomData })
    }
}

impl<T: Tuple, F: 'static> Component for KafkaBolt<T, F> {
    type Output = ();

    fn open(&mut self, context: &TaskContext) -> Result<(), Failure> {
        let courier = Courier::new(&self.config, context.waker().clone());
        let producer = self.config.producer_settings().create_with_context(courier);
        self.producer = Some(producer.map_err(config_error)?);
        Ok(())
    }

    fn wake(&mut self, out: &mut Emitter<()>) -> Result<(), Failure> {
        if !self.producer.as_ref().is_some_and(|producer| producer.context().is_full()) {
            out.resume();
        }
        Ok(())
    }

    fn close(&mut self, context: &TaskContext) -> Result<(), Failure> {
        let Some(producer) = self.producer.take() else { return Ok(()) };
        let deadline = closing_deadline(context, self.config.delivery_timeout);
        // The account says more than this error would.
        let _ = producer.flush(deadline.saturating_duration_since(Instant::now()));
        let account = producer.context().account(context.acks_enabled());
        context.unpinned(|| close_in_background(producer));
        Ok(account?)
    }
}

impl<T: Tuple, F> Bolt<T> for KafkaBolt<T, F>
where
    F: for<'a> FnMut(Input<'a, T>) -> Result<Outgoing<'a>, Failure> + 'static,
{
    fn execute(
        &mut self,
        input: Input<T>,
        receipt: Receipt,
        out: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        let producer =
            self.producer.as_ref().ok_or_else(|| Failure::fatal("the bolt is not open"))?;
        let courier = producer.context();
        let record = (self.to_record)(input)?;
        record.topic.as_deref().map(validate_topic).transpose()?;
        let topic = record.topic.as_deref().unwrap_or(&self.config.topic);

        let sent = producer.send(BaseRecord {
            partition: record.partition,
            timestamp: record.timestamp_millis,
            key: record.key.as_deref(),
            payload: record.value.as_deref(),
            ..BaseRecord::with_opaque_to(topic, courier.accept(&record, receipt.detach()))
        });
        if let Err((error, refused)) = sent {
            courier.settle(*refused.delivery_opaque, Err(courier.refusal(topic, error)));
            if let Some((_, reason)) = producer.client().fatal_error() {
                return Err(Failure::fatal(courier.refusal(topic, reason)));
            }
        }
        if courier.is_full() {
            out.pause();
        }
        Ok(())
    }
}
