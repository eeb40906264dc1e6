//! Finds what can be selected on the timeline.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::Span;
use wire::{DeviceId, Event, Kind};

use crate::ids::{NameId, StackId, ThreadKey};
use crate::item::{Item, Work};
use crate::job::Job;
use crate::lane::Lane;
use crate::picture::tile::{Tile, Tiles};
use crate::reader::Reader;
use crate::slice::Slice;
use crate::store::Store;
use crate::store::names::without_numbers;

/// Work is looked for this many tiles after its call, and a gap's start this many tiles back.
const MAX_TILES: usize = 64;

/// A direction in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Earlier,
    Later,
}

/// Something on the timeline that can be selected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selectable {
    Event(Lane, Item),
    Gap(DeviceId, Span),
}

impl Selectable {
    /// The time of the event or the gap.
    pub fn span(&self) -> Span {
        match self {
            Selectable::Event(_, item) => item.span(),
            Selectable::Gap(_, span) => *span,
        }
    }

    pub(crate) fn of_work(work: &Work) -> Selectable {
        Selectable::Event(Lane::of_work(work), work.item())
    }

    /// A sort key by start, in which a gap comes before the events that start with it.
    fn order(&self) -> impl Ord + use<> {
        let item = match self {
            Selectable::Event(_, item) => Some(item.order()),
            Selectable::Gap(..) => None,
        };
        (self.span().start, item)
    }

    fn is_beyond(&self, other: &Selectable, direction: Direction) -> bool {
        match direction {
            Direction::Later => self.order() > other.order(),
            Direction::Earlier => self.order() < other.order(),
        }
    }

    /// Whether both are parts of one gap, which slices may have cut differently.
    fn is_same_gap(&self, other: &Selectable) -> bool {
        matches!((self, other), (Selectable::Gap(_, own), Selectable::Gap(_, other)) if own.end == other.end)
    }
}

/// Searches the slices of a trace.
#[derive(Clone, Copy)]
pub(crate) struct Finder<'a> {
    pub tiles: Tiles<'a>,
}

