//! A tuple's way from `emit` into its links.

use super::Collector;
use crate::ack::{Anchor, Anchoring};
use crate::flow::{Layout, LinkId, Outbox, Record};
use crate::runtime::route::{Outlet, Route, Routes};
use crate::{AsTuple, EmitError, TaskContext, TaskId, Tuple};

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
        let Outlet { run, arity, routes, .. } = self.outlets.get(outlet);
        check_arity(*arity, value.arity())?;
        let Routes::Sole(picker) = routes else {
            return self.emit_staged(outbox, outlet, anchoring, None, &value);
        };
        let link = picker.pick(&value);
        let (layout, limit) = (Layout::of::<T>(), self.max_tuple_bytes);
        let encode = |space: &mut [u8]| {
            // A fixed size was checked when the frame's first tuple was staged.
            self.staging.encode_into(&value, space).filter(|&len| T::FIXED_SIZE || len <= limit)
        };
        let written = match anchoring {
            Anchoring::None => outbox.write_in_place(link, *run, layout, &[], encode),
            Anchoring::Tree { root, children } => {
                let edge = self.random.edge();
                let anchor = [Anchor { root, edge }.to_bytes()];
                let written =
                    outbox.write_in_place(link, run.with_anchors(1), layout, &anchor, encode);
                if written {
                    children.set(children.get() ^ edge);
                }
                written
            }
            Anchoring::Trees(_) => false,
        };
        if !written {
            return self.emit_staged(outbox, outlet, anchoring, Some(link), &value);
        }
        self.counts.emitted += 1;
        Ok(())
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
        let Outlet { stream, run, layout, routes, .. } = self.outlets.get(outlet);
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

        for &link in &self.targets {
            anchoring.anchor_child(&mut self.random, &mut self.anchors)?;
            let record = Record { anchors: &self.anchors, archive };
            outbox.push_record(link, run.with_anchors(self.anchors.len()), *layout, record);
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
