//! All the links of one executor, and the flush that ends a turn.

use std::sync::Arc;

use super::link::{Link, Place};
use super::{Bell, Frame, FrameHeader, Inlet, Junction, Kind, Layout, Record, RingBudget};
use crate::engine::ack::{Anchor, AnchorBytes, Signal};
use crate::engine::base::TaskId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LinkId(u32);

impl LinkId {
    /// Links are made in the order of their tasks, so a component's are consecutive.
    #[inline]
    pub(crate) fn plus(self, offset: usize) -> Self {
        Self(self.0 + offset as u32)
    }
}

pub(crate) struct Outbox {
    bell: Arc<Bell>,
    links: Vec<Entry>,
    by_task: Vec<Option<LinkId>>,
    /// The links that were written to since the last publish.
    dirty: Vec<LinkId>,
    spilling: Vec<LinkId>,
    neighbours: Vec<Neighbour>,
}

#[repr(C, align(64))]
struct Entry {
    link: Link,
    dirty: bool,
    neighbour: u32,
    /// The consumer's slot in its executor.
    slot: usize,
    /// The tasks here that may still write to it. The last to finish ends the link.
    writers: u32,
}

impl Entry {
    #[cold]
    #[inline(never)]
    fn open_frame(&mut self, header: FrameHeader, id: LinkId, dirty: &mut Vec<LinkId>) -> bool {
        self.touch(id, dirty);
        self.link.open_in_ring(header, Frame::HEADER)
    }

    #[inline]
    fn touch(&mut self, id: LinkId, dirty: &mut Vec<LinkId>) {
        if !std::mem::replace(&mut self.dirty, true) {
            dirty.push(id);
        }
    }
}

/// An executor that consumes some of our links. Its marks are gathered, to tell it all at once.
struct Neighbour {
    bell: Arc<Bell>,
    marks: Vec<u64>,
    has_news: bool,
}

impl Outbox {
    pub(crate) fn new(bell: Arc<Bell>) -> Self {
        let (links, by_task, dirty, spilling, neighbours) = Default::default();
        Self { bell, links, by_task, dirty, spilling, neighbours }
    }

    /// Makes the link to `task`, which `slot` of the executor behind `bell` reads.
    pub(crate) fn connect(
        &mut self,
        task: TaskId,
        bell: &Arc<Bell>,
        slot: usize,
        budget: &Arc<RingBudget>,
    ) -> Inlet {
        let known = self.neighbours.iter().position(|each| Arc::ptr_eq(&each.bell, bell));
        let neighbour = known.unwrap_or_else(|| {
            let marks = vec![0; bell.words()];
            self.neighbours.push(Neighbour { bell: Arc::clone(bell), marks, has_news: false });
            self.neighbours.len() - 1
        });
        self.by_task.resize(self.by_task.len().max(task.index() + 1), None);
        self.by_task[task.index()] = Some(LinkId(self.links.len() as u32));

        let (junction, producer, consumer) = Junction::new(budget);
        let link = Link::new(producer, Arc::clone(&junction));
        self.links.push(Entry {
            link,
            dirty: false,
            neighbour: neighbour as u32,
            slot,
            writers: 0,
        });
        Inlet::new(consumer, junction, Arc::clone(&self.bell))
    }

    #[inline]
    pub(crate) fn link_to(&self, task: TaskId) -> Option<LinkId> {
        *self.by_task.get(task.index())?
    }

    pub(crate) fn add_writer(&mut self, id: LinkId) {
        self.links[id.0 as usize].writers += 1;
    }

    pub(crate) fn remove_writer(&mut self, id: LinkId) {
        let writers = &mut self.links[id.0 as usize].writers;
        *writers -= 1;
        if *writers == 0 {
            self.push_marker(id, Kind::End);
        }
    }

