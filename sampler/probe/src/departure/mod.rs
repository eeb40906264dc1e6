//! Takes CUPTI out of a program that runs on, so that nothing is left to pay after a recording.
//!
//! `cuptiFinalize` is safe only while no traced work is under way, no thread is inside a CUDA call
//! other than at its exit, and none begins one. An attempt brings that about:
//!
//! 1. It waits, without holding anything, until the work that was queued has ended. That shows how
//!    long the program's queue takes.
//! 2. It watches the program's calls for a while, to learn which threads are inside one.
//! 3. It closes the [`gate`]. Each thread stops at the exit of its next call.
//! 4. Once all is still it commits. Now a thread that comes to the driver stops at its
//!    [`entrance`], before CUPTI has seen it. Threads that do not use CUDA are never touched.
//! 5. It finalizes CUPTI, and opens the gate.
//!
//! Every wait has a limit. Up to the commit, an attempt can be given up with no trace.

mod entrance;
mod gate;
mod stack;

use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::leaving::CallWatch;

use self::entrance::Entrance;
use self::gate::{Closed, GATE, UNSEEN_CALL_SILENCE};

/// How long the queued work may take to end. Nothing is held meanwhile.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a thread may stay inside one call. The others are held only now and then meanwhile.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// How long threads are held, beyond the time that their work needs, before an attempt is given up.
const HOLD_MARGIN: Duration = Duration::from_millis(35);

/// The time between two looks at threads that are being gathered.
const ROUND: Duration = Duration::from_micros(400);

/// For how many rounds all must be still. A thread that waited for the GPU since before it was
/// watched needs that long to wake and reach its call's exit.
const STILL_ROUNDS: u32 = 4;

/// The same, if a thread has come to the driver and no call has followed. It may have been
/// preempted on its way into one. Rounds are counted in place of time, since a throttled process
/// stops as a whole.
const DOUBTFUL_ROUNDS: u32 = 20;

/// How long the released threads get to return through CUPTI's code, before it may start again.
const RETURN_TIME: Duration = Duration::from_millis(5);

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
    OtherSubscriber,
    UnknownDriver,
}

impl Obstacle {
    /// Whether a later attempt may succeed.
    pub fn may_pass(self) -> bool {
        !matches!(self, Obstacle::TakenOver | Obstacle::UnknownDriver)
    }

    /// Completes "CUPTI stayed on because", if the user should know of it.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Obstacle::Interrupted | Obstacle::TakenOver => None,
            Obstacle::UnendingWork => Some("work on the GPU did not end"),
            Obstacle::OpenCapture => Some("a graph was being captured"),
            Obstacle::BusyThread => Some("a thread did not come out of a CUDA call"),
            Obstacle::OtherSubscriber => Some("another tool had subscribed to it"),
            Obstacle::UnknownDriver => Some("threads cannot be kept out of this driver"),
        }
    }
}

/// One attempt to take CUPTI out.
pub struct Attempt<'a> {
    pub tracing: &'static Tracing,
    pub driver: Driver,
    /// Says whether the records so far show a graph capture that has not ended.
    pub is_capturing: &'a dyn Fn() -> bool,
    /// Says whether the attempt should be given up.
    pub is_interrupted: &'a dyn Fn() -> bool,
}

impl Attempt<'_> {
    pub fn run(&self) -> Result<(), Obstacle> {
        if !self.tracing.delivers_here(Some(self.driver)) {
            return Err(Obstacle::TakenOver);
        }
        let queue_time = self.await_queued_work()?;
        self.check_captures()?;

        stack::learn_libraries(&self.tracing.cupti.path);
        GATE.begin_attempt();
        let watch = CallWatch::new(self.tracing, &GATE).map_err(|_| Obstacle::OtherSubscriber)?;
        let _entrance = Entrance::guard(self.driver).ok_or(Obstacle::UnknownDriver)?;
        self.sleep(UNSEEN_CALL_SILENCE)?;
        // Another profiler may have started meanwhile. It cannot subscribe from here on.
        if !self.tracing.delivers_here(Some(self.driver)) {
            return Err(Obstacle::TakenOver);
        }
        let finalizer = watch.finalizer().map_err(|_| Obstacle::UnknownDriver)?;

        let closed = self.gather_with_retries(2 * queue_time + HOLD_MARGIN)?;
        finalizer.run();
        drop(closed);
        std::thread::sleep(RETURN_TIME);
        Ok(())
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

    /// Tries to gather the threads until one that is inside a long call has come out. A later
    /// attempt would not know of that call.
    fn gather_with_retries(&self, hold_timeout: Duration) -> Result<Closed<'static>, Obstacle> {
        let began = Instant::now();
        loop {
            let closed = GATE.close(hold_timeout);
            match self.gather() {
                Ok(()) => return Ok(closed),
                Err(Obstacle::BusyThread) if began.elapsed() < CALL_TIMEOUT => drop(closed),
                Err(obstacle) => return Err(obstacle),
            }
            self.sleep(began.elapsed())?;
        }
    }

    /// Waits behind the closed gate until the threads and the GPU are still, and commits.
    fn gather(&self) -> Result<(), Obstacle> {
        let mut still_rounds = 0;
        let mut movements = GATE.movements();
        loop {
            self.sleep(ROUND)?;
            let _ = self.tracing.flush(false);
            let obstacle = self.find_obstacle();
            if GATE.is_overdue() {
                return Err(obstacle.unwrap_or(Obstacle::BusyThread));
            }
            if obstacle.is_some() || movements != GATE.movements() {
                still_rounds = 0;
                movements = GATE.movements();
                continue;
            }

            self.check_captures()?;
            still_rounds += 1;
            let needed_rounds = if GATE.may_be_approached() {
                DOUBTFUL_ROUNDS
            } else {
                STILL_ROUNDS
            };
            if still_rounds >= needed_rounds {
                return if GATE.commit(movements) {
                    Ok(())
                } else {
                    Err(Obstacle::BusyThread)
                };
            }
        }
    }

    /// The GPU is asked through CUPTI's buffers, which come back once all their work has ended. A
    /// synchronisation would have no limit, and would spoil a graph capture.
    fn find_obstacle(&self) -> Option<Obstacle> {
        if !self.tracing.has_delivered(u64::MAX) {
            return Some(Obstacle::UnendingWork);
        }
        if GATE.has_thread_inside() {
            Some(Obstacle::BusyThread)
        } else {
            None
        }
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
