//! Finds out from `/proc` whether a thread runs, or in which system call it is blocked. Looking
//! does not interrupt the call.

use std::ffi::c_long;
use std::os::unix::ffi::OsStrExt;

use wire::ThreadId;
use wire::stack::ThreadState;

/// A thread of this process or of a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub thread: ThreadId,
}

/// What a thread is doing.
#[derive(Debug, Default, PartialEq)]
pub struct Status {
    pub state: ThreadState,
    /// The address of the futex that it waits on.
    pub futex: Option<usize>,
    /// Where it stands, if it is blocked.
    pub registers: Option<Registers>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    pub stack_pointer: usize,
    pub program_counter: usize,
}

/// What a system call waits for.
#[derive(Clone, Copy)]
enum Wait {
    Futex,
    Sleep,
    /// It is a sleep if the argument with this index, a number of descriptors, is 0.
    Descriptors {
        count: usize,
    },
    Socket,
    /// Whatever its first argument is a descriptor of.
    Descriptor,
    File,
}

const WAITS: &[(Wait, &[c_long])] = &[
    (Wait::Futex, &[libc::SYS_futex]),
    (
        Wait::Sleep,
        &[libc::SYS_nanosleep, libc::SYS_clock_nanosleep],
    ),
    (Wait::Descriptors { count: 0 }, &[libc::SYS_pselect6]),
    (Wait::Descriptors { count: 1 }, &[libc::SYS_ppoll]),
    (
        Wait::Socket,
        &[
            libc::SYS_epoll_pwait,
            libc::SYS_epoll_pwait2,
            libc::SYS_accept,
            libc::SYS_accept4,
            libc::SYS_connect,
            libc::SYS_recvfrom,
            libc::SYS_recvmsg,
            libc::SYS_recvmmsg,
            libc::SYS_sendto,
            libc::SYS_sendmsg,
            libc::SYS_sendmmsg,
        ],
    ),
    (
        Wait::Descriptor,
        &[
            libc::SYS_read,
            libc::SYS_write,
            libc::SYS_readv,
            libc::SYS_writev,
        ],
    ),
    (
        Wait::File,
        &[
            libc::SYS_openat,
            libc::SYS_close,
            libc::SYS_pread64,
            libc::SYS_pwrite64,
            libc::SYS_preadv,
            libc::SYS_pwritev,
            libc::SYS_fsync,
            libc::SYS_fdatasync,
            libc::SYS_msync,
            libc::SYS_flock,
            libc::SYS_ftruncate,
            libc::SYS_fallocate,
            libc::SYS_getdents64,
            libc::SYS_newfstatat,
            libc::SYS_statx,
            libc::SYS_renameat2,
            libc::SYS_unlinkat,
            libc::SYS_mkdirat,
            libc::SYS_copy_file_range,
        ],
    ),
    #[cfg(target_arch = "x86_64")]
    (Wait::Descriptors { count: 0 }, &[libc::SYS_select]),
    #[cfg(target_arch = "x86_64")]
    (Wait::Descriptors { count: 1 }, &[libc::SYS_poll]),
    #[cfg(target_arch = "x86_64")]
    (Wait::Socket, &[libc::SYS_epoll_wait]),
    #[cfg(target_arch = "x86_64")]
    (
        Wait::File,
        &[
            libc::SYS_open,
            libc::SYS_stat,
            libc::SYS_rename,
            libc::SYS_unlink,
        ],
    ),
];

impl Task {
    /// A thread of this process.
    pub fn own(thread: ThreadId) -> Self {
        Task {
            pid: std::process::id(),
            thread,
        }
    }

    /// All threads of this process.
    pub fn own_threads() -> impl Iterator<Item = ThreadId> {
        let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten();
        entries.filter_map(|entry| Some(ThreadId(entry.ok()?.file_name().to_str()?.parse().ok()?)))
    }

    /// Whether it runs, or waits for a CPU or a disk.
    pub fn is_running(self) -> bool {
        self.stat().is_some_and(|stat| stat.is_running())
    }

    fn stat(self) -> Option<local::Stat> {
        local::Stat::of(format_args!("{}/task/{}", self.pid, self.thread))
    }

    pub fn path(self, file: impl std::fmt::Display) -> String {
        format!("/proc/{}/task/{}/{file}", self.pid, self.thread)
    }

