//! The main thread: runs the command under a recording, and decides when each of the two ends.

use std::process::{ExitCode, ExitStatus};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1};

use crate::cli::Options;
use crate::command::descendants::{CPU_IDLE_TIMEOUT, Descendants};
use crate::command::foreground::KeyCatcher;
use crate::command::{self, Change, Child, inherited};
use crate::recording::{Outcome, Recording};
use crate::report;
use crate::signals::{self, Signal};
use crate::status_line::StatusLine;
use crate::sysroot::Sysroot;

const TICK: Duration = Duration::from_millis(250);

/// How often the command's descendants are looked at, just after its end. Most end within moments of it.
const FAST_TICK: Duration = Duration::from_millis(20);

/// How long after SIGTERM the trace stays open for the command's end. A scheduler's SIGKILL comes next, for us too.
const TERM_TIMEOUT: Duration = Duration::from_millis(500);

pub fn run(options: &Options) -> Result<ExitCode> {
    if options.service.detach && !options.service.detached {
        return crate::control::detach::launch();
    }
    if let Some(trace) = &options.links.replay {
        return crate::links::replay::run(options, trace);
    }
    let program = options.command.first();
    program.map(|program| command::check_runnable(program)).transpose()?;
    inherited::raise_open_file_limit();
    let sysroot = Sysroot::open(&options.sysroot)?;
    let options = &Options { sysroot: sysroot.path().to_owned(), ..options.clone() };
    let recording = Recording::start(options)?;
    if let Some(caveat) = sysroot.caveat() {
        recording.hub.note(wire::codes::Level::INFO, caveat);
    }
    let signals = signals::catch().context("cannot catch signals")?;
    if options.service.detached
        && let Err(error) = recording.go_to_background()
    {
        recording.finish();
        return Err(error);
    }
    if options.links.wait && !crate::links::wait_for_viewer(&recording, &signals) {
        recording.finish();
        anyhow::bail!("stopped before any viewer had joined");
    }
    recording.before_command();
    let child = match program.map(|_| Child::spawn(&options.command, &recording.injection.variables)).transpose() {
        Ok(child) => child,
        Err(error) => {
            recording.hub.note(wire::codes::Level::WARNING, &error.to_string());
            recording.finish();
            return Ok(ExitCode::from(error.status()));
        }
    };

    let begin = recording.hub.clock.origin + options.service.delay.unwrap_or_default();
    let begin = if options.links.wait { begin.max(Instant::now()) } else { begin };
    let mut supervisor = Supervisor {
        signals,
        child,
        status_line: StatusLine::new(!options.quiet),
        has_ring: options.flight.ring.is_some(),
        has_had_sigterm: false,
        deadline: options.duration.map(|duration| begin + duration),
    };
    let exit = supervisor.supervise(Some(&recording));
    if let Some(exit) = exit {
        recording.note_exit(exit);
        supervisor.wait_for_descendants(&recording, exit);
    }
    if exit.is_none() && program.is_some() && supervisor.has_had_sigterm {
        recording.note_left_running("the command, which has not ended after SIGTERM", true);
    }
    supervisor.status_line.hide();
    let outcome = recording.finish();
    drop(sysroot);
    if program.is_none() {
        return Ok(ExitCode::from(if outcome == Outcome::Complete { 0 } else { crate::OWN_FAILURE }));
    }
    let exit = exit.or_else(|| {
        report::say("the trace is closed; waiting for the command to end");
        supervisor.supervise(None)
    });
    // Its helpers must end first, since the sampler may be about to die of a signal.
    drop(supervisor);
    Ok(match exit {
        Some(exit) if !exit.success() || outcome != Outcome::NothingWritten => command::exit_like(exit),
        _ => ExitCode::from(crate::OWN_FAILURE),
    })
}

struct Supervisor {
    signals: Receiver<Signal>,
    /// `None` without a command, and once it has ended.
    child: Option<Child>,
    status_line: StatusLine,
    /// Then SIGUSR1 is meant for us, also once the recording has ended. It would kill most commands.
    has_ring: bool,
    has_had_sigterm: bool,
    /// When the recording is to end at the latest.
    deadline: Option<Instant>,
}

