//! How fast, how punctually and in how much memory the tool replays.
//!
//! `cargo bench -p microburst-cli [-- GIGABYTES]`. The last case writes a temporary recording of
//! that size, 5 GB by default.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use microburst::recording::{Compression, Connection, Message, Writer};
use microburst::transport::{Batch, Config, Handshake, IContext, Protocol, TcpContext};
use serde_json::Value;

const PAYLOAD_BYTES: usize = 64;
/// With the header of its record.
const STORED_BYTES: f64 = PAYLOAD_BYTES as f64 + 31.0;
/// 100,000 messages a second.
const GAP_NS: u64 = 10_000;
const PAIRS: usize = 7;

fn main() -> Result<()> {
    let gigabytes = env::args().find_map(|arg| arg.parse().ok()).unwrap_or(5.0);
    let scratch = tempfile::tempdir()?;
    let file = &scratch.path().join("recording.mcap");

    let count = 5_000_000;
    record(file, count)?;
    let (mut tool, mut transport) = (Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        tool.push(receive(count, |port| replay(file, port, &["--speed", "max"]))?.0);
        transport.push(receive(count, |port| send_directly(count, port))?.0);
    }
    let (tool, transport) = (median(tool) / 1e6, median(transport) / 1e6);
    println!("flat out: {tool:.1} M messages/s; the transport alone: {transport:.1} M/s");

    let count = 100_000;
    record(file, count)?;
    for (speed, passes) in [("0.5", 2), ("1", 5), ("10", 20)] {
        let options = ["--speed", speed, "--loop", &passes.to_string()];
        let (rate, (report, _)) = receive(count * passes, |port| replay(file, port, &options))?;
        let micros = |key| report["lateness"][key].as_f64().unwrap_or(f64::NAN) / 1e3;
        let [p50, p99, first, last] =
            ["p50_ns", "p99_ns", "first_p50_ns", "last_p50_ns"].map(micros);
        println!(
            "{speed}x, {passes} loops, {rate:.0} messages/s: lateness median {p50:.1} µs, \
             p99 {p99:.0} µs; median {first:.1} µs at the start, {last:.1} µs at the end"
        );
    }

    let count = (gigabytes * 1e9 / STORED_BYTES) as u64;
    let written = record(file, count)? / 1e6;
    let (rate, (_, peak_kib)) = receive(count, |port| replay(file, port, &["--speed", "max"]))?;
    let (size, rate) = (fs::metadata(file)?.len() as f64 / 1e9, rate / 1e6);
    let peak = peak_kib.map_or("unknown".into(), |kib| format!("{:.1} MiB", kib as f64 / 1024.0));
    println!(
        "{size:.1} GB: written at {written:.1} M messages/s, replayed at {rate:.1} M/s, peak memory {peak}"
    );
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn payload(number: u64) -> [u8; PAYLOAD_BYTES] {
    let mut payload = [0x5a; PAYLOAD_BYTES];
    payload[..8].copy_from_slice(&number.to_le_bytes());
    payload
}

/// Returns the messages a second.
fn record(file: &Path, count: u64) -> Result<f64> {
    let (start, connection) = (Instant::now(), Arc::new(Connection::new(1, Protocol::Native)));
    let mut writer = Writer::new(File::create(file)?, Compression::None)?;
    for n in 0..count {
        writer.write(&Message::new(n * GAP_NS, &connection, 1, &payload(n)))?;
    }
    writer.finish()?.sync_all()?;
    Ok(count as f64 / start.elapsed().as_secs_f64())
}

/// Takes `count` messages from `sender`, and returns their rate and what `sender` returned.
fn receive<T: Send>(count: u64, sender: impl FnOnce(u16) -> Result<T> + Send) -> Result<(f64, T)> {
    let mut inbound = TcpContext::new(Config::default())?.bind(&Handshake::new(""), 0)?;
    let port = inbound.local_addr().context("no address")?.port();
    thread::scope(|scope| {
        let sender = scope.spawn(move || sender(port));
        let (mut batch, mut received, mut first, mut next) = (Batch::new(), 0, None, 0);
        while received < count {
            ensure!(
                inbound.recv_batch(&mut batch, Duration::from_secs(10))? > 0,
                "only {received} came"
            );
            first.get_or_insert_with(Instant::now);
            for message in batch.iter() {
                let number =
                    u64::from_le_bytes(*message.payload.first_chunk().context("too short")?);
                ensure!(number == next || number == 0, "message {number} came in place of {next}");
                next = number + 1;
            }
            received += batch.len() as u64;
        }
        let rate = count as f64 / first.context("no messages")?.elapsed().as_secs_f64();
        Ok((rate, sender.join().ok().context("the sender panicked")??))
    })
}

fn send_directly(count: u64, port: u16) -> Result<()> {
    let mut outbound =
        TcpContext::new(Config::default())?.connect(&Handshake::new(""), "127.0.0.1", port)?;
    (0..count).try_for_each(|n| outbound.send(1, &payload(n)))?;
    ensure!(outbound.close(Duration::from_secs(10)).is_clean(), "the transport lost messages");
    Ok(())
}

/// Returns the tool's report, and its peak resident memory where the system tells that.
fn replay(file: &Path, port: u16, options: &[&str]) -> Result<(Value, Option<u64>)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_microburst"));
    command.arg("replay").arg(file).args(["--json", "--to", &port.to_string()]).args(options);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut peak_kib = None;
    while child.try_wait()?.is_none() {
        peak_kib = peak_kib.max(peak_memory_kib(child.id()));
        thread::sleep(Duration::from_millis(100));
    }
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((serde_json::from_slice(&output.stdout)?, peak_kib))
}

fn peak_memory_kib(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