impl<'a> Finder<'a> {
    pub fn reader(&self) -> Reader<'a> {
        self.tiles.slices.reader
    }

    /// The tiles from the one that holds `time` on, in a direction.
    fn tiles_from(&self, time: u64, direction: Direction) -> Vec<Span> {
        let plan = self.reader().state.plan();
        match direction {
            Direction::Later => plan.tiles_in(Span::new(time, u64::MAX)).to_vec(),
            Direction::Earlier => plan
                .tiles_in(Span::new(0, time + 1))
                .iter()
                .rev()
                .copied()
                .collect(),
        }
    }

    /// The slice of the tile that holds `time`.
    fn slice_at(&self, time: u64) -> Option<Arc<Slice>> {
        let tile = self
            .reader()
            .state
            .plan()
            .tiles_in(Span::new(time, u64::MAX))
            .first()?;
        Some(self.tiles.slices.get(*tile))
    }

    /// Gives what `lane` shows in `window` of a slice. An idle lane shows gaps, as far as they lie
    /// in the slice.
    fn for_each_on(
        &self,
        lane: Lane,
        slice: &Slice,
        window: Span,
        mut each: impl FnMut(Selectable),
    ) {
        if let Lane::Idle(id, _) = lane {
            let Some(device) = slice.tracks.work.devices.get(&id) else {
                return;
            };
            slice.host().for_each_gap(device, |gap| {
                let span = Span::new(gap.span.start, gap.after.span.start);
                if span.falls_in(window) {
                    each(Selectable::Gap(id, span));
                }
            });
            return;
        }
        slice.for_each_item(&self.reader().store.names, window, |own_lane, item| {
            if own_lane == lane || is_work_of(lane, &item) {
                each(Selectable::Event(own_lane, item));
            }
        });
    }

    /// Makes a gap that a slice cut off start where the work before it ended.
    fn whole(&self, found: Selectable) -> Selectable {
        let Selectable::Gap(id, mut span) = found else {
            return found;
        };
        for tile in self
            .tiles_from(span.start, Direction::Earlier)
            .into_iter()
            .take(MAX_TILES)
        {
            let slice = self.tiles.slices.get(tile);
            let earlier = slice
                .tracks
                .work
                .on(id)
                .iter()
                .filter(|work| work.span.start < span.end);
            if let Some(end) = earlier.map(|work| work.span.end).max() {
                span.start = span.start.min(end);
                break;
            }
            span.start = span
                .start
                .min(tile.start.max(self.reader().state.span().start));
        }
        Selectable::Gap(id, span)
    }

    /// The longest thing that `lane` shows in the few tiles around the middle of `window`.
    pub fn longest_in(&self, lane: Lane, window: Span) -> Option<Selectable> {
        let tiles = self.reader().state.plan().tiles_in(window);
        let first = (tiles.len() / 2).saturating_sub(1);
        let mut best = None;
        let mut best_ns = 0;
        for &tile in tiles.iter().skip(first).take(3) {
            self.for_each_on(lane, &self.tiles.slices.get(tile), window, |candidate| {
                let ns = candidate.span().clip(window).duration();
                if best.is_none() || ns > best_ns {
                    best = Some(candidate);
                    best_ns = ns;
                }
            });
        }
        best.map(|found| self.whole(found))
    }

    /// The first `wanted` event with exactly this span, in the order of the tracks.
    pub fn event_at(&self, span: Span, wanted: impl Fn(&Item) -> bool) -> Option<Selectable> {
        let slice = self.slice_at(span.start)?;
        let mut found = None;
        slice.for_each_item(
            &self.reader().store.names,
            Span::new(span.start, span.start + 1),
            |lane, item| {
                if found.is_none() && item.span() == span && wanted(&item) {
                    found = Some(Selectable::Event(lane, item));
                }
            },
        );
        found
    }

    /// The event that differs from `item` at most in the numbers of its names and its stack.
    pub fn event_like(&self, item: &Item) -> Option<Selectable> {
        self.event_at(item.span(), |other| {
            other.process == item.process
                && other.event
                    == Event {
                        op: other.event.op,
                        stack: other.event.stack,
                        ..item.event
                    }
        })
    }

    /// The nearest of the things that `list` gives for a slice, strictly beyond `from`. A painted
    /// tile is read only if it `may_hold` one.
    fn nearest(
        &self,
        from: &Selectable,
        direction: Direction,
        job: &Job,
        may_hold: impl Fn(&Tile) -> bool,
        list: impl Fn(&Slice, &mut dyn FnMut(Selectable)),
    ) -> Option<Selectable> {
        for span in self.tiles_from(from.span().start, direction) {
            if job.is_cancelled() {
                return None;
            }
            if self.tiles.cached(span).is_some_and(|tile| !may_hold(&tile)) {
                continue;
            }

            let mut best: Option<Selectable> = None;
            list(&self.tiles.slices.get(span), &mut |candidate| {
                if span.contains(candidate.span().start)
                    && !candidate.is_same_gap(from)
                    && candidate.is_beyond(from, direction)
                    && best
                        .as_ref()
                        .is_none_or(|best| best.is_beyond(&candidate, direction))
                {
                    best = Some(candidate);
                }
            });
            if let Some(found) = best {
                return Some(self.whole(found));
            }
        }
        None
    }

    /// The thing on `lane` next to `from`.
    pub fn neighbour(
        &self,
        lane: Lane,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        self.nearest(
            from,
            direction,
            job,
            |tile| tile.lanes.iter().any(|&other| is_same_row(lane, other)),
            |slice, each| self.for_each_on(lane, slice, slice.span, each),
        )
    }

    /// The event next to `from` whose name or text contains `text`, whatever its case.
    pub fn search(
        &self,
        text: &str,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        let store = self.reader().store;
        let query = Query::new(text, store);
        self.nearest(
            from,
            direction,
            job,
            |tile| tile.names.iter().any(|&name| query.may_match(name)),
            |slice, each| {
                slice.for_each_item(&store.names, slice.span, |lane, item| {
                    if query.matches(&item) {
                        each(Selectable::Event(lane, item));
                    }
                });
            },
        )
    }

    /// The event next to `from` that is `wanted` for its stack.
    pub fn with_stack(
        &self,
        wanted: impl Fn(Kind, StackId) -> bool,
        from: &Selectable,
        direction: Direction,
        job: &Job,
    ) -> Option<Selectable> {
        self.nearest(
            from,
            direction,
            job,
            |_| true,
            |slice, each| {
                slice.for_each_item(&self.reader().store.names, slice.span, |lane, item| {
                    let kind = item.event.kind;
                    if item.stack().is_some_and(|stack| wanted(kind, stack)) {
                        each(Selectable::Event(lane, item));
                    }
                });
            },
        )
    }

    /// The call that launched some GPU work, or the first work of a call.
    pub fn counterpart(&self, item: &Item) -> Option<Selectable> {
        if item.event.kind.is_gpu_work() {
            let call = self.launch_call_of(item)?;
            Some(Selectable::Event(Lane::of_calls(call.thread()), call))
        } else if item.event.kind == Kind::Call {
            self.first_work_of(item).as_ref().map(Selectable::of_work)
        } else {
            None
        }
    }

    /// The call that launched `item`, which is GPU work.
    pub fn launch_call_of(&self, item: &Item) -> Option<Item> {
        let Event {
            start,
            correlation,
            device,
            ..
        } = item.event;
        let slice = self.slice_at(start)?;
        let mut candidates = slice.tracks.work.on(device).iter();
        let launch = candidates
            .find(|work| shares_id(work, item) && work.span.start == start)?
            .launch()?;

        let thread = ThreadKey {
            process: item.process,
            thread: launch.thread,
        };
        let slice = self.slice_at(launch.span.start)?;
        let calls = slice.tracks.calls.threads.get(&thread)?;
        let call = calls
            .iter()
            .find(|call| call.span == launch.span && call.correlation == correlation)?;
        Some(call.item(thread))
    }

    fn first_work_of(&self, call: &Item) -> Option<Work> {
        let from = call.event.start.saturating_sub(CLOCK_SKEW_NS);
        self.tiles_from(from, Direction::Later)
            .into_iter()
            .take(MAX_TILES)
            .find_map(|tile| {
                let slice = self.tiles.slices.get(tile);
                let launched = slice
                    .tracks
                    .work
                    .all()
                    .filter(|work| work.span.start >= from && is_launched_by(work, call));
                launched.copied().min_by(Work::order)
            })
    }
}

