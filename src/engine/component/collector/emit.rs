//! A tuple's way from `emit` into its links.

use super::LastChild;
use crate::engine::ack::{Anchor, Anchoring};
use crate::engine::base::TaskId;
use crate::engine::component::route::{Outlet, Route, Routes};
use crate::engine::component::{Collector, EmitError, TaskContext};
use crate::engine::flow::{FrameHeader, Layout, LinkId, Outbox, Record};
use crate::engine::tuple::{AsTuple, Tuple};

impl Collector {
    /// The path of nearly every tuple: pick a link, and serialize into its open frame.
    #[inline(always)]
    pub(crate) fn emit<T: Tuple>(
        &mut self,
        outbox: &mut Outbox,
        outlet: usize,
        anchoring: Anchoring,
        value: impl AsTuple<T>,
    ) -> Result<(), EmitError> {
        let Outlet { header, sender, arity, routes, .. } = self.outlets.get(outlet);
        check_arity(*arity, value.arity())?;
        let mut picked = None;
        if let Routes::Sole(picker) = routes {
            let link = picker.pick(&value);
            let (layout, limit) = (Layout::of::<T>(), self.max_tuple_bytes);
            let mut anchor = None;
            if let Anchoring::Tree { root, .. } = anchoring {
                anchor = Some(Anchor { root, edge: self.random.edge() });
            }
            if let Anchoring::None | Anchoring::Tree { .. } = anchoring
                && let Some(mut place) = outbox.next_record(link, *header, layout, anchor, || self.last_child.forget())
                && let Some(len) = self.staging.encode_into(&value, place.archive())
                // A fixed size was checked when the route was made.
                && (T::FIXED_SIZE || len <= limit)
            {
                let at = place.commit(len, *sender);
                if let (Anchoring::Tree { root, children }, Some(anchor)) = (anchoring, anchor) {
                    children.set(children.get() ^ anchor.edge);
                    self.last_child = LastChild { root, link, at };
                }
                self.counts.emitted += 1;
                return Ok(());
            }
            picked = Some(link);
        }
        anchoring
            .lend(move |anchoring| self.emit_staged(outbox, outlet, anchoring, picked, &{ value }))
    }

    pub(crate) fn emit_direct<T: Tuple>(
        &mut self,
        outbox: &mut Outbox,
        outlet: usize,
        anchoring: Anchoring,
        task: TaskId,
        value: &impl AsTuple<T>,
    ) -> Result<(), EmitError> {
        let Outlet { arity, routes, stream, .. } = self.outlets.get(outlet);
        check_arity(*arity, value.arity())?;
        let subscribers = if let Routes::Direct(tasks) = routes { &tasks[..] } else { &[] };
        let link = link_to_subscriber(outbox, task, subscribers)
            .ok_or_else(|| not_subscribed(&self.context, *stream, task, "direct"))?;
        self.emit_staged(outbox, outlet, anchoring, Some(link), value)
    }

    /// Serializes once, aside, and copies to `link` or to wherever the routes say. Everything that can
    /// fail comes before the first copy.
    #[cold]
    #[inline(never)]
    fn emit_staged<T: Tuple>(
        &mut self,
        outbox: &mut Outbox,
        outlet: usize,
        anchoring: Anchoring,
        link: Option<LinkId>,
        value: &impl AsTuple<T>,
    ) -> Result<(), EmitError> {
        self.forget_last_child();
        let Outlet { stream, header, sender, layout, routes, .. } = self.outlets.get(outlet);
        let limit = self.max_tuple_bytes;
        let archive =
            self.staging.encode(value, limit).map_err(|error| match error.is_too_large() {
                true => EmitError::TooLarge { limit },
                false => EmitError::Unserializable(error.to_string()),
            })?;

        self.targets.clear();
        self.targets.extend(link);
        match routes {
            Routes::Direct(_) if link.is_none() => {
                let name = &self.context.run.graph.streams[*stream].name;
                return Err(EmitError::DirectStream(name.clone()));
            }
            Routes::Sole(_) | Routes::Direct(_) => {}
            Routes::Several(routes) => {
                for route in routes {
                    match route {
                        Route::One(picker) => self.targets.push(picker.pick(value)),
                        Route::All { first, count } => {
                            self.targets.extend((0..*count).map(|nth| first.plus(nth)))
                        }
                        Route::Custom(choose, tasks) => {
                            self.chosen.clear();
                            choose(archive, tasks, &mut self.chosen).map_err(|invalid| {
                                EmitError::Unserializable(invalid.to_string())
                            })?;
                            for &task in &self.chosen {
                                let refusal =
                                    || not_subscribed(&self.context, *stream, task, "custom");
                                self.targets.push(
                                    link_to_subscriber(outbox, task, tasks).ok_or_else(refusal)?,
                                );
                            }
                        }
                    }
                }
            }
        }
        let limit = self.context.run.config.max_spill_bytes;
        if self.targets.iter().any(|&link| outbox.spilled(link) > limit) {
            return Err(EmitError::SpillFull { limit });
        }

        let (header, sender) = match archive.len() {
            ..=FrameHeader::MAX_SHARED_BYTES => (*header, *sender),
            _ => (header.of_sender(*sender), TaskId::NONE),
        };
        for &link in &self.targets {
            anchoring
                .anchor_child(&mut self.random, &mut self.anchors)
                .map_err(|_| EmitError::TooManyAnchors)?;
            let record = Record { anchors: &self.anchors, archive, sender };
            outbox.push_record(link, header.with_anchors(self.anchors.len()), *layout, record);
        }
        for index in 0..self.targets.len() {
            self.wait_for_spill(outbox, self.targets[index]);
        }
        self.counts.emitted += 1;
        Ok(())
    }
}

#[inline]
fn check_arity(fields: Option<usize>, values: Option<usize>) -> Result<(), EmitError> {
    match (values, fields) {
        (Some(values), Some(fields)) if values != fields => {
            Err(EmitError::WrongArity { values, fields })
        }
        _ => Ok(()),
    }
}

fn link_to_subscriber(outbox: &Outbox, task: TaskId, subscribers: &[TaskId]) -> Option<LinkId> {
    subscribers.binary_search(&task).ok().and_then(|_| outbox.link_to(task))
}

fn not_subscribed(
    context: &TaskContext,
    stream: usize,
    task: TaskId,
    grouping: &'static str,
) -> EmitError {
    let stream = context.run.graph.streams[stream].name.clone();
    EmitError::NotSubscribed { task, stream, grouping }
}
