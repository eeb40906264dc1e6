//! The sampler's own signals: their settings, and their arrival as messages to the main thread.
//!
//! The settings are changed by plain system calls, which are safe between fork and exec, and which
//! also reach the two signals that glibc's functions hide.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, SyncSender};

use cupti::clock::monotonic_ns;
use libc::{
    SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP, SIGTTIN, SIGTTOU,
};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::thread;

pub const LAST_SIGNAL: c_int = 64;

/// The signals that end a recording which has no command.
pub const ENDING: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// The signals that ask a program to end. One that dies of them has not crashed.
pub const REQUESTS_TO_END: [c_int; 3] = [SIGHUP, SIGINT, SIGTERM];

/// The signals that cannot be caught, or that report a fault of our own.
const NEVER_CAUGHT: [c_int; 8] = [
    SIGKILL, SIGSTOP, SIGILL, SIGFPE, SIGSEGV, SIGBUS, SIGTRAP, SIGSYS,
];

/// The signals with which the kernel stops a job that uses its terminal from the background.
/// Servers take them as commands too.
const BACKGROUND_STOPS: [c_int; 2] = [SIGTTIN, SIGTTOU];

/// A signal that has arrived.
#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// The sender's pid. It is 0 for the kernel, and for a process outside our pid namespace.
    pub sender: i32,
    /// Whether the kernel sent it, as it does a terminal's signals and those of timers and limits.
    pub is_from_kernel: bool,
    /// The value that `sigqueue` sent with the signal.
    pub value: Option<usize>,
    pub arrived_ns: u64,
}

impl Signal {
    fn from_info(info: libc::siginfo_t) -> Self {
        let value = if info.si_code == libc::SI_QUEUE {
            // SAFETY: the whole struct is initialised, and the pointer is only used as a number.
            Some(unsafe { info.si_value() }.sival_ptr.addr())
        } else {
            None
        };
        Signal {
            number: info.si_signo,
            // SAFETY: the whole struct is initialised, and any bits are a valid number.
            sender: unsafe { info.si_pid() },
            is_from_kernel: info.si_code == libc::SI_KERNEL,
            value,
            arrived_ns: monotonic_ns(),
        }
    }

    /// Whether the sampler's own doing caused it: a child's end, a broken pipe, a limit, or a
    /// wake-up.
    pub fn is_about_us(self) -> bool {
        let has_stopped_us = self.is_from_kernel && BACKGROUND_STOPS.contains(&self.number);
        self.number == SIGCHLD
            || self.sender == std::process::id() as i32
            || self.is_cpu_limit()
            || has_stopped_us
    }

    /// Whether the sampler has used up its CPU time, and will be killed if it goes on.
    pub fn is_cpu_limit(self) -> bool {
        self.number == libc::SIGXCPU && self.is_from_kernel
    }

    /// Sends the same signal to a process, or with a negative number to a process group.
    pub fn send_to(self, pid: i32) {
        // SAFETY: neither call touches our memory.
        unsafe {
            match self.value {
                Some(value) => libc::sigqueue(
                    pid,
                    self.number,
                    libc::sigval {
                        sival_ptr: value as *mut _,
                    },
                ),
                None => libc::kill(pid, self.number),
            };
        }
    }
}

/// Catches every signal that can be passed on, from now on. That includes those which the caller
/// had ignored or blocked, since a command may handle them all the same.
pub fn catch() -> std::io::Result<Receiver<Signal>> {
    let standard = (1..32)
        .filter(|signal| !NEVER_CAUGHT.contains(signal) && !BACKGROUND_STOPS.contains(signal));
    let signals = SignalsInfo::<WithRawSiginfo>::new(standard)?;
    // A process that ignores these may use its terminal from the background, which it may not if it
    // catches them.
    for signal in BACKGROUND_STOPS
        .into_iter()
        .filter(|&signal| !is_ignored(signal))
    {
        // SAFETY: the handler makes only system calls that are safe in one.
        unsafe { signal_hook_registry::register_sigaction(signal, stop_if_from_kernel) }?;
        signals.add_signal(signal)?;
    }
    for signal in libc::SIGRTMIN()..=libc::SIGRTMAX() {
        // An emulator may keep some of these for itself.
        let _ = signals.add_signal(signal);
    }
    set_blocked(0);

    let (sender, receiver) = mpsc::sync_channel(1024);
    thread::spawn("signals", move || relay(signals, &sender))?;
    Ok(receiver)
}