/// The span of the first mark, or else of the first range, with exactly this text.
pub(crate) fn first_labelled(reader: Reader<'_>, text: &str) -> Option<Span> {
    let mut mark: Option<Span> = None;
    let mut range: Option<Span> = None;
    for entry in reader
        .state
        .blocks
        .all()
        .filter(|entry| entry.has_host_events())
    {
        if mark.is_some_and(|mark| entry.summary.first_ns > mark.start) {
            continue;
        }
        let chunk = reader.chunk(entry);
        mark = first_with_text(mark, &chunk.tracks.marks.items, text);
        range = first_with_text(range, &chunk.tracks.ranges.items, text);
        // Labelled kinds from a later release count as ranges.
        range = first_with_text(range, &chunk.tracks.overheads.items, text);
    }
    mark.or(range)
}

/// The earliest, and then the longest, of `known` and the spans of the items with this text.
fn first_with_text(known: Option<Span>, items: &[Item], text: &str) -> Option<Span> {
    let matching = items
        .iter()
        .filter(|item| item.label.as_ref().is_some_and(|label| label.text == text));
    known
        .into_iter()
        .chain(matching.map(Item::span))
        .min_by_key(|span| (span.start, Reverse(span.end)))
}

/// Whether `lane` is one of a whole device, and `item` is work on that device.
fn is_work_of(lane: Lane, item: &Item) -> bool {
    let (Lane::Device(device) | Lane::Communication(device)) = lane else {
        return false;
    };
    item.event.kind.is_gpu_work() && item.event.device == device
}

/// Whether two lanes are drawn as one row, as a device's idle lanes are.
fn is_same_row(lane: Lane, other: Lane) -> bool {
    match (lane, other) {
        (Lane::Idle(device, _), Lane::Idle(other_device, _)) => device == other_device,
        _ => lane == other,
    }
}

fn shares_id(work: &Work, item: &Item) -> bool {
    work.process == item.process && work.correlation == item.event.correlation
}

/// Whether `call` launched `work`. The id 0 may stand for the lack of one, and proves nothing.
fn is_launched_by(work: &Work, call: &Item) -> bool {
    shares_id(work, call)
        && (work.correlation != 0
            || work
                .launch()
                .is_some_and(|launch| launch.span == call.span()))
}

/// A text that is searched for.
struct Query<'a> {
    /// The text in lower case.
    text: String,
    /// The same with `#` for its numbers.
    pattern: String,
    store: &'a Store,
    /// The answers of [`may_match`](Self::may_match) so far.
    verdicts: RefCell<FxHashMap<NameId, bool>>,
}

impl<'a> Query<'a> {
    fn new(text: &str, store: &'a Store) -> Self {
        let text = text.to_lowercase();
        Query {
            pattern: without_numbers(&text),
            text,
            store,
            verdicts: RefCell::default(),
        }
    }

    /// Whether events with this name are worth a look. A name may stand for many texts.
    fn may_match(&self, name: NameId) -> bool {
        *self.verdicts.borrow_mut().entry(name).or_insert_with(|| {
            let names = self.store.names.lock().table();
            let spellings = [names.full(name), names.short(name), names.raw(name)];
            spellings
                .iter()
                .any(|spelling| contains(spelling, &self.text))
                || (names.is_counted(name) && contains(names.raw(name), &self.pattern))
        })
    }

    fn matches(&self, item: &Item) -> bool {
        self.may_match(item.name)
            && item.label.as_ref().is_none_or(|label| {
                contains(&format!("{}: {}", label.domain, label.text), &self.text)
            })
    }
}

fn contains(text: &str, lower_case_part: &str) -> bool {
    text.to_lowercase().contains(lower_case_part)
}
