//! A tuple's way from `emit` into its links.
//!
//! There are three ways, each slower and rarer than the one before. Nearly every tuple is appended to a frame that is
//! already open. The first of a frame opens it. A tuple that goes to several links, has several anchors or finds no
//! room is *staged*: serialized aside, and then copied.

use super::Collector;
use crate::engine::ack::{Anchor, Anchoring};
use crate::engine::base::TaskId;
use crate::engine::component::outlet::{Outlet, Route, Shortcut};
use crate::engine::component::{EmitError, TaskContext};
use crate::engine::flow::{FrameHeader, FrameKey, FrameSpec, Layout, LinkId, Outbox, Record};
use crate::engine::plan::Grouping;
use crate::engine::tuple::{AsTuple, Tuple};

/// Where a tuple is to go, and in which trees.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub(crate) outlet: u16,
    /// [`LinkId::NOWHERE`] if the outlet's routes have not been asked yet.
    pub(crate) link: LinkId,
    /// Of the frames that it may join in place.
    pub(crate) key: FrameKey,
    pub(crate) anchoring: Anchoring<'a>,
}

impl Collector {
    #[inline(always)]
    pub(crate) fn shortcut(&mut self, outlet: u16) -> Shortcut {
        self.outlets.get(outlet).shortcut
    }

    #[inline(always)]
    pub(crate) fn pick<T: Tuple>(
        &mut self,
        shortcut: &Shortcut,
        value: &impl AsTuple<T>,
    ) -> LinkId {
        shortcut.pick(&mut self.outlets, value)
    }

    /// Whether that many tuples of one parent should travel as a slice.
    #[inline]
    pub(crate) fn is_worth_a_slice(&mut self, outlet: u16, tuples: usize) -> bool {
        self.outlets.get(outlet).min_slice_len.is_some_and(|min| tuples >= min)
    }

    #[inline(always)]
    pub(crate) fn check_arity(
        &mut self,
        outlet: u16,
        values: Option<usize>,
    ) -> Result<(), EmitError> {
        let Some(values) = values else { return Ok(()) };
        match self.outlets.get(outlet).arity {
            Some(fields) if fields != values => Err(EmitError::WrongArity { values, fields }),
            _ => Ok(()),
        }
    }

    /// Serializes `value` into the link's open frame, if that has the key and room.
    #[inline(always)]
    pub(crate) fn append<T: Tuple>(
        &mut self,
        outbox: &mut Outbox,
        Address { link, key, anchoring, .. }: Address,
        sender: TaskId,
        value: &impl AsTuple<T>,
    ) -> Option<()> {
        let child = match anchoring {
            Anchoring::Tree { root, children } if !key.is_slice() => {
                Some((Anchor { root, edge: self.random.edge() }, children))
            }
            _ => None,
        };
        let anchor = child.map(|(anchor, _)| anchor);
        outbox.append(link, key, anchor, sender, value, self.max_tuple_bytes)?;
        if let Some((anchor, children)) = child {
            children.set(children.get() ^ anchor.edge);
            self.last_link = link;
        }
        self.counts.emitted += 1;
        Some(())
    }

    /// Emits a tuple that the inlined part of `emit` has not appended.
    #[cold]
    #[inline(never)]
    pub(crate) fn emit_elsewhere<T: Tuple>(
        &mut self,
        outbox: &mut Outbox,
        mut address: Address,
        value: &impl AsTuple<T>,
    ) -> Result<(), EmitError> {
        let Outlet { shortcut, routes, .. } = self.outlets.get(address.outlet);
        let Shortcut { header, sender, .. } = *shortcut;
        if address.link == LinkId::NOWHERE
            && let [route] = &mut routes[..]
            && let Some(link) = route.pick(value)
        {
            address.link = link;
            if self.append(outbox, address, sender, value).is_some() {
                return Ok(());
            }
        }
        let (layout, size) = (Layout::of::<T>(), size_of::<T::Archived>());
        let header =
            header.with_anchors(matches!(address.anchoring, Anchoring::Tree { .. }).into());
        // No frame of a type that is too large is ever opened, so `append` need not check a fixed size.
        if address.link != LinkId::NOWHERE
            && address.key == FrameKey::of(header)
            && size <= self.max_tuple_bytes
        {
            outbox.open_if_room(address.link, FrameSpec::plain(header, layout), size);
            if self.append(outbox, address, sender, value).is_some() {
                return Ok(());
            }
        }
        self.emit_staged(outbox, address, value)
    }

