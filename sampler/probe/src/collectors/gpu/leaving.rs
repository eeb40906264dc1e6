//! Decides whether and when CUPTI is taken out after a recording, and tells the user if it stays.

use std::time::Duration;

use cupti::Tracing;
use cupti::driver::Driver;
use cupti::leaving::{COST_OF_STAYING, reason_to_stay};
use wire::codes::Level;

use super::translator::Translator;
use crate::departure::{Attempt, Obstacle};
use crate::outbox::Outbox;

/// The pause after the first attempt that fails. It doubles, since an attempt may hold the program.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);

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
    pause: Duration,
}

impl Leaving {
    /// Plans to take CUPTI out as a recording ends, or says why it will stay. `own_reason` is
    /// one that this process gives.
    pub fn plan(&mut self, tracing: &'static Tracing, own_reason: Option<&str>, outbox: &Outbox) {
        let lasting_obstacle = self.obstacle.filter(|obstacle| !obstacle.may_pass());
        let of_process = own_reason.or(lasting_obstacle.and_then(Obstacle::reason));
        let reason = reason_to_stay(tracing.cupti.release).or(of_process.map(str::to_owned));

        match reason {
            Some(reason) => {
                let text = format!(
                    "CUPTI stays on after this recording, because {reason}. So {COST_OF_STAYING}"
                );
                outbox.note(Level::INFO, &text);
            }
            None => {
                self.pending = Driver::loaded().map(|driver| Pending {
                    tracing,
                    driver,
                    pause: FIRST_PAUSE,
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
        is_interrupted: &dyn Fn() -> bool,
    ) -> Option<Duration> {
        let Pending {
            tracing,
            driver,
            pause,
        } = self.pending.take()?;
        let attempt = Attempt {
            tracing,
            driver,
            is_capturing: &|| translator.lock().captures.is_any_open(),
            is_interrupted,
        };
        let Err(obstacle) = attempt.run() else {
            self.obstacle = None;
            return None;
        };

        if obstacle != Obstacle::Interrupted {
            self.obstacle = Some(obstacle);
        }
        if !obstacle.may_pass() {
            return None;
        }
        self.pending = Some(Pending {
            tracing,
            driver,
            pause: MAX_PAUSE.min(2 * pause),
        });
        Some(pause)
    }
}