    /// Room for one more record of `header` in the link's ring. `on_new_frame` is told if it starts a frame.
    #[inline(always)]
    pub(crate) fn next_record(
        &mut self,
        id: LinkId,
        header: FrameHeader,
        layout: Layout,
        anchor: Option<Anchor>,
        on_new_frame: impl FnOnce(),
    ) -> Option<Place<'_>> {
        let header = header.with_anchors(anchor.is_some().into());
        let entry = &mut self.links[id.0 as usize];
        if !entry.link.is_open_for(header) {
            on_new_frame();
            entry.open_frame(header, id, &mut self.dirty).then_some(())?;
        }
        entry.link.next_record(layout, anchor)
    }

    /// See [`Link::anchor_at`].
    #[inline(always)]
    pub(crate) fn anchor_at(&mut self, id: LinkId, at: usize) -> Option<&mut AnchorBytes> {
        self.links[id.0 as usize].link.anchor_at(at)
    }

    pub(crate) fn push_signals(&mut self, id: LinkId, signal: Signal, signals: &[AnchorBytes]) {
        let header = FrameHeader::signals(signal);
        self.write(id, |link| {
            let mut rest = link.extend_signals(header, signals);
            while let Some((anchors, others)) = rest.split_at_checked(1) {
                let record = Record { anchors, archive: &[], sender: TaskId::NONE };
                link.push_record(header, Layout::SIGNAL, record);
                rest = link.extend_signals(header, others);
            }
        });
    }

    pub(crate) fn push_record(
        &mut self,
        id: LinkId,
        header: FrameHeader,
        layout: Layout,
        record: Record,
    ) {
        self.write(id, |link| link.push_record(header, layout, record));
    }

    /// Passes on the records of `frame` under the header `header`.
    pub(crate) fn push_frame(&mut self, id: LinkId, header: FrameHeader, frame: Frame) {
        self.write(id, |link| link.push_frame(header, frame.count, &frame.bytes[Frame::HEADER..]));
    }

    pub(crate) fn push_marker(&mut self, id: LinkId, kind: Kind) {
        self.write(id, |link| link.push_frame(FrameHeader::marker(kind), 0, &[]));
    }

    #[inline]
    fn write(&mut self, id: LinkId, write: impl FnOnce(&mut Link)) {
        let link = &mut self.links[id.0 as usize].link;
        let was_spilling = link.spilled() > 0;
        write(link);
        if !was_spilling && link.spilled() > 0 {
            self.spilling.push(id);
        }
        self.touch(id);
    }

    #[inline]
    fn touch(&mut self, id: LinkId) {
        self.links[id.0 as usize].touch(id, &mut self.dirty);
    }

    /// The bytes that wait for room in the link's ring.
    #[inline]
    pub(crate) fn spilled(&self, id: LinkId) -> usize {
        self.links[id.0 as usize].link.spilled()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.spilling.is_empty()
    }

    /// Moves what it can from spills to rings, and says whether anything moved.
    #[inline]
    pub(crate) fn drain_spills(&mut self) -> bool {
        for index in (0..self.spilling.len()).rev() {
            let id = self.spilling[index];
            if self.links[id.0 as usize].link.drain_spill() {
                self.touch(id);
            }
            if self.spilled(id) == 0 {
                self.spilling.swap_remove(index);
            }
        }
        self.publish()
    }

    /// Shows consumers all that was written, and wakes their executors. Says whether there was
    /// anything, in which case this executor must not sleep: it does not ring its own bell.
    #[inline]
    pub(crate) fn publish(&mut self) -> bool {
        let any = !self.dirty.is_empty();
        if any {
            self.publish_dirty();
        }
        any
    }

    fn publish_dirty(&mut self) {
        for id in self.dirty.drain(..) {
            let entry = &mut self.links[id.0 as usize];
            entry.dirty = false;
            entry.link.publish();
            let neighbour = &mut self.neighbours[entry.neighbour as usize];
            neighbour.has_news = true;
            if let Some(marks) = neighbour.marks.get_mut(entry.slot / 64) {
                *marks |= 1 << (entry.slot % 64);
            }
        }
        for Neighbour { bell, marks, has_news } in &mut self.neighbours {
            if std::mem::take(has_news) {
                for (word, bits) in marks.iter_mut().enumerate().filter(|(_, bits)| **bits != 0) {
                    bell.mark(word, std::mem::take(bits));
                }
                if !Arc::ptr_eq(bell, &self.bell) {
                    bell.door.ring();
                }
            }
        }
    }
}
