//! Wires a recording together from the command line, and runs the command under it on the main
//! thread.

mod command;
mod detach;
mod outputs;
mod replay;
mod session;
mod status_line;
mod supervisor;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use wire::codes::Level;

use self::command::child::Child;
use self::outputs::Outcome;
use self::session::Session;
use self::supervisor::Supervisor;
use crate::cli::{self, Options};
use crate::system::program::{self, OWN_FAILURE};
use crate::system::sysroot::Sysroot;
use crate::system::{inherited, messages, signals};

/// Does a helper's work if this process was started as one, and says whether it was.
pub fn run_helper_if_asked() -> bool {
    command::witness::run_if_asked()
        || command::key_catcher::run_if_asked()
        || status_line::guard::run_if_asked()
        || crate::sources::probes::naming::helper::run_if_asked()
}

pub fn run(mut options: Options) -> Result<ExitCode> {
    options.check_turns()?;
    if options.service.detach && !options.service.detached {
        return detach::launch();
    }
    if let Some(trace) = &options.links.replay {
        return replay::run(&options, trace);
    }
    if let Some(program) = options.command.first() {
        program::check_runnable(program)?;
    }

    inherited::raise_open_file_limit();
    let sysroot = Sysroot::open(&options.sysroot)?;
    options.sysroot = sysroot.path().to_owned();
    record(&options, sysroot)
}

fn record(options: &Options, sysroot: Sysroot) -> Result<ExitCode> {
    let session = Session::start(options)?;
    if let Some(caveat) = sysroot.caveat() {
        session.hub.note(Level::INFO, caveat);
    }
    let signals = signals::catch().context("cannot catch signals")?;
    if options.service.detached
        && let Err(error) = session.go_to_background()
    {
        session.finish();
        return Err(error);
    }
    if options.links.wait && !supervisor::wait_for_viewer(&session, &signals) {
        session.finish();
        bail!("stopped before any viewer had joined");
    }

    session.before_command();
    let mut child = None;
    if !options.command.is_empty() {
        match Child::spawn(&options.command, &session.injection.variables) {
            Ok(spawned) => child = Some(spawned),
            Err(error) => {
                session.hub.note(Level::WARNING, &cli::explain(&error));
                session.finish();
                return Ok(ExitCode::from(error.status()));
            }
        }
    }

    let mut supervisor = Supervisor::new(signals, child, deadline(options, &session), options);
    let exit = supervisor.supervise_recording(&session);
    let outcome = session.finish();
    drop(sysroot);
    if options.command.is_empty() {
        return Ok(outcome.exit_code());
    }

    let exit = exit.or_else(|| {
        messages::say("the trace is closed; waiting for the command to end");
        supervisor.supervise(None)
    });
    // The supervisor's helpers must end first, since the sampler may be about to die of a signal.
    drop(supervisor);
    Ok(match exit {
        Some(exit) if !exit.success() || outcome != Outcome::NothingWritten => {
            program::exit_like(exit)
        }
        _ => ExitCode::from(OWN_FAILURE),
    })
}

/// When `--duration` ends the recording. It counts from the end of `--delay` and of `--wait`.
fn deadline(options: &Options, session: &Session<'_>) -> Option<Instant> {
    if options.service.every.is_some() {
        return None;
    }
    let mut begin = session.hub.clock.origin + options.service.delay.unwrap_or_default();
    if options.links.wait {
        begin = begin.max(Instant::now());
    }
    Some(begin + options.duration?)
}
