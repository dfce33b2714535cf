//! How fast, how punctually and in how much memory the tool replays, compares and seeks.
//!
//! `cargo bench -p microburst-cli [-- GIGABYTES]`. The last cases write two temporary recordings of
//! that size, 2 GB by default. It fails if a figure misses its limit.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use microburst::recording::{Compression, Connection, Message, Writer};
use microburst::transport::{Batch, Config, Handshake, IContext, Protocol, TcpContext};
use serde_json::Value;

const PAYLOAD_BYTES: usize = 64;
/// With the header of its record, and its entry in the index.
const STORED_BYTES: f64 = PAYLOAD_BYTES as f64 + 31.0 + 16.0;
/// 100,000 messages a second.
const GAP_NS: u64 = 10_000;
const PAIRS: usize = 7;

const MAX_DIFF_MIB: f64 = 128.0;
const MAX_SEEK: Duration = Duration::from_secs(1);

/// The limits that were missed.
type Misses = Vec<String>;

fn main() -> Result<()> {
    let gigabytes = env::args().find_map(|arg| arg.parse().ok()).unwrap_or(2.0);
    let scratch = tempfile::tempdir()?;
    let [file, other] = &["a.mcap", "b.mcap"].map(|name| scratch.path().join(name));
    flat_out(file)?;
    let mut misses = paced(file)?;
    misses.extend(long(file, other, (gigabytes * 1e9 / STORED_BYTES) as u64)?);
    ensure!(misses.is_empty(), "{}", misses.join("; "));
    Ok(())
}

fn flat_out(file: &Path) -> Result<()> {
    let count = 5_000_000;
    record(file, 0..count)?;
    let (mut tool, mut transport) = (Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        tool.push(receive(count, |port| replay(file, port, &["--speed", "max"]))?.0);
        transport.push(receive(count, |port| send_directly(count, port))?.0);
    }
    let (tool, transport) = (median(tool) / 1e6, median(transport) / 1e6);
    println!("flat out: {tool:.1} M messages/s; the transport alone: {transport:.1} M/s");
    Ok(())
}

fn paced(file: &Path) -> Result<Misses> {
    let (count, mut misses) = (100_000, Misses::new());
    record(file, 0..count)?;
    for (speed, passes) in [(0.5, 2), (1.0, 5), (10.0, 20)] {
        let options = ["--speed", &speed.to_string(), "--loop", &passes.to_string()];
        let (rate, (report, _)) = receive(count * passes, |port| replay(file, port, &options))?;
        let micros = |key| report["lateness"][key].as_f64().map(|ns| ns / 1e3).context(key);
        let (p50, p99) = (micros("p50_ns")?, micros("p99_ns")?);
        let (first, last) = (micros("first_p50_ns")?, micros("last_p50_ns")?);
        println!(
            "{speed}x, {passes} loops, {rate:.0} messages/s: lateness median {p50:.1} µs, \
             p99 {p99:.0} µs; median {first:.1} µs at the start, {last:.1} µs at the end"
        );
        if (rate * GAP_NS as f64 / 1e9 / speed - 1.0).abs() > 0.01 {
            misses.push(format!("at {speed}x the rate is more than 1% off"));
        }
        // Over seconds, a clock that drifts by one part in ten thousand would add more than this.
        if last > first + 100.0 {
            misses.push(format!("at {speed}x the lateness grew by more than 100 µs"));
        }
    }
    Ok(misses)
}

fn long(file: &Path, other: &Path, count: u64) -> Result<Misses> {
    let mut misses = Misses::new();
    let written = record(file, 0..count)? / 1e6;
    let (rate, (_, peak)) = receive(count, |port| replay(file, port, &["--speed", "max"]))?;
    let (size, rate) = (fs::metadata(file)?.len() as f64 / 1e9, rate / 1e6);
    println!(
        "{size:.1} GB: written at {written:.1} M messages/s, replayed at {rate:.1} M/s, in {peak:.1} MiB"
    );

    let last_second = format!("{}", ((count - 1) * GAP_NS) as f64 / 1e9 - 1.0);
    let Run { output, took, .. } =
        run(tool("inspect", file).args(["--json", "--from", &last_second]))?;
    let found = serde_json::from_slice::<Value>(&output.stdout)?["messages"].as_u64();
    ensure!(
        found.is_some_and(|it| it.abs_diff(1_000_000_000 / GAP_NS) <= 1),
        "the last second has {found:?}"
    );
    println!("a summary of its last second: {took:.2?}");
    misses.extend((took >= MAX_SEEK).then(|| format!("seeking took {MAX_SEEK:?} or more")));

    for (case, changed_from, verdict) in [
        ("the same", count, "hold the same".to_owned()),
        ("the last message changed", count - 1, format!("1 of {count} only in A, 1 of")),
        ("every message changed", 0, format!("{count} of {count} only in A")),
    ] {
        record(other, (0..count).map(|n| if n < changed_from { n } else { !n }))?;
        let Run { output, took, peak_mib } = run(tool("diff", file).arg(other))?;
        let report = String::from_utf8(output.stdout)?;
        ensure!(report.contains(&verdict), "diff of {case} says: {report}");
        println!("diff, {case}: {took:.1?}, in {peak_mib:.1} MiB");
        misses.extend(
            (peak_mib >= MAX_DIFF_MIB).then(|| format!("diff took {MAX_DIFF_MIB} MiB or more")),
        );
    }
    Ok(misses)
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

/// Records a message for each number, and returns the messages a second.
fn record(file: &Path, numbers: impl Iterator<Item = u64>) -> Result<f64> {
    let (start, connection) = (Instant::now(), Arc::new(Connection::new(1, Protocol::Native)));
    let (mut writer, mut count) = (Writer::new(File::create(file)?, Compression::None)?, 0);
    for number in numbers {
        writer.write(&Message::new(count * GAP_NS, &connection, 1, &payload(number)))?;
        count += 1;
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

/// Returns the tool's report, and its peak memory in MiB.
fn replay(file: &Path, port: u16, options: &[&str]) -> Result<(Value, f64)> {
    let Run { output, peak_mib, .. } =
        run(tool("replay", file).args(["--json", "--to", &port.to_string()]).args(options))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((serde_json::from_slice(&output.stdout)?, peak_mib))
}

fn tool(command: &str, file: &Path) -> Command {
    let mut tool = Command::new(env!("CARGO_BIN_EXE_microburst"));
    tool.arg(command).arg(file).stdout(Stdio::piped()).stderr(Stdio::piped());
    tool
}

struct Run {
    output: Output,
    took: Duration,
    /// Of resident memory. NaN where the system does not tell.
    peak_mib: f64,
}

/// The command's output has to fit in a pipe.
fn run(command: &mut Command) -> Result<Run> {
    let (start, mut child, mut peak_kib) = (Instant::now(), command.spawn()?, None);
    while child.try_wait()?.is_none() {
        peak_kib = peak_kib.max(peak_memory_kib(child.id()));
        // Seldom, once it is a long run, so as not to disturb it.
        thread::sleep((start.elapsed() / 10).min(Duration::from_millis(100)));
    }
    let (took, peak_mib) = (start.elapsed(), peak_kib.map_or(f64::NAN, |kib| kib as f64 / 1024.0));
    Ok(Run { output: child.wait_with_output()?, took, peak_mib })
}

fn peak_memory_kib(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
