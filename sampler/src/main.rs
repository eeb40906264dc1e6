//! `sampler`: sources in, records out to sinks. `docs/architecture.md` shows how the parts fit.

mod cli;
mod clock;
mod command;
mod control;
mod counters;
mod doctor;
mod helper;
mod hub;
mod injection;
mod links;
mod output_name;
mod permission;
mod recording;
mod report;
mod ring;
mod run;
mod runtime_dir;
mod service;
mod signals;
mod sinks;
mod sources;
mod standby;
mod status_line;
mod sysroot;
mod throwaway;
mod trial;
mod wait;
mod workload;

use std::process::ExitCode;

use cli::{Cli, Tool};
use command::CannotRun;

/// The sampler's own failure, as `env` and `timeout` report theirs.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    if command::witness::run_if_asked() || command::foreground::run_if_asked() || status_line::guard::run_if_asked() {
        return ExitCode::SUCCESS;
    }
    // While it is ignored, the kernel throws the status of every child away.
    signals::set_ignored(libc::SIGCHLD, false);
    if let Some(status) = manual::answer::<Cli>() {
        return status;
    }
    let outcome = match Cli::from_arguments() {
        Ok(Cli { tool: Some(Tool::Doctor(doctor)), .. }) => doctor.run(),
        Ok(Cli { tool: Some(Tool::Counters(listing)), .. }) => listing.run(),
        Ok(Cli { tool: Some(Tool::CountersChild(child)), .. }) => Ok(child.run()),
        Ok(Cli { tool: Some(Tool::Workload(workload)), .. }) => workload.run(),
        Ok(Cli { tool: Some(Tool::TryCupti(trial)), .. }) => Ok(trial.run()),
        Ok(Cli { tool: Some(Tool::Order(order)), .. }) => control::client::run(&order),
        Ok(Cli { tool: Some(Tool::Keygen { file }), .. }) => links::keygen(&file),
        Ok(Cli { tool: Some(Tool::Standby(standby)), .. }) => standby.run(),
        Ok(Cli { tool: Some(Tool::Env(env)), .. }) => env.run(),
        Ok(cli) => run::run(&cli.options),
        Err(status) => return status,
    };
    outcome.unwrap_or_else(|error| {
        report::say(&format!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(OWN_FAILURE, CannotRun::status))
    })
}
