//! Follows the program's threads through their CUDA calls, and holds them while CUPTI is taken out.
//!
//! All of this runs on the program's threads, perhaps inside a signal handler. So it takes no lock,
//! and waits only on a futex, which is no cancellation point.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::leaving::CallObserver;
use rustix::thread::futex;

use super::stack::{Place, place_of_this_thread};

/// A call that began before it could be seen counts as ended once its thread has been out of the
/// driver for this long.
pub const UNSEEN_CALL_SILENCE: Duration = Duration::from_millis(100);

/// How long threads wait for `cuptiFinalize`, which takes a few milliseconds. After that, a hang is
/// a greater risk than letting them go.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Nothing is held.
const OPEN: u32 = 0;
/// Threads are held at the exits of their calls.
const CLOSED: u32 = 1;
/// Threads are also held at the driver's entrance.
const COMMITTED: u32 = 2;

/// The one gate. CUPTI's callback and the driver's look-ups reach it without an argument of ours.
pub static GATE: Gate = Gate::new();

pub struct Gate {
    state: AtomicU32,
    /// When the held threads open the gate by themselves.
    deadline_ns: AtomicU64,
    /// The number of the current attempt, by which threads know that their notes are stale.
    attempt: AtomicU32,
    /// The process that makes the attempt. A forked child has nobody to open the gate.
    pid: AtomicU32,
    /// How many threads are between the entry and the exit of a call.
    inside: AtomicU32,
    /// How many threads have come to the driver since their last call.
    approaching: AtomicU32,
    /// How many threads have the role [`Role::InUnseenCall`].
    in_unseen_calls: AtomicU32,
    /// When such a thread was last in the driver.
    unseen_call_ns: AtomicU64,
    /// Rises whenever a thread of the program does anything in the driver.
    movements: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// No call of the thread's has been reported in this attempt.
    Unknown,
    /// Likewise, but it has been in the middle of one.
    InUnseenCall,
    /// The entries and exits of its calls are being reported.
    Followed,
    /// It is not the program's, and is never held.
    Exempt,
}

/// What is known about one thread in one attempt.
#[derive(Clone, Copy)]
struct Notes {
    attempt: u32,
    role: Role,
    /// How many calls the thread is inside. One of the runtime's holds one of the driver's.
    depth: u32,
    is_approaching: bool,
}

impl Notes {
    const fn blank(attempt: u32) -> Self {
        Notes {
            attempt,
            role: Role::Unknown,
            depth: 0,
            is_approaching: false,
        }
    }
}

thread_local! {
    static NOTES: Cell<Notes> = const { Cell::new(Notes::blank(0)) };
}

/// Opens the gate when it is dropped.
pub struct Closed<'a>(&'a Gate);

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.state.store(OPEN, SeqCst);
        self.0.wake_held_threads();
    }
}

/// The side of the thread that makes an attempt.
impl Gate {
    const fn new() -> Self {
        Gate {
            state: AtomicU32::new(OPEN),
            deadline_ns: AtomicU64::new(0),
            attempt: AtomicU32::new(0),
            pid: AtomicU32::new(0),
            inside: AtomicU32::new(0),
            approaching: AtomicU32::new(0),
            in_unseen_calls: AtomicU32::new(0),
            unseen_call_ns: AtomicU64::new(0),
            movements: AtomicU64::new(0),
        }
    }

    /// Forgets all threads, and exempts the calling one. Nothing may be reporting to the gate.
    pub fn begin_attempt(&self) {
        self.pid.store(std::process::id(), SeqCst);
        self.inside.store(0, SeqCst);
        self.approaching.store(0, SeqCst);
        self.in_unseen_calls.store(0, SeqCst);
        let attempt = self.attempt.fetch_add(1, SeqCst).wrapping_add(1);
        NOTES.set(Notes {
            role: Role::Exempt,
            ..Notes::blank(attempt)
        });
    }

    /// Whether the calling thread has come to the driver in this attempt.
    pub fn has_seen_this_thread(&self) -> bool {
        self.notes().is_approaching
    }

