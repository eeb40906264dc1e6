//! The running command. To its caller the sampler stands in for it: each signal reaches it once,
//! and the sampler stops when it stops.

use std::collections::VecDeque;
use std::ffi::{OsString, c_int};
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use libc::{SIGALRM, SIGCONT, SIGHUP, SIGPROF, SIGTSTP, SIGVTALRM};
use local::Stat;
use rustix::process::{self, Pid, WaitOptions};
use rustix::termios;

use super::witness::{Report, Witness};
use crate::sources::probes::injection::Variable;
use crate::system::inherited;
use crate::system::procfs::is_in_foreground;
use crate::system::program::CannotRun;
use crate::system::signals::{self, ENDING, Signal};

/// How long a signal waits before it is passed on. `timeout` and systemd signal the sampler first
/// and the command a moment later.
const HOLD_NS: u64 = 100_000_000;

/// How much earlier than the sampler the witness may have noticed the same signal, on a busy
/// machine.
const MAX_REPORT_LEAD_NS: u64 = 500_000_000;

/// The signals of timers. One that the sampler's caller set goes off in the sampler alone.
const TIMER_SIGNALS: [c_int; 3] = [SIGALRM, SIGVTALRM, SIGPROF];

/// What has become of the command.
pub enum Change {
    Ended(ExitStatus),
    /// The command was stopped by this signal.
    Stopped(c_int),
}

/// The running command. It stays in the sampler's process group and keeps its standard streams, as
/// if the shell had started it.
pub struct Child {
    pid: Pid,
    started_ns: u64,
    /// The witness, if one could be started. Without one, every signal from another process is
    /// passed on: twice is better than never.
    witness: Option<Witness>,
    has_left_group: bool,
    /// Signals that have not been passed on yet, oldest first.
    held: VecDeque<Signal>,
    /// The witness's reports that no signal has been matched with yet.
    reports: Vec<Report>,
    /// When the sampler last went on after stopping with the command.
    resumed_ns: u64,
}

impl Child {
    pub fn spawn(words: &[OsString], variables: &[Variable]) -> Result<Self, CannotRun> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        for variable in variables {
            command.env(variable.name, &variable.value);
        }
        inherited::pass_on(&mut command);

