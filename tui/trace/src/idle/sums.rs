//! Sums up a device's busy time and its gaps: the longest, and all between the same two names.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::DeviceId;
use wire::measure::{Busy, Span, Tally};

use super::blame::Blame;
use super::causes::{BusyTime, Cursor, GapPart, Host};
use super::gaps::{self, Explainer, Gap};
use super::pool::GapPool;
use super::stacks::{GapStacks, IdleShare, IdleStacks};
use super::time::{ByCause, Idle};
use crate::ids::{NameId, StackId};
use crate::lane::Cause;
use crate::store::facts::Window;
use crate::store::turns::Turns;
use crate::sums::merge::Merge;
use crate::tracks::ranges::table::Ranges;
use crate::tracks::work::DeviceWork;

/// The number of gaps to keep, with which none is ever dropped.
pub(crate) const ALL_GAPS: usize = usize::MAX;

/// The names of the work on either side of a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GapSides {
    pub before: NameId,
    pub after: NameId,
}

/// The sum of all gaps between the same two names.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GapPair {
    pub durations: Tally,
    pub causes: ByCause,
    pub longest: Span,
    /// The [`stack`](Gap::stack) of the longest.
    pub stack: Option<StackId>,
}

impl Merge for GapPair {
    #[inline]
    fn merge(&mut self, later: &GapPair) {
        let GapPair {
            durations,
            causes,
            longest,
            stack,
        } = later;
        if durations.max_ns > self.durations.max_ns {
            self.longest = *longest;
            self.stack = *stack;
        }
        self.durations.merge(durations);
        self.causes.merge(causes);
    }
}

/// Part of a gap that goes on outside the span summed up so far.
#[derive(Clone, Serialize, Deserialize)]
struct Fragment {
    gap: Gap,
    idle: Idle,
    stacks: GapStacks,
    /// Whether the gap ends where the fragment does.
    reaches_end: bool,
    /// Whether the gap has a pause between turns in it. Such a gap is divided when the sums close.
    crosses_turns: bool,
}

/// The busy and the idle time of one device.
///
/// The methods that add gaps take `keep`, the number of longest gaps that are wanted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeviceTotals {
    /// The time that `busy_ns`, `idle` and `between_turns_ns` divide between them.
    pub window: Span,
    /// The time between the turns of a recording, apart from work that runs on into it.
    pub between_turns_ns: u64,
    /// The part of the `unknown` idle time that lies before a turn's first work or after its last.
    pub turn_edges_ns: u64,
    pub busy_ns: u64,
    /// The part of the busy time in which only collective kernels ran.
    pub communication_ns: u64,
    pub idle: Idle,
    pub gap_count: u64,
    /// The longest gaps, longest first.
    pub longest: Vec<Gap>,
    pub pairs: FxHashMap<GapSides, GapPair>,
    stacks: IdleStacks,
    /// The time from the first work to the last, clipped.
    extent: Option<Span>,
    fragments: Vec<Fragment>,
    /// The length that a gap needs in order to be among the longest.
    min_longest_ns: u64,
}

impl DeviceTotals {
    /// The busy and the idle time together, which is what their shares are of.
    pub fn recorded_ns(&self) -> u64 {
        self.window.duration().saturating_sub(self.between_turns_ns)
    }

    /// The `host` time by the stacks that caused it, most first. What this lacks of all `host` time
    /// is unattributed: no call with a stack covers it, and no sample of its thread fell in it.
    ///
    /// For one gap, ask the totals of its span.
    pub fn idle_by_stack(&self) -> Vec<IdleShare> {
        self.stacks.shares()
    }

    /// The memory that the sums by range hold.
    pub(crate) fn detail_bytes(&self) -> usize {
        self.idle.own_code.bytes()
    }

    /// Adds the next slice.
    pub(crate) fn add(
        &mut self,
        host: &Host<'_>,
        blame: Option<&Blame<'_>>,
        id: DeviceId,
        device: &DeviceWork,
        keep: usize,
    ) {
        let mut cursors = host.cursors();
        let mut explainer = Explainer::default();
        let busy = host.for_each_gap(device, |part| {
            if is_whole(host, &part) {
                let mut gap = explainer.explain(host, blame, id, &part, &mut cursors);
                if blame.is_some() {
                    self.add_stacks(&mut gap, &mut explainer.stacks);
                }
                self.add_gap(&gap, keep);
            } else {
                self.add_cut_gap(host, blame, id, &part, &mut cursors, keep);
            }
        });
        self.idle.merge(&explainer.finish());
        self.add_busy_time(host, device, &busy);
    }

