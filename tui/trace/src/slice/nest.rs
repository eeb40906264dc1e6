//! Which ranges are open at any moment.

use std::collections::BTreeMap;
use std::ops::Range;

use wire::measure::Span;
use wire::{ProcessId, ThreadId};

use super::ThreadSlice;
use crate::{Item, NameId};

/// Time, cut into segments at every start and end of some ranges. Segment `i` ends at cut `i`.
pub(crate) struct Nest {
    cuts: Vec<u64>,
    /// For each segment, the name of the open range that began last.
    innermost: Vec<Option<NameId>>,
    /// The index of each range in the slice, and the segments that it covers.
    pub members: Vec<(usize, Range<usize>)>,
}

impl Default for Nest {
    fn default() -> Self {
        Nest { cuts: Vec::new(), innermost: vec![None], members: Vec::new() }
    }
}

impl Nest {
    /// `members` are in order of start.
    fn new(ranges: &[Item], members: &[usize]) -> Self {
        let mut cuts: Vec<u64> =
            members.iter().flat_map(|&at| [ranges[at].event.start, ranges[at].event.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut nest = Nest { innermost: vec![None; cuts.len() + 1], cuts, members: Vec::new() };
        let mut hint = 0;
        for &member in members {
            let range = &ranges[member];
            let first = nest.segment(range.event.start, &mut hint);
            let segments = first..nest.segment(range.event.end, &mut hint);
            nest.members.push((member, segments));
        }
        let (mut coming, mut open) = (nest.members.iter().peekable(), Vec::new());
        for (segment, innermost) in nest.innermost.iter_mut().enumerate() {
            open.extend(std::iter::from_fn(|| coming.next_if(|(_, segments)| segments.start <= segment)));
            while open.pop_if(|(_, segments)| segments.end <= segment).is_some() {}
            *innermost = open.last().map(|(member, _)| ranges[*member].name);
        }
        nest
    }

    pub fn segments(&self) -> usize {
        self.innermost.len()
    }

    #[inline]
    pub fn span_of(&self, segment: usize) -> Span {
        let start = segment.checked_sub(1).map_or(0, |before| self.cuts[before]);
        Span::new(start, self.cuts.get(segment).copied().unwrap_or(u64::MAX))
    }

    /// The segment that holds `time`. `hint` is the last answer, which is usually still right.
    #[inline]
    pub fn segment(&self, time: u64, hint: &mut usize) -> usize {
        if *hint >= self.segments() || !self.span_of(*hint).contains(time) {
            *hint = self.cuts.partition_point(|&cut| cut <= time);
        }
        *hint
    }

    #[inline]
    pub fn innermost(&self, segment: usize) -> Option<NameId> {
        self.innermost[segment]
    }
}

/// Fills in each thread's nest, and returns each process's.
pub(super) fn nest_all(
    ranges: &[Item],
    threads: &mut BTreeMap<(ProcessId, ThreadId), ThreadSlice>,
) -> BTreeMap<ProcessId, Nest> {
    let mut by_thread = BTreeMap::<(ProcessId, ThreadId), Vec<usize>>::new();
    let mut by_process = BTreeMap::<ProcessId, Vec<usize>>::new();
    for (index, range) in ranges.iter().enumerate() {
        by_thread.entry((range.process, range.event.thread())).or_default().push(index);
        by_process.entry(range.process).or_default().push(index);
    }
    for (key, members) in by_thread {
        threads.entry(key).or_default().nest = Nest::new(ranges, &members);
    }
    by_process.into_iter().map(|(process, members)| (process, Nest::new(ranges, &members))).collect()
}
