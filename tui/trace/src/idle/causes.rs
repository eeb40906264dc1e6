//! Finds a device's gaps, and gives every nanosecond of them one cause.

use std::collections::BTreeMap;

use wire::codes::Overhead;
use wire::measure::{Busy, Disturbances, LaunchedGap, Span};
use wire::{DeviceId, Kind, ProcessId};

use super::blame::{Blame, Lull};
use super::stacks::GapStacks;
use crate::ids::{NameId, ThreadKey};
use crate::item::{Item, Work};
use crate::lane::{Cause, Lane};
use crate::small_map::{LaneKey, SmallMap};
use crate::store::turns::Turns;
use crate::tracks::Tracks;
use crate::tracks::calls::Call;
use crate::tracks::canvas::Canvas;
use crate::tracks::range_index::RangeIndex;
use crate::tracks::work::DeviceWork;

/// The part of a gap that lies in a slice.
pub(crate) struct GapPart<'a> {
    pub span: Span,
    /// The work before the gap, or `None` if the gap began before the slice.
    pub before: Option<&'a Work>,
    /// The work that ends the gap.
    pub after: &'a Work,
    /// The position of the thread that launched `after`.
    thread: Option<usize>,
}

impl GapPart<'_> {
    /// Whether a node of a graph ends the gap. It may have waited for a node that runs on the host,
    /// of which there is no record before CUPTI 13.1. Only a kernel's record names its graph.
    #[inline(always)]
    fn is_in_graph(&self) -> bool {
        let after = self.after;
        (after.kind == Kind::Kernel && after.value > 0)
            || self.before.is_some_and(|before| {
                before.correlation == after.correlation && before.process == after.process
            })
    }

    /// The thread that launched the work that ends the gap.
    #[inline(always)]
    pub fn launcher(&self) -> Option<ThreadKey> {
        self.after.launch().map(|launch| ThreadKey {
            process: self.after.process,
            thread: launch.thread,
        })
    }
}

/// How much a device worked in a slice.
pub(crate) struct BusyTime {
    pub busy_ns: u64,
    /// The latest end of the slice's own work.
    pub last_end: u64,
}

/// Follows one launching thread through a device's gaps, in order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    /// The index of the first call that may reach the present gap.
    call: usize,
    range: InnermostRange,
    lull: Lull,
}

impl Cursor {
    #[inline(always)]
    fn skip_calls_before(&mut self, calls: &[Call], time: u64) {
        while calls
            .get(self.call)
            .is_some_and(|call| call.span.end <= time)
        {
            self.call += 1;
        }
    }
}

/// The innermost range that is open on a thread, if there is one.
#[derive(Clone, Copy, Default)]
struct InnermostRange {
    name: Option<NameId>,
    /// The time for which the answer holds.
    span: Span,
}

/// Takes what a launching thread did while a device waited for it.
pub(crate) trait Activities {
    fn in_call(&mut self, call: &Call, ns: u64);

    /// `range` is the innermost that was open.
    fn in_own_code(&mut self, range: Option<NameId>, ns: u64);
}

/// What one thread did in a slice.
#[derive(Default)]
struct HostThread<'a> {
    calls: &'a [Call],
    /// The union of the time in which the profiler held the thread up.
    stalls: Vec<Span>,
    ranges: Option<&'a RangeIndex>,
}

/// What the host did in a slice, arranged for explaining gaps.
pub(crate) struct Host<'a> {
    pub span: Span,
    threads: Vec<HostThread<'a>>,
    thread_positions: SmallMap,
    process_ranges: &'a BTreeMap<ProcessId, RangeIndex>,
    /// The union of the time in which idleness has no cause that we know.
    unknown: Vec<Span>,
    turns: &'a Turns,
}

