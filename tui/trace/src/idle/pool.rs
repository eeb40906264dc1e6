//! The longest gaps of all devices and sections together, for a question that wants more than each
//! section keeps.

use std::cmp::Reverse;

use super::gaps::Gap;

/// Keeps the longest of the gaps that it is given.
pub(crate) struct GapPool {
    keep: usize,
    gaps: Vec<Gap>,
    /// The length that a gap needs in order to be kept.
    min_ns: u64,
}

impl GapPool {
    pub fn new(keep: usize) -> Self {
        GapPool {
            keep,
            gaps: Vec::new(),
            min_ns: 0,
        }
    }

    /// Empties `gaps` into the pool, and returns the length that a gap now needs in order to be
    /// kept.
    pub fn take(&mut self, gaps: &mut Vec<Gap>) -> u64 {
        self.gaps.append(gaps);
        if self.gaps.len() >= self.keep.saturating_add(self.keep / 2) {
            self.keep_longest();
        }
        self.min_ns
    }

    /// The gaps that were kept, longest first.
    pub fn finish(mut self) -> Vec<Gap> {
        self.keep_longest();
        self.gaps
    }

    fn keep_longest(&mut self) {
        self.gaps
            .sort_unstable_by_key(|gap| (Reverse(gap.span.duration()), gap.span.start, gap.device));
        // A section that is summed up again gives its gaps again.
        self.gaps.dedup_by_key(|gap| (gap.span, gap.device));
        if self.gaps.len() > self.keep {
            self.gaps.truncate(self.keep);
            self.min_ns = self.gaps.last().map_or(u64::MAX, |gap| gap.span.duration());
        }
    }
}
