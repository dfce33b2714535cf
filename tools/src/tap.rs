//! `microburst tap`.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode};

use crate::console::{self, printable, say};
use crate::net::{Address, Patience, Wait, monitor_client};
use crate::signal::{self, Interrupted, POLL_INTERVAL};
use crate::units::{counted, parse_seconds};

/// A worker that stops a recording first writes out its buffer.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Ask running workers to record some of their streams, on their own disks
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  microburst tap start worker-0:9100 worker-1:9100 --stream split/default
  microburst tap stop worker-0:9100 worker-1:9100
  microburst tap start 9100 --stream split/default --for 30

A worker allows this only if it has the setting process.recording_folder.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start recording
    Start {
        #[command(flatten)]
        workers: Workers,
        /// A stream to record, such as split/default (repeat it for more)
        #[arg(long = "stream", value_name = "NAME", required = true)]
        streams: Vec<String>,
        /// Stay, and stop the recording after this long or at Ctrl-C
        #[arg(long = "for", value_name = "SECONDS", value_parser = parse_seconds)]
        duration: Option<Duration>,
    },
    /// Finish the recordings
    Stop(Workers),
    /// Show what is being recorded
    Status(Workers),
}

#[derive(clap::Args)]
struct Workers {
    /// Each worker's monitor
    #[arg(value_name = "ADDR", required = true)]
    addresses: Vec<Address>,
    #[command(flatten)]
    patience: Patience,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    error: Option<String>,
    recording: bool,
    path: Option<String>,
    streams: Vec<String>,
    written: u64,
    dropped: u64,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    signal::catch()?;
    match &args.action {
        Action::Start { workers, streams, duration } => workers.start(streams, *duration),
        Action::Stop(workers) => workers.ask_each(&workers.addresses, &Method::DELETE),
        Action::Status(workers) => workers.ask_each(&workers.addresses, &Method::GET),
    }
}

impl Workers {
    /// Starts all of them or none.
    fn start(&self, streams: &[String], duration: Option<Duration>) -> Result<()> {
        let body = json!({ "streams": streams }).to_string();
        for (nth, address) in self.addresses.iter().enumerate() {
            if let Err(error) = self.ask(address, &Method::PUT, &body) {
                // A failure to undo is told as it happens.
                let _ = self.ask_each(&self.addresses[..nth], &Method::DELETE);
                return Err(error);
            }
        }
        let (began, Some(duration)) = (Instant::now(), duration) else {
            return Ok(());
        };
        while began.elapsed() < duration && !signal::stop_requested() {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.ask_each(&self.addresses, &Method::DELETE)
    }

    /// Goes on past a worker that fails, so that the others are not left recording.
    fn ask_each(&self, addresses: &[Address], method: &Method) -> Result<()> {
        let errors = addresses.iter().filter_map(|address| self.ask(address, method, "").err());
        let failed = errors.inspect(|error| say!("{error:#}")).count();
        ensure!(failed == 0, "{} of {} failed", failed, counted(addresses.len() as u64, "worker"));
        Ok(())
    }

    fn ask(&self, address: &Address, method: &Method, body: &str) -> Result<()> {
        let answer = self.exchange(address, method, body).with_context(|| address.to_string())?;
        let Answer { recording, streams, written, dropped, .. } = &answer;
        let state = match &answer.path {
            None => "not recording".to_owned(),
            Some(path) => format!(
                "{} {} to {path}: {} written, {dropped} dropped",
                if *recording { "recording" } else { "recorded" },
                streams.join(", "),
                counted(*written, "message"),
            ),
        };
        console::print_last(&(printable(&format!("{address}: {state}")) + "\n"))
    }

    fn exchange(&self, address: &Address, method: &Method, body: &str) -> Result<Answer> {
        let agent: Agent = monitor_client(TIMEOUT).http_status_as_error(false).build().into();
        let mut wait = Wait::begin(self.patience);
        let mut response = loop {
            let request =
                Request::builder().method(method).uri(format!("http://{address}/recording"));
            match agent.run(request.body(body)?) {
                Err(ureq::Error::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                    ensure!(!signal::stop_requested(), Interrupted);
                    wait.go_on(address, error)?;
                    std::thread::sleep(POLL_INTERVAL);
                }
                response => break response.context("no answer from a monitor")?,
            }
        };
        wait.end(address);
        let (status, text) = (response.status(), response.body_mut().read_to_string()?);
        match (serde_json::from_str(&text), status) {
            (Ok(Answer { error: Some(why), .. }), _) => bail!(why),
            (Ok(answer), StatusCode::OK) => Ok(answer),
            (_, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED) => {
                bail!("it does not allow recording: it needs the setting process.recording_folder")
            }
            _ => bail!("this is not a worker's monitor: it answers {status}"),
        }
    }
}
