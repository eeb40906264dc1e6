//! Sums up a device's busy time and its gaps: the longest, and all between the same two pieces of work.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use wire::DeviceId;
use wire::measure::{Busy, Span, Tally};

use super::Ranges;
use super::idle::{ByCause, Explainer, Idle};
use super::packed::{Key, PackedMap, Words, name_from_word, name_to_word};
use super::pool::Pool;
use crate::slice::{Cursor, DeviceSlice, Slice, Stretch};
use crate::{Cause, NameId};

/// Time in which a device did nothing, clipped to the window asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub device: DeviceId,
    pub span: Span,
    pub causes: ByCause,
    /// The work on either side. The work before is not looked for outside the window.
    pub before: Option<NameId>,
    pub after: Option<NameId>,
    /// The process and thread that launched the work after.
    pub launcher: Option<crate::ThreadKey>,
    /// The first call in which that thread waited for the GPU during the gap, which is why nothing was queued.
    pub after_wait: Option<Wait>,
}

/// A synchronising call or a blocking copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wait {
    pub call: NameId,
    /// The innermost range around it.
    pub range: Option<NameId>,
}

/// A wait, and the work that ran last before the gap that followed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitSite {
    pub wait: Wait,
    pub before: Option<NameId>,
}

/// The names of the work on either side of a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GapSides {
    pub before: NameId,
    pub after: NameId,
}

/// The `host` time of the gaps of about one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostTime {
    /// The shortest length of those gaps.
    pub gap_ns: u64,
    pub host_ns: u64,
}

impl Key for WaitSite {
    fn to_words(self) -> Words {
        let WaitSite { wait, before } = self;
        [0, 0, wait.call.0, name_to_word(before), name_to_word(wait.range)]
    }

    fn from_words([.., call, before, range]: Words) -> Self {
        WaitSite { wait: Wait { call: NameId(call), range: name_from_word(range) }, before: name_from_word(before) }
    }
}

/// All gaps between the same two names.
#[derive(Clone, Copy, Debug, Default)]
pub struct GapPair {
    pub durations: Tally,
    pub causes: ByCause,
    pub longest: Span,
}

impl GapPair {
    #[inline]
    fn merge(&mut self, other: &GapPair) {
        if other.durations.max_ns > self.durations.max_ns {
            self.longest = other.longest;
        }
        self.durations.merge(&other.durations);
        self.causes.merge(&other.causes);
    }
}

/// Part of a gap that goes on outside the span summed up so far.
#[derive(Clone)]
struct Fragment {
    gap: Gap,
    idle: Idle,
    /// Whether the work that ends it starts at its end.
    closed: bool,
}

#[derive(Clone, Default)]
pub struct DeviceTotals {
    /// The time that `busy_ns` and `idle` divide between them.
    pub window: Span,
    pub busy_ns: u64,
    /// The part of the busy time in which only collective kernels ran.
    pub communication_ns: u64,
    pub idle: Idle,
    pub gap_count: u64,
    /// Longest first.
    pub longest: Vec<Gap>,
    pub pairs: FxHashMap<GapSides, GapPair>,
    after_waits: PackedMap<WaitSite, Tally>,
    /// The `host` time of all other gaps, by their length in [`LENGTH_STEPS`](Self::LENGTH_STEPS) steps an octave.
    host_by_length: Vec<u64>,
    /// From the first work to the last, clipped.
    extent: Option<Span>,
    fragments: Vec<Fragment>,
    /// A gap shorter than this is not among the longest.
    threshold: u64,
}

impl DeviceTotals {
    const LENGTH_STEPS: u32 = 8;

    /// The `host` time of gaps that follow no synchronising call, by their shortest length, an eighth of an octave apart.
    pub fn host_by_length(&self) -> impl Iterator<Item = HostTime> {
        let length =
            |step: u32| u64::from(Self::LENGTH_STEPS + step % Self::LENGTH_STEPS) << (step / Self::LENGTH_STEPS) >> 3;
        (0..).zip(&self.host_by_length).map(move |(step, &ns)| HostTime { gap_ns: length(step), host_ns: ns })
    }

