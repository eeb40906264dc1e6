//! Keeps the program's threads out of CUDA while CUPTI starts.
//!
//! CUPTI hooks into the driver at its first call, even one that only subscribes, and waits for the
//! queued work as it does. A thread that waits for the same work then wakes to a CUPTI that is half
//! set up, and can crash in it. So that wait is made beforehand, and such threads get time to leave.

use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::driver::{Driver, QueuedWork};

use super::entrance::Entrance;
use super::gate::GATE;
use super::lookout::Lookout;
use super::{ENTRANCE_DEPTH, ROUND};

/// How long threads are held beyond the wait for the queued work. Starting takes about 10 ms.
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a thread gets to end a call that has nothing left to wait for.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(500);

/// How long the start waits for a thread that may just as well be working outside CUDA.
const VISITOR_TIMEOUT: Duration = Duration::from_millis(16);

/// Runs `start` while the program's threads are out of CUDA, as far as that can be brought about. It
/// is told whether the queued work has ended within `queue_timeout`.
pub fn with_calls_held<T>(
    tracing: &Tracing,
    driver: Driver,
    queue_timeout: Duration,
    start: impl FnOnce(QueuedWork) -> T,
) -> T {
    // Holding threads has not been tried with the driver of an Arm machine.
    if !cfg!(target_arch = "x86_64") {
        return start(QueuedWork::Unknown);
    }
    let Some(_entrance) = Entrance::guard(tracing, driver) else {
        return start(QueuedWork::Unknown);
    };
    let mut lookout = Lookout::new();
    let closed = GATE.close(ENTRANCE_DEPTH, queue_timeout + START_TIMEOUT);
    let work = driver.wait_for_queued_work(queue_timeout);
    closed.set_timeout(START_TIMEOUT);
    if work != QueuedWork::StillRunning {
        lookout.note_stragglers();
    }
    await_threads(&mut lookout);
    start(work)
}

fn await_threads(lookout: &mut Lookout) {
    let began = Instant::now();
    while began.elapsed() < STRAGGLER_TIMEOUT {
        let movements = GATE.movements();
        std::thread::sleep(2 * ROUND);
        if lookout.has_straggler() {
            continue;
        }
        let is_still = !lookout.may_have_visitor_inside() && GATE.movements() == movements;
        if is_still || began.elapsed() > VISITOR_TIMEOUT {
            return;
        }
    }
}
