//! The main thread's loop: takes signals, watches the command, and decides when the recording ends.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGTERM, SIGTSTP, SIGUSR1};

use super::command::child::{Change, Child};
use super::command::descendants::{CPU_IDLE_TIMEOUT, Descendants};
use super::command::key_catcher::KeyCatcher;
use super::session::Session;
use super::status_line::StatusLine;
use crate::cli::Options;
use crate::sinks::links;
use crate::system::inherited;
use crate::system::signals::{self, Signal};

const TICK: Duration = Duration::from_millis(250);

/// How often the command's descendants are looked at, just after its end. Most end within moments
/// of it.
const FAST_TICK: Duration = Duration::from_millis(20);

const VIEWER_POLL_PERIOD: Duration = Duration::from_millis(50);

/// How long after SIGTERM the trace stays open for the command's end. A scheduler's SIGKILL comes
/// next, for the sampler too.
const TERM_TIMEOUT: Duration = Duration::from_millis(500);

/// Waits until a viewer has joined. Returns `false` if the sampler is told to end first.
pub fn wait_for_viewer(session: &Session<'_>, signals: &Receiver<Signal>) -> bool {
    while !links::has_had_viewer() {
        let signal = signals.recv_timeout(VIEWER_POLL_PERIOD);
        if signal.is_ok_and(ends_recording) || session.control().is_stop_requested() {
            return false;
        }
        session.tick();
    }
    true
}

pub struct Supervisor {
    signals: Receiver<Signal>,
    /// The command, if there is one and it has not ended.
    child: Option<Child>,
    status_line: StatusLine,
    /// Whether there is a ring. SIGUSR1 is then meant for the sampler, also once the recording has
    /// ended, since it would kill most commands.
    has_ring: bool,
    /// Whether SIGTERM came while the command ran.
    has_had_sigterm: bool,
    /// When the recording is to end at the latest.
    deadline: Option<Instant>,
}

impl Supervisor {
    pub fn new(
        signals: Receiver<Signal>,
        child: Option<Child>,
        deadline: Option<Instant>,
        options: &Options,
    ) -> Self {
        Supervisor {
            signals,
            child,
            status_line: StatusLine::new(!options.quiet),
            has_ring: options.flight.ring.is_some(),
            has_had_sigterm: false,
            deadline,
        }
    }

    /// Runs until the recording is to end. Returns the command's status if it has ended by then.
    pub fn supervise_recording(&mut self, session: &Session<'_>) -> Option<ExitStatus> {
        let exit = self.supervise(Some(session));
        if let Some(exit) = exit {
            session.note_exit(exit);
            self.wait_for_descendants(session, exit);
        } else if self.has_had_sigterm {
            session.note_left_running("the command, which has not ended after SIGTERM", true);
        }
        self.status_line.hide();
        exit
    }

    /// Returns the command's status once it has ended, or `None` when the recording is to end
    /// before it.
    pub fn supervise(&mut self, session: Option<&Session<'_>>) -> Option<ExitStatus> {
        loop {
            if let Some(exit) = self.poll_command() {
                return Some(exit);
            }
            if session.is_some_and(|session| self.must_end(session)) {
                return None;
            }
            self.wait(session, TICK);
        }
    }

    /// Returns the command's status if it has ended. If it has stopped, the sampler stops with it.
    fn poll_command(&mut self) -> Option<ExitStatus> {
        let child = self.child.as_mut()?;
        match child.poll()? {
            Change::Ended(exit) => {
                self.child = None;
                Some(exit)
            }
            Change::Stopped(signal) => {
                self.status_line.hide();
                child.stop_likewise(signal);
                None
            }
        }
    }

