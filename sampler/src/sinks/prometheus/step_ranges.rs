//! The NVTX ranges that may be a program's steps. Their texts are never exported.

use std::hash::BuildHasher;

use loops::{Act, MAX_VARIANTS, NameId, RangeSums, StepRanges, WindowSums};
use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::measure::{Span, Total};
use wire::{Batch, Event, Kind, ThreadId};

/// With this many families of texts, all are forgotten. Those in use come back at once.
const MAX_FAMILIES: usize = 4096;

const MAX_TEXT_BYTES: usize = 256;

/// The hashes of a range's text. Ranges sort by them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TextKey {
    /// The hash of the text without its numbers.
    family: u64,
    whole: u64,
}

/// A range that has ended.
#[derive(Clone, Copy)]
pub struct Range {
    pub span: Span,
    text: TextKey,
    /// The thread, unless the range need not nest.
    thread: Option<ThreadId>,
}

/// The text of each family of ranges.
#[derive(Default)]
pub struct RangeTexts(FxHashMap<u64, String>);

impl RangeTexts {
    /// The ranges of a batch that could be steps.
    pub fn ranges_in(&mut self, batch: &Batch) -> Vec<Range> {
        let mut keys = Vec::new();
        for label in &batch.labels {
            let text = wire::limits::clip_to(&label.text, MAX_TEXT_BYTES);
            keys.push((!StepRanges::is_call(text)).then(|| self.key_of(&label.domain, text)));
        }

        let mut ranges = Vec::new();
        for event in batch
            .events
            .iter()
            .filter(|event| event.kind == Kind::Range)
        {
            if let Some(&Some(text)) = keys.get(event.op as usize) {
                ranges.push(Range {
                    span: Span::new(event.start, event.end),
                    text,
                    thread: (event.value != Event::UNNESTED).then_some(event.thread()),
                });
            }
        }
        ranges
    }

    fn key_of(&mut self, domain: &str, text: &str) -> TextKey {
        if self.0.len() >= MAX_FAMILIES {
            self.0.clear();
        }
        let pattern = loops::without_numbers(text);
        let key = TextKey {
            family: FxBuildHasher.hash_one((domain, &pattern)),
            whole: FxBuildHasher.hash_one(text),
        };
        self.0.insert(key.family, pattern);
        key
    }
}

/// The ranges of a window, by name.
pub struct WindowRanges<'a> {
    /// The instances of each name, by the name's number.
    names: Vec<&'a [Range]>,
    pub choice: StepRanges,
}

impl<'a> WindowRanges<'a> {
    /// Sorts and sums up the `ranges` of the window whose `acts` these are, in order.
    pub fn new(
        ranges: &'a mut [Range],
        acts: &[Act],
        interruptions: &[Span],
        texts: &RangeTexts,
    ) -> Self {
        let launched = Launched::new(acts);
        let mut choice = StepRanges::new(launched.window_sums(interruptions));
        let names = by_name(ranges);
        for (number, instances) in (0..).zip(&names) {
            if instances.len() < 2 || lie_in_each_other(instances) {
                continue;
            }
            let in_order: Vec<Span> = instances.iter().map(|range| range.span).collect();
            let spans = in_order.iter().copied();
            let mut durations: Vec<u64> = spans.clone().map(Span::duration).collect();
            let text = texts.0.get(&instances[0].text.family);
            choice.add(&RangeSums {
                name: NameId(number),
                text: text.map_or("", String::as_str),
                count: instances.len() as u64,
                total_ns: durations.iter().copied().total(),
                median_ns: median(&mut durations),
                gpu_ns: spans.clone().map(|span| launched.gpu_ns_in(span)).total(),
                last_end: spans.map(|span| span.end).max().unwrap_or(0),
                earliest: &in_order,
            });
        }
        WindowRanges { names, choice }
    }

    pub fn spans_of(&self, name: NameId) -> Vec<Span> {
        let instances = self.names[name.0 as usize].iter();
        instances.map(|range| range.span).collect()
    }
}

fn median(durations: &mut [u64]) -> u64 {
    durations.sort_unstable();
    let at_rank = |rank| durations.get(rank as usize).copied();
    loops::median_by_rank(durations.len() as u64, at_rank).unwrap_or(0)
}

/// Divides ranges by name. Texts that differ only in numbers are one name if no number recurs, or if
/// there are very many.
fn by_name(ranges: &mut [Range]) -> Vec<&[Range]> {
    ranges.sort_unstable_by_key(|range| (range.text, range.span.start));
    let mut names = Vec::new();
    for family in ranges.chunk_by(|a, b| a.text.family == b.text.family) {
        let texts = family.chunk_by(|a, b| a.text == b.text);
        let count = texts.clone().count();
        if count == family.len() || count >= MAX_VARIANTS {
            names.push(family);
        } else {
            names.extend(texts);
        }
    }
    names
}

/// Whether a thread opens the range within itself.
fn lie_in_each_other(instances: &[Range]) -> bool {
    instances.windows(2).any(|pair| {
        let outer = &pair[0];
        let inner = &pair[1];
        let is_inside = !inner.span.is_empty() && inner.span.clip(outer.span) == inner.span;
        is_inside && inner.thread.is_some() && inner.thread == outer.thread
    })
}

/// How much GPU time was launched up to each act.
struct Launched<'a> {
    acts: &'a [Act],
    /// For each act, the time of all before it. The last is that of all.
    earlier_ns: Vec<u64>,
}

impl<'a> Launched<'a> {
    fn new(acts: &'a [Act]) -> Self {
        let mut sum_ns = 0u64;
        let mut earlier_ns = vec![0];
        for act in acts {
            sum_ns = sum_ns.saturating_add(act.work.duration());
            earlier_ns.push(sum_ns);
        }
        Launched { acts, earlier_ns }
    }

    fn gpu_ns_in(&self, span: Span) -> u64 {
        let before = |time| self.earlier_ns[self.acts.partition_point(|act| act.time < time)];
        before(span.end) - before(span.start)
    }

    fn window_sums(&self, interruptions: &[Span]) -> WindowSums {
        let start = self.acts.first().map_or(0, |act| act.time);
        let end = self.acts.last().map_or(0, |act| act.work.end);
        WindowSums {
            gpu_ns: self.gpu_ns_in(Span::ALL),
            recorded_ns: Span::new(start, end).duration_outside(interruptions),
            has_launches: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(name: u64, span: Span) -> Range {
        Range {
            span,
            text: TextKey {
                family: name,
                whole: name,
            },
            thread: Some(ThreadId(1)),
        }
    }

    #[test]
    fn the_enclosing_range_is_the_step_although_the_inner_one_has_the_higher_median() {
        let mut ranges = Vec::new();
        let mut outer_spans = Vec::new();
        for turn in 0..63 {
            let start = turn * 3000;
            // The slower runs of the warm-up lie outside the outer range.
            if turn < 3 {
                ranges.push(range(1, Span::new(start, start + 2000)));
                continue;
            }
            let outer = Span::new(start, start + 1000 + 3 * turn);
            ranges.push(range(1, Span::new(outer.start + 1, outer.end)));
            ranges.push(range(2, outer));
            outer_spans.push(outer);
        }
        let window = WindowRanges::new(&mut ranges, &[], &[], &RangeTexts::default());
        let step = window.choice.of_long_window().unwrap();
        assert_eq!(window.spans_of(step), outer_spans);
    }
}
