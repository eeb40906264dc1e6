//! Tells a process from its forked children, which inherit its memory but not its threads.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::time::Duration;

/// How many forks lie between this process and the one that loaded the probe.
static FORK_DEPTH: AtomicU32 = AtomicU32::new(0);

/// Disowns everything that belongs to the parent. Call it in the child, after each fork.
pub fn note_fork() {
    FORK_DEPTH.fetch_add(1, Relaxed);
}

/// The process that a probe was made for.
///
/// In a forked child, CUPTI's callbacks and a call that a signal handler interrupted still use the
/// parent's probe. Its locks may be held there for ever, so they ask before they wait for one.
pub struct Process {
    fork_depth: u32,
    pid: u32,
    is_exiting: AtomicBool,
}

impl Process {
    pub fn current() -> Self {
        Process {
            fork_depth: FORK_DEPTH.load(Relaxed),
            pid: std::process::id(),
            is_exiting: AtomicBool::new(false),
        }
    }

    /// Whether the caller is in a child that `fork` made. It takes no system call, but does not
    /// notice a child that ran no fork handlers, as after `_Fork`.
    pub fn has_forked(&self) -> bool {
        self.fork_depth != FORK_DEPTH.load(Relaxed)
    }

    /// Whether the caller is in this very process, and in no child of any kind.
    pub fn is_current(&self) -> bool {
        !self.has_forked() && self.pid == std::process::id()
    }

    pub fn is_exiting(&self) -> bool {
        self.is_exiting.load(Relaxed)
    }

    /// Whether to give up on a lock that a thread of the program has held for this long. That thread
    /// never lets go if a signal handler has called `exit` or `fork`.
    pub fn is_lock_abandoned(&self, waited: Duration) -> bool {
        !self.is_current() || (self.is_exiting() && waited.as_millis() > 20)
    }

    /// Notes that the process is exiting, and says whether that is news.
    pub fn begin_exit(&self) -> bool {
        !self.is_exiting.swap(true, Relaxed)
    }
}

/// A value that a forked child does not inherit, since the parent's threads and the holders of its
/// locks stay behind. The value is never dropped.
pub struct PerProcess<T>(AtomicPtr<Owned<T>>);

struct Owned<T> {
    fork_depth: u32,
    value: T,
}

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess(AtomicPtr::new(null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        Self::value_at(self.0.load(Acquire))
    }

    /// Gives this process's value, which is made if there is none. Of several threads that race
    /// here, each makes one, and only the thread whose value is kept runs `start` on it.
    pub fn get_or_start(
        &self,
        make: impl FnOnce() -> T,
        start: impl FnOnce(&'static T),
    ) -> &'static T {
        let found = self.0.load(Acquire);
        if let Some(value) = Self::value_at(found) {
            return value;
        }

        let fork_depth = FORK_DEPTH.load(Relaxed);
        let fresh: &'static Owned<T> = Box::leak(Box::new(Owned {
            fork_depth,
            value: make(),
        }));
        match self
            .0
            .compare_exchange(found, std::ptr::from_ref(fresh).cast_mut(), AcqRel, Acquire)
        {
            Ok(_) => {
                start(&fresh.value);
                &fresh.value
            }
            // SAFETY: a failed exchange gives the non-null pointer that another thread leaked here.
            Err(other) => unsafe { &(*other).value },
        }
    }

    fn value_at(pointer: *mut Owned<T>) -> Option<&'static T> {
        // SAFETY: the pointer is null, or a box that `get_or_start` leaked.
        let owned = unsafe { pointer.as_ref() }?;
        if owned.fork_depth == FORK_DEPTH.load(Relaxed) {
            Some(&owned.value)
        } else {
            None
        }
    }
}