/// The handler for [`BACKGROUND_STOPS`]. The sampler must stop inside the handler, or the write
/// that caused the signal would be tried again and again.
fn stop_if_from_kernel(info: &libc::siginfo_t) {
    if info.si_code == libc::SI_KERNEL {
        take_default_action(info.si_signo);
    }
}

fn relay(mut signals: SignalsInfo<WithRawSiginfo>, sender: &SyncSender<Signal>) {
    for info in signals.forever() {
        if sender.send(Signal::from_info(info)).is_err() {
            return;
        }
    }
}

/// Has the main thread look around now, rather than at its next tick.
pub fn wake_main_thread() {
    let _ =
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::CHILD);
}

/// Takes the signal's default action, which ends or stops the sampler. After a stop it is caught as
/// before.
pub fn take_default_action(signal: c_int) {
    let before = exchange_action(signal, Some(&Action::default()));
    let blocked = set_blocked(0);
    let _ = signal_hook::low_level::raise(signal);
    set_blocked(blocked);
    exchange_action(signal, Some(&before));
}

/// The bit that stands for a signal in a set of them.
pub fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `struct sigaction`, which is the same on x86-64 and aarch64. The default is the
/// default action.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: libc::sighandler_t,
    flags_restorer_and_mask: [u64; 3],
}

/// Sets a signal's action if `new` is given, and returns the action that it had.
fn exchange_action(signal: c_int, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let new = new.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are valid or null. A new handler is always the default, ignoring, or an
    // earlier one.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            signal,
            new,
            &raw mut old,
            size_of::<u64>(),
        )
    };
    old
}

pub fn is_ignored(signal: c_int) -> bool {
    exchange_action(signal, None).handler == libc::SIG_IGN
}

/// Ignores a signal, or else gives it its default action.
pub fn set_ignored(signal: c_int, is_ignored: bool) {
    let handler = if is_ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    exchange_action(
        signal,
        Some(&Action {
            handler,
            ..Action::default()
        }),
    );
}

/// The signals that the calling thread has blocked.
pub fn blocked() -> u64 {
    change_mask(libc::SIG_BLOCK, 0)
}

/// Blocks exactly these signals in the calling thread, and returns those that were blocked before.
pub fn set_blocked(signals: u64) -> u64 {
    change_mask(libc::SIG_SETMASK, signals)
}

fn change_mask(how: c_int, signals: u64) -> u64 {
    let mut old: u64 = 0;
    // SAFETY: both pointers are valid for the size that is passed.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            &raw const signals,
            &raw mut old,
            size_of::<u64>(),
        )
    };
    old
}

/// Runs `work` with all signals blocked. A process that it starts begins so too, and cannot run one
/// of our handlers.
pub fn while_blocked<T>(work: impl FnOnce() -> T) -> T {
    let before = set_blocked(u64::MAX);
    let result = work();
    set_blocked(before);
    result
}

/// A descriptor from which every signal can be read, for a process that has them all blocked.
pub struct SignalReader(OwnedFd);

impl SignalReader {
    pub fn open() -> std::io::Result<Self> {
        // SAFETY: all zeros are a valid set, which is then filled. A descriptor that the call
        // returns is new, and ours.
        unsafe {
            let mut all: libc::sigset_t = std::mem::zeroed();
            libc::sigfillset(&mut all);
            match libc::signalfd(-1, &all, libc::SFD_NONBLOCK) {
                -1 => Err(std::io::Error::last_os_error()),
                descriptor => Ok(SignalReader(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Takes the next signal that has arrived, without waiting.
    pub fn try_read(&self) -> Option<libc::signalfd_siginfo> {
        const INFO_BYTES: usize = size_of::<libc::signalfd_siginfo>();

        let mut bytes = [0; INFO_BYTES];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the struct has only integers, so any bytes of its size are valid.
        Some(unsafe { std::mem::transmute::<[u8; INFO_BYTES], libc::signalfd_siginfo>(bytes) })
    }

    /// Waits for a signal, for the socket or for the timeout. Says whether the socket can be read
    /// or has closed.
    pub fn wait_with(
        &self,
        socket: &UnixStream,
        timeout: Option<&Timespec>,
    ) -> std::io::Result<bool> {
        let mut waiting = [
            PollFd::new(&self.0, PollFlags::IN),
            PollFd::new(socket, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut waiting, timeout))?;
        Ok(!waiting[1].revents().is_empty())
    }
}
