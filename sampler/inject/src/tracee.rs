//! One thread under `ptrace`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::io;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use crate::Error;

const PTRACE_GETSIGMASK: c_uint = 0x420a;
const PTRACE_SETSIGMASK: c_uint = 0x420b;
const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;

/// The longest that a thread may take to come to its next stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

const POLL_PERIOD: Duration = Duration::from_micros(20);

/// More than any set of registers takes. x86-64 with AMX has 11 kB.
const MAX_REGISTER_BYTES: usize = 32 << 10;

/// Where a thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// On its way out of the kernel, where signals are delivered, because it was interrupted.
    Interrupted,
    /// At the entry or the exit of a system call.
    Syscall,
    /// Just before this signal is delivered to it.
    Signal(c_int),
    /// With its whole process, as for SIGSTOP.
    Group,
}

/// A thread that the calling thread traces.
///
/// Dropping it lets a thread go whose stop has been seen. Any other is let go by the end of the
/// calling thread, which does not disturb it. It may have stopped for a signal just then, which
/// detaching without naming that signal would erase.
pub struct Tracee {
    tid: libc::pid_t,
    /// Where the thread is known to be stopped.
    stop: Option<Stop>,
}

impl Tracee {
    /// Begins to trace a thread, without stopping it.
    pub fn seize(tid: u32) -> io::Result<Self> {
        let tid = tid as libc::pid_t;
        // Without this option, a thread whose tracer dies at a system call would get a SIGTRAP.
        control(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_TRACESYSGOOD)?;
        Ok(Tracee { tid, stop: None })
    }

    /// Stops a running thread.
    pub fn interrupt(&mut self) -> Result<Stop, Error> {
        control(libc::PTRACE_INTERRUPT, self.tid, 0)?;
        self.wait()
    }

    /// Lets the thread run to the next entry or exit of a system call.
    pub fn run_to_syscall(&mut self) -> Result<Stop, Error> {
        control(libc::PTRACE_SYSCALL, self.tid, 0)?;
        self.wait()
    }

    /// Lets a thread that has stopped at the entry of a system call make it without blocking, and
    /// stops it again before it has left the kernel.
    pub fn run_through_syscall(&mut self) -> Result<Stop, Error> {
        control(libc::PTRACE_INTERRUPT, self.tid, 0)?;
        control(libc::PTRACE_CONT, self.tid, 0)?;
        self.wait()
    }

    fn wait(&mut self) -> Result<Stop, Error> {
        self.stop = None;
        let began = Instant::now();
        loop {
            if let Some(stop) = self.poll()? {
                self.stop = Some(stop);
                return Ok(stop);
            }
            if began.elapsed() > STOP_TIMEOUT {
                return Err(Error::Timeout);
            }
            std::thread::sleep(POLL_PERIOD.max(began.elapsed() / 8));
        }
    }

    fn poll(&self) -> Result<Option<Stop>, Error> {
        // Collecting a stop would erase its signal, which would be lost if the tracer died then.
        let options = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: all zeros are a valid `siginfo_t`.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // SAFETY: the pointer is valid for the call.
        if unsafe { libc::waitid(libc::P_PID, self.tid as libc::id_t, &mut info, options) } != 0 {
            return Err(io::Error::last_os_error().into());
        }
        match info.si_code {
            0 => return Ok(None),
            libc::CLD_TRAPPED => {}
            _ => return Err(Error::Gone),
        }

        // SAFETY: `waitid` has filled in the fields for a child.
        let status = unsafe { info.si_status() };
        let signal = status & 0xff;
        Ok(Some(match status >> 8 {
            0 if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            0 => Stop::Signal(signal),
            _ if signal == libc::SIGTRAP => Stop::Interrupted,
            _ => Stop::Group,
        }))
    }

    /// Reads a set of registers, which `kind` names as a note in a core file would.
    pub fn register_set(&self, kind: c_int) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; MAX_REGISTER_BYTES];
        let mut buffer = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: the kernel writes to `buffer`, and to no more than the bytes that it describes.
        unsafe {
            request(
                libc::PTRACE_GETREGSET,
                self.tid,
                kind as usize,
                (&raw mut buffer).cast(),
            )
        }?;
        bytes.truncate(buffer.iov_len);
        Ok(bytes)
    }

    pub fn set_register_set(&self, kind: c_int, bytes: &[u8]) -> io::Result<()> {
        let mut buffer = libc::iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: the kernel writes to `buffer`, and only reads the bytes that it describes.
        unsafe {
            request(
                libc::PTRACE_SETREGSET,
                self.tid,
                kind as usize,
                (&raw mut buffer).cast(),
            )
        }
        .map(drop)
    }

    /// The signals that the thread has blocked. Bit 0 is signal 1.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes as many bytes to `mask` as it is told that it has.
        unsafe {
            request(
                PTRACE_GETSIGMASK,
                self.tid,
                size_of::<u64>(),
                (&raw mut mask).cast(),
            )
        }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the kernel reads as many bytes from `mask` as it is told that it has.
        unsafe {
            request(
                PTRACE_SETSIGMASK,
                self.tid,
                size_of::<u64>(),
                (&raw mut mask).cast(),
            )
        }
        .map(drop)
    }

    /// Reads one of the thread's seccomp filters. This takes CAP_SYS_ADMIN.
    pub fn seccomp_filter(&self, index: usize) -> io::Result<Vec<libc::sock_filter>> {
        let mut filter = vec![
            libc::sock_filter {
                code: 0,
                jt: 0,
                jf: 0,
                k: 0
            };
            libc::BPF_MAXINSNS as usize
        ];
        // SAFETY: there is room for the longest filter that the kernel accepts.
        let length = unsafe {
            request(
                PTRACE_SECCOMP_GET_FILTER,
                self.tid,
                index,
                filter.as_mut_ptr().cast(),
            )
        }?;
        filter.truncate(length as usize);
        Ok(filter)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let signal = match self.stop {
            None => return,
            Some(Stop::Signal(signal)) => signal,
            Some(Stop::Interrupted | Stop::Syscall | Stop::Group) => 0,
        };
        let _ = control(libc::PTRACE_DETACH, self.tid, signal);
    }
}

/// Whether this process may call `ptrace` at all. Older container engines filter it out.
pub fn is_ptrace_available() -> bool {
    // No process has pid 0.
    control(libc::PTRACE_SEIZE, 0, 0).is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Makes one of the requests that start, stop, resume or end tracing.
fn control(kind: c_uint, tid: libc::pid_t, value: c_int) -> io::Result<()> {
    // SAFETY: these requests take their data as a number, and touch no memory of ours.
    unsafe { request(kind, tid, 0, null_mut::<c_void>().with_addr(value as usize)) }.map(drop)
}

/// # Safety
/// `data` must be valid for all that this kind of request reads and writes.
unsafe fn request(
    kind: c_uint,
    tid: libc::pid_t,
    address: usize,
    data: *mut c_void,
) -> io::Result<c_long> {
    // SAFETY: passed on from the caller.
    let result = unsafe { libc::ptrace(kind, tid, address, data) };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
