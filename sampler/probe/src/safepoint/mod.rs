//! Brings a running program to a point at which CUPTI can be started or taken out.
//!
//! `cuptiFinalize` is safe only while no traced work is under way, no thread is running CUPTI's
//! code, and none begins a CUDA call. An attempt brings that about:
//!
//! 1. It watches the driver's [`entrance`], to learn which threads use CUDA.
//! 2. It waits, without holding anything, until the work that was queued has ended, and a little
//!    longer. By then the calls that began unseen have ended too, and it knows how long the
//!    program's queue takes.
//! 3. It closes the [`gate`]. Each thread ends the call that it is in, and stops as it begins its
//!    next, before CUPTI has seen it. Threads that do not come to CUDA are never touched.
//! 4. Once the GPU is still, and the [`lookout`] finds no thread in a call, it commits. That is the
//!    [`Safepoint`].
//!
//! Every wait has a limit. Up to the commit, an attempt can be given up with no trace. The same
//! parts hold the program while CUPTI [starts](start).
//!
//! CUPTI's own callbacks are of no use for this. A thread that waits in one for a call's entry goes
//! on into freed state, and subscribing while a launch is under way crashes CUPTI 13.0.

mod entrance;
mod gate;
mod lookout;
mod stack;
mod start;

use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::finalize::Finalizer;

use self::entrance::Entrance;
pub use self::entrance::watch_profiler_start;
use self::gate::{Closed, GATE};
use self::lookout::Lookout;
pub use self::start::{if_gpu_gets_still, with_calls_held, with_cuda_still};

/// How long the queued work may take to end. Nothing is held meanwhile.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the calls that began before the entrance was watched get to end, once their work has.
const UNSEEN_CALL_TIME: Duration = Duration::from_millis(100);

/// How long threads are held, beyond the time that their work needs, before an attempt is given up.
const HOLD_MARGIN: Duration = Duration::from_millis(35);

/// The time between two looks at threads that are being gathered.
const ROUND: Duration = Duration::from_micros(400);

/// For how many rounds all must be still. A thread that waited for the GPU needs that long to wake
/// and end its call. Rounds are counted in place of time, since a throttled process stops as a
/// whole.
const STILL_ROUNDS: u32 = 10;

/// How many of the driver's functions are on the stack as a call of CUDA's runtime first has its
/// thread looked up. A traced call of the driver's own API begins deeper, at a place that the
/// [`Entrance`] finds out.
const RUNTIME_ENTRANCE_DEPTH: u32 = 1;

/// The same in any call that is not traced. Deeper in, a thread may hold the driver's locks.
const ENTRANCE_DEPTH: u32 = 4;

/// Why an attempt has left CUPTI on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A recording has begun, or the program is exiting.
    Interrupted,
    /// Another profiler has CUPTI now, and it is that one's to end.
    TakenOver,
    UnendingWork,
    OpenCapture,
    BusyThread,
    UnknownDriver,
    /// `cuptiFinalize` has returned an error.
    Refused,
}

impl Obstacle {
    /// Whether a later attempt may succeed.
    pub fn may_pass(self) -> bool {
        !matches!(
            self,
            Obstacle::TakenOver | Obstacle::UnknownDriver | Obstacle::Refused
        )
    }

    /// Completes "CUPTI stayed on because", if the user should know of it.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Obstacle::Interrupted | Obstacle::TakenOver => None,
            Obstacle::UnendingWork => Some("work on the GPU did not end"),
            Obstacle::OpenCapture => Some("a graph was being captured"),
            Obstacle::BusyThread => Some("a thread did not come out of a CUDA call"),
            Obstacle::UnknownDriver => Some("threads cannot be kept out of this driver"),
            Obstacle::Refused => Some("it refused to be finalized"),
        }
    }
}

/// A moment at which the GPU is still, all records have been delivered, and the program's threads
/// are kept out of CUDA. They go on when this is dropped.
pub struct Safepoint {
    finalizer: Finalizer,
    _closed: Closed<'static>,
    _entrance: Entrance,
}

impl Safepoint {
    /// Takes CUPTI out of the program.
    pub fn finalize(&self) -> Result<(), Obstacle> {
        self.finalizer.run().map_err(|_| Obstacle::Refused)
    }
}

