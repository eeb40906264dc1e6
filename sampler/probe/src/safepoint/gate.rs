//! Notes which of the program's threads come to the driver, and holds them while CUPTI is started
//! or taken out.
//!
//! Half of this runs on the program's threads, perhaps inside a signal handler. So it takes no
//! lock, and waits only on a futex, which is no cancellation point.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use rustix::thread::futex;
use wire::ThreadId;

use super::stack::{Place, is_this_thread_loading, place_of_this_thread};
use crate::system;

/// How long threads wait for `cuptiFinalize`, which takes a few milliseconds. After that, a hang is
/// a greater risk than letting them go.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// How many threads one attempt can keep track of. With more, it fails.
const MAX_VISITORS: usize = 1024;

/// Nothing is held.
const OPEN: u32 = 0;
/// Threads are held, and the attempt can still be given up.
const CLOSED: u32 = 1;
/// Threads are held, and CUPTI is being finalized.
const COMMITTED: u32 = 2;

/// The one gate. The driver's look-ups reach it without an argument of ours.
pub static GATE: Gate = Gate::new();

pub struct Gate {
    state: AtomicU32,
    /// A thread is held if it has no more of the driver's functions on its stack than this.
    max_depth: AtomicU32,
    /// The [`Place::site`] of the look-up with which a traced call of the driver's API begins, and
    /// its depth. A thread is held there too.
    traced_site: AtomicUsize,
    traced_depth: AtomicU32,
    /// When the held threads open the gate by themselves.
    deadline_ns: AtomicU64,
    /// The number of the current attempt, by which threads know that their role is stale.
    attempt: AtomicU32,
    /// The process that makes the attempt. A forked child has nobody to open the gate.
    pid: AtomicU32,
    /// Rises whenever the driver looks up a thread of the program.
    movements: AtomicU64,
    visitors: [Visitor; MAX_VISITORS],
    visitor_count: AtomicUsize,
}

/// A thread of the program that has come to the driver in this attempt.
struct Visitor {
    thread: AtomicU32,
    is_held: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The thread makes the attempt. It has the place of its first look-up, once there was one.
    Leader(Option<Place>),
    /// The thread is not the program's, and is never held.
    Exempt,
    /// The thread is the program's, with this index among the visitors.
    Visitor(usize),
}

/// A thread's role in one attempt.
#[derive(Clone, Copy)]
struct Assignment {
    attempt: u32,
    role: Role,
}

thread_local! {
    static ASSIGNMENT: Cell<Option<Assignment>> = const { Cell::new(None) };
}

/// Opens the gate when it is dropped.
pub struct Closed<'a>(&'a Gate);

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.state.store(OPEN, SeqCst);
        self.0.wake_held_threads();
    }
}

impl Visitor {
    const fn new() -> Self {
        Visitor {
            thread: AtomicU32::new(0),
            is_held: AtomicBool::new(false),
        }
    }

    fn thread(&self) -> ThreadId {
        ThreadId(self.thread.load(SeqCst))
    }
}

/// The side of the thread that makes an attempt.
impl Gate {
    const fn new() -> Self {
        Gate {
            state: AtomicU32::new(OPEN),
            max_depth: AtomicU32::new(0),
            traced_site: AtomicUsize::new(0),
            traced_depth: AtomicU32::new(0),
            deadline_ns: AtomicU64::new(0),
            attempt: AtomicU32::new(0),
            pid: AtomicU32::new(0),
            movements: AtomicU64::new(0),
            visitors: [const { Visitor::new() }; MAX_VISITORS],
            visitor_count: AtomicUsize::new(0),
        }
    }

    /// Forgets all threads. The driver's look-ups must not be coming here yet.
    pub fn begin_attempt(&self) {
        self.pid.store(std::process::id(), SeqCst);
        self.visitor_count.store(0, SeqCst);
        self.attempt.fetch_add(1, SeqCst);
        self.assign(Role::Exempt);
    }

    /// Gives the place at which the driver first looks this thread up during `call`, if it does.
    /// From then on, this thread is never held.
    pub fn first_look_up_in(&self, call: impl FnOnce()) -> Option<Place> {
        self.assign(Role::Leader(None));
        call();
        let role = self.assigned_role();
        self.assign(Role::Exempt);
        match role {
            Some(Role::Leader(place)) => place,
            _ => None,
        }
    }

