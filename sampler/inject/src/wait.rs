//! The system calls in which a thread may be borrowed.
//!
//! The kernel can resume each of these unnoticed, and glibc makes none of them while it holds a
//! lock that `pthread_create` needs. Others fail with EINTR, as `epoll_wait` and reads of sockets
//! with a timeout do, or return early with a part of their work done, as `write` does.

use crate::Process;

/// A system call with its arguments.
#[derive(Clone, Copy)]
pub struct Syscall {
    pub number: i64,
    pub arguments: [u64; 6],
}

/// How the kernel resumes a call that has been interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has noted the deadline, and goes on with `restart_syscall`. `rt_sigreturn` erases that.
    Deadline,
    /// It repeats the call, even after a signal handler that has SA_RESTART.
    Restartable,
    /// It repeats the call, unless a signal handler has run.
    Interruptible,
    /// Likewise, with the time that was left. So the wait grows by as long as the thread is away.
    Countdown,
}

impl Wait {
    /// How a blocked call of this process would be resumed. `None` if it must be left alone.
    pub fn of(call: Syscall, process: &Process) -> Option<Self> {
        let arguments = call.arguments;
        match call.number {
            libc::SYS_restart_syscall | libc::SYS_nanosleep => Some(Wait::Deadline),
            libc::SYS_clock_nanosleep if arguments[1] as i32 & libc::TIMER_ABSTIME == 0 => {
                Some(Wait::Deadline)
            }
            libc::SYS_clock_nanosleep => Some(Wait::Interruptible),
            libc::SYS_futex => of_futex(arguments),
            // With a signal mask of its own, a call would leave the thread's true mask unknown.
            libc::SYS_ppoll if arguments[3] == 0 => Some(Wait::with_timeout(arguments[2])),
            libc::SYS_pselect6 if arguments[5] == 0 => Some(Wait::with_timeout(arguments[4])),
            libc::SYS_wait4 | libc::SYS_waitid => Some(Wait::Restartable),
            libc::SYS_read if is_pipe_or_event(process, arguments[0] as i32) => {
                Some(Wait::Restartable)
            }
            // aarch64 has none of these older calls.
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll => Some(Wait::Deadline),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select => Some(Wait::with_timeout(arguments[4])),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_pause => Some(Wait::Interruptible),
            _ => None,
        }
    }

    /// The wait of a call like `select`, whose timeout is at this address unless that is null.
    fn with_timeout(pointer: u64) -> Self {
        if pointer == 0 {
            Wait::Interruptible
        } else {
            Wait::Countdown
        }
    }
}

/// Whether the call with this number is a sleep, or finishes a wait that has a deadline.
pub fn is_sleep(number: i64) -> bool {
    [
        libc::SYS_nanosleep,
        libc::SYS_clock_nanosleep,
        libc::SYS_restart_syscall,
    ]
    .contains(&number)
}

fn of_futex(arguments: [u64; 6]) -> Option<Wait> {
    /// The value of one of glibc's locks while a thread waits for it. That thread may hold another.
    const CONTENDED: u32 = 2;

    let command = arguments[1] as i32 & libc::FUTEX_CMD_MASK;
    let is_plain_wait = command == libc::FUTEX_WAIT && arguments[2] as u32 != CONTENDED;
    if !is_plain_wait && command != libc::FUTEX_WAIT_BITSET {
        return None;
    }
    Some(if arguments[3] == 0 {
        Wait::Restartable
    } else {
        Wait::Deadline
    })
}

fn is_pipe_or_event(process: &Process, descriptor: i32) -> bool {
    let target = process
        .path(&format!("fd/{descriptor}"))
        .read_link()
        .unwrap_or_default();
    let target = target.to_string_lossy();
    target.starts_with("pipe:") || target == "anon_inode:[eventfd]"
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    fn wait_of(number: i64, arguments: [u64; 6]) -> Option<Wait> {
        Wait::of(
            Syscall { number, arguments },
            &Process::open(std::process::id()).unwrap(),
        )
    }

    #[test]
    fn a_wait_for_one_of_glibcs_locks_is_left_alone() {
        let command = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as u64;
        assert_eq!(wait_of(libc::SYS_futex, [8, command, 2, 0, 0, 0]), None);
        assert_eq!(
            wait_of(libc::SYS_futex, [8, command, 0, 0, 0, 0]),
            Some(Wait::Restartable)
        );
        assert_eq!(
            wait_of(libc::SYS_futex, [8, command, 0, 16, 0, 0]),
            Some(Wait::Deadline)
        );
    }

    #[test]
    fn a_pipe_may_be_interrupted_and_a_socket_may_not() {
        let (pipe, _writer) = std::io::pipe().unwrap();
        let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        assert_eq!(
            wait_of(libc::SYS_read, [pipe.as_raw_fd() as u64, 0, 0, 0, 0, 0]),
            Some(Wait::Restartable)
        );
        assert_eq!(
            wait_of(libc::SYS_read, [socket.as_raw_fd() as u64, 0, 0, 0, 0, 0]),
            None
        );
    }
}
