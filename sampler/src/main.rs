//! `sampler`: sources in, records out to sinks. `docs/architecture.md` shows how the parts fit.
//!
//! ```text
//! main ─ recording ─ cli ─ tools ─┬ sources ─┬ hub
//!                                 └ sinks ───┴ system
//! ```
//! Each part imports only those to its right.

mod cli;
mod hub;
mod recording;
mod sinks;
mod sources;
mod system;
mod tools;

use std::process::ExitCode;

use cli::Cli;
use system::program::{CannotRun, OWN_FAILURE};
use system::{messages, signals};

fn main() -> ExitCode {
    if recording::run_helper_if_asked() {
        return ExitCode::SUCCESS;
    }
    // While SIGCHLD is ignored, the kernel throws the status of every child away.
    signals::set_ignored(libc::SIGCHLD, false);
    if let Some(status) = manual::answer::<Cli>() {
        return status;
    }

    let cli = match Cli::from_arguments() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    let outcome = match cli.tool {
        Some(tool) => tool.run(),
        None => recording::run(cli.options),
    };
    outcome.unwrap_or_else(|error| report_failure(&error))
}

/// Prints the error, and returns the status to exit with.
fn report_failure(error: &anyhow::Error) -> ExitCode {
    if let Some(cannot_run) = error.downcast_ref::<CannotRun>() {
        messages::say(&cli::explain(cannot_run));
        return ExitCode::from(cannot_run.status());
    }
    messages::say(&format!("{error:#}"));
    ExitCode::from(OWN_FAILURE)
}