    /// Holds each thread at the exit of its next call, for no longer than `timeout`.
    pub fn close(&self, timeout: Duration) -> Closed<'_> {
        self.set_deadline(timeout);
        self.state.store(CLOSED, SeqCst);
        Closed(self)
    }

    /// Also holds threads at the entrance. It fails if the gate has been opened, or if anything has
    /// happened since [`movements`](Self::movements) gave this number.
    pub fn commit(&self, movements: u64) -> bool {
        // A held thread reads the state and then the deadline, so it never pairs the new state with
        // the old deadline.
        self.set_deadline(COMMIT_TIMEOUT);
        // A thread counts its movement and then reads the state. So it is either held or noticed.
        self.state
            .compare_exchange(CLOSED, COMMITTED, SeqCst, SeqCst)
            .is_ok()
            && self.movements() == movements
    }

    pub fn is_overdue(&self) -> bool {
        monotonic_ns() >= self.deadline_ns.load(SeqCst)
    }

    pub fn movements(&self) -> u64 {
        self.movements.load(SeqCst)
    }

    pub fn has_thread_inside(&self) -> bool {
        let silence =
            Duration::from_nanos(monotonic_ns().saturating_sub(self.unseen_call_ns.load(SeqCst)));
        let has_unseen_call =
            self.in_unseen_calls.load(SeqCst) > 0 && silence < UNSEEN_CALL_SILENCE;
        self.inside.load(SeqCst) > 0 || has_unseen_call
    }

    /// Whether a thread may be between the driver's entrance and the entry of a call.
    pub fn may_be_approached(&self) -> bool {
        self.approaching.load(SeqCst) > 0
    }

    fn set_deadline(&self, timeout: Duration) {
        self.deadline_ns
            .store(monotonic_ns() + timeout.as_nanos() as u64, SeqCst);
    }

    fn wake_held_threads(&self) {
        let _ = futex::wake(&self.state, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

/// The side of all other threads.
impl Gate {
    /// Runs whenever the driver looks the calling thread up: as each call begins, and within many.
    pub fn thread_is_in_driver(&self) {
        let mut notes = self.notes();
        if matches!(notes.role, Role::Unknown | Role::InUnseenCall) {
            let role = match place_of_this_thread() {
                Place::OutsideProgram => Role::Exempt,
                Place::Entrance => Role::Unknown,
                Place::DeepInDriver => Role::InUnseenCall,
            };
            self.set_role(&mut notes, role);
        }
        if notes.role == Role::Exempt {
            NOTES.set(Notes {
                is_approaching: true,
                ..notes
            });
            return;
        }

        let is_between_calls = notes.depth == 0 && notes.role != Role::InUnseenCall;
        self.set_approaching(&mut notes, is_between_calls);
        NOTES.set(notes);
        self.movements.fetch_add(1, SeqCst);
        if is_between_calls && self.state.load(SeqCst) == COMMITTED {
            self.hold();
        }
    }

    fn notes(&self) -> Notes {
        let attempt = self.attempt.load(SeqCst);
        let notes = NOTES.get();
        if notes.attempt == attempt {
            notes
        } else {
            Notes::blank(attempt)
        }
    }

    /// The notes on a thread whose call is being reported, unless it is exempt.
    fn follow(&self) -> Option<Notes> {
        let mut notes = self.notes();
        if notes.role == Role::Unknown && place_of_this_thread() == Place::OutsideProgram {
            notes.role = Role::Exempt;
            NOTES.set(notes);
        }
        if notes.role == Role::Exempt {
            return None;
        }
        self.set_role(&mut notes, Role::Followed);
        Some(notes)
    }

    fn set_role(&self, notes: &mut Notes, role: Role) {
        if role == Role::InUnseenCall {
            self.unseen_call_ns.store(monotonic_ns(), SeqCst);
        }
        recount(
            &self.in_unseen_calls,
            notes.role == Role::InUnseenCall,
            role == Role::InUnseenCall,
        );
        notes.role = role;
    }

    fn set_approaching(&self, notes: &mut Notes, is_approaching: bool) {
        recount(&self.approaching, notes.is_approaching, is_approaching);
        notes.is_approaching = is_approaching;
    }

    /// Waits until the gate is open, and opens it once the deadline has passed.
    fn hold(&self) {
        if self.pid.load(SeqCst) != std::process::id() {
            return;
        }
        loop {
            let state = self.state.load(SeqCst);
            if state == OPEN {
                return;
            }
            let rest =
                Duration::from_nanos(self.deadline_ns.load(SeqCst).saturating_sub(monotonic_ns()));
            if !rest.is_zero() {
                let timeout = futex::Timespec::try_from(rest).unwrap_or_default();
                let _ = futex::wait(&self.state, futex::Flags::PRIVATE, state, Some(&timeout));
            } else if self
                .state
                .compare_exchange(state, OPEN, SeqCst, SeqCst)
                .is_ok()
            {
                self.wake_held_threads();
            }
        }
    }
}

impl CallObserver for Gate {
    fn call_begins(&self) {
        let Some(mut notes) = self.follow() else {
            return;
        };
        recount(&self.inside, notes.depth > 0, true);
        notes.depth += 1;
        self.set_approaching(&mut notes, false);
        NOTES.set(notes);
        self.movements.fetch_add(1, SeqCst);
    }

    /// A call that began before the attempt may end without having been seen to begin.
    fn call_ends(&self) {
        let Some(mut notes) = self.follow() else {
            return;
        };
        self.movements.fetch_add(1, SeqCst);
        recount(&self.inside, notes.depth > 0, notes.depth > 1);
        notes.depth = notes.depth.saturating_sub(1);
        self.set_approaching(&mut notes, false);
        NOTES.set(notes);
        if notes.depth == 0 && self.state.load(SeqCst) != OPEN {
            self.hold();
        }
    }
}

/// Keeps a count of threads true as one of them comes to belong to it, or ceases to.
fn recount(count: &AtomicU32, belonged: bool, belongs: bool) {
    if belongs && !belonged {
        count.fetch_add(1, SeqCst);
    } else if belonged && !belongs {
        count.fetch_sub(1, SeqCst);
    }
}
