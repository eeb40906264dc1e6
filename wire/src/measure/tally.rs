//! Totals that add up in any order.

use serde::{Deserialize, Serialize};

/// The count, sum and extremes of some durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub total_ns: u64,
    /// The shortest and the longest duration, which are both 0 while the count is.
    pub min_ns: u64,
    pub max_ns: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, duration: u64) {
        self.merge(&Tally {
            count: 1,
            total_ns: duration,
            min_ns: duration,
            max_ns: duration,
        });
    }

    #[inline]
    pub fn merge(&mut self, other: &Tally) {
        if other.count > 0 {
            self.min_ns = if self.count == 0 {
                other.min_ns
            } else {
                self.min_ns.min(other.min_ns)
            };
            self.max_ns = self.max_ns.max(other.max_ns);
            self.total_ns = self.total_ns.saturating_add(other.total_ns);
            self.count += other.count;
        }
    }

    pub const fn mean_ns(&self) -> Option<u64> {
        self.total_ns.checked_div(self.count)
    }
}

/// Sums that saturate. Work that overlaps, and what a hostile file claims, can add up to more than
/// any number.
pub trait Total: Iterator<Item = u64> + Sized {
    /// The sum, or else the largest number.
    fn total(self) -> u64 {
        self.fold(0, u64::saturating_add)
    }
}

impl<I: Iterator<Item = u64>> Total for I {}
