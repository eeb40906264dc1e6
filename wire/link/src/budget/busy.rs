//! The union of a device's work, which may arrive in any order.

use std::cmp::Reverse;

use wire::DeviceId;
use wire::measure::Span;
use wire::record::{BusyTotal, LongGap, Outline, Subject};

/// This many intervals are kept however old they are.
const MIN_KEPT_INTERVALS: usize = 1 << 16;

/// Further intervals are kept until they are this old.
const MAX_AGE_NS: u64 = 5_000_000_000;

/// Intervals beyond this many are forgotten however new they are.
const MAX_KEPT_INTERVALS: usize = 1 << 21;

const GAPS_PER_OUTLINE: usize = 3;

/// Unbroken busy time, with the work that begins and ends it.
#[derive(Clone, Copy)]
pub struct BusyInterval {
    pub span: Span,
    pub first: Subject,
    pub last: Subject,
}

/// The time in which one device was busy.
#[derive(Default)]
pub struct BusyTime {
    /// The recent intervals in order. They neither overlap nor touch.
    intervals: Vec<BusyInterval>,
    /// The time before which intervals are forgotten, so that work there can no longer be counted.
    floor_ns: u64,
    first_ns: Option<u64>,
    total_ns: u64,
    /// The part of the total that earlier series of tables hold.
    reported_ns: u64,
}

impl BusyTime {
    pub fn add(&mut self, mut work: Vec<BusyInterval>) {
        for interval in &mut work {
            interval.span = interval.span.clip(self.remembered());
        }
        let Some(first_ns) = work.iter().map(|interval| interval.span.start).min() else {
            return;
        };
        self.first_ns = Some(self.first_ns.map_or(first_ns, |known| known.min(first_ns)));

        // The intervals that the new work may touch are taken out and merged with it.
        let untouched = self
            .intervals
            .partition_point(|known| known.span.end < first_ns);
        let touched = self.intervals.split_off(untouched);
        self.total_ns -= duration(&touched, Span::ALL);
        work.extend(touched);
        merge(&mut work);

        self.total_ns += duration(&work, Span::ALL);
        self.intervals.extend(work);
        self.forget_oldest();
    }

    fn remembered(&self) -> Span {
        Span::new(self.floor_ns, u64::MAX)
    }

    fn forget_oldest(&mut self) {
        let count = self.intervals.len();
        let horizon_ns = self.last_ns().saturating_sub(MAX_AGE_NS);
        let old = self
            .intervals
            .partition_point(|interval| interval.span.end < horizon_ns);
        let may_go = count.saturating_sub(MIN_KEPT_INTERVALS);
        let must_go = count.saturating_sub(MAX_KEPT_INTERVALS);
        let forgotten = old.min(may_go).max(must_go);

        // Many go at a time, so that the rest is seldom moved.
        if forgotten > count / 4 {
            self.floor_ns = self.intervals[forgotten - 1].span.end;
            self.intervals.drain(..forgotten);
        }
    }

    fn last_ns(&self) -> u64 {
        self.intervals.last().map_or(0, |last| last.span.end)
    }

    fn count_starting_before(&self, time_ns: u64) -> usize {
        self.intervals
            .partition_point(|interval| interval.span.start < time_ns)
    }

    fn busy_in(&self, span: Span) -> u64 {
        let first = self
            .intervals
            .partition_point(|interval| interval.span.end <= span.start);
        let end = self.count_starting_before(span.end).max(first);
        duration(&self.intervals[first..end], span)
    }

    fn busy_before(&self, until_ns: u64) -> u64 {
        self.total_ns - self.busy_in(Span::new(until_ns, u64::MAX))
    }

    /// The device's entry in a table of the current series that ends at `until_ns`.
    pub fn total(&self, device: DeviceId, until_ns: u64) -> BusyTotal {
        let busy_ns = self.busy_before(until_ns) - self.reported_ns;
        BusyTotal {
            device,
            first_ns: self.first_ns.unwrap_or(0),
            last_ns: self.last_ns(),
            busy_ns,
        }
    }

    /// Leaves the time before `until_ns` out of later totals.
    pub fn end_series(&mut self, until_ns: u64) {
        self.reported_ns = self.busy_before(until_ns);
    }

    /// The outline of `span` in at most `bins` bins, unless all of it is forgotten.
    pub fn outline(&self, device: DeviceId, span: Span, bins: usize) -> Option<Outline> {
        let span = span.clip(self.remembered());
        if span.is_empty() {
            return None;
        }

        let bin_ns = span.duration().div_ceil(bins as u64);
        let mut busy_ns = Vec::new();
        for index in 0..span.duration().div_ceil(bin_ns) {
            let start = span.start + index * bin_ns;
            busy_ns.push(self.busy_in(Span::new(start, start + bin_ns).clip(span)));
        }
        Some(Outline {
            device,
            start_ns: span.start,
            end_ns: span.end,
            bin_ns,
            busy_ns,
            gaps: self.longest_gaps(span),
        })
    }

    /// The longest gaps that end in `span`.
    fn longest_gaps(&self, span: Span) -> Vec<LongGap> {
        let first = self.count_starting_before(span.start).saturating_sub(1);
        let end = self.count_starting_before(span.end);
        let pairs = self.intervals[first..end].windows(2);
        let mut gaps: Vec<LongGap> = pairs.map(|pair| gap_between(&pair[0], &pair[1])).collect();
        if gaps.len() > GAPS_PER_OUTLINE {
            gaps.select_nth_unstable_by_key(GAPS_PER_OUTLINE, |gap| Reverse(gap.duration_ns));
            gaps.truncate(GAPS_PER_OUTLINE);
        }
        gaps
    }
}

/// Sorts intervals, and joins those that overlap or touch.
fn merge(intervals: &mut Vec<BusyInterval>) {
    intervals.sort_by_key(|interval| interval.span.start);
    intervals.dedup_by(|next, kept| {
        let joins = next.span.start <= kept.span.end;
        if joins && next.span.end >= kept.span.end {
            kept.span.end = next.span.end;
            kept.last = next.last;
        }
        joins
    });
}

fn gap_between(before: &BusyInterval, after: &BusyInterval) -> LongGap {
    LongGap {
        start_ns: before.span.end,
        duration_ns: after.span.start - before.span.end,
        before: before.last,
        after: after.first,
    }
}

fn duration(intervals: &[BusyInterval], within: Span) -> u64 {
    intervals
        .iter()
        .map(|interval| interval.span.clip(within).duration())
        .sum()
}
