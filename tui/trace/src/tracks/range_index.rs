//! Finds the ranges that are open at any moment, and charges GPU time to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wire::ProcessId;
use wire::measure::Span;

use crate::ids::{NameId, ThreadKey};
use crate::item::{Item, Launch};
use crate::small_map::{LaneKey, SmallMap};

/// Time, cut into segments at every start and end of some ranges. Segment `i` ends at cut `i`.
pub(crate) struct RangeIndex {
    cuts: Vec<u64>,
    /// For each segment, the name of the open range that began last.
    innermost: Vec<Option<NameId>>,
    members: Vec<Member>,
}

/// A range in an index.
struct Member {
    /// The range's position among those of the slice.
    position: usize,
    /// The segments that the range covers.
    segments: Range<usize>,
}

impl RangeIndex {
    /// The index of the ranges at `positions`, which are in order of start.
    fn new(ranges: &[Item], positions: &[usize]) -> Self {
        let spans = positions.iter().map(|&position| ranges[position].span());
        let mut cuts: Vec<u64> = spans.flat_map(|span| [span.start, span.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();

        let mut index = RangeIndex {
            innermost: vec![None; cuts.len() + 1],
            cuts,
            members: Vec::new(),
        };
        let mut hint = 0;
        for &position in positions {
            let span = ranges[position].span();
            let first = index.segment_near(span.start, hint);
            let end = index.segment_near(span.end, first);
            index.members.push(Member {
                position,
                segments: first..end,
            });
            hint = end;
        }
        index.find_innermost(ranges);
        index
    }

    fn find_innermost(&mut self, ranges: &[Item]) {
        let mut coming = self.members.iter().peekable();
        let mut open = Vec::new();
        for (segment, innermost) in self.innermost.iter_mut().enumerate() {
            while let Some(member) = coming.next_if(|member| member.segments.start <= segment) {
                open.push(member);
            }
            while open
                .pop_if(|member| member.segments.end <= segment)
                .is_some()
            {}
            *innermost = open.last().map(|member| ranges[member.position].name);
        }
    }

    /// The time of a segment.
    #[inline]
    pub fn span_of(&self, segment: usize) -> Span {
        let start = segment.checked_sub(1).map_or(0, |before| self.cuts[before]);
        Span::new(start, self.cuts.get(segment).copied().unwrap_or(u64::MAX))
    }

    /// The segment that holds `time`. `hint` is a segment that is likely to.
    #[inline]
    pub fn segment_near(&self, time: u64, hint: usize) -> usize {
        if self.span_of(hint).contains(time) {
            hint
        } else {
            self.cuts.partition_point(|&cut| cut <= time)
        }
    }

    /// The name of the innermost range that is open in a segment.
    #[inline]
    pub fn innermost(&self, segment: usize) -> Option<NameId> {
        self.innermost[segment]
    }
}

/// The indices of a slice's ranges.
#[derive(Default)]
pub(crate) struct RangeIndices {
    pub threads: BTreeMap<ThreadKey, RangeIndex>,
    /// The ranges of all of a process's threads together, other than `backward_threads`.
    pub processes: BTreeMap<ProcessId, RangeIndex>,
    /// The threads that run backward passes for the others.
    backward_threads: BTreeSet<ThreadKey>,
}

impl RangeIndices {
    /// The indices of `ranges`, which are in order.
    pub fn new(ranges: &[Item], backward_threads: BTreeSet<ThreadKey>) -> Self {
        let mut by_thread = BTreeMap::<ThreadKey, Vec<usize>>::new();
        let mut by_process = BTreeMap::<ProcessId, Vec<usize>>::new();
        for (position, range) in ranges.iter().enumerate() {
            by_thread.entry(range.thread()).or_default().push(position);
            if !backward_threads.contains(&range.thread()) {
                by_process.entry(range.process).or_default().push(position);
            }
        }
        RangeIndices {
            threads: index_each(ranges, by_thread),
            processes: index_each(ranges, by_process),
            backward_threads,
        }
    }
}

fn index_each<K: Ord>(ranges: &[Item], groups: BTreeMap<K, Vec<usize>>) -> BTreeMap<K, RangeIndex> {
    groups
        .into_iter()
        .map(|(key, positions)| (key, RangeIndex::new(ranges, &positions)))
        .collect()
}

/// The GPU time that was launched in each segment of an index.
struct Account<'a> {
    index: &'a RangeIndex,
    ns: Vec<u64>,
    last_segment: usize,
}

impl<'a> Account<'a> {
    fn new(index: &'a RangeIndex) -> Self {
        Account {
            index,
            ns: vec![0; index.innermost.len()],
            last_segment: 0,
        }
    }

    #[inline]
    fn charge(&mut self, time: u64, ns: u64) -> Option<NameId> {
        let segment = self.index.segment_near(time, self.last_segment);
        self.last_segment = segment;
        self.ns[segment] = self.ns[segment].saturating_add(ns);
        self.index.innermost(segment)
    }

    fn settle(mut self, each: &mut impl FnMut(usize, u64)) {
        // Each segment's time becomes the sum of all before it.
        let mut sum_before = 0u64;
        for ns in &mut self.ns {
            let own = *ns;
            *ns = sum_before;
            sum_before = sum_before.saturating_add(own);
        }
        for Member { position, segments } in &self.index.members {
            let ns = self.ns[segments.end] - self.ns[segments.start];
            if ns > 0 {
                each(*position, ns);
            }
        }
    }
}

/// Charges GPU time to the ranges that are open on the launching thread, or, if there are none, to
/// those of its process. The work of a backward pass goes to both.
pub(crate) struct Attribution<'a> {
    /// For each of `threads`, whether it runs backward passes.
    runs_backward: Vec<bool>,
    threads: Vec<Account<'a>>,
    thread_positions: SmallMap,
    processes: BTreeMap<ProcessId, Account<'a>>,
}

impl<'a> Attribution<'a> {
    pub fn new(indices: &'a RangeIndices) -> Self {
        let mut threads = Vec::with_capacity(indices.threads.len());
        let mut thread_positions = SmallMap::default();
        for (key, index) in &indices.threads {
            thread_positions.insert(LaneKey::thread(key.process, key.thread), threads.len());
            threads.push(Account::new(index));
        }
        let processes = indices
            .processes
            .iter()
            .map(|(&process, index)| (process, Account::new(index)))
            .collect();
        let keys = indices.threads.keys();
        Attribution {
            runs_backward: keys
                .map(|key| indices.backward_threads.contains(key))
                .collect(),
            threads,
            thread_positions,
            processes,
        }
    }

    /// Charges `ns` to the ranges around a launch, and returns the innermost of them.
    #[inline]
    pub fn charge(&mut self, process: ProcessId, launch: Launch, ns: u64) -> Option<NameId> {
        let time = launch.span.start;
        let position = self
            .thread_positions
            .get(LaneKey::thread(process, launch.thread));
        let own = position.and_then(|position| self.threads[position].charge(time, ns));
        if own.is_some() && position.is_some_and(|position| !self.runs_backward[position]) {
            return own;
        }
        let account = self.processes.get_mut(&process);
        own.or(account.and_then(|account| account.charge(time, ns)))
    }

    /// Gives the position of each range that was charged, with its time. A range can come twice.
    pub fn settle(self, mut each: impl FnMut(usize, u64)) {
        for account in self.threads.into_iter().chain(self.processes.into_values()) {
            account.settle(&mut each);
        }
    }
}
