//! A file that a spout is reading. Its lines share the blocks they were read in, and cost no allocation.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;

use super::reader::BLOCK_BYTES;
use super::{BadLines, FileError, LastLine, LineReader, Splitter};
use crate::engine::component::TaskContext;

/// How many blocks may wait to be used again. Any other is freed with its last line.
const MAX_RETIRED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) wrap_at: usize,
    pub(super) bad_lines: BadLines,
}

/// Whole lines, or whole words of a wrapped line.
pub(super) struct Block {
    pub(super) text: String,
    pub(super) path: Rc<Path>,
}

pub(super) struct OpenFile {
    pub(super) reader: LineReader,
    /// Cuts up `block`.
    pub(super) splitter: Splitter,
    pub(super) block: Rc<Block>,
    /// Earlier blocks, oldest first. One is used again once its lines have been acked.
    retired: VecDeque<Rc<Block>>,
}

impl OpenFile {
    pub(super) fn new(path: &Path, file: File, settings: Settings) -> Result<Self, FileError> {
        let mut reader = LineReader::new(path, file).map_err(FileError::io(path))?;
        let mut splitter = Splitter::new(1, settings.bad_lines);
        (reader.wrap_at, splitter.wrap_at) = (settings.wrap_at, settings.wrap_at);
        let block = Rc::new(Block { text: String::new(), path: path.into() });
        Ok(Self { reader, splitter, block, retired: VecDeque::new() })
    }

    /// Whether the block at hand has lines left.
    #[inline]
    pub(super) fn has_lines(&self) -> bool {
        self.splitter.has_next(&self.block.text)
    }

    /// Replaces the block, which must have no lines left, by the next one. Returns that one's length in
    /// the file: 0 at the file's end.
    #[cold]
    pub(super) fn read_block(
        &mut self,
        last_line: LastLine,
        context: &TaskContext,
    ) -> Result<usize, FileError> {
        let (path, offset) = (Rc::clone(&self.block.path), self.reader.offset());
        let mut block = match self.retired.front().map(Rc::strong_count) {
            Some(1) => self.retired.pop_front().expect("it has a front"),
            _ => Rc::new(Block { text: String::new(), path: Rc::clone(&path) }),
        };
        let text = &mut Rc::get_mut(&mut block).expect("a free block has one owner").text;
        let mut bytes = std::mem::take(text).into_bytes();
        bytes.clear();
        bytes.shrink_to(4 * BLOCK_BYTES);
        let len = self.reader.read_lines(&mut bytes, last_line).map_err(FileError::io(&path))?;
        *text = self.splitter.decode(bytes, (&path, offset), context)?;

        if self.retired.len() == MAX_RETIRED {
            self.retired.pop_front();
        }
        self.retired.push_back(std::mem::replace(&mut self.block, block));
        // A followed file may rest here for long.
        if len == 0 {
            self.retired.clear();
        }
        Ok(len)
    }
}
