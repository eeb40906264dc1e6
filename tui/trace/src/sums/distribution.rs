//! Exact percentiles. GPU timers tick every 32 ns, so few durations are distinct and each is kept
//! with its count.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use wire::measure::Tally;

use super::packed::{read, write};

/// The low bits of a packed distribution's first number, which say what follows. The rest of it
/// counts the runs.
mod form {
    pub const BITS: u32 = 2;
    /// Only durations, each of which occurred once.
    pub const DURATIONS: usize = 0;
    /// Durations with their counts.
    pub const RUNS: usize = 1;
    /// Durations with their counts, and then a tally and flags that do not follow from them.
    pub const WHOLE: usize = 2;
}

/// A duration, and how often it occurred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DurationCount {
    pub duration_ns: u64,
    pub count: u64,
}

/// Which durations a distribution holds. Where two that differ in this are merged, the percentiles
/// and extremes are those of the greater.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Quality {
    Empty,
    Disturbed,
    Undisturbed,
}

/// How often each duration occurred among some events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Distribution {
    /// Each duration with its count, in order.
    runs: Vec<DurationCount>,
    /// How many at the end of `runs` are not in order yet. It is 0 outside this crate.
    unsorted_runs: usize,
    /// The durations that are not in `runs` yet. It is empty outside this crate.
    fresh: Vec<u64>,
    tally: Tally,
    /// Whether the tally counts durations that are not known one by one.
    is_partial: bool,
    /// Whether `runs` holds launches that were held up for their counters. Those always add to the
    /// count and the total, but are in `runs` and the extremes only while there are no others.
    is_disturbed: bool,
}

impl FromIterator<u64> for Distribution {
    fn from_iter<I: IntoIterator<Item = u64>>(durations: I) -> Self {
        let mut distribution = Distribution {
            fresh: durations.into_iter().collect(),
            ..Self::default()
        };
        distribution.seal();
        distribution
    }
}

impl Distribution {
    /// Adds one duration. It counts once the distribution is sealed.
    #[inline]
    pub(crate) fn add(&mut self, duration: u64) {
        self.fresh.push(duration);
    }

    /// Adds the duration of a launch that was held up for its counters.
    pub(crate) fn add_disturbed(&mut self, duration: u64) {
        self.merge(&Distribution {
            is_disturbed: true,
            ..Distribution::from_iter([duration])
        });
    }

    /// Sorts in all that has been added, so that it can be read.
    pub(crate) fn seal(&mut self) {
        if self.fresh.is_empty() {
            self.sort_runs();
            return;
        }
        let mut fresh = std::mem::take(&mut self.fresh);
        fresh.sort_unstable();
        let mut sorted = Distribution::default();
        for run in fresh.chunk_by(|a, b| a == b) {
            sorted.push_run(run[0], run.len() as u64);
        }
        if self.count() == 0 && !self.is_partial {
            *self = sorted;
        } else {
            self.merge(&sorted);
        }
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.runs.shrink_to_fit();
    }

    /// Adds a duration that is longer than all before.
    #[inline]
    fn push_run(&mut self, duration: u64, count: u64) {
        let total_ns = duration.saturating_mul(count);
        self.tally.merge(&Tally {
            count,
            total_ns,
            min_ns: duration,
            max_ns: duration,
        });
        self.runs.push(DurationCount {
            duration_ns: duration,
            count,
        });
    }

    /// Counts durations that came only as a total. After that there are no percentiles.
    pub(crate) fn add_unranked(&mut self, tally: &Tally) {
        self.merge(&Distribution {
            tally: *tally,
            is_partial: true,
            ..Self::default()
        });
    }

    /// Adds the durations of another distribution.
    pub fn merge(&mut self, other: &Distribution) {
        self.merge_unsorted(other);
        self.sort_runs();
    }

    /// Like [`merge`](Self::merge), but puts off sorting, which would make adding many small ones
    /// quadratic. Call [`seal`](Self::seal) after the last.
    pub(crate) fn merge_unsorted(&mut self, other: &Distribution) {
        self.is_partial |= other.is_partial;
        let mut tally = self.tally;
        tally.merge(&other.tally);
        match self.quality().cmp(&other.quality()) {
            Ordering::Greater => {
                self.tally = Tally {
                    min_ns: self.tally.min_ns,
                    max_ns: self.tally.max_ns,
                    ..tally
                };
            }
            Ordering::Less => {
                self.tally = Tally {
                    min_ns: other.tally.min_ns,
                    max_ns: other.tally.max_ns,
                    ..tally
                };
                self.runs.clone_from(&other.runs);
                self.unsorted_runs = 0;
                self.is_disturbed = other.is_disturbed;
            }
            Ordering::Equal => {
                self.tally = tally;
                self.append_runs(other);
            }
        }
    }