    /// The `host` time of gaps that follow a wait, by the wait and the work that ran last.
    pub fn after_waits(&self) -> impl Iterator<Item = (WaitSite, Tally)> {
        self.after_waits.iter()
    }

    /// The memory that the sums by range hold.
    pub(super) fn detail_bytes(&self) -> usize {
        self.after_waits.bytes() + self.idle.own_code.bytes()
    }

    /// Makes the sums of a section small, after its last slice.
    pub(super) fn seal(&mut self, keep: usize) {
        self.keep_longest(keep);
        self.longest.shrink_to_fit();
        self.after_waits.compact();
        self.idle.own_code.compact();
        self.fragments.iter_mut().for_each(|fragment| fragment.idle.own_code.compact());
    }

    /// Moves the sums by range to the names under which `ranges` lists them.
    pub(super) fn group_ranges(&mut self, ranges: &Ranges) {
        let group = |range: Option<NameId>| range.map(|name| ranges.group(name));
        self.after_waits.rekey(|WaitSite { wait, before }| {
            Some(WaitSite { wait: Wait { range: group(wait.range), ..wait }, before })
        });
        self.idle.own_code.rekey(|range| Some(group(range)));
    }

    pub(super) fn add(&mut self, slice: &Slice, id: DeviceId, device: &DeviceSlice, keep: usize) {
        let (mut cursors, mut idle) = (vec![Cursor::default(); slice.threads.len()], Explainer::default());
        let (busy_ns, last_end) = slice.stretches(device, |stretch| {
            let closed = stretch.after.span.start == stretch.span.end;
            if closed && stretch.before.is_some() {
                self.add_gap(&idle.explain(slice, id, &stretch, &mut cursors), keep);
            } else {
                self.add_edge(slice, id, &stretch, &mut cursors, closed, keep);
            }
        });
        self.idle.merge(&idle.finish());
        self.busy_ns += busy_ns;

        if device.may_communicate {
            let mut computing = Busy::within(slice.span);
            device.work.iter().filter(|work| !work.communicates).for_each(|work| _ = computing.add(work.span));
            self.communication_ns += busy_ns - computing.busy_ns();
        }
        let first = device.work.iter().find(|work| work.span.falls_in(slice.span));
        self.widen(first.map(|first| Span::new(first.span.start, last_end).clip(slice.span)));
    }

    #[cold]
    fn add_edge(
        &mut self,
        slice: &Slice,
        id: DeviceId,
        stretch: &Stretch<'_>,
        cursors: &mut [Cursor],
        closed: bool,
        keep: usize,
    ) {
        let mut idle = Explainer::default();
        let gap = idle.explain(slice, id, stretch, cursors);
        self.add_fragment(Fragment { gap, idle: idle.finish(), closed }, keep);
    }

    fn widen(&mut self, extent: Option<Span>) {
        self.extent = self.extent.into_iter().chain(extent).reduce(Span::hull);
    }

    fn add_fragment(&mut self, mut fragment: Fragment, keep: usize) {
        let continues = |last: &mut Fragment| !last.closed && last.gap.span.end == fragment.gap.span.start;
        if let Some(earlier) = self.fragments.pop_if(continues) {
            let gap = &mut fragment.gap;
            (gap.span.start, gap.before) = (earlier.gap.span.start, earlier.gap.before);
            gap.after_wait = earlier.gap.after_wait.or(gap.after_wait);
            gap.causes.merge(&earlier.gap.causes);
            fragment.idle.merge(&earlier.idle);
        }
        if fragment.closed && fragment.gap.before.is_some() {
            self.settle(&fragment, keep);
        } else {
            self.fragments.push(fragment);
        }
    }

    fn settle(&mut self, fragment: &Fragment, keep: usize) {
        self.idle.merge(&fragment.idle);
        self.add_gap(&fragment.gap, keep);
    }