    /// Has threads held at this place too, whatever the limit on their depth.
    pub fn set_traced_entrance(&self, place: Place) {
        self.traced_site.store(place.site, SeqCst);
        self.traced_depth.store(place.depth, SeqCst);
    }

    /// Holds the threads that are looked up at no more than `max_depth`, for at most `timeout`.
    pub fn close(&self, max_depth: u32, timeout: Duration) -> Closed<'_> {
        self.set_limits(max_depth, timeout);
        self.state.store(CLOSED, SeqCst);
        Closed(self)
    }

    /// Keeps the gate closed while CUPTI is finalized. It fails if the gate has been opened, or if
    /// anything has happened since [`movements`](Self::movements) gave this number.
    pub fn commit(&self, max_depth: u32, movements: u64) -> bool {
        // A thread reads the state and then the limits, so it never pairs the new state with the
        // old limits.
        self.set_limits(max_depth, COMMIT_TIMEOUT);
        // A thread counts its movement and then reads the state, so it is either held or noticed.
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

    /// The program's threads that have come to the driver, or `None` if they are too many to know.
    pub fn visitors(&self) -> Option<impl Iterator<Item = ThreadId>> {
        let visitors = self.visitors.get(..self.visitor_count.load(SeqCst))?;
        Some(visitors.iter().map(Visitor::thread))
    }

    pub fn holds(&self, thread: ThreadId) -> bool {
        let mut visitors = self.visitors.iter().take(self.visitor_count.load(SeqCst));
        visitors.any(|visitor| visitor.thread() == thread && visitor.is_held.load(SeqCst))
    }

    fn set_limits(&self, max_depth: u32, timeout: Duration) {
        self.max_depth.store(max_depth, SeqCst);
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
    /// If the thread was held, it gives the place.
    pub fn thread_is_in_driver(&self) -> Option<Place> {
        match self.assigned_role().unwrap_or_else(|| self.choose_role()) {
            Role::Visitor(index) => return self.visit(index),
            Role::Leader(None) => self.assign(Role::Leader(Some(place_of_this_thread()))),
            Role::Leader(Some(_)) => {}
            Role::Exempt => self.assign(Role::Exempt),
        }
        None
    }

    fn visit(&self, index: usize) -> Option<Place> {
        // Those for whom there is no room share an entry, since the attempt fails anyway.
        let visitor = &self.visitors[index.min(MAX_VISITORS - 1)];
        self.movements.fetch_add(1, SeqCst);
        if self.state.load(SeqCst) == OPEN {
            return None;
        }
        let place = place_of_this_thread();
        // Whoever makes the attempt needs the loader too.
        if !self.is_entrance(place) || is_this_thread_loading() {
            return None;
        }

        visitor.is_held.store(true, SeqCst);
        self.hold();
        visitor.is_held.store(false, SeqCst);
        Some(place)
    }

    fn assigned_role(&self) -> Option<Role> {
        let assignment = ASSIGNMENT.get()?;
        if assignment.attempt == self.attempt.load(SeqCst) {
            Some(assignment.role)
        } else {
            None
        }
    }

    fn assign(&self, role: Role) {
        ASSIGNMENT.set(Some(Assignment {
            attempt: self.attempt.load(SeqCst),
            role,
        }));
    }

    fn choose_role(&self) -> Role {
        if !place_of_this_thread().is_in_program {
            return Role::Exempt;
        }
        let index = self.visitor_count.fetch_add(1, SeqCst);
        if let Some(visitor) = self.visitors.get(index) {
            visitor.thread.store(system::current_thread().0, SeqCst);
            visitor.is_held.store(false, SeqCst);
        }
        self.assign(Role::Visitor(index));
        Role::Visitor(index)
    }

    fn is_entrance(&self, place: Place) -> bool {
        let is_traced_entrance = place.site == self.traced_site.load(SeqCst)
            && place.depth <= self.traced_depth.load(SeqCst);
        let is_shallow = place.depth <= self.max_depth.load(SeqCst);
        place.is_in_program && !place.is_in_cupti && (is_traced_entrance || is_shallow)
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
