//! The file that a recorder writes.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use microburst::recording::{Compression, FLUSH_INTERVAL, Message, Writer};

use crate::console::{self, say};
use crate::net::Sink;
use crate::units::{bytes, counted};

pub(super) struct Output {
    name: String,
    writer: Writer<File>,
    flushed: Instant,
    progress: ProgressBar,
    pub(super) messages: u64,
    bytes: u64,
}

impl Output {
    pub(super) fn create(path: &Path, force: bool, compression: Compression) -> Result<Self> {
        let name = path.display().to_string();
        let file = match if force { File::create(path) } else { File::create_new(path) } {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{name} already exists; --force overwrites it")
            }
            file => file.with_context(|| format!("cannot create {name}"))?,
        };
        let writer = Writer::new(file, compression).with_context(|| cannot_write(&name))?;
        let progress = console::message_progress();
        Ok(Self { name, writer, flushed: Instant::now(), progress, messages: 0, bytes: 0 })
    }

    pub(super) fn finish(self) -> Result<()> {
        let Self { name, writer, progress, messages, .. } = self;
        let file = writer.finish().with_context(|| cannot_write(&name))?;
        // Some file systems report a full disk only now. Pipes and devices cannot be synced.
        if file.metadata()?.is_file() {
            file.sync_all().with_context(|| cannot_write(&name))?;
        }
        drop(progress);
        say!("recorded {} ({}) to {name}", counted(messages, "message"), bytes(self.bytes as f64));
        Ok(())
    }
}

impl Sink for Output {
    fn take(&mut self, message: Message<'_>) -> Result<()> {
        self.messages += 1;
        self.bytes += message.payload.len() as u64;
        self.writer.write(&message).with_context(|| cannot_write(&self.name))
    }

    fn pause(&mut self) -> Result<()> {
        self.progress.set_position(self.messages);
        if self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.flushed = Instant::now();
            self.writer.flush().with_context(|| cannot_write(&self.name))?;
        }
        Ok(())
    }
}

fn cannot_write(name: &str) -> String {
    format!("cannot write {name}")
}