    /// Keeps recording while processes that the command started work on.
    fn wait_for_descendants(&mut self, session: &Session<'_>, exit: ExitStatus) {
        // The kernel ends everything in a container along with its first process, which must not be
        // put off.
        if rustix::process::getpid().is_init() {
            return;
        }
        let Some(socket) = session.injection.socket() else {
            return;
        };

        let ended = Instant::now();
        let mut descendants = Descendants::find(session.hub.clone(), socket);
        let mut has_announced = false;
        let mut key_catcher = None;
        while !descendants.is_empty() && !self.must_end(session) {
            let is_early = ended.elapsed() < CPU_IDLE_TIMEOUT;
            let are_working = descendants.are_working() && !was_told_to_end(exit);
            if !is_early && !are_working {
                break;
            }
            if !is_early && !has_announced {
                has_announced = true;
                key_catcher = KeyCatcher::start();
                session.announce_wait_for(&descendants.names(), key_catcher.is_some());
            }
            if let Some(catcher) = &key_catcher {
                catcher.hold();
            }

            let period = if is_early { FAST_TICK } else { TICK / 2 };
            self.wait(Some(session), period);
            descendants.scan();
        }
        drop(key_catcher);

        if !descendants.is_empty() {
            session.note_left_running(&descendants.names(), descendants.include_cuda_user());
        }
    }

    fn must_end(&self, session: &Session<'_>) -> bool {
        session.control().is_stop_requested()
            || session.named.have_ended()
            || self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Waits for one signal, at most for `timeout`, and then does the work of a tick.
    fn wait(&mut self, session: Option<&Session<'_>>, mut timeout: Duration) {
        if let Some(next_signal_due) = self.child.as_mut().and_then(Child::pass_on_signals) {
            timeout = timeout.min(next_signal_due);
        }
        if session.is_some()
            && let Some(deadline) = self.deadline
        {
            timeout = timeout.min(deadline.saturating_duration_since(Instant::now()));
        }

        if let Ok(signal) = self.signals.recv_timeout(timeout) {
            self.handle(signal, session);
        }
        if let Some(session) = session {
            session.tick();
            self.status_line.show(|| session.status_line());
        }
    }

    fn handle(&mut self, signal: Signal, session: Option<&Session<'_>>) {
        if signal.is_cpu_limit() {
            self.end_within(Duration::ZERO);
        }
        if signal.is_about_us() {
            return;
        }
        let ring = session.and_then(|session| session.control().ring.get());
        if signal.number == SIGUSR1 && self.has_ring {
            if let Some(ring) = ring {
                ring.request_snapshot("SIGUSR1");
            }
            return;
        }

        let is_ignored = inherited::was_ignored(signal.number);
        if let Some(child) = &mut self.child {
            child.receive(signal);
            if signals::ENDING.contains(&signal.number)
                && !is_ignored
                && let Some(ring) = ring
            {
                ring.expect_ends();
            }
            if signal.number == SIGTERM && !is_ignored {
                self.has_had_sigterm = true;
                self.end_within(TERM_TIMEOUT);
            }
        } else if ends_recording(signal) {
            self.end_within(Duration::ZERO);
        } else if signal.number == SIGTSTP && !is_ignored {
            self.status_line.hide();
            signals::take_default_action(SIGTSTP);
        }
    }

    fn end_within(&mut self, limit: Duration) {
        let end = Instant::now() + limit;
        self.deadline = Some(self.deadline.map_or(end, |deadline| deadline.min(end)));
    }
}

/// Whether a signal ends a recording that has no command. A shell starts a script's background jobs
/// with SIGINT ignored, and those must still be stoppable, so only `nohup` is respected.
fn ends_recording(signal: Signal) -> bool {
    let is_under_nohup = signal.number == SIGHUP && inherited::was_ignored(SIGHUP);
    signals::ENDING.contains(&signal.number) && !is_under_nohup
}

/// Whether the command died of a request to end, or reports that as shells do. Then nobody wants to
/// wait any longer.
fn was_told_to_end(exit: ExitStatus) -> bool {
    let signal = exit.signal().or(exit.code().map(|code| code - 128));
    signal.is_some_and(|signal| signals::REQUESTS_TO_END.contains(&signal))
}
