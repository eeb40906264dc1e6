//! Finds single events: by time, by name, and from one to another.

use wire::measure::Span;
use wire::{DeviceId, ProcessId, StreamId, ThreadId};
use wire::{Event, Kind};

use crate::names::without_counters;
use crate::slice::{Slice, gather_samples};
use crate::{Item, Job, Lane, NameId, View};

/// Work is looked for this far after its call, and a gap's start this far back, in tiles.
const MAX_TILES: usize = 64;

/// The samples around a span are looked for this far on either side of it.
const SAMPLE_REACH_NS: u64 = 300_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Earlier,
    Later,
}

/// How long a thread waited for a CPU between two samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuWait {
    pub waited_ns: u64,
    /// From the one sample to the other.
    pub span: Span,
}

/// Something on the timeline that can be selected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selectable {
    Event(Lane, Item),
    Gap(DeviceId, Span),
}

impl Selectable {
    pub fn span(&self) -> Span {
        match self {
            Selectable::Event(_, item) => item.span(),
            Selectable::Gap(_, span) => *span,
        }
    }

    /// Its place among the spots of a lane.
    fn order(&self) -> impl Ord + use<> {
        let item = match self {
            Selectable::Event(_, item) => Some(item.order()),
            Selectable::Gap(..) => None,
        };
        (self.span().start, item)
    }
}

impl View {
    /// Gives every event that starts in `window` but samples, in batches in order of start, until `each` fails.
    pub fn for_each_event<E>(&self, window: Span, mut each: impl FnMut(&[Item]) -> Result<(), E>) -> Result<(), E> {
        let window = window.clip(self.within_cut(crate::Window::ALL).span());
        for tile in self.plan().tiles_in(window) {
            let slice = Slice::load(self, tile.clip(window));
            let mut items: Vec<Item> =
                slice.items(window).filter(|item| slice.span.contains(item.event.start)).collect();
            items.sort_by_key(Item::order);
            each(&items)?;
        }
        Ok(())
    }

    /// Gives the samples taken in `window` with their processes, in order, until `each` fails.
    pub fn for_each_sample<E>(
        &self,
        window: Span,
        mut each: impl FnMut(ProcessId, &Event) -> Result<(), E>,
    ) -> Result<(), E> {
        for span in self.plan().tiles_in(window).iter().map(|tile| tile.clip(window)) {
            let samples = gather_samples(self, span, |_| true);
            samples.iter().try_for_each(|(process, sample)| each(*process, sample))?;
        }
        Ok(())
    }

    /// Gives the events of a slice that have a moment in `window`, with their lanes.
    fn events(&self, slice: &Slice, window: Span, mut each: impl FnMut(Lane, Item)) {
        for item in slice.items(window) {
            let (process, Event { kind, lane, device, .. }) = (item.process, item.event);
            match kind {
                Kind::Call => each(Lane::Calls { process, thread: ThreadId(lane) }, item),
                _ if kind.is_gpu_work() => each(Lane::Stream { device, process, stream: StreamId(lane) }, item),
                _ => {}
            }
        }
        let mut host_item = |lane, item: &Item| item.span().falls_in(window).then(|| each(lane, item.clone()));
        slice.host_items(|name| self.family(name), |lane, item| _ = host_item(lane, item));
    }

    /// Gives what `lane` shows in `window` of a slice. An idle lane shows gaps, as far as they lie in the slice.
    fn spots(&self, slice: &Slice, lane: Lane, window: Span, mut each: impl FnMut(Selectable)) {
        if let Lane::Idle(id, _) = lane {
            let Some(device) = slice.devices.get(&id) else { return };
            slice.stretches(device, |stretch| {
                let span = Span::new(stretch.span.start, stretch.after.span.start);
                span.falls_in(window).then(|| each(Selectable::Gap(id, span)));
            });
            return;
        }
        self.events(slice, window, |own, item| match (lane, own) {
            (Lane::Device(id) | Lane::Communication(id), Lane::Stream { device, .. }) if id == device => {
                each(Selectable::Event(own, item));
            }
            _ if lane == own => each(Selectable::Event(own, item)),
            _ => {}
        });
    }

    /// A gap that a slice cut off starts where the work before it ended.
    fn whole(&self, spot: Selectable) -> Selectable {
        let Selectable::Gap(id, mut span) = spot else { return spot };
        for &tile in self.plan().tiles_in(Span::new(0, span.start + 1)).iter().rev().take(MAX_TILES) {
            let slice = self.slice(tile);
            let work = slice.devices.get(&id).into_iter().flat_map(|device| &device.work);
            let ended = work.filter(|work| work.span.start < span.end).map(|work| work.span.end).max();
            span.start = ended.unwrap_or(tile.start.max(self.span().start)).min(span.start);
            if ended.is_some() {
                break;
            }
        }
        Selectable::Gap(id, span)
    }

