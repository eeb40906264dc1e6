//! Keeps a late start from hanging a program whose kernel never ends.
//!
//! As CUPTI hooks into the driver, it waits without limit for the queued work, and the program's
//! calls wait with it. So the probe first makes the same wait with a limit, where the driver can.

use std::time::{Duration, Instant};

use cupti::driver::{Driver, QueuedWork};
use wire::codes::Level;

use crate::outbox::Outbox;

/// How long the first tries hold the program. The count goes on from one recording to the next.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

/// How long any further try holds the program. A recording makes one of those at most.
const SHORT_TIMEOUT: Duration = Duration::from_millis(50);

/// How long the program runs on between two tries.
const PAUSE: Duration = Duration::from_secs(1);

const UNENDING_WORK: &str = "its kernels are not recorded while it has work on the GPU that does \
    not end, since starting CUPTI would hold the program until then. To record it, start it as \
    `sampler -- COMMAND`, without --delay";

#[derive(Default)]
pub struct LateStart {
    /// How many tries have failed since the last that did not.
    failures: usize,
    /// When the last try of this recording failed.
    failed_at: Option<Instant>,
}

impl LateStart {
    /// Says whether CUPTI can start now. If not, ask again later.
    pub fn is_safe(&mut self, driver: Driver, outbox: &Outbox) -> bool {
        let timeout = TIMEOUTS.get(self.failures).copied();
        if self
            .failed_at
            .is_some_and(|failed_at| timeout.is_none() || failed_at.elapsed() < PAUSE)
        {
            return false;
        }

        let work = driver.wait_for_queued_work(timeout.unwrap_or(SHORT_TIMEOUT));
        if work != QueuedWork::StillRunning {
            *self = LateStart::default();
            return true;
        }
        if self.failed_at.is_none() {
            outbox.note(Level::WARNING, UNENDING_WORK);
        }
        self.failures += 1;
        self.failed_at = Some(Instant::now());
        false
    }

    pub fn end_recording(&mut self) {
        self.failed_at = None;
    }
}
