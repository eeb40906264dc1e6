//! One device's outlines, with running sums so that any span's busy time takes two searches.

use std::sync::Arc;

use wire::measure::{Span, Total};
use wire::record::{LongGap, Outline};

/// A device's outlines, in order.
#[derive(Clone, Default)]
pub(crate) struct Outlines(Vec<SummedOutline>);

/// An outline, with the busy time of all before it.
#[derive(Clone)]
struct SummedOutline {
    busy_before_ns: u64,
    outline: Arc<Outline>,
}

impl SummedOutline {
    /// The busy time up to `time`, taking each bin's as evenly spread.
    fn busy_until(&self, time: u64) -> u64 {
        let mut busy_ns = self.busy_before_ns;
        for (index, &bin_busy_ns) in (0..).zip(&self.outline.busy_ns) {
            let bin = bin_span(&self.outline, index);
            let passed_ns = bin.clip(Span::new(0, time)).duration();
            let share_ns =
                u128::from(bin_busy_ns) * u128::from(passed_ns) / u128::from(bin.duration());
            busy_ns = busy_ns.saturating_add(share_ns as u64);
        }
        busy_ns
    }
}

/// What outlines say about a span.
pub(crate) struct OutlinedBusy {
    pub busy_ns: u64,
    /// The width of the first bin in the span.
    pub bin_ns: u64,
}

impl Outlines {
    /// Adds an outline, unless it is out of order or says what cannot be.
    pub fn push(&mut self, outline: Outline) {
        let last = self.0.last();
        let follows = last.is_none_or(|last| outline.start_ns >= last.outline.end_ns);
        if follows && is_sound(&outline) {
            let busy_before_ns =
                last.map_or(0, |last| last.busy_before_ns + total_busy_ns(&last.outline));
            self.0.push(SummedOutline {
                busy_before_ns,
                outline: Arc::new(outline),
            });
        }
    }

    /// The same outlines, later by `by_ns`.
    pub fn moved(&self, by_ns: u64) -> Outlines {
        let mut moved = self.clone();
        for summed in &mut moved.0 {
            let outline = Arc::make_mut(&mut summed.outline);
            outline.start_ns += by_ns;
            outline.end_ns += by_ns;
            for gap in &mut outline.gaps {
                gap.start_ns += by_ns;
            }
        }
        moved
    }

    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|summed| summed.outline.end_ns > time);
    }

    fn overlapping(&self, span: Span) -> &[SummedOutline] {
        let rest = &self.0[self
            .0
            .partition_point(|summed| summed.outline.end_ns <= span.start)..];
        &rest[..rest.partition_point(|summed| summed.outline.start_ns < span.end)]
    }

    /// The outlines that overlap `span`, in order.
    pub fn within(&self, span: Span) -> impl Iterator<Item = &Outline> {
        self.overlapping(span).iter().map(|summed| &*summed.outline)
    }

    /// The busy time in `span`, or `None` if no outline overlaps it.
    pub fn busy_in(&self, span: Span) -> Option<OutlinedBusy> {
        let overlapping = self.overlapping(span);
        let first = overlapping.first()?;
        let last = overlapping.last()?;
        Some(OutlinedBusy {
            busy_ns: last.busy_until(span.end) - first.busy_until(span.start),
            bin_ns: first.outline.bin_ns,
        })
    }

    /// The long gaps that end in an outline that overlaps `span`.
    pub fn gaps(&self, span: Span) -> impl Iterator<Item = &LongGap> {
        self.within(span).flat_map(|outline| &outline.gaps)
    }
}

/// Whether an outline's bins fill its span, and none is busy for longer than it is wide.
fn is_sound(outline: &Outline) -> bool {
    let length = outline.end_ns.saturating_sub(outline.start_ns);
    length > 0
        && outline.bin_ns > 0
        && length.div_ceil(outline.bin_ns) == outline.busy_ns.len() as u64
        && (0..)
            .zip(&outline.busy_ns)
            .all(|(index, &ns)| ns <= bin_span(outline, index).duration())
}

fn bin_span(outline: &Outline, index: u64) -> Span {
    let start = outline.start_ns + index * outline.bin_ns;
    Span::new(
        start,
        start.saturating_add(outline.bin_ns).min(outline.end_ns),
    )
}

fn total_busy_ns(outline: &Outline) -> u64 {
    outline.busy_ns.iter().copied().total()
}