impl<'a> Host<'a> {
    /// `holes` is the time in `span` in which GPU work may be missing.
    pub fn new(tracks: &'a Tracks, span: Span, holes: &[Span], turns: &'a Turns) -> Self {
        let mut by_key = BTreeMap::<ThreadKey, HostThread<'a>>::new();
        for (&key, calls) in &tracks.calls.threads {
            by_key.entry(key).or_default().calls = calls;
        }
        for (&key, index) in &tracks.ranges.indices.threads {
            by_key.entry(key).or_default().ranges = Some(index);
        }

        let mut unknown = holes.to_vec();
        for item in &tracks.overheads.items {
            let Some(overhead) = overhead_of(item) else {
                continue;
            };
            if overhead.is_profiler() {
                by_key
                    .entry(item.thread())
                    .or_default()
                    .stalls
                    .push(item.span());
            }
            if overhead == Overhead::HOST_FUNCTION {
                unknown.push(item.span());
            }
        }

        let mut threads = Vec::with_capacity(by_key.len());
        let mut thread_positions = SmallMap::default();
        for (key, thread) in by_key {
            thread_positions.insert(LaneKey::thread(key.process, key.thread), threads.len());
            threads.push(HostThread {
                stalls: Span::union(thread.stalls),
                ..thread
            });
        }
        let process_ranges = &tracks.ranges.indices.processes;
        Host {
            span,
            threads,
            thread_positions,
            process_ranges,
            unknown: Span::union(unknown),
            turns,
        }
    }

    /// A cursor for each thread, for one pass over one device's gaps.
    pub fn cursors(&self) -> Vec<Cursor> {
        vec![Cursor::default(); self.threads.len()]
    }

    /// Gives, in order, the idle time that some later work ends.
    #[inline(always)]
    pub fn for_each_gap<'w>(
        &self,
        device: &'w DeviceWork,
        mut each: impl FnMut(GapPart<'w>),
    ) -> BusyTime {
        let mut busy = Busy::within(self.span);
        let mut before: Option<&Work> = None;
        for after in device.work.iter().chain(&device.next) {
            if let Some(span) = busy.add(after.span) {
                each(GapPart {
                    span,
                    before,
                    after,
                    thread: self.launching_thread(after),
                });
            }
            if after.span.start < self.span.end
                && before.is_none_or(|before| after.span.end >= before.span.end)
            {
                before = Some(after);
            }
        }
        BusyTime {
            busy_ns: busy.busy_ns(),
            last_end: before.map_or(0, |work| work.span.end),
        }
    }

    #[inline(always)]
    fn launching_thread(&self, work: &Work) -> Option<usize> {
        self.thread_positions
            .get(LaneKey::thread(work.process, work.launch()?.thread))
    }

    /// Whether a pause between turns comes before the work that ends a gap.
    #[inline(always)]
    pub fn crosses_turns(&self, gap: &GapPart<'_>) -> bool {
        self.turns
            .interrupt(Span::new(gap.span.start, gap.after.span.start))
    }

    /// Divides a gap by cause, and gives the pieces in order.
    #[inline(always)]
    pub fn for_each_cause(&self, gap: &GapPart<'_>, mut each: impl FnMut(Span, Cause)) {
        let Some(launch) = gap.after.launch() else {
            return each(gap.span, Cause::Unknown);
        };
        let stalls = gap
            .thread
            .map_or(&[][..], |thread| &self.threads[thread].stalls);
        let launched = LaunchedGap {
            span: gap.span,
            returned: launch.span.end,
            work_start: gap.after.span.start,
            is_held_back: gap.after.is_held_back() || gap.is_in_graph(),
        };

        if gap.span.meets(&self.unknown) || gap.span.meets(stalls) || self.crosses_turns(gap) {
            for piece in self.disturbed_pieces(launched, stalls) {
                each(piece.span, piece.cause);
            }
            return;
        }
        launched.divide(each);
    }

    /// Divides a gap that overlaps unknown time or `stalls`, or crosses turns.
    #[cold]
    fn disturbed_pieces(&self, gap: LaunchedGap, stalls: &[Span]) -> Vec<Piece> {
        let disturbances = Disturbances {
            resumed: self.turns.last_resumption(gap.work_start),
            unknown: &self.unknown,
            stalls,
        };
        let mut pieces = Vec::new();
        gap.divide_among(disturbances, |span, cause| {
            pieces.push(Piece { span, cause })
        });
        pieces
    }