        // The witness starts first, so that `pgrep --newest` with the command's words finds the
        // command.
        let witness = Witness::start(words).ok();
        let started_ns = monotonic_ns();
        let child = signals::while_blocked(|| command.spawn())
            .map_err(|error| CannotRun::new(&words[0], error))?;
        let pid = Pid::from_child(&child);
        if let Some(witness) = &witness {
            witness.introduce(pid);
        }
        Ok(Child {
            pid,
            started_ns,
            witness,
            has_left_group: false,
            held: VecDeque::new(),
            reports: Vec::new(),
            resumed_ns: 0,
        })
    }

    /// Asks whether the command has ended or stopped. As a container's first process, the sampler
    /// also inherits every orphan, and reaps those here.
    pub fn poll(&self) -> Option<Change> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        let is_init = process::getpid().is_init();
        loop {
            let changed = if is_init {
                process::wait(options)
            } else {
                process::waitpid(Some(self.pid), options)
            };
            let (pid, status) = changed.ok()??;
            if pid == self.pid {
                return Some(match status.stopping_signal() {
                    Some(signal) => Change::Stopped(signal),
                    None => Change::Ended(ExitStatus::from_raw(status.as_raw())),
                });
            }
        }
    }

    /// Takes a signal that the sampler got in the command's place.
    pub fn receive(&mut self, signal: Signal) {
        self.follow_group();
        let is_from_witness = self
            .witness
            .as_ref()
            .is_some_and(|witness| witness.pid() == signal.sender);
        // The signal that stopped the job may only be noticed once the job goes on.
        let is_stale = signal.number == SIGTSTP && signal.arrived_ns < self.resumed_ns + HOLD_NS;
        if signal.number == SIGCONT {
            self.held.retain(|held| held.number != SIGTSTP);
        }
        if is_from_witness || is_stale {
            return;
        }

        if signal.arrived_ns < self.started_ns {
            self.send(signal);
        } else if !signal.is_from_kernel {
            self.held.push_back(signal);
        } else if self.has_left_group || is_for_sampler_alone(signal) {
            self.send(signal);
        }
    }

    /// Passes on the signals that have been held for long enough, unless the command got them too.
    /// Returns the time until the next one is due.
    pub fn pass_on_signals(&mut self) -> Option<Duration> {
        self.follow_group();
        loop {
            let signal = *self.held.front()?;
            let due_in_ns = (signal.arrived_ns + HOLD_NS).saturating_sub(monotonic_ns());
            if due_in_ns > 0 {
                return Some(Duration::from_nanos(due_in_ns));
            }
            if !self.drop_if_witnessed(signal) {
                self.held.pop_front();
                self.pass_on(signal);
            }
        }
    }

    /// Says whether the witness got `signal` too. If so, it drops every held copy from that sender:
    /// `timeout` sends one to its child and one to the group, which a program that runs alone gets
    /// as one.
    fn drop_if_witnessed(&mut self, signal: Signal) -> bool {
        if let Some(witness) = &mut self.witness {
            self.reports.extend(witness.take_reports());
        }
        self.reports
            .retain(|report| report.arrived_ns + MAX_REPORT_LEAD_NS >= signal.arrived_ns);

        // Each held copy uses up one report at most, so that later signals can use the rest.
        let copies = self
            .held
            .iter()
            .filter(|held| is_same(held, &signal))
            .count();
        let matching = self.reports.extract_if(.., |report| {
            report.number == signal.number && report.sender == signal.sender
        });
        let is_witnessed = matching.take(copies).count() > 0;
        if is_witnessed {
            self.held.retain(|held| !is_same(held, &signal));
        }
        is_witnessed
    }

    /// Sends a signal to the command, or else to the sampler's caller. What the command sends to
    /// its parent is meant for that caller, as when an X server says that it is ready. A request to
    /// end is for the sampler's own job, whoever makes it.
    fn pass_on(&self, signal: Signal) {
        let is_for_caller =
            signal.sender == self.pid.as_raw_nonzero().get() && !ENDING.contains(&signal.number);
        if !is_for_caller {
            self.send(signal);
        } else if let Some(caller) = process::getppid() {
            signal.send_to(caller.as_raw_nonzero().get());
        }
    }

    fn send(&self, signal: Signal) {
        let pid = self.pid.as_raw_nonzero().get();
        // A job that has made a group of its own was stopped as a whole.
        let is_for_group =
            signal.number == SIGCONT && signal.value.is_none() && self.group() == Some(pid);
        let target = if is_for_group { -pid } else { pid };
        signal.send_to(target);
    }

    fn group(&self) -> Option<i32> {
        Stat::of(self.pid).map(|command| command.group)
    }

    /// Notices when the command has left the sampler's process group.
    fn follow_group(&mut self) {
        if !self.has_left_group && self.group() != Stat::own().map(|sampler| sampler.group) {
            self.has_left_group = true;
            // Until now the witness stood in the wrong group, so what it saw proves nothing.
            if let Some(witness) = &mut self.witness {
                witness.leave_group();
                witness.take_reports();
            }
        }
    }

    /// Stops the sampler as the command was stopped, so that the shell takes the terminal back.
    /// Returns when the job goes on. Where no shell could notice, the sampler stays awake for the
    /// other processes that it records.
    pub fn stop_likewise(&mut self, signal: c_int) {
        let Some(sampler) =
            Stat::own().filter(|sampler| sampler.foreground_group >= 0 && !leads_session())
        else {
            return;
        };
        match &self.witness {
            Some(witness) => witness.while_watching(|| signals::take_default_action(signal)),
            None if signal != libc::SIGSTOP => signals::take_default_action(signal),
            None => return,
        }
        self.resumed_ns = monotonic_ns();
        self.held.retain(|held| held.number != SIGTSTP);

        // `fg` gives the terminal to our group, even if the command had taken it for a group of its
        // own.
        if self.group() == Some(sampler.foreground_group)
            && is_in_foreground()
            && let Some(group) = Pid::from_raw(sampler.foreground_group)
            && let Ok(terminal) = File::open("/dev/tty")
        {
            let _ = termios::tcsetpgrp(terminal, group);
        }
    }
}

fn is_same(one: &Signal, other: &Signal) -> bool {
    one.number == other.number && one.sender == other.sender
}

/// Whether the kernel sends this signal to one process, and not to the terminal's whole foreground
/// group.
fn is_for_sampler_alone(signal: Signal) -> bool {
    let is_hang_up = [SIGHUP, SIGCONT].contains(&signal.number) && leads_session();
    is_hang_up || TIMER_SIGNALS.contains(&signal.number)
}

fn leads_session() -> bool {
    Stat::own().is_some_and(|sampler| sampler.session == std::process::id() as i32)
}