    /// Appends the runs of `other`. They are sorted in once about half of all are out of order.
    fn append_runs(&mut self, other: &Distribution) {
        self.runs.extend_from_slice(&other.runs);
        self.unsorted_runs += other.runs.len();
        if self.unsorted_runs > self.runs.len() / 2 + 16 {
            self.sort_runs();
        }
    }

    fn sort_runs(&mut self) {
        if std::mem::take(&mut self.unsorted_runs) == 0 {
            return;
        }
        // The sort finds the ordered parts and merges them.
        self.runs.sort_by_key(|run| run.duration_ns);
        self.runs.dedup_by(|next, kept| {
            let is_same = next.duration_ns == kept.duration_ns;
            if is_same {
                kept.count += next.count;
            }
            is_same
        });
    }

    /// The distribution of a single duration.
    pub(crate) fn of_one(duration: u64) -> Self {
        let mut distribution = Distribution {
            runs: Vec::with_capacity(1),
            ..Self::default()
        };
        distribution.push_run(duration, 1);
        distribution
    }

    /// The duration from which [`of_one`](Self::of_one) would make this distribution, if there is
    /// one.
    pub(crate) fn only(&self) -> Option<u64> {
        let is_single = self.count() == 1 && !self.is_partial && !self.is_disturbed;
        if is_single {
            Some(self.tally.max_ns)
        } else {
            None
        }
    }

    /// Appends the sealed distribution to `out`.
    pub(crate) fn pack(&self, out: &mut Vec<u8>) {
        let form = if self.is_partial || self.is_disturbed || self.ranked() != self.count() {
            form::WHOLE
        } else if self.count() == self.runs.len() as u64 {
            form::DURATIONS
        } else {
            form::RUNS
        };
        write(out, &(self.runs.len() << form::BITS | form));
        let mut previous = 0;
        for &DurationCount {
            duration_ns: duration,
            count,
        } in &self.runs
        {
            write(out, &(duration - previous));
            if form != form::DURATIONS {
                write(out, &count);
            }
            previous = duration;
        }
        if form == form::WHOLE {
            write(out, &(self.is_partial, self.is_disturbed));
            write(
                out,
                &[
                    self.tally.count,
                    self.tally.total_ns,
                    self.tally.min_ns,
                    self.tally.max_ns,
                ],
            );
        }
    }

    /// Takes what [`pack`](Self::pack) wrote off the front of `bytes`.
    pub(crate) fn unpack(bytes: &mut &[u8]) -> Self {
        let header: usize = read(bytes);
        let form = header % (1 << form::BITS);
        let mut distribution = Distribution {
            runs: Vec::with_capacity(header >> form::BITS),
            ..Self::default()
        };
        let mut duration = 0;
        for _ in 0..header >> form::BITS {
            duration += read::<u64>(bytes);
            distribution.push_run(
                duration,
                if form == form::DURATIONS {
                    1
                } else {
                    read(bytes)
                },
            );
        }
        if form == form::WHOLE {
            distribution.is_partial = read(bytes);
            distribution.is_disturbed = read(bytes);
            let [count, total_ns, min_ns, max_ns] = read(bytes);
            distribution.tally = Tally {
                count,
                total_ns,
                min_ns,
                max_ns,
            };
        }
        distribution
    }

    /// Which durations this distribution holds.
    fn quality(&self) -> Quality {
        if self.count() == 0 {
            Quality::Empty
        } else if self.is_disturbed {
            Quality::Disturbed
        } else {
            Quality::Undisturbed
        }
    }

    /// How many durations `runs` holds.
    fn ranked(&self) -> u64 {
        self.runs.iter().map(|run| run.count).sum()
    }

    /// The count, the total and the extremes.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn count(&self) -> u64 {
        self.tally.count
    }

    pub fn total_ns(&self) -> u64 {
        self.tally.total_ns
    }

    /// Each distinct duration with its count, shortest first.
    pub fn runs(&self) -> &[DurationCount] {
        if self.is_partial { &[] } else { &self.runs }
    }

    /// The duration at this position in the sorted list of all, counted from 0.
    fn at_rank(&self, rank: u64) -> Option<u64> {
        let mut passed = 0;
        for run in self.runs() {
            passed += run.count;
            if passed > rank {
                return Some(run.duration_ns);
            }
        }
        None
    }

    /// The middle duration. For an even count it is the mean of the middle two, rounded down.
    pub fn median(&self) -> Option<u64> {
        loops::median_by_rank(self.ranked(), |rank| self.at_rank(rank))
    }

    /// The shortest duration that at least this share of all do not exceed.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        self.at_rank((self.ranked() * percent).div_ceil(100).saturating_sub(1))
    }

    /// How many durations are longer than `duration`.
    pub fn count_over(&self, duration: u64) -> u64 {
        self.runs
            .iter()
            .rev()
            .take_while(|run| run.duration_ns > duration)
            .map(|run| run.count)
            .sum()
    }
}