    /// The longest thing that `lane` shows in `window`, looking at no more than a few tiles around its middle.
    pub fn longest_in(&self, lane: Lane, window: Span) -> Option<Selectable> {
        let tiles = self.plan().tiles_in(window);
        let first = (tiles.len() / 2).saturating_sub(1);
        let mut best: Option<Selectable> = None;
        for &tile in tiles.iter().skip(first).take(3) {
            self.spots(&self.slice(tile), lane, window, |spot| {
                let merit = |spot: &Selectable| spot.span().clip(window).duration();
                if best.as_ref().is_none_or(|best| merit(&spot) > merit(best)) {
                    best = Some(spot);
                }
            });
        }
        best.map(|spot| self.whole(spot))
    }

    /// The event with exactly this span, GPU work before others.
    pub fn event_at(&self, span: Span) -> Option<Selectable> {
        self.first_event_at(span, |_| true)
    }

    /// The event that `item` is in another view of this trace, whose names may have other numbers.
    pub fn event_like(&self, item: &Item) -> Option<Selectable> {
        let identity = |item: &Item| (item.process, Event { op: 0, ..item.event });
        self.first_event_at(item.span(), |other| identity(other) == identity(item))
    }

    fn first_event_at(&self, span: Span, wanted: impl Fn(&Item) -> bool) -> Option<Selectable> {
        let slice = self.slice(*self.tiles_from(span.start, Direction::Later).first()?);
        let mut found = None;
        self.events(&slice, Span::new(span.start, span.start + 1), |lane, item| {
            if found.is_none() && item.span() == span && wanted(&item) {
                found = Some(Selectable::Event(lane, item));
            }
        });
        found
    }

    /// The first work on a device that starts at `time` or later.
    pub fn work_after(&self, device: DeviceId, time: u64) -> Option<Selectable> {
        self.work_from(device, time).map(|work| Selectable::Event(work.lane(), work.item()))
    }

    /// The tiles from the one that holds `time` on, in a direction.
    fn tiles_from(&self, time: u64, direction: Direction) -> Vec<Span> {
        match direction {
            Direction::Later => self.plan().tiles_in(Span::new(time, u64::MAX)).to_vec(),
            Direction::Earlier => self.plan().tiles_in(Span::new(0, time + 1)).iter().rev().copied().collect(),
        }
    }

    /// The nearest of the spots that `list` gives for a slice, strictly beyond `from`. A bare time is a gap of no length.
    fn nearest(
        &self,
        from: &Selectable,
        direction: Direction,
        mut worth_reading: impl FnMut(Span) -> Option<bool>,
        list: impl Fn(&Slice, &mut dyn FnMut(Selectable)),
    ) -> Option<Selectable> {
        let beyond = |a: &Selectable, b: &Selectable| match direction {
            Direction::Later => a.order() > b.order(),
            Direction::Earlier => a.order() < b.order(),
        };
        for tile in self.tiles_from(from.span().start, direction) {
            if !worth_reading(tile)? {
                continue;
            }
            let mut best: Option<Selectable> = None;
            list(&self.slice(tile), &mut |spot| {
                let is_same_gap =
                    matches!((&spot, from), (Selectable::Gap(_, a), Selectable::Gap(_, b)) if a.end == b.end);
                let is_new = tile.contains(spot.span().start) && !is_same_gap && beyond(&spot, from);
                if is_new && best.as_ref().is_none_or(|best| beyond(best, &spot)) {
                    best = Some(spot);
                }
            });
            if best.is_some() {
                return best.map(|spot| self.whole(spot));
            }
        }
        None
    }

    /// The thing on `lane` next to `from`.
    pub fn neighbour(&self, lane: Lane, from: &Selectable, direction: Direction, job: &Job) -> Option<Selectable> {
        let shows = |own: &Lane| matches!((own, lane), (Lane::Idle(a, _), Lane::Idle(b, _)) if *a == b) || *own == lane;
        let worth_reading = |tile| {
            (!job.is_cancelled()).then(|| self.cached_tile(tile).is_none_or(|tile| tile.lanes.iter().any(shows)))
        };
        self.nearest(from, direction, worth_reading, |slice, each| self.spots(slice, lane, slice.span, each))
    }