    /// Like [`add`](Self::add), but gives `each` the gaps that become whole, and adds up only what
    /// those at the edges are worked out from.
    pub(crate) fn list(
        &mut self,
        host: &Host<'_>,
        blame: Option<&Blame<'_>>,
        id: DeviceId,
        device: &DeviceWork,
        mut each: impl FnMut(&Gap),
    ) {
        let mut cursors = host.cursors();
        let mut stacks = GapStacks::default();
        let busy = host.for_each_gap(device, |part| {
            if !is_whole(host, &part) {
                return self.add_cut_gap(host, blame, id, &part, &mut cursors, ALL_GAPS);
            }
            stacks.clear();
            let mut gap = gaps::describe(host, id, &part, |piece| {
                if let Some(blame) = blame {
                    host.blame_thread(&part, piece, &mut cursors, blame, &mut stacks);
                }
            });
            gap.stack = stacks.main_stack(gap.span.duration());
            self.idle.causes.merge(&gap.causes);
            each(&gap);
        });
        self.add_busy_time(host, device, &busy);
        self.longest.drain(..).for_each(|gap| each(&gap));
    }

    fn add_busy_time(&mut self, host: &Host<'_>, device: &DeviceWork, busy: &BusyTime) {
        self.busy_ns += busy.busy_ns;
        if device.may_communicate {
            let mut computing = Busy::within(host.span);
            for work in device.work.iter().filter(|work| !work.communicates()) {
                computing.add(work.span);
            }
            self.communication_ns += busy.busy_ns - computing.busy_ns();
        }
        if let Some(first) = device
            .work
            .iter()
            .find(|work| work.span.falls_in(host.span))
        {
            self.widen_extent(Span::new(first.span.start, busy.last_end).clip(host.span));
        }
    }

    /// Adds a gap that an edge of the slice cuts, or a pause between turns.
    #[cold]
    fn add_cut_gap(
        &mut self,
        host: &Host<'_>,
        blame: Option<&Blame<'_>>,
        id: DeviceId,
        part: &GapPart<'_>,
        cursors: &mut [Cursor],
        keep: usize,
    ) {
        let mut explainer = Explainer::default();
        let gap = explainer.explain(host, blame, id, part, cursors);
        let stacks = std::mem::take(&mut explainer.stacks);
        let crosses_turns = host.crosses_turns(part);
        self.add_fragment(
            Fragment {
                gap,
                idle: explainer.finish(),
                stacks,
                reaches_end: reaches_end(part),
                crosses_turns,
            },
            keep,
        );
    }

    /// Adds the stacks of a whole gap to the sums, and gives the gap its main one.
    #[inline(always)]
    fn add_stacks(&mut self, gap: &mut Gap, stacks: &mut GapStacks) {
        if let Some(launcher) = gap.launcher {
            gap.stack = stacks.main_stack(gap.span.duration());
            self.stacks.add(launcher, stacks);
        }
    }

    fn widen_extent(&mut self, more: Span) {
        self.extent = Some(self.extent.map_or(more, |extent| extent.hull(more)));
    }

    /// Joins a fragment to the one that it continues, and counts the gap once that is whole.
    fn add_fragment(&mut self, mut fragment: Fragment, keep: usize) {
        let start = fragment.gap.span.start;
        if let Some(earlier) = self
            .fragments
            .pop_if(|last| !last.reaches_end && last.gap.span.end == start)
        {
            let gap = &mut fragment.gap;
            gap.span.start = earlier.gap.span.start;
            gap.before = earlier.gap.before;
            gap.causes.merge(&earlier.gap.causes);
            fragment.idle.merge(&earlier.idle);
            fragment.stacks.append(&earlier.stacks);
            fragment.crosses_turns |= earlier.crosses_turns;
        }
        if fragment.reaches_end && fragment.gap.before.is_some() && !fragment.crosses_turns {
            self.idle.merge(&fragment.idle);
            self.add_stacks(&mut fragment.gap, &mut fragment.stacks);
            self.add_gap(&fragment.gap, keep);
        } else {
            self.fragments.push(fragment);
        }
    }

    /// Adds a gap as one for each turn that it has a part in. Its time must be in `idle` already.
    fn add_gap_by_turns(&mut self, gap: &Gap, turns: &Turns, keep: usize) {
        if !turns.interrupt(gap.span) {
            return self.add_gap(gap, keep);
        }
        let paused_ns = turns.paused_ns(gap.span).min(gap.causes[Cause::Unknown]);
        self.idle.causes[Cause::Unknown] -= paused_ns;
        self.between_turns_ns += paused_ns;

        for span in turns.within(gap.span) {
            let mut part = Gap::unexplained(gap.device, span);
            if span.start == gap.span.start {
                part.before = gap.before;
            } else if span.end == gap.span.end {
                // Only this part can have known causes.
                part = Gap {
                    span,
                    before: None,
                    ..*gap
                };
                part.causes[Cause::Unknown] =
                    gap.causes[Cause::Unknown].saturating_sub(span.start - gap.span.start);
            }
            self.turn_edges_ns += part.causes[Cause::Unknown];
            self.add_gap(&part, keep);
        }
    }

    #[inline(always)]
    fn add_gap(&mut self, gap: &Gap, keep: usize) {
        let length = gap.span.duration();
        self.gap_count += 1;
        if let Some(before) = gap.before
            && let Some(after) = gap.after
        {
            let durations = Tally {
                count: 1,
                total_ns: length,
                min_ns: length,
                max_ns: length,
            };
            self.add_pair(
                GapSides { before, after },
                GapPair {
                    durations,
                    causes: gap.causes,
                    longest: gap.span,
                    stack: gap.stack,
                },
            );
        }

        if length >= self.min_longest_ns {
            self.longest.push(*gap);
            if self.longest.len() >= keep.saturating_mul(2) {
                self.keep_longest(keep);
            }
        }
    }