impl Supervisor {
    /// Returns the command's status once it has ended, or `None` when the recording is to end before it.
    fn supervise(&mut self, recording: Option<&Recording<'_>>) -> Option<ExitStatus> {
        loop {
            if let Some(child) = &mut self.child {
                match child.poll() {
                    Some(Change::Ended(exit)) => {
                        self.child = None;
                        return Some(exit);
                    }
                    Some(Change::Stopped(signal)) => {
                        self.status_line.hide();
                        child.stop_likewise(signal);
                    }
                    None => {}
                }
            }
            if recording.is_some_and(|recording| self.must_end(recording)) {
                return None;
            }
            self.wait(recording, TICK);
        }
    }

    /// Keeps recording while processes that the command started work on.
    fn wait_for_descendants(&mut self, recording: &Recording<'_>, exit: ExitStatus) {
        // The kernel ends everything in a container along with its first process, which must not be put off.
        if rustix::process::getpid().is_init() {
            return;
        }
        let Some(socket) = recording.injection.socket() else { return };
        let ended = Instant::now();
        let mut descendants = Descendants::find(recording.hub.clone(), socket);
        let mut has_announced = false;
        let mut key_catcher = None;
        while !descendants.is_empty() && !self.must_end(recording) {
            let is_early = ended.elapsed() < CPU_IDLE_TIMEOUT;
            let are_working = descendants.are_working() && !was_told_to_end(exit);
            if !is_early && !are_working {
                break;
            }
            if !is_early && !has_announced {
                has_announced = true;
                key_catcher = KeyCatcher::start();
                recording.announce_wait_for(&descendants.names(), key_catcher.is_some());
            }
            key_catcher.iter().for_each(KeyCatcher::hold);
            self.wait(Some(recording), if is_early { FAST_TICK } else { TICK / 2 });
            descendants.look();
        }
        drop(key_catcher);
        if !descendants.is_empty() {
            recording.note_left_running(&descendants.names(), descendants.include_cuda_user());
        }
    }

    fn must_end(&self, recording: &Recording<'_>) -> bool {
        recording.orders().stop_is_wanted() || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Waits for one signal, at most for `limit`, and then does the work of a tick.
    fn wait(&mut self, recording: Option<&Recording<'_>>, limit: Duration) {
        let next_signal = self.child.as_mut().and_then(Child::pass_on_signals);
        let end = recording.and(self.deadline).map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let limit = next_signal.into_iter().chain(end).fold(limit, Duration::min);
        if let Ok(signal) = self.signals.recv_timeout(limit) {
            self.take(signal, recording);
        }
        if let Some(recording) = recording {
            recording.tick();
            self.status_line.show(|| recording.status());
        }
    }

    fn take(&mut self, signal: Signal, recording: Option<&Recording<'_>>) {
        if signal.is_cpu_limit() {
            self.end_within(Duration::ZERO);
        }
        if signal.is_about_us() {
            return;
        }
        if signal.number == SIGUSR1 && self.has_ring {
            recording.and_then(|recording| recording.orders().ring.get()).inspect(|ring| _ = ring.ask("SIGUSR1"));
            return;
        }
        let is_ignored = inherited::was_ignored(signal.number);
        match &mut self.child {
            Some(child) => {
                child.receive(signal);
                if signals::ENDING.contains(&signal.number) && !is_ignored {
                    recording.inspect(|recording| recording.expect_ends());
                }
                if signal.number == SIGTERM && !is_ignored {
                    self.has_had_sigterm = true;
                    self.end_within(TERM_TIMEOUT);
                }
            }
            None if signal.ends_recording() => self.end_within(Duration::ZERO),
            None if signal.number == SIGTSTP && !is_ignored => {
                self.status_line.hide();
                signals::take_default_action(SIGTSTP);
            }
            None => {}
        }
    }

    fn end_within(&mut self, limit: Duration) {
        let end = Instant::now() + limit;
        self.deadline = Some(self.deadline.map_or(end, |deadline| deadline.min(end)));
    }
}

/// Whether the command died of a request to end, or reports that as shells do. Then nobody wants to wait any longer.
fn was_told_to_end(exit: ExitStatus) -> bool {
    let signal = std::os::unix::process::ExitStatusExt::signal(&exit).or(exit.code().map(|code| code - 128));
    signal.is_some_and(|signal| [SIGHUP, SIGINT, SIGTERM].contains(&signal))
}
