//! A spout that keeps its place in a text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use microburst::prelude::*;
use microburst::store::{Lease, Store, Transaction};

const PLACE: &str = "lines/offset";

pub(crate) struct Lines {
    reader: BufReader<File>,
    follow: bool,
    /// The line that is being read, and where it starts.
    line: Vec<u8>,
    offset: u64,
    /// By offset.
    unacked: BTreeMap<u64, String>,
    retries: Vec<u64>,
    saved: u64,
    store: Arc<dyn Store>,
    lease: Lease,
}

impl Lines {
    pub(crate) fn open(
        path: &Path,
        follow: bool,
        store: Arc<dyn Store>,
        task: &TaskContext,
    ) -> Result<Self, Failure> {
        task.check_store(&*store)?;
        let lease = Lease::claim(&*store, "lines/owner")?;
        let offset = store.get(PLACE)?.map_or(Ok(0), |it| String::from_utf8_lossy(&it).parse())?;
        let file = File::open(path).map_err(|it| Failure::new(format!("{}: {it}", path.display())));
        let mut reader = BufReader::new(file?);
        reader.seek(SeekFrom::Start(offset))?;
        let (line, unacked, retries) = Default::default();
        Ok(Self { reader, follow, line, offset, unacked, retries, saved: offset, store, lease })
    }

    /// Returns the line's offset.
    fn read(&mut self) -> Result<Option<u64>, Failure> {
        self.reader.read_until(b'\n', &mut self.line)?;
        if self.line.is_empty() || self.follow && !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        let (offset, line) = (self.offset, String::from_utf8(std::mem::take(&mut self.line))?);
        self.offset += line.len() as u64;
        self.unacked.insert(offset, line.trim_start_matches('\u{feff}').into());
        Ok(Some(offset))
    }

    /// Says whether the store has the place of the first line that is not acked.
    fn save(&mut self) -> Result<bool, Failure> {
        let place = self.unacked.keys().next().copied().unwrap_or(self.offset);
        let save = Transaction::new().under(&self.lease).put(PLACE, place.to_string());
        if place != self.saved && crate::is_saved(self.store.commit(&save))? {
            self.saved = place;
        }
        Ok(self.saved == place)
    }
}

impl Component for Lines {
    type Output = String;

    fn tick(&mut self, _: &mut Emitter<String>) -> Result<(), Failure> {
        self.save().map(drop)
    }

    fn close(&mut self, _: &TaskContext) -> Result<(), Failure> {
        self.save()?.then_some(()).ok_or_else(|| Failure::new("its place was not saved"))
    }
}

impl Spout for Lines {
    type Id = u64;

    fn next(&mut self, out: &mut SpoutEmitter<String, u64>) -> Result<Next, Failure> {
        let Some(offset) = self.retries.pop().map_or_else(|| self.read(), |it| Ok(Some(it)))?
        else {
            let later = out.context().now() + Duration::from_millis(50);
            return Ok(if self.follow { Next::IdleUntil(later) } else { Next::Done });
        };
        out.emit_tracked(self.unacked[&offset].as_str(), offset)?;
        Ok(Next::Emitted)
    }

    fn ack(&mut self, offset: u64) {
        self.unacked.remove(&offset);
    }

    fn fail(&mut self, offset: u64, _: FailReason) {
        self.retries.push(offset);
    }
}
