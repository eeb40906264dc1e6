//! Finds out whether a signal was sent to the sampler alone.
//!
//! A signal does not say whom else it was sent to. So a helper stands where the command stands: in
//! the same process group and cgroup, and with the command's words in its own command line. What
//! `timeout`, systemd, Slurm or `pkill -f` send to the command, they send to this witness too, and
//! it reports that to the sampler.
//!
//! The witness also wakes a sampler that has stopped along with its command, if only the command is
//! continued.

use std::ffi::{CStr, OsString, c_int};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use cupti::clock::monotonic_ns;
use local::Stat;
use rustix::event::Timespec;
use rustix::process::{self, Pid};

use crate::system::helper::{self, Helper};
use crate::system::signals::SignalReader;

const NAME: &CStr = c"signal-witness";

/// How long the witness may take to answer. It may have been stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// How often the witness looks at a stopped command.
const WATCH_PERIOD: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// The request to report all signals so far, and then to send a report of signal 0.
const REPORT: u8 = b'r';
const LEAVE_GROUP: u8 = b'l';
const START_WATCHING: u8 = b'w';
const STOP_WATCHING: u8 = b's';

/// A signal that the witness received.
#[derive(Clone, Copy, Default)]
pub struct Report {
    pub number: c_int,
    pub sender: i32,
    pub arrived_ns: u64,
}

impl Report {
    fn write(self, mut socket: &UnixStream) -> io::Result<()> {
        let fields = [self.number as u64, self.sender as u64, self.arrived_ns];
        socket.write_all(fields.map(u64::to_ne_bytes).as_flattened())
    }

    fn read(mut socket: &UnixStream) -> io::Result<Self> {
        let mut fields = [[0; 8]; 3];
        socket.read_exact(fields.as_flattened_mut())?;
        let [number, sender, arrived_ns] = fields.map(u64::from_ne_bytes);
        Ok(Report {
            number: number as c_int,
            sender: sender as i32,
            arrived_ns,
        })
    }
}

/// The sampler's handle on the witness.
pub struct Witness {
    helper: Helper,
    /// The number of requests for a report whose answers have not been read.
    unanswered: usize,
}

impl Witness {
    pub fn start(command: &[OsString]) -> io::Result<Self> {
        let helper = Helper::start(NAME, |helper| helper.args(command).stderr(Stdio::null()))?;
        helper.socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        Ok(Witness {
            helper,
            unanswered: 0,
        })
    }

    /// Tells the witness the command's pid. This must come first, as soon as the command has
    /// started.
    pub fn introduce(&self, command: Pid) {
        let message = command.as_raw_nonzero().get().to_ne_bytes();
        let _ = rustix::net::send(
            &self.helper.socket,
            &message,
            rustix::net::SendFlags::NOSIGNAL,
        );
    }

    pub fn pid(&self) -> i32 {
        self.helper.pid()
    }

    /// The signals that have been sent to the witness since the last call, however far behind it
    /// was in reading them.
    pub fn take_reports(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        if self.helper.tell(REPORT) {
            self.unanswered += 1;
        }
        while self.unanswered > 0 {
            match Report::read(&self.helper.socket) {
                Ok(Report { number: 0, .. }) => self.unanswered -= 1,
                Ok(report) => reports.push(report),
                Err(_) => break,
            }
        }
        reports
    }

    /// Has the witness leave the sampler's process group, as the command has. Then neither gets
    /// that group's signals.
    pub fn leave_group(&self) {
        self.helper.tell(LEAVE_GROUP);
    }

    /// Runs `stop`, which stops the sampler. The sampler is continued as soon as the command is.
    pub fn while_watching(&self, stop: impl FnOnce()) {
        self.helper.tell(START_WATCHING);
        stop();
        self.helper.tell(STOP_WATCHING);
    }
}

/// Does the witness's work if this process was started as one, and says whether it was.
pub fn run_if_asked() -> bool {
    let Some(socket) = helper::started_as(NAME) else {
        return false;
    };
    // An error means that the sampler has gone.
    let _ = run(&socket);
    true
}

fn run(mut socket: &UnixStream) -> io::Result<()> {
    // All signals have been blocked since before this process began.
    let signals = SignalReader::open()?;
    let mut command_pid = [0; 4];
    socket.read_exact(&mut command_pid)?;
    let command_pid = i32::from_ne_bytes(command_pid);
    // The command may have missed the signals that have come so far.
    while signals.try_read().is_some() {}

    let sampler = process::getppid();
    let mut is_watching = false;
    loop {
        let timeout = if is_watching {
            Some(&WATCH_PERIOD)
        } else {
            None
        };
        let has_message = signals.wait_with(socket, timeout)?;
        while let Some(info) = signals.try_read() {
            // The sampler knows by itself whom the kernel sends a signal to.
            if info.ssi_code != libc::SI_KERNEL {
                let number = info.ssi_signo as c_int;
                Report {
                    number,
                    sender: info.ssi_pid as i32,
                    arrived_ns: monotonic_ns(),
                }
                .write(socket)?;
            }
        }

        if has_message {
            let mut message = [0];
            socket.read_exact(&mut message)?;
            match message[0] {
                REPORT => Report::default().write(socket)?,
                LEAVE_GROUP => {
                    let _ = process::setpgid(None, None);
                }
                other => is_watching = other == START_WATCHING,
            }
        } else if is_watching
            && Stat::of(command_pid).is_none_or(|command| !command.is_stopped())
            && let Some(sampler) = sampler
        {
            process::kill_process(sampler, process::Signal::CONT)?;
        }
    }
}