    #[inline(always)]
    fn add_gap(&mut self, gap: &Gap, keep: usize) {
        let (length, host_ns) = (gap.span.duration(), gap.causes[Cause::Host]);
        self.gap_count += 1;
        if let (Some(before), Some(after)) = (gap.before, gap.after) {
            let durations = Tally { count: 1, total_ns: length, min_ns: length, max_ns: length };
            let pair = GapPair { durations, causes: gap.causes, longest: gap.span };
            match self.pairs.get_mut(&GapSides { before, after }) {
                Some(known) => known.merge(&pair),
                None => drop(self.pairs.insert(GapSides { before, after }, pair)),
            }
        }
        if let Some(wait) = gap.after_wait {
            self.after_waits.entry(WaitSite { wait, before: gap.before }, Tally::default).add(host_ns);
        } else if host_ns > 0 {
            let octave = length.ilog2();
            let step = octave * Self::LENGTH_STEPS + ((u128::from(length) << 3 >> octave) as u32 - Self::LENGTH_STEPS);
            self.add_host_time(step as usize, host_ns);
        }
        if length >= self.threshold {
            self.longest.push(*gap);
            if self.longest.len() >= keep.saturating_mul(2) {
                self.keep_longest(keep);
            }
        }
    }

    #[inline]
    fn add_host_time(&mut self, step: usize, ns: u64) {
        if self.host_by_length.len() <= step {
            self.host_by_length.resize(step + 1, 0);
        }
        self.host_by_length[step] += ns;
    }

    pub(crate) fn keep_longest(&mut self, keep: usize) {
        self.longest.sort_by_key(|gap| (Reverse(gap.span.duration()), gap.span.start));
        if self.longest.len() > keep {
            self.longest.truncate(keep);
            self.threshold = self.longest.last().map_or(u64::MAX, |gap| gap.span.duration());
        }
    }

    /// Hands the longest gaps so far to `pool`, and takes no more that are too short for it.
    pub(super) fn drain_longest(&mut self, pool: &mut Pool) {
        self.threshold = pool.take(&mut self.longest).max(self.threshold);
    }

    /// `later` sums up the span that follows.
    pub(super) fn merge(&mut self, later: &DeviceTotals, keep: usize) {
        self.busy_ns += later.busy_ns;
        self.communication_ns += later.communication_ns;
        self.gap_count += later.gap_count;
        self.idle.merge(&later.idle);
        self.after_waits.merge(&later.after_waits);
        later.host_by_length.iter().enumerate().for_each(|(step, &ns)| self.add_host_time(step, ns));
        later.pairs.iter().for_each(|(&names, pair)| self.pairs.entry(names).or_default().merge(pair));
        later.fragments.iter().for_each(|fragment| self.add_fragment(fragment.clone(), keep));
        self.widen(later.extent);
        self.longest.extend_from_slice(&later.longest);
        self.keep_longest(keep);
    }

    /// Fixes the window, whose open sides are the first and last work. False if that leaves nothing.
    pub(super) fn close(&mut self, device: DeviceId, from: Option<u64>, to: Option<u64>, keep: usize) -> bool {
        let (start, end) = (from.or(self.extent.map(|span| span.start)), to.or(self.extent.map(|span| span.end)));
        let (Some(start), Some(end)) = (start, end) else { return false };
        self.window = Span::new(start, end.max(start));
        for fragment in std::mem::take(&mut self.fragments) {
            if fragment.gap.span.start >= start {
                self.settle(&fragment, keep);
            }
        }
        // No work ends what is left.
        let rest = self.window.duration().saturating_sub(self.busy_ns + self.idle.causes.total_ns());
        if rest > 0 {
            let mut causes = ByCause::default();
            causes[Cause::Unknown] = rest;
            self.idle.causes.merge(&causes);
            let span = Span::new(end - rest, end);
            let gap = Gap { device, span, causes, before: None, after: None, launcher: None, after_wait: None };
            self.add_gap(&gap, keep);
        }
        self.after_waits.flush();
        self.idle.own_code.flush();
        self.keep_longest(keep);
        true
    }
}
