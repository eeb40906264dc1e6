//! `gptui`: shows a CUDA trace in the terminal, or reports on it.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod cache;
mod cli;
mod commands;
mod destination;
mod folder;
mod links;
mod loading;
mod messages;
mod output;
mod parts;
mod progress;
mod source;
mod sources;
mod ui;
mod window;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use cli::Cli;

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::share_arenas();
    if let Some(status) = manual::answer::<Cli>() {
        return status;
    }
    match Cli::from_arguments().and_then(Cli::run) {
        Ok(status) => status,
        // Whoever reads our output has seen enough.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            messages::say_error(&error);
            ExitCode::from(messages::ERROR_STATUS)
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
