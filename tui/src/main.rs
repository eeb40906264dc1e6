//! `gptui`: shows a CUDA trace in the terminal, or reports on it.

mod analysis;
mod cli;
mod commands;
mod counters;
mod describe;
mod findings;
mod links;
mod output;
mod parts;
mod progress;
mod source;
mod tables;
mod text;
mod ui;
mod units;
mod window;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(status) = manual::answer::<cli::Cli>() {
        return status;
    }
    match cli::Cli::from_arguments().and_then(commands::run) {
        Ok(status) => status,
        // Whoever reads our output has seen enough.
        Err(error) if error.downcast_ref().is_some_and(|io: &std::io::Error| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let message = format!("{error:#}");
            // Indented lines after a blank one are commands to copy.
            let (message, commands) = message.split_once("\n\n    ").unwrap_or((&message, ""));
            say(message);
            commands.lines().for_each(|line| _ = writeln!(std::io::stderr(), "    {}", text::inert(line.trim())));
            ExitCode::from(2)
        }
    }
}

/// Writes one line to stderr, which may be closed.
fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "gptui: {}", text::inert(line));
}
