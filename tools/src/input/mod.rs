//! A file of messages, of any kind that the tool reads.

mod kind;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use microburst::recording::Reader;

pub(crate) use kind::Kind;

use crate::capture;
use crate::console::{Problems, say};
use crate::lines::{self, LineParser};
use crate::message::Visit;
use crate::stream::Stream;
use crate::units::counted;

pub(crate) const BLOCK_BYTES: usize = 64 << 10;

pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) len: u64,
    /// What the recorder had to leave out. Known once the file has been read.
    pub(crate) dropped: u64,
    file: File,
    /// The server's port, in a packet capture.
    port: u16,
}

impl Input {
    /// `-` stands for standard input.
    pub(crate) fn open(path: &Path, port: Option<u16>) -> Result<Self> {
        let name = name_of(path);
        let open = || {
            let mut file = rereadable(path)?;
            let mut head = Vec::new();
            (&file).take(kind::HEAD_BYTES).read_to_end(&mut head)?;
            let kind = Kind::of(&head)?;
            file.rewind()?;
            let port = match (kind, port) {
                (Kind::Pcap | Kind::Pcapng, None) => capture::find_server_port(&file)?,
                (Kind::Pcap | Kind::Pcapng, Some(port)) => port,
                (_, None) => 0,
                (_, Some(_)) => {
                    say!("{name}: not a packet capture, so --port has no effect");
                    0
                }
            };
            let len = file.metadata()?.len();
            anyhow::Ok(Self { name: name.clone(), kind, len, dropped: 0, file, port })
        };
        open().context(name.clone())
    }

    /// Visits every message that can be read, from the start. Only `visit` makes it fail.
    pub(crate) fn read(
        &mut self,
        progress: &ProgressBar,
        problems: &mut Problems,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        self.file.rewind()?;
        progress.set_position(0);
        let source = progress.wrap_read(&self.file);
        match self.kind {
            Kind::Recording => {
                self.dropped = read_recording(&self.file, progress, problems, visit)?;
                Ok(())
            }
            Kind::Pcap | Kind::Pcapng => capture::read(source, self.port, problems, visit),
            Kind::Stream(_) => read_stream(source, problems, visit),
            Kind::Lines => read_lines(lines::as_utf8(source)?, problems, visit),
        }
    }

    pub(crate) fn mention_dropped(&self) {
        if self.dropped > 0 {
            say!("{}: its recorder had to drop {}", self.name, counted(self.dropped, "message"));
        }
    }
}

pub(crate) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Loops, port detection and salvage all go back in the file, so a pipe is first copied to disk.
fn rereadable(path: &Path) -> Result<File> {
    let mut pipe: Box<dyn Read> = match is_stdin(path) {
        true => Box::new(io::stdin()),
        false => match File::open(path)? {
            file if file.metadata()?.is_file() => return Ok(file),
            pipe => Box::new(pipe),
        },
    };
    // An endless device, or a directory, is refused before it can fill the disk.
    let mut head = Vec::new();
    pipe.by_ref().take(kind::HEAD_BYTES).read_to_end(&mut head)?;
    Kind::of(&head)?;
    let mut copy = tempfile::tempfile().context("cannot make a temporary copy")?;
    io::copy(&mut head.chain(pipe), &mut copy).context("cannot make a temporary copy")?;
    copy.rewind()?;
    Ok(copy)
}

/// Returns the number of messages that the recorder dropped.
fn read_recording(
    file: &File,
    progress: &ProgressBar,
    problems: &mut Problems,
    visit: &mut Visit<'_>,
) -> Result<u64> {
    let Ok(mut reader) = Reader::new(file).map_err(|error| problems.report(error)) else {
        return Ok(0);
    };
    let mut shown = 0;
    while let Ok(Some(message)) = reader.next_message().map_err(|error| problems.report(error)) {
        visit(message.into())?;
        if reader.position() != shown {
            shown = reader.position();
            progress.set_position(shown);
        }
    }
    Ok(reader.dropped())
}

fn read_stream(
    mut source: impl Read,
    problems: &mut Problems,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let (mut stream, mut block) = (Stream::new(1, None), vec![0; BLOCK_BYTES]);
    let fault = loop {
        match read_block(&mut source, &mut block, problems) {
            [] => break stream.unfinished(),
            bytes => {
                if let Some(fault) = stream.feed(bytes, None, visit)? {
                    break Some(fault);
                }
            }
        }
    };
    fault.into_iter().for_each(|fault| problems.report(fault));
    Ok(())
}

fn read_lines(mut source: impl Read, problems: &mut Problems, visit: &mut Visit<'_>) -> Result<()> {
    let (mut parser, mut block) = (LineParser::default(), vec![0; BLOCK_BYTES]);
    loop {
        let bytes = read_block(&mut source, &mut block, problems);
        parser.feed(bytes, problems, visit)?;
        if bytes.is_empty() {
            return Ok(());
        }
    }
}

/// No bytes at the end, or after an error.
fn read_block<'a>(
    source: &mut impl Read,
    block: &'a mut [u8],
    problems: &mut Problems,
) -> &'a [u8] {
    let len = source.read(block).map_err(|error| problems.report(error)).unwrap_or(0);
    &block[..len]
}
