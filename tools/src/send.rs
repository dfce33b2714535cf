//! `microburst send`.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use microburst::transport::{Handshake, SendError};

use crate::console::{self, Problems, say};
use crate::input::{self, BLOCK_BYTES};
use crate::lines::{self, LineParser};
use crate::message::Message;
use crate::net::{Address, Patience, Sender, Wire};
use crate::signal::{self, POLL_INTERVAL};
use crate::units::counted;

/// Send message lines, as they come
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  echo '{"task":7,"text":"hello"}' | microburst send 6700
  microburst send worker-2:6700 messages.jsonl --protocol storm

A message line is {"task":7,"payload":"68690a"}, with the payload in hex, or {"task":7,"text":"hi"}."#)]
pub(crate) struct Args {
    /// Where to send them
    #[arg(value_name = "ADDR")]
    address: Address,
    /// The message lines; - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    wire: Wire,
    #[command(flatten)]
    patience: Patience,
}

/// After a failure the rest of the input is only counted. A pipe may never end, so it gets this long.
const COUNTING_TIME: Duration = Duration::from_millis(500);

pub(crate) fn run(args: &Args) -> Result<()> {
    let name = input::name_of(&args.file);
    let file = (!input::is_stdin(&args.file)).then(|| File::open(&args.file)).transpose();
    let file = file.with_context(|| name.clone())?;
    let metadata = file.as_ref().and_then(|file| file.metadata().ok());
    let len = metadata.filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    let blocks = match file {
        Some(file) => read_in_background(file),
        None => read_in_background(io::stdin()),
    };
    signal::catch()?;
    signal::limit_farewell();

    let progress = len.map(console::file_progress);
    let (mut parser, mut problems) = (LineParser::default(), Problems::new(&name));
    let mut run = Run {
        sender: Sender::new(&args.address, &args.wire, args.patience)?,
        handshake: Handshake::new(args.wire.topology.clone().unwrap_or_default()),
        link: None,
        offered: 0,
        failure: None,
    };
    let mut ended = false;
    while !ended && run.has_use_for_input(len.is_some()) {
        let block = match blocks.recv_timeout(POLL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {
                run.attempt(|run| run.sender.tend());
                continue;
            }
            block => block?.map_err(|error| problems.report(error)).unwrap_or_default(),
        };
        ended = block.is_empty();
        progress.iter().for_each(|progress| progress.inc(block.len() as u64));
        parser.feed(&block, &mut problems, &mut |message| run.offer(&message))?;
        run.attempt(|run| run.sender.tend().and_then(|()| run.sender.flush()));
    }
    drop(progress);

    let outcome = run.failure.map_or(Ok(()), |(error, _)| Err(error));
    let delivery = run.sender.close(run.offered, outcome.is_ok());
    if !ended {
        say!("{name}: not read to its end");
    }
    delivery.check(outcome)?;
    ensure!(run.offered > 0, "{name}: no message could be read");
    say!("sent {}", counted(delivery.sent, "message"));
    problems.check()
}

/// Blocks of the input and then an empty one. A read may block for good, and signals must not wait.
fn read_in_background(source: impl Read + Send + 'static) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, blocks) = mpsc::sync_channel(4);
    std::thread::spawn(move || {
        let mut source = match input::unzipped(source).and_then(lines::as_utf8) {
            Ok(text) => text,
            Err(error) => return drop(sender.send(Err(error))),
        };
        let mut buffer = vec![0; BLOCK_BYTES];
        loop {
            let block = source.read(&mut buffer).map(|len| buffer[..len].to_vec());
            let is_last = !block.as_ref().is_ok_and(|block| !block.is_empty());
            if sender.send(block).is_err() || is_last {
                break;
            }
        }
    });
    blocks
}

struct Run {
    sender: Sender,
    handshake: Handshake,
    link: Option<usize>,
    offered: u64,
    failure: Option<(anyhow::Error, Instant)>,
}

impl Run {
    fn has_use_for_input(&self, is_finite: bool) -> bool {
        let counts_to_the_end = is_finite && !signal::stop_requested();
        self.failure
            .as_ref()
            .is_none_or(|(_, at)| counts_to_the_end || at.elapsed() < COUNTING_TIME)
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        if self.failure.is_none() {
            self.failure = step(self).err().map(|error| (error, Instant::now()));
        }
    }

    /// Fails only with a [`SendError`], which the parser reports against the message's line.
    fn offer(&mut self, message: &Message<'_>) -> Result<()> {
        self.offered += 1;
        self.attempt(|run| {
            let link = run.link.map_or_else(|| run.sender.link(run.handshake.clone()), Ok)?;
            run.sender.send(*run.link.insert(link), message.task as u32, message.payload)
        });
        self.failure
            .take_if(|(error, _)| error.is::<SendError>())
            .map_or(Ok(()), |(error, _)| Err(error))
    }
}
