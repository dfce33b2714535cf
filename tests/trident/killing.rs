//! Processes of the examples, killed at random moments.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// A process that gets SIGKILL when this is dropped.
pub(crate) struct Killable(pub(crate) Child);

impl Killable {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Killable {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Kills 30 runs, each at a random moment within the time that a whole run takes, and lets a last one
/// finish. Before each run, `prepare` adds input and gives the command. Returns the last output.
pub(crate) fn kill_thirty_times(mut prepare: impl FnMut(u64) -> Command) -> String {
    let finish = |mut command: Command| {
        let (start, output) = (Instant::now(), command.output().unwrap());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        (start.elapsed(), String::from_utf8(output.stdout).unwrap())
    };
    let (mut span, _) = finish(prepare(0));
    let (mut rng, mut kills, mut runs) = (fastrand::Rng::with_seed(30), 0, 1);
    while kills < 30 {
        let mut run = Killable::spawn(prepare(runs).stdout(Stdio::null()).stderr(Stdio::null()));
        thread::sleep(span.mul_f64(rng.f64()).min(Duration::from_secs(2)));
        match run.0.try_wait().unwrap() {
            None => kills += 1,
            Some(status) if status.success() => span = span.mul_f64(0.9),
            Some(status) => panic!("run {runs} ended with {status}"),
        }
        runs += 1;
    }
    finish(prepare(runs)).1
}

/// What the word counts print for `text` with `--top 0`.
pub(crate) fn recount(text: &str) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.iter().map(|(word, count)| format!("{count}\t{word}\n")).collect()
}
