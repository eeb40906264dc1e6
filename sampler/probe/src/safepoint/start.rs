//! Keeps the program's threads out of CUDA while CUPTI starts.
//!
//! CUPTI hooks into the driver at its first call, even one that only subscribes, and waits for the
//! queued work as it does. A thread that waits for the same work then wakes to a CUPTI that is half
//! set up, and can crash in it. So that wait is made beforehand, and such threads get time to leave.

use std::time::{Duration, Instant};

use cupti::Tracing;
use cupti::driver::Driver;

use super::entrance::Entrance;
use super::gate::GATE;
use super::lookout::Lookout;
use super::{ENTRANCE_DEPTH, ROUND};

/// How long threads are held for the queued work, and again for the start, which takes about 10 ms.
const HOLD_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a thread gets to end a call that has nothing left to wait for.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(500);

/// How long the start waits for a thread that may just as well be working outside CUDA.
const VISITOR_TIMEOUT: Duration = Duration::from_millis(16);

/// Runs `start`, which hooks CUPTI into the driver, once the queued work has ended and the program's
/// threads are out of CUDA, as far as that can be brought about.
pub fn with_cuda_still<T>(tracing: &Tracing, driver: Driver, start: impl FnOnce() -> T) -> T {
    let drain = |lookout: &mut Lookout| {
        // If this fails, CUPTI still makes its own wait.
        let _ = driver.drain_queues();
        lookout.note_stragglers();
    };
    hold_calls(tracing, driver, drain, start)
}

/// Like [`with_cuda_still`], for a CUPTI that is hooked in already. It waits for no work.
pub fn with_calls_held<T>(tracing: &Tracing, driver: Driver, start: impl FnOnce() -> T) -> T {
    hold_calls(tracing, driver, |_| {}, start)
}

/// Holds the program's calls, and runs `work` if all that was traced ends within a moment.
pub fn if_gpu_gets_still(tracing: &Tracing, driver: Driver, work: impl FnOnce()) {
    const TIMEOUT: Duration = Duration::from_millis(30);
    with_calls_held(tracing, driver, || {
        let began = Instant::now();
        while began.elapsed() < TIMEOUT {
            let _ = tracing.flush(false);
            if tracing.has_delivered(u64::MAX) {
                return work();
            }
            std::thread::sleep(ROUND);
        }
    });
}

fn hold_calls<T>(
    tracing: &Tracing,
    driver: Driver,
    prepare: impl FnOnce(&mut Lookout),
    start: impl FnOnce() -> T,
) -> T {
    // Holding threads has not been tried with the driver of an Arm machine.
    if !cfg!(target_arch = "x86_64") {
        return start();
    }
    let Some(_entrance) = Entrance::guard(tracing, driver) else {
        return start();
    };
    let mut lookout = Lookout::new();
    let _closed = GATE.close(ENTRANCE_DEPTH, HOLD_TIMEOUT);
    prepare(&mut lookout);
    // A long queue outlasts the hold.
    let _closed_again = GATE.close(ENTRANCE_DEPTH, HOLD_TIMEOUT);
    await_threads(&mut lookout);
    start()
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
