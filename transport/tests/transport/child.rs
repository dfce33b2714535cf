//! Other processes, each running one ignored test of this binary.

use std::io::{BufRead, BufReader, Read};
use std::process::{self, Command, Stdio};
use std::{env, thread};

const ARGUMENT: &str = "MICROBURST_TEST_ARGUMENT";

/// It is killed when dropped.
pub(crate) struct Child(process::Child);

impl Child {
    pub(crate) fn start(test: &str, argument: impl ToString) -> Self {
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", test, "--ignored", "--nocapture"])
            .env(ARGUMENT, argument.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self(child.unwrap())
    }

    pub(crate) fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.stdout.take().unwrap()).lines().map(Result::unwrap)
    }

    /// Waits for its test to pass.
    #[cfg(target_os = "linux")]
    pub(crate) fn pass(mut self) {
        assert!(self.lines().any(|line| line.contains("ok. 1 passed")));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// The argument of a test that runs as a child, which from here on exits when its parent does.
pub(crate) fn argument<T: std::str::FromStr>() -> Option<T> {
    let argument = env::var(ARGUMENT).ok()?.parse().ok()?;
    thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        process::exit(1);
    });
    Some(argument)
}
