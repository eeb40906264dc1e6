//! Why a library could not be loaded into a process.

use std::io;

/// Each message is a clause about the process.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such process")]
    Gone,
    #[error("it is a thread of process {0}")]
    IsThread(u32),
    #[error("its main thread has ended, and without that its memory cannot be reached")]
    NoMainThread,
    #[error("ptrace is refused")]
    Denied,
    #[error("it is stopped")]
    Stopped,
    #[error("a debugger or tracer (pid {0}) is attached to it")]
    Traced(u32),
    #[error("it is not a 64-bit program that is dynamically linked with glibc")]
    NotGlibc,
    #[error("it has loaded no library with {0}")]
    NoFunction(&'static str),
    #[error("none of its libraries has room for the code that loads the probe")]
    NoRoom,
    #[error("it uses a shadow stack, so a borrowed thread could not find its way back alone")]
    ShadowStack,
    #[error("its seccomp filter would kill it for calling {0}")]
    FatalFilter(&'static str),
    #[error(
        "it has a seccomp filter that cannot be read, and that might kill it for loading the probe"
    )]
    UnknownFilter,
    #[error("none of its threads came to a safe moment in {seconds} s: {obstacle}")]
    NoSafeMoment { seconds: u64, obstacle: Obstacle },
    #[error("it cannot start a thread: {0}")]
    NoThread(io::Error),
    #[error("it cannot make a file in memory: {0}")]
    NoMemoryFile(io::Error),
    #[error("its loader says: {0}")]
    Load(String),
    #[error("it did not answer in time, and goes on by itself")]
    Timeout,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH | libc::ECHILD) => Error::Gone,
            Some(libc::EACCES | libc::EPERM) => Error::Denied,
            _ => Error::Io(error),
        }
    }
}

/// Why a thread cannot be borrowed just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("they wait in calls that would notice an interruption, such as epoll_wait")]
    FragileCall,
    #[error("they were inside the C library or the allocator, whose locks they may hold")]
    MayHoldLock,
    #[error("they may be inside a signal handler")]
    MayBeInHandler,
    #[error("their stacks are too full, or are not the threads' own")]
    NoStack,
    #[error("they compute with SVE or SME registers")]
    ScalableVectors,
    #[error("signals or another tracer kept coming in between")]
    Disturbed,
}

/// Why an attempt has failed.
pub enum Failure {
    /// Another thread, or a later moment, may do.
    Later(Obstacle),
    Fatal(Error),
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        Failure::Later(obstacle)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure::Fatal(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::Fatal(error.into())
    }
}
