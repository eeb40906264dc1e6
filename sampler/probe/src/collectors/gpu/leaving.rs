//! Decides whether and when CUPTI is taken out after a recording, and tells the user if it stays.

use std::time::Duration;

use cupti::Tracing;
use cupti::driver::Driver;
use cupti::finalize::staying_notice;
use wire::codes::Level;

use super::translator::Translator;
use crate::collectors::counters::CounterCollector;
use crate::outbox::Outbox;
use crate::safepoint::{Attempt, Obstacle};

/// The pause after the first attempt that fails. It doubles, since an attempt may hold the program.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Spaces out the attempts that fail.
pub struct Backoff {
    pause: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Backoff { pause: FIRST_PAUSE }
    }
}

impl Backoff {
    /// The time until the next attempt, or `None` if none could succeed.
    pub fn pause_after(&mut self, obstacle: Obstacle) -> Option<Duration> {
        if !obstacle.may_pass() {
            return None;
        }
        let pause = self.pause;
        self.pause = MAX_PAUSE.min(2 * pause);
        Some(pause)
    }
}

/// The state of taking CUPTI out, from the end of one recording to the start of the next.
#[derive(Default)]
pub struct Leaving {
    pending: Option<Pending>,
    /// What kept the latest attempt from succeeding.
    obstacle: Option<Obstacle>,
}

struct Pending {
    tracing: &'static Tracing,
    driver: Driver,
    backoff: Backoff,
}

impl Leaving {
    /// Plans to take CUPTI out as a recording ends, unless there is a `reason` for it to stay.
    pub fn plan(&mut self, tracing: &'static Tracing, reason: Option<String>, outbox: &Outbox) {
        let lasting_obstacle = self.obstacle.filter(|obstacle| !obstacle.may_pass());
        match reason
            .as_deref()
            .or(lasting_obstacle.and_then(Obstacle::reason))
        {
            Some(reason) => outbox.note(Level::INFO, &staying_notice(reason)),
            None => {
                self.pending = Driver::loaded().map(|driver| Pending {
                    tracing,
                    driver,
                    backoff: Backoff::default(),
                })
            }
        }
    }

    /// Gives the plan up as a recording begins, and says if it has failed so far.
    pub fn cancel(&mut self, outbox: &Outbox) {
        if self.pending.take().is_some()
            && let Some(reason) = self.obstacle.take().and_then(Obstacle::reason)
        {
            let text = format!("CUPTI has stayed on since the last recording, because {reason}");
            outbox.note(Level::INFO, &text);
        }
    }

    /// Makes an attempt if one is planned, and gives the pause before the next.
    pub fn attempt(
        &mut self,
        translator: &Translator,
        counters: &CounterCollector,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Option<Duration> {
        let mut pending = self.pending.take()?;
        let attempt = Attempt {
            tracing: pending.tracing,
            driver: pending.driver,
            is_capturing: &|| translator.lock().switches.is_capturing(),
            is_interrupted,
        };
        let reached = if counters.prepare_to_leave() {
            attempt.run()
        } else {
            // The worker ends the sampling of stalls once the queued work has ended.
            Err(Obstacle::UnendingWork)
        };
        let finalized = reached.and_then(|safepoint| {
            counters.leave();
            safepoint.finalize()
        });
        let Err(obstacle) = finalized else {
            self.obstacle = None;
            return None;
        };

        if obstacle != Obstacle::Interrupted {
            self.obstacle = Some(obstacle);
        }
        let pause = pending.backoff.pause_after(obstacle)?;
        self.pending = Some(pending);
        Some(pause)
    }
}