/// One attempt to reach a [`Safepoint`].
pub struct Attempt<'a> {
    pub tracing: &'static Tracing,
    pub driver: Driver,
    /// Says whether the records so far show a graph capture that has not ended.
    pub is_capturing: &'a dyn Fn() -> bool,
    /// Says whether the attempt should be given up.
    pub is_interrupted: &'a dyn Fn() -> bool,
}

impl Attempt<'_> {
    pub fn run(&self) -> Result<Safepoint, Obstacle> {
        if !self.tracing.delivers_here(Some(self.driver)) {
            return Err(Obstacle::TakenOver);
        }
        self.check_captures()?;
        let finalizer = Finalizer::new(self.tracing).map_err(|_| Obstacle::UnknownDriver)?;
        let entrance = Entrance::guard(self.tracing, self.driver).ok_or(Obstacle::UnknownDriver)?;
        let mut lookout = Lookout::new();
        let queue_time = self.await_queued_work()?;
        lookout.note_stragglers();
        self.sleep(UNSEEN_CALL_TIME)?;

        let closed = GATE.close(RUNTIME_ENTRANCE_DEPTH, 2 * queue_time + HOLD_MARGIN);
        self.gather(&mut lookout)?;
        Ok(Safepoint {
            finalizer,
            _closed: closed,
            _entrance: entrance,
        })
    }

    /// Waits for the work that has been launched so far, and gives the time that it took.
    fn await_queued_work(&self) -> Result<Duration, Obstacle> {
        let began = Instant::now();
        let began_ns = monotonic_ns();
        loop {
            let _ = self.tracing.flush(false);
            if self.tracing.has_delivered(began_ns) {
                return Ok(began.elapsed());
            }
            if began.elapsed() > QUEUE_TIMEOUT {
                return Err(Obstacle::UnendingWork);
            }
            self.sleep(ROUND + began.elapsed() / 8)?;
        }
    }

    /// Waits behind the closed gate until the threads and the GPU are still, and commits.
    fn gather(&self, lookout: &mut Lookout) -> Result<(), Obstacle> {
        let mut still_rounds = 0;
        let mut movements = GATE.movements();
        loop {
            self.sleep(ROUND)?;
            // The GPU is asked through CUPTI's buffers, which come back once all their work has
            // ended. A synchronisation would have no limit, and would spoil a graph capture.
            let _ = self.tracing.flush(false);
            let is_gpu_still = self.tracing.has_delivered(u64::MAX);
            if GATE.is_overdue() {
                return Err(if is_gpu_still {
                    Obstacle::BusyThread
                } else {
                    Obstacle::UnendingWork
                });
            }
            let is_still = is_gpu_still
                && !lookout.has_straggler()
                && !lookout.may_have_visitor_inside()
                && movements == GATE.movements();
            if !is_still {
                still_rounds = 0;
                movements = GATE.movements();
                continue;
            }

            self.check_captures()?;
            still_rounds += 1;
            if still_rounds < STILL_ROUNDS {
                continue;
            }
            return self.commit(movements);
        }
    }

    /// Also makes sure that no other profiler has started since the attempt began.
    fn commit(&self, movements: u64) -> Result<(), Obstacle> {
        if !self.tracing.delivers_here(Some(self.driver)) {
            return Err(Obstacle::TakenOver);
        }
        if !GATE.commit(ENTRANCE_DEPTH, movements) {
            return Err(Obstacle::BusyThread);
        }
        // This subscribes, which is safe only once the gate cannot open meanwhile.
        if self.tracing.has_other_subscriber() {
            return Err(Obstacle::TakenOver);
        }
        Ok(())
    }

    fn check_captures(&self) -> Result<(), Obstacle> {
        if (self.is_capturing)() {
            Err(Obstacle::OpenCapture)
        } else {
            Ok(())
        }
    }

    /// Sleeps in short steps, so that neither an exit nor a recording has to wait for it.
    fn sleep(&self, duration: Duration) -> Result<(), Obstacle> {
        const STEP: Duration = Duration::from_millis(10);
        let deadline = Instant::now() + duration;
        loop {
            if (self.is_interrupted)() {
                return Err(Obstacle::Interrupted);
            }
            match deadline.checked_duration_since(Instant::now()) {
                Some(rest) => std::thread::sleep(rest.min(STEP)),
                None => return Ok(()),
            }
        }
    }
}
