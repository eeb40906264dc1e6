//! How an import or export tells another thread how far it has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How far a piece of work has come, for another thread to show. Clones share the figure.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The bits of an `f32` from 0 to 1.
    fraction: Arc<AtomicU32>,
    /// The fraction at which the stage that this handle reports on begins.
    stage_start: f32,
    /// The share of the whole work that the stage takes.
    stage_share: f32,
}

impl Default for Progress {
    fn default() -> Self {
        Progress {
            fraction: Arc::default(),
            stage_start: 0.0,
            stage_share: 1.0,
        }
    }
}

impl Progress {
    /// The share of the work that is done, from 0 to 1. It stays 0 while the size of the work is
    /// unknown.
    pub fn fraction(&self) -> f32 {
        f32::from_bits(self.fraction.load(Relaxed))
    }

    /// Splits this handle's stage into two that follow each other. The first takes `share` of it.
    pub fn split(&self, share: f32) -> (Progress, Progress) {
        let first = Progress {
            stage_share: self.stage_share * share,
            ..self.clone()
        };
        let second = Progress {
            stage_start: self.stage_start + first.stage_share,
            stage_share: self.stage_share - first.stage_share,
            ..self.clone()
        };
        (first, second)
    }

    /// Reports that `done` of the stage's `total` is done. A total of 0 is unknown, and changes
    /// nothing.
    pub fn set(&self, done: u64, total: u64) {
        if total > 0 {
            let fraction =
                self.stage_start + self.stage_share * (done as f32 / total as f32).min(1.0);
            self.fraction.store(fraction.to_bits(), Relaxed);
        }
    }

    /// Reports that a pass over `span` has come to `time`.
    pub(crate) fn set_time(&self, time: u64, span: trace::Span) {
        self.set(time.saturating_sub(span.start), span.duration());
    }
}
