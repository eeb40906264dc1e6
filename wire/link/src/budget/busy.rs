//! The union of a device's work, which may arrive in any order.

use wire::DeviceId;
use wire::measure::Span;
use wire::record::{BusyTotal, LongGap, Outline, Subject};

/// Stretches are forgotten once there are this many and they are this old, or whatever their age at the second count.
const KEPT: (usize, u64, usize) = (1 << 16, 5_000_000_000, 1 << 21);

const GAPS_AN_OUTLINE: usize = 3;

/// Unbroken busy time, with the work that begins and ends it.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub span: Span,
    pub first: Subject,
    pub last: Subject,
}

#[derive(Default)]
pub struct Union {
    /// In order. They neither overlap nor touch.
    stretches: Vec<Stretch>,
    /// Earlier time is forgotten, so work there can no longer be counted.
    floor_ns: u64,
    first_ns: Option<u64>,
    total_ns: u64,
    /// The part of the total that earlier series hold.
    pub reported_ns: u64,
}

impl Union {
    pub fn add(&mut self, mut work: Vec<Stretch>) {
        work.iter_mut().for_each(|work| work.span = work.span.clip(Span::new(self.floor_ns, u64::MAX)));
        let Some(first_ns) = work.iter().map(|work| work.span.start).min() else { return };
        self.first_ns = Some(self.first_ns.map_or(first_ns, |known| known.min(first_ns)));
        let touched = self.stretches.split_off(self.stretches.partition_point(|known| known.span.end < first_ns));
        self.total_ns -= duration(&touched, Span::ALL);
        work.extend(touched);
        work.sort_by_key(|work| work.span.start);
        work.dedup_by(|next, kept| {
            let joins = next.span.start <= kept.span.end;
            if joins && next.span.end >= kept.span.end {
                (kept.span.end, kept.last) = (next.span.end, next.last);
            }
            joins
        });
        self.total_ns += duration(&work, Span::ALL);
        self.stretches.extend(work);
        self.forget();
    }

    fn forget(&mut self) {
        let (few, age_ns, most) = KEPT;
        let horizon = self.last_ns().saturating_sub(age_ns);
        let old = self.stretches.partition_point(|stretch| stretch.span.end < horizon);
        let count = self.stretches.len();
        let forgotten = old.min(count.saturating_sub(few)).max(count.saturating_sub(most));
        // In large steps, so that the rest is seldom moved.
        if forgotten > count / 4 {
            self.floor_ns = self.stretches[forgotten - 1].span.end;
            self.stretches.drain(..forgotten);
        }
    }

    fn last_ns(&self) -> u64 {
        self.stretches.last().map_or(0, |last| last.span.end)
    }

    fn touching(&self, span: Span) -> &[Stretch] {
        let rest = &self.stretches[self.stretches.partition_point(|stretch| stretch.span.end <= span.start)..];
        &rest[..rest.partition_point(|stretch| stretch.span.start < span.end)]
    }

    fn busy_in(&self, span: Span) -> u64 {
        duration(self.touching(span), span)
    }

    pub fn total(&self, device: DeviceId, until_ns: u64) -> BusyTotal {
        let busy_ns = self.total_ns - self.busy_in(Span::new(until_ns, u64::MAX)) - self.reported_ns;
        BusyTotal { device, first_ns: self.first_ns.unwrap_or(0), last_ns: self.last_ns(), busy_ns }
    }

    pub fn outline(&self, device: DeviceId, span: Span, bins: usize) -> Option<Outline> {
        let span = Some(span.clip(Span::new(self.floor_ns, u64::MAX))).filter(|span| !span.is_empty())?;
        let bin_ns = span.duration().div_ceil(bins as u64);
        let bin = |index: u64| Span::new(span.start + index * bin_ns, span.start + (index + 1) * bin_ns).clip(span);
        let busy_ns = (0..span.duration().div_ceil(bin_ns)).map(|index| self.busy_in(bin(index))).collect();

        let from = |time: u64| self.stretches.partition_point(|stretch| stretch.span.start < time);
        let pairs = self.stretches[from(span.start).saturating_sub(1)..from(span.end)].windows(2);
        let gap = |pair: &[Stretch]| LongGap {
            start_ns: pair[0].span.end,
            duration_ns: pair[1].span.start - pair[0].span.end,
            before: pair[0].last,
            after: pair[1].first,
        };
        let mut gaps: Vec<LongGap> = pairs.map(gap).collect();
        if gaps.len() > GAPS_AN_OUTLINE {
            gaps.select_nth_unstable_by_key(GAPS_AN_OUTLINE, |gap| std::cmp::Reverse(gap.duration_ns));
            gaps.truncate(GAPS_AN_OUTLINE);
        }
        Some(Outline { device, start_ns: span.start, end_ns: span.end, bin_ns, busy_ns, gaps })
    }
}

fn duration(stretches: &[Stretch], within: Span) -> u64 {
    stretches.iter().map(|stretch| stretch.span.clip(within).duration()).sum()
}