    /// The event next to `from` whose name or text holds `query`, whatever its case.
    pub fn search(&self, query: &str, from: &Selectable, direction: Direction, job: &Job) -> Option<Selectable> {
        let query = query.to_lowercase();
        let (pattern, holds) = (without_counters(&query), |text: &str, part: &str| text.to_lowercase().contains(part));
        // A name may stand for many texts, so it only tells which events are worth a look.
        let judged = std::cell::RefCell::new(rustc_hash::FxHashMap::<NameId, bool>::default());
        let may_match = |name: NameId| {
            *judged.borrow_mut().entry(name).or_insert_with(|| {
                let names = self.names();
                [names.full(name), names.short(name), names.raw(name)].iter().any(|text| holds(text, &query))
                    || (names.is_counted(name) && holds(names.raw(name), &pattern))
            })
        };
        let matches = |item: &Item| {
            may_match(item.name)
                && item.label.as_ref().is_none_or(|it| holds(&format!("{}: {}", it.domain, it.text), &query))
        };
        let worth_reading = |tile| {
            let may_hold = || self.cached_tile(tile).is_none_or(|tile| tile.names.iter().copied().any(may_match));
            (!job.is_cancelled()).then(may_hold)
        };
        self.nearest(from, direction, worth_reading, |slice, each| {
            self.events(slice, slice.span, |lane, item| {
                _ = matches(&item).then(|| each(Selectable::Event(lane, item)))
            });
        })
    }

    /// The first mark, or else range, with exactly this text.
    pub fn first_labelled(&self, text: &str) -> Option<Span> {
        let (mut mark, mut range) = (None::<Span>, None::<Span>);
        for entry in self.state.blocks.within(Span::ALL).filter(|entry| entry.has_host_events()) {
            if mark.is_some_and(|mark| entry.summary.first_ns > mark.start) {
                continue;
            }
            for item in self.chunk(entry).others.iter().filter(|it| it.label.as_ref().is_some_and(|it| it.text == text))
            {
                let first = if item.event.kind == Kind::Mark { &mut mark } else { &mut range };
                *first = first.iter().copied().chain([item.span()]).min_by_key(|span| (span.start, !span.end));
            }
        }
        mark.or(range)
    }

    /// From GPU work to the call that launched it, and from a call to its first work.
    pub fn counterpart(&self, item: &Item) -> Option<Selectable> {
        let Event { start, correlation, kind, .. } = item.event;
        let is_linked = |work: &&crate::item::Work| work.process == item.process && work.correlation == correlation;
        if kind.is_gpu_work() {
            let slice = self.slice(*self.tiles_from(start, Direction::Later).first()?);
            let mut work = slice.devices.get(&item.event.device)?.work.iter().filter(is_linked);
            let launch = work.find(|work| work.span.start == start)?.launch()?;
            let lane = Lane::Calls { process: item.process, thread: launch.thread };
            let slice = self.slice(*self.tiles_from(launch.span.start, Direction::Later).first()?);
            let calls = &slice.threads[slice.thread_index(item.process, launch.thread)?].1.calls;
            let call = calls.iter().find(|call| call.span == launch.span && call.correlation == correlation)?;
            return Some(Selectable::Event(lane, call.item(item.process, launch.thread)));
        }
        let from = start.saturating_sub(crate::chunk::CLOCK_SKEW_NS);
        self.tiles_from(from, Direction::Later).into_iter().take(MAX_TILES * usize::from(kind == Kind::Call)).find_map(
            |tile| {
                let slice = self.slice(tile);
                let work = slice.devices.values().flat_map(|device| &device.work).filter(is_linked);
                let work =
                    work.filter(|work| correlation != 0 || work.launch().is_some_and(|it| it.span == item.span()));
                let first = work.filter(|work| work.span.start >= from).min_by(|a, b| a.order(b))?;
                Some(Selectable::Event(first.lane(), first.item()))
            },
        )
    }

    /// How long a thread waited for a CPU between the two samples around `span`, and the time between those.
    pub fn cpu_wait(&self, thread: crate::ThreadKey, span: Span) -> Option<CpuWait> {
        let metric = self.facts().metric(wire::metrics::Role::CpuWait, None)?.id;
        let samples = |window: Span| {
            let mut found = Vec::new();
            let Ok(()) = self.for_each_sample::<std::convert::Infallible>(window, |owner, sample| {
                let wanted = (owner, sample.metric(), sample.thread()) == (thread.process, metric, thread.thread);
                found.extend(Some(*sample).filter(|sample| wanted && sample.value != Event::NO_READING));
                Ok(())
            });
            found
        };
        let before = samples(Span::new(span.start.saturating_sub(SAMPLE_REACH_NS), span.start + 1)).pop()?;
        let after = *samples(Span::new(span.end, span.end + SAMPLE_REACH_NS)).first()?;
        Some(CpuWait {
            waited_ns: after.value.saturating_sub(before.value).max(0) as u64,
            span: Span::new(before.start, after.start),
        })
    }
}
