//! An outbox as an emitter holds it: with the address of the one writer that all its tuples go to, if there is one.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::writer::FrameWriter;
use super::{FrameKey, Layout, LinkId, Outbox};
use crate::engine::ack::Anchor;
use crate::engine::base::TaskId;
use crate::engine::tuple::{AsTuple, Tuple};

/// Looking the writer up for each tuple would be a quarter of `emit`'s work.
pub(crate) struct AimedOutbox<'a> {
    outbox: &'a mut Outbox,
    /// One of the outbox's writers, which no longer move once it has been aimed.
    target: Option<NonNull<FrameWriter>>,
}

impl Outbox {
    /// Aims at `link`, or at none if that is [`LinkId::NOWHERE`]. No link can be added after this.
    #[inline(always)]
    pub(crate) fn aim(&mut self, link: LinkId) -> AimedOutbox<'_> {
        self.is_wired = true;
        // From the vector's own pointer, which stays valid while references to the writers come and go.
        let writer = self.writers.as_mut_ptr().wrapping_add(link.index());
        let target = NonNull::new(writer).filter(|_| link.index() < self.writers.len());
        AimedOutbox { outbox: self, target }
    }
}

impl<'a> AimedOutbox<'a> {
    #[inline(always)]
    pub(crate) fn reborrow(&mut self) -> AimedOutbox<'_> {
        AimedOutbox { outbox: self.outbox, target: self.target }
    }

    pub(crate) fn into_inner(self) -> &'a mut Outbox {
        self.outbox
    }

    /// The path of nearly every tuple: serializes it into the open frame of the target, or else of the link that `pick`
    /// chooses. That link comes back if its frame has another `key` or no room.
    ///
    /// If the frame's records have an anchor, `anchor` gives it, or `None` for a child of the
    /// [`parent`](Outbox::parent).
    #[inline(always)]
    pub(crate) fn append<T: Tuple>(
        &mut self,
        pick: impl FnOnce() -> LinkId,
        (key, sender): (FrameKey, TaskId),
        (value, max_bytes): (&impl AsTuple<T>, usize),
        anchor: impl FnOnce(LinkId) -> Option<Anchor>,
    ) -> Result<(), LinkId> {
        let Outbox { writers, staging, parent, .. } = &mut *self.outbox;
        let writer = match self.target {
            // SAFETY: by the invariant of `target`. The outbox is borrowed, and its writers are not otherwise used here.
            Some(mut target) => unsafe { target.as_mut() },
            None => writers.get_mut(pick().index()).ok_or(LinkId::NOWHERE)?,
        };
        if writer.is_open_for(key)
            && let Some(record) = writer.append(
                Layout::of::<T>(),
                sender,
                #[inline(always)]
                |room| {
                    staging
                        .encode_into(value, room)
                        .filter(|&len| T::FIXED_SIZE || len <= max_bytes)
                },
            )
        {
            if record.has_anchors() {
                match anchor(record.link()) {
                    None => record.inherit(parent),
                    Some(anchor) => record.anchor(&[anchor.to_bytes()]),
                }
            }
            return Ok(());
        }
        Err(writer.link)
    }
}

impl Deref for AimedOutbox<'_> {
    type Target = Outbox;

    #[inline(always)]
    fn deref(&self) -> &Outbox {
        self.outbox
    }
}

impl DerefMut for AimedOutbox<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Outbox {
        self.outbox
    }
}