    /// Tells `activities` how the launching thread spent `piece`, which is part of `gap`.
    #[inline(always)]
    pub fn follow_thread(
        &self,
        gap: &GapPart<'_>,
        piece: Span,
        cursors: &mut [Cursor],
        activities: &mut impl Activities,
    ) {
        let mut spare_cursor = Cursor::default();
        let calls = gap
            .thread
            .map_or(&[][..], |thread| self.threads[thread].calls);
        let cursor = match gap.thread {
            Some(thread) => &mut cursors[thread],
            None => &mut spare_cursor,
        };

        let mut rest = piece;
        while !rest.is_empty() {
            if !cursor.range.span.contains(rest.start) {
                cursor.range = self.innermost_range(gap, rest.start);
            }
            cursor.skip_calls_before(calls, rest.start);

            let end = rest.end.min(cursor.range.span.end);
            let mut now = rest.start;
            let mut own_ns = end - now;
            for call in calls[cursor.call..]
                .iter()
                .take_while(|call| call.span.start < end)
            {
                let inside = call.span.clip(Span::new(now, end));
                if !inside.is_empty() {
                    activities.in_call(call, inside.duration());
                    now = inside.end;
                    own_ns -= inside.duration();
                }
            }
            activities.in_own_code(cursor.range.name, own_ns);
            rest.start = end;
        }
    }

    /// Adds the stacks that are to blame for `piece`, which is part of `gap`, to `stacks`.
    #[inline(always)]
    pub(super) fn blame_thread(
        &self,
        gap: &GapPart<'_>,
        piece: Span,
        cursors: &mut [Cursor],
        blame: &Blame<'_>,
        stacks: &mut GapStacks,
    ) {
        let Some(launcher) = gap.launcher() else {
            return;
        };
        let mut spare_cursor = Cursor::default();
        let (calls, cursor) = match gap.thread {
            Some(thread) => (self.threads[thread].calls, &mut cursors[thread]),
            None => (&[][..], &mut spare_cursor),
        };
        cursor.skip_calls_before(calls, piece.start);
        let calls = &calls[cursor.call..];
        blame.divide(piece, launcher, calls, &mut cursor.lull, stacks);
    }

    /// The innermost range of the launching thread at `time`. A thread with no open range of its
    /// own is taken to work for those of its process.
    fn innermost_range(&self, gap: &GapPart<'_>, time: u64) -> InnermostRange {
        let own = gap.thread.and_then(|thread| self.threads[thread].ranges);
        let mut span = Span::new(time, u64::MAX);
        for index in own
            .into_iter()
            .chain(self.process_ranges.get(&gap.after.process))
        {
            let segment = index.segment_near(time, 0);
            span.end = span.end.min(index.span_of(segment).end);
            if let Some(name) = index.innermost(segment) {
                return InnermostRange {
                    name: Some(name),
                    span,
                };
            }
        }
        InnermostRange { name: None, span }
    }

    /// Paints a device's idle time, on a row for each cause.
    pub fn paint(&self, id: DeviceId, device: &DeviceWork, canvas: &mut Canvas<'_>) {
        let mut painters = Cause::ALL.map(|_| canvas.painter());
        self.for_each_gap(device, |gap| {
            self.for_each_cause(
                &gap,
                #[inline(always)]
                |piece, cause| painters[cause as usize].add(piece, gap.after.name),
            );
        });

        let mut causes = Cause::ALL;
        causes.sort_by_key(|&cause| cause as usize);
        for (cause, painter) in causes.into_iter().zip(painters) {
            canvas.add_row(Lane::Idle(id, cause), painter);
        }
    }
}

/// A piece of a gap that has one cause.
struct Piece {
    span: Span,
    cause: Cause,
}

/// What held a thread up, if the event is an overhead.
fn overhead_of(item: &Item) -> Option<Overhead> {
    if item.event.kind == Kind::Overhead {
        Some(Overhead(item.event.op))
    } else {
        None
    }
}
