//! Runs the tool's benchmark, so that `cargo bench` at the root includes it. The tool is no default member of the
//! workspace, for the reason that `Cargo.toml` gives.

use std::env;
use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    // `cargo test --all-targets` runs this without the flag.
    if !env::args().any(|arg| arg == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let status = Command::new(env!("CARGO"))
        .args(["bench", "--package", "microburst-cli", "--bench", "replay", "--"])
        .args(env::args().skip(1).filter(|arg| arg != "--bench"))
        .status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
