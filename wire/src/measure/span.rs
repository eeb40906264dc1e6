//! Stretches of time.

use serde::{Deserialize, Serialize};

/// The time from `start` up to but not including `end`, in ns since the recording's start.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub const ALL: Span = Span::new(0, u64::MAX);

    #[inline]
    pub const fn new(start: u64, end: u64) -> Self {
        Span { start, end }
    }

    #[inline]
    pub const fn duration(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub const fn middle(self) -> u64 {
        self.start + self.duration() / 2
    }

    #[inline]
    pub const fn contains(self, time: u64) -> bool {
        self.start <= time && time < self.end
    }

    /// Whether an event with these times has a moment in `window`. One without duration has its
    /// start.
    #[inline]
    pub const fn falls_in(self, window: Span) -> bool {
        self.start < window.end && (self.end > window.start || self.start >= window.start)
    }

    /// The part inside `other`, which is empty if there is none.
    #[inline]
    pub fn clip(self, other: Span) -> Span {
        let start = self.start.max(other.start);
        Span::new(start, self.end.min(other.end).max(start))
    }

    /// The shortest span that holds both.
    #[inline]
    pub fn hull(self, other: Span) -> Span {
        Span::new(self.start.min(other.start), self.end.max(other.end))
    }

    /// The span with `margin` added at both ends.
    pub const fn widen(self, margin: u64) -> Span {
        Span::new(
            self.start.saturating_sub(margin),
            self.end.saturating_add(margin),
        )
    }

    /// The same time as sorted spans that neither overlap nor touch.
    pub fn union(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        spans
    }

    /// Whether any of the span lies in a [`union`](Self::union).
    #[inline]
    pub fn meets(self, union: &[Span]) -> bool {
        let Some(first) = union.first() else {
            return false;
        };
        let last = union[union.len() - 1];
        let is_near = first.start < self.end && self.start < last.end;
        is_near && union[union.partition_point(|cut| cut.end <= self.start)].start < self.end
    }

    /// The time of the span that lies outside a [`union`](Self::union).
    pub fn duration_outside(self, union: &[Span]) -> u64 {
        let mut outside_ns = 0;
        self.split(union, |part, is_inside| {
            if !is_inside {
                outside_ns += part.duration();
            }
        });
        outside_ns
    }

    /// Cuts the span along a [`union`](Self::union), and gives each part in order with whether it
    /// lies inside.
    #[inline]
    pub fn split(self, union: &[Span], mut each: impl FnMut(Span, bool)) {
        let mut rest = self;
        for &cut in &union[union.partition_point(|cut| cut.end <= self.start)..] {
            let inside = rest.clip(cut);
            if inside.is_empty() {
                break;
            }
            if rest.start < inside.start {
                each(Span::new(rest.start, inside.start), false);
            }
            each(inside, true);
            rest.start = inside.end;
        }
        if !rest.is_empty() {
            each(rest, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_split_along_a_union() {
        let union = Span::union(
            [(8, 12), (0, 3), (5, 6), (2, 4), (6, 7), (9, 9)].map(|(a, b)| Span::new(a, b)),
        );
        let mut parts = Vec::new();
        Span::new(1, 10).split(&union, |part, inside| {
            parts.push((part.start, part.end, inside))
        });
        assert_eq!(
            parts,
            [
                (1, 4, true),
                (4, 5, false),
                (5, 7, true),
                (7, 8, false),
                (8, 10, true)
            ]
        );
    }
}
