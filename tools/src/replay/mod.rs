//! `microburst replay`.

mod lateness;
mod player;
mod schedule;

use std::path::PathBuf;

use anyhow::Result;
use microburst::transport::SendError;
use serde_json::json;

use player::Player;
use schedule::Pace;

use crate::console::{self, Problems, say};
use crate::filter::{Filter, Selection};
use crate::input::Input;
use crate::message::Message;
use crate::net::{Address, Delivery, Patience, Sender, Wire};
use crate::signal::{self, Interrupted};
use crate::units::{bytes, counted, nanos, parse_positive, per_second};

/// Send a file's messages again, with their original timing or another
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  microburst replay traffic.mcap --to 6700
  microburst replay traffic.mcap --to 6700 --speed max --loop 10
  microburst replay traffic.mcap --to 6700 --rate 50000 --task 3 --map-task 3=5
  microburst replay worker.pcap --port 6700 --to staging:6700 --protocol storm")]
pub(crate) struct Args {
    /// A recording, a pcap or pcapng capture, a raw stream or message lines; - for standard input
    file: PathBuf,
    /// Where to send them
    #[arg(long, value_name = "ADDR")]
    to: Address,
    /// Go this many times as fast as the recorded times, or flat out
    #[arg(long, value_name = "X|max", default_value = "1", value_parser = parse_speed)]
    speed: Pace,
    /// Send this many messages a second, whatever the recorded times
    #[arg(long, value_name = "N", conflicts_with = "speed", value_parser = parse_positive)]
    rate: Option<f64>,
    /// Play the file this many times; 0 plays it until Ctrl-C
    #[arg(long = "loop", value_name = "N", default_value = "1")]
    passes: u64,
    #[command(flatten)]
    selection: Selection,
    /// Send task A's messages to task B (repeat it, or list several with commas)
    #[arg(long = "map-task", value_name = "A=B", value_delimiter = ',', value_parser = parse_mapping)]
    mappings: Vec<(u32, u32)>,
    /// The server's port in a packet capture [default: the only one that it holds]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print the counts and the lateness as JSON, on standard output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    wire: Wire,
    #[command(flatten)]
    patience: Patience,
}

fn parse_speed(text: &str) -> Result<Pace, &'static str> {
    if text.eq_ignore_ascii_case("max") {
        return Ok(Pace::FlatOut);
    }
    let speed = parse_positive(text.strip_suffix('x').unwrap_or(text));
    speed.map(Pace::Scaled).map_err(|_| "expected a number above 0, or max")
}

fn parse_mapping(text: &str) -> Result<(u32, u32), &'static str> {
    let tasks = text.split_once('=').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    tasks.ok_or("expected two task ids, such as 3=5")
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut input = Input::open(&args.file, args.port)?;
    signal::catch()?;
    signal::limit_farewell();
    let sender = Sender::new(&args.to, &args.wire, args.patience)?;
    let pace = args.rate.map_or(args.speed, Pace::PerSecond);
    let player = Player::new(sender, pace, args.wire.topology.clone());
    let mut replay =
        Replay { args, player, offered: 0, refusals: Problems::new(&args.to), failure: None };
    let mut problems = Problems::new(&input.name);
    let outcome = replay.play_passes(&mut input, &mut problems);
    if replay.offered == 0 {
        outcome?;
        anyhow::bail!("{}: it holds only a server's load reports", input.name);
    }
    input.mention_dropped();

    // An endless loop has no other way to end.
    let is_intended = |error: &anyhow::Error| args.passes == 0 && error.is::<Interrupted>();
    let stopped = outcome.as_ref().is_err_and(is_intended);
    if !stopped && outcome.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
        say!("{}: not read to its end", input.name);
    }
    let outcome = if stopped { Ok(()) } else { outcome };
    let delivery = replay.finish(outcome.is_ok() && !stopped)?;
    if !stopped || delivery.unconfirmed > 0 {
        delivery.check(outcome)?;
    }
    problems.check()
}

struct Replay<'a> {
    args: &'a Args,
    player: Player,
    offered: u64,
    /// Messages that the protocol cannot carry.
    refusals: Problems,
    /// After a failure the rest of the file is only counted.
    failure: Option<anyhow::Error>,
}

impl Replay<'_> {
    fn play_passes(&mut self, input: &mut Input, problems: &mut Problems) -> Result<()> {
        let Args { passes, ref selection, .. } = *self.args;
        let progress = console::file_progress(input.len);
        for pass in 1.. {
            let (mut filter, mut repeated) = (Filter::new(selection), Problems::silent());
            let offered_before = self.offered;
            let problems = if pass == 1 { &mut *problems } else { &mut repeated };
            input.read(&progress, problems, &mut |message| self.take(&message, &mut filter))?;
            filter.check(&input.name)?;
            if let Some(failure) = self.failure.take() {
                let to_come =
                    passes.saturating_sub(pass).saturating_mul(self.offered - offered_before);
                self.offered = self.offered.saturating_add(to_come);
                return Err(failure);
            }
            if pass == passes || self.offered == 0 {
                break;
            }
            self.player.next_pass(selection.has_time_range());
        }
        self.player.flush()
    }

    #[inline]
    fn take(&mut self, message: &Message<'_>, filter: &mut Filter<'_>) -> Result<()> {
        /// While messages are skipped, those before them must not be held back.
        const SKIPS_PER_FLUSH: u64 = 256;

        let task = filter.admits(message).then(|| u32::try_from(message.task).ok()).flatten();
        self.offered += u64::from(task.is_some());
        let step = match task {
            _ if self.failure.is_some() && signal::stop_requested() => Err(Interrupted.into()),
            _ if self.failure.is_some() => Ok(()),
            Some(task) => {
                let mapping = self.args.mappings.iter().rfind(|&&(from, _)| from == task);
                self.player.play(message, mapping.map_or(task, |&(_, to)| to))
            }
            None if (filter.seen - filter.admitted).is_multiple_of(SKIPS_PER_FLUSH) => {
                self.player.flush().and_then(|()| self.player.sender.tend())
            }
            None => Ok(()),
        };
        match step {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) if error.is::<SendError>() => {
                self.refusals.report(format_args!("message {}: {error}", filter.seen));
            }
            Err(error) => self.failure = Some(error),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Closes the connections, and reports.
    fn finish(self, in_good_order: bool) -> Result<Delivery> {
        let duration = self.player.elapsed();
        let Player { sender, lateness, bytes: byte_count, .. } = self.player;
        let (delivery, lateness) = (sender.close(self.offered, in_good_order), lateness.report());
        let Delivery { sent, unsent, unconfirmed } = delivery;
        let (duration_ns, rate) =
            (duration.as_nanos() as u64, sent as f64 / duration.as_secs_f64());
        if self.args.json {
            crate::json::print(&json!({
                "sent": sent,
                "unsent": unsent,
                "unconfirmed": unconfirmed,
                "bytes": byte_count,
                "duration_ns": duration_ns,
                "messages_per_second": rate,
                "lateness": lateness,
            }))?;
        } else if sent > 0 {
            let (messages, size) = (counted(sent, "message"), bytes(byte_count as f64));
            say!("replayed {messages} ({size}) in {}, {}", nanos(duration_ns), per_second(rate));
            lateness.iter().for_each(|lateness| say!("{lateness}"));
        }
        Ok(delivery)
    }
}