    /// Nearly every gap finds its pair, and a look-up is quicker than making ready to insert.
    #[inline(always)]
    fn add_pair(&mut self, sides: GapSides, pair: GapPair) {
        if let Some(known) = self.pairs.get_mut(&sides) {
            known.merge(&pair);
        } else {
            self.pairs.insert(sides, pair);
        }
    }

    /// Sorts `longest`, and drops the gaps that are not wanted.
    pub(crate) fn keep_longest(&mut self, keep: usize) {
        self.longest
            .sort_by_key(|gap| (Reverse(gap.span.duration()), gap.span.start));
        if self.longest.len() > keep {
            self.longest.truncate(keep);
            self.min_longest_ns = self
                .longest
                .last()
                .map_or(u64::MAX, |gap| gap.span.duration());
        }
    }

    /// Hands the longest gaps so far to `pool`, and takes no more that are too short for it.
    pub(crate) fn drain_longest(&mut self, pool: &mut GapPool) {
        let min_ns = pool.take(&mut self.longest);
        self.min_longest_ns = self.min_longest_ns.max(min_ns);
    }

    /// Drops all sums but those that the gaps at the edges are worked out from.
    pub(crate) fn keep_only_edges(&mut self) {
        let mut idle = Idle::default();
        idle.causes = self.idle.causes;
        *self = DeviceTotals {
            busy_ns: self.busy_ns,
            idle,
            extent: self.extent,
            fragments: std::mem::take(&mut self.fragments),
            ..DeviceTotals::default()
        };
    }

    /// Makes the sums of a section small, after its last slice.
    pub(crate) fn compact(&mut self, keep: usize) {
        self.keep_longest(keep);
        self.longest.shrink_to_fit();
        self.idle.compact();
        for fragment in &mut self.fragments {
            fragment.idle.compact();
        }
    }

    /// Adds the sums of the span that follows, as [`Merge`] does.
    pub(crate) fn merge(&mut self, later: &DeviceTotals, keep: usize) {
        let DeviceTotals {
            // These three are set by closing, which comes after merging.
            window: _,
            between_turns_ns: _,
            turn_edges_ns: _,
            busy_ns,
            communication_ns,
            idle,
            gap_count,
            longest,
            pairs,
            stacks,
            extent,
            fragments,
            // The bound follows from `longest`.
            min_longest_ns: _,
        } = later;

        self.busy_ns += busy_ns;
        self.communication_ns += communication_ns;
        self.gap_count += gap_count;
        self.idle.merge(idle);
        self.stacks.merge(stacks);
        self.pairs.merge(pairs);
        for fragment in fragments {
            self.add_fragment(fragment.clone(), keep);
        }
        if let Some(extent) = extent {
            self.widen_extent(*extent);
        }
        self.longest.extend_from_slice(longest);
        self.keep_longest(keep);
    }

    /// Fixes the window, whose open sides are the first and the last work, and counts the gaps at
    /// its edges. Returns `false` if a side is open and there is no work.
    pub(crate) fn close(
        &mut self,
        device: DeviceId,
        window: Window,
        turns: &Turns,
        keep: usize,
    ) -> bool {
        let Some(start) = window.from.or(self.extent.map(|extent| extent.start)) else {
            return false;
        };
        let Some(end) = window.to.or(self.extent.map(|extent| extent.end)) else {
            return false;
        };
        self.window = Span::new(start, end.max(start));
        for mut fragment in std::mem::take(&mut self.fragments) {
            if fragment.gap.span.start >= start {
                self.idle.merge(&fragment.idle);
                self.add_stacks(&mut fragment.gap, &mut fragment.stacks);
                self.add_gap_by_turns(&fragment.gap, turns, keep);
            }
        }

        // No work ends what is left.
        let rest_ns = self
            .recorded_ns()
            .saturating_sub(self.busy_ns + self.idle.causes.total_ns());
        if rest_ns > 0 {
            let gap = Gap::unexplained(device, Span::new(end - rest_ns, end));
            self.idle.causes.merge(&gap.causes);
            self.add_gap_by_turns(&gap, turns, keep);
        }

        self.idle.own_code.flush();
        self.keep_longest(keep);
        true
    }

    /// Moves the sums by range to the names under which `ranges` lists them.
    pub(crate) fn group_ranges(&mut self, ranges: &Ranges) {
        self.idle
            .own_code
            .rekey(|range| Some(range.map(|name| ranges.group(name))));
    }
}

/// Whether a part is all of its gap, and no pause between turns divides it.
#[inline(always)]
fn is_whole(host: &Host<'_>, part: &GapPart<'_>) -> bool {
    reaches_end(part) && part.before.is_some() && !host.crosses_turns(part)
}

/// Whether a gap ends where its part does.
#[inline]
fn reaches_end(part: &GapPart<'_>) -> bool {
    part.after.span.start == part.span.end
}