    pub(crate) fn link_to_direct_subscriber(
        &mut self,
        outbox: &Outbox,
        outlet: u16,
        task: TaskId,
    ) -> Result<LinkId, EmitError> {
        let (stream, graph) = (self.outlets.get(outlet).stream, &self.context.run.graph);
        let subscribes = |_: &LinkId| {
            let subscription = graph.subscription(graph.position_of(task), stream);
            subscription.is_some_and(|it| matches!(it.grouping, Grouping::Direct))
        };
        let link = outbox.link_to(task).filter(subscribes);
        link.ok_or_else(|| not_subscribed(&self.context, stream, task, "direct"))
    }

    /// Everything that can fail comes before the first copy.
    #[inline(never)]
    pub(crate) fn emit_staged<T: Tuple>(
        &mut self,
        outbox: &mut Outbox,
        address: Address,
        value: &impl AsTuple<T>,
    ) -> Result<(), EmitError> {
        let (mut staging, limit) = (std::mem::take(&mut outbox.staging), self.max_tuple_bytes);
        let emitted = match staging.encode(value, limit) {
            Ok(archive) => self
                .find_targets(outbox, address, value, archive)
                .and_then(|()| self.copy_to_targets(outbox, address, archive)),
            Err(error) if error.is_too_large() => Err(EmitError::TooLarge { limit }),
            Err(error) => Err(EmitError::Unserializable(error.to_string())),
        };
        outbox.staging = staging;
        emitted
    }

    fn find_targets<T: Tuple>(
        &mut self,
        outbox: &Outbox,
        address: Address,
        value: &impl AsTuple<T>,
        archive: &[u8],
    ) -> Result<(), EmitError> {
        let (Outlet { stream, routes, is_direct, .. }, graph) =
            (self.outlets.get(address.outlet), &self.context.run.graph);
        self.targets.clear();
        if address.link != LinkId::NOWHERE {
            self.targets.push(address.link);
            return Ok(());
        } else if *is_direct {
            return Err(EmitError::DirectStream(graph.streams[*stream].name.clone()));
        }
        for route in routes {
            self.targets.extend(route.pick(value));
            let Route::Custom { subscriber, choose } = route else { continue };
            let tasks = &graph.components[*subscriber].tasks;
            self.chosen.clear();
            choose(archive, tasks, &mut self.chosen)
                .map_err(|invalid| EmitError::Unserializable(invalid.to_string()))?;
            for &task in &self.chosen {
                let link = tasks.binary_search(&task).ok().and_then(|_| outbox.link_to(task));
                self.targets.push(
                    link.ok_or_else(|| not_subscribed(&self.context, *stream, task, "custom"))?,
                );
            }
        }
        Ok(())
    }

    fn copy_to_targets(
        &mut self,
        outbox: &mut Outbox,
        address: Address,
        archive: &[u8],
    ) -> Result<(), EmitError> {
        let limit = self.context.run.config.max_spill_bytes;
        if self.targets.iter().any(|&link| outbox.spilled(link) > limit) {
            return Err(EmitError::SpillFull { limit });
        }
        let Outlet { shortcut: Shortcut { header, sender, .. }, layout, .. } =
            *self.outlets.get(address.outlet);
        let (header, sender) = match archive.len() {
            ..=FrameHeader::MAX_MIXED_BYTES => (header, sender),
            _ => (header.of_sender(sender), TaskId::NONE),
        };
        let (bare, is_slice) = (Record { anchors: &[], archive, sender }, address.key.is_slice());
        for index in 0..self.targets.len() {
            let link = self.targets[index];
            if is_slice && outbox.append_record(link, address.key, layout, bare).is_some() {
                continue;
            }
            let anchors = &mut self.anchors;
            address
                .anchoring
                .anchor_child(&mut self.random, anchors)
                .map_err(|_| EmitError::TooManyAnchors)?;
            if is_slice {
                let header = header.of_slice(anchors.len());
                outbox.open_with(
                    link,
                    FrameSpec { key: address.key, header, layout, slice_anchors: anchors },
                    bare,
                );
            } else {
                let spec = FrameSpec::plain(header.with_anchors(anchors.len()), layout);
                let record = Record { anchors, ..bare };
                if outbox.append_record(link, spec.key, layout, record).is_none() {
                    outbox.open_with(link, spec, record);
                }
            }
            self.last_link = link;
            self.wait_for_spill(outbox, link);
        }
        self.counts.emitted += 1;
        Ok(())
    }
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