    /// Gives `None` if the thread has ended.
    pub fn status(self) -> Option<Status> {
        let line = std::fs::read_to_string(self.path("syscall")).unwrap_or_default();
        self.parse(&line).or_else(|| self.coarse_status())
    }

    /// Reads the call's number and its six arguments, if it is in one, and then two registers.
    fn parse(self, line: &str) -> Option<Status> {
        let mut words = line.split_whitespace();
        let first = words.next()?;
        if first == "running" {
            return Some(Status {
                state: ThreadState::RUNNING,
                ..Status::default()
            });
        }
        let number: c_long = first.parse().ok()?;
        let numbers = words.map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let numbers: Vec<usize> = numbers.collect::<Option<_>>()?;
        let [arguments @ .., stack_pointer, program_counter] = &numbers[..] else {
            return None;
        };

        let mut futex = None;
        let wait = WAITS.iter().find(|(_, calls)| calls.contains(&number));
        let state = match wait.map(|&(wait, _)| wait) {
            Some(Wait::Futex) => {
                futex = arguments.first().copied();
                ThreadState::LOCK
            }
            Some(Wait::Sleep) => ThreadState::SLEEP,
            Some(Wait::Descriptors { count }) if arguments.get(count) == Some(&0) => {
                ThreadState::SLEEP
            }
            Some(Wait::Descriptors { .. } | Wait::Socket) => ThreadState::SOCKET,
            Some(Wait::Descriptor) => self.state_of_descriptor(*arguments.first()?),
            Some(Wait::File) => ThreadState::FILE,
            None => ThreadState::BLOCKED,
        };
        Some(Status {
            state,
            futex,
            registers: Some(Registers {
                stack_pointer: *stack_pointer,
                program_counter: *program_counter,
            }),
        })
    }

    fn state_of_descriptor(self, descriptor: usize) -> ThreadState {
        let Ok(target) = std::fs::read_link(self.path(format_args!("fd/{descriptor}"))) else {
            return ThreadState::BLOCKED;
        };
        let target = target.as_os_str().as_bytes();
        if target.starts_with(b"socket:") || target.starts_with(b"pipe:") {
            ThreadState::SOCKET
        } else if target.starts_with(b"/") && !target.starts_with(b"/dev/") {
            ThreadState::FILE
        } else {
            ThreadState::BLOCKED
        }
    }

    /// Some kernels and sandboxes do not show a thread's system call.
    fn coarse_status(self) -> Option<Status> {
        let stat = self.stat()?;
        let state = if stat.is_running() {
            ThreadState::RUNNING
        } else {
            ThreadState::BLOCKED
        };
        stat.runs_a_program().then_some(Status {
            state,
            ..Status::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::sync::mpsc;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::system::current_thread;

    fn assert_blocks_in(expected: ThreadState, block: impl FnOnce() + Send + 'static) {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            sender.send(current_thread()).unwrap();
            block();
        });
        let task = Task::own(receiver.recv().unwrap());
        let deadline = Instant::now() + Duration::from_secs(30);
        while task.status().unwrap().state != expected {
            assert!(Instant::now() < deadline, "{:?}", task.status());
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_thread_is_seen_in_what_it_is_blocked_in() {
        assert_blocks_in(ThreadState::SLEEP, || {
            std::thread::sleep(Duration::from_secs(60))
        });
        let (_sender, receiver) = mpsc::channel::<()>();
        assert_blocks_in(ThreadState::LOCK, move || _ = receiver.recv());
        let (mut reader, _writer) = std::io::pipe().unwrap();
        assert_blocks_in(ThreadState::SOCKET, move || _ = reader.read(&mut [0]));
    }

    #[test]
    fn a_read_of_a_file_and_a_page_fault_are_told_from_the_rest() {
        let task = Task::own(current_thread());
        let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
        let line = format!(
            "{} {descriptor:#x} 0x0 0x0 0x0 0x0 0x0 0x10 0x20",
            libc::SYS_read
        );
        assert_eq!(task.parse(&line).unwrap().state, ThreadState::FILE);

        let faulting = task.parse("-1 0x10 0x20").unwrap();
        assert_eq!(faulting.state, ThreadState::BLOCKED);
        assert_eq!(faulting.registers.unwrap().program_counter, 0x20);
        assert_eq!(task.parse("running\n").unwrap().state, ThreadState::RUNNING);
    }
}
