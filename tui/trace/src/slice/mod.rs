//! Everything about one span of time, gathered from the blocks in and around it.

mod context;
mod idle;
mod nest;
mod room;
mod series;

use std::collections::BTreeMap;

use wire::Kind;
use wire::codes::Overhead;
use wire::measure::Span;
use wire::{DeviceId, ProcessId, ThreadId};

pub use idle::Cause;
pub(crate) use idle::{Cursor, Stretch};
pub(crate) use nest::Nest;
pub(crate) use room::Room;
pub use room::SLICE_BYTES;
pub use series::{Level, Series};
pub(crate) use series::{Reading, gather_samples, readings_in};

use crate::cache::Basis;
use crate::chunk::{CLOCK_SKEW_NS, Gathering};
use crate::item::{Call, Item, Work};
use crate::order::{sort_calls, sort_work};
use crate::small_map::SmallMap;
use crate::{NameId, View};

/// About what a thread or device costs a slice, apart from its events.
const LANE_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct DeviceSlice {
    /// What touches the span, in order.
    pub work: Vec<Work>,
    /// The first work to start after the span.
    pub next: Option<Work>,
    /// False if none of the work is a collective kernel.
    pub may_communicate: bool,
}

#[derive(Default)]
pub(crate) struct ThreadSlice {
    /// What touches the span, in order.
    pub calls: Vec<Call>,
    /// The union of the time in which the profiler held it up.
    pub stalls: Vec<Span>,
    pub nest: Nest,
}

pub(crate) struct Slice {
    pub span: Span,
    pub basis: Basis,
    pub devices: BTreeMap<DeviceId, DeviceSlice>,
    /// In order of process and thread.
    pub threads: Vec<((ProcessId, ThreadId), ThreadSlice)>,
    thread_indices: SmallMap<usize>,
    /// The ranges of all of a process's threads together.
    pub processes: BTreeMap<ProcessId, Nest>,
    /// In order, from as far back as the span's work was launched.
    pub ranges: Vec<Item>,
    /// Marks, overheads and kinds from a later release, in order.
    pub others: Vec<Item>,
    /// With their processes, in order.
    pub samples: Vec<(ProcessId, wire::Event)>,
    pub series: BTreeMap<Series, Vec<Reading>>,
    /// A union of the time in which idleness has no cause that we know.
    pub unknown: Vec<Span>,
    /// In order. Those of its events are among them.
    pub names: Vec<NameId>,
}

impl Slice {
    pub fn load(view: &View, span: Span) -> Slice {
        let mut devices = BTreeMap::<DeviceId, DeviceSlice>::new();
        let mut threads = BTreeMap::<(ProcessId, ThreadId), ThreadSlice>::new();
        let (mut work, mut calls) = (BTreeMap::<_, Gathering<Work>>::new(), BTreeMap::<_, Gathering<Call>>::new());
        let (mut room, mut others, mut names) = (Room::default(), Vec::new(), Vec::new());
        let mut samples = Vec::new();
        let mut entries = view.state.blocks.within(span).peekable();
        while entries.peek().is_some() {
            let chunks = room.some_chunks(view, &mut entries);
            let (mut work_runs, mut call_runs) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
            for &(process, ref chunk) in &chunks {
                for (device, run) in &chunk.work {
                    work_runs.entry(*device).or_default().push(run);
                    devices.entry(*device).or_default().may_communicate |= chunk.communicates;
                }
                chunk.calls.iter().for_each(|(thread, run)| call_runs.entry((process, *thread)).or_default().push(run));
                names.extend_from_slice(&chunk.names);
                room.take(size_of_val(&chunk.names[..]) + (chunk.work.len() + chunk.calls.len()) * LANE_BYTES);
                let wanted = |item: &&Item| !item.is_range() && item.span().falls_in(span);
                room.keep(chunk, chunk.others.iter().filter(wanted), &mut others);
                series::add_samples(chunk, process, span, &mut room, &mut samples);
            }
            for (device, runs) in work_runs {
                room.take(work.entry(device).or_default().add(&runs, span, |work| work.span));
            }
            for (thread, runs) in call_runs {
                room.take(calls.entry(thread).or_default().add(&runs, span, |call| call.span));
            }
        }
        for (device, work) in work {
            devices.entry(device).or_default().work = work.sorted(|work| work.span, sort_work);
        }
        for (thread, calls) in calls {
            threads.entry(thread).or_default().calls = calls.sorted(|call| call.span, sort_calls);
        }
        names.sort_unstable();
        names.dedup();
        others.sort_by_key(Item::order);
        series::sort_samples(&mut samples);

        context::find_next_work(view, span, &mut devices);
        let launched = context::find_launches(view, span, &mut devices);
        let ranges = context::ranges(view, launched, &mut room);
        let processes = nest::nest_all(&ranges, &mut threads);
        let is_stall = |item: &&Item| item.event.kind == Kind::Overhead && Overhead(item.event.op).is_profiler();
        for stall in others.iter().filter(is_stall) {
            threads.entry((stall.process, stall.event.thread())).or_default().stalls.push(stall.span());
        }
        threads.values_mut().for_each(|thread| thread.stalls = Span::union(thread.stalls.drain(..)));

        let next_starts = || devices.iter().filter_map(|(&id, device)| Some((id, device.next?.span.start)));
        let basis = Basis {
            revision: view.revision(),
            reach: next_starts().map(|(_, start)| start).fold(span.end, u64::max).saturating_add(CLOCK_SKEW_NS + 1),
            quiet_from: span.end,
            devices: next_starts().map(|(id, _)| (id, u64::MAX)).collect(),
        };
        let (series, mut unknown) = (series::load(view, span), Vec::new());
        span.split(&view.unknown(), |part, inside| unknown.extend(inside.then_some(part)));
        let is_host_function = |it: &&Item| it.event.kind == Kind::Overhead && it.event.op == Overhead::HOST_FUNCTION.0;
        let unknown = Span::union(unknown.into_iter().chain(others.iter().filter(is_host_function).map(Item::span)));
        let thread_indices = threads.keys().map(|&(process, thread)| (process, thread.0)).zip(0..).collect();
        let threads = threads.into_iter().collect();
        Slice {
            span,
            basis,
            devices,
            threads,
            thread_indices,
            processes,
            ranges,
            others,
            samples,
            series,
            unknown,
            names,
        }
    }

    #[inline]
    pub fn thread_index(&self, process: ProcessId, thread: ThreadId) -> Option<usize> {
        self.thread_indices.get((process, thread.0))
    }

    /// Every event but samples that has a moment in `window` and in the slice, in no order.
    pub fn items(&self, window: Span) -> impl Iterator<Item = Item> {
        let window = window.clip(self.span);
        let work = self.devices.values().flat_map(|device| &device.work);
        let calls = self.threads.iter().flat_map(move |&((process, id), ref thread)| {
            thread.calls.iter().filter(move |call| call.span.falls_in(window)).map(move |call| call.item(process, id))
        });
        let rest = self.ranges.iter().chain(&self.others).filter(move |item| item.span().falls_in(window)).cloned();
        work.filter(move |work| work.span.falls_in(window)).map(Work::item).chain(calls).chain(rest)
    }

    pub fn bytes(&self) -> usize {
        let work: usize = self.devices.values().map(|device| device.work.capacity()).sum();
        let calls: usize = self.threads.iter().map(|(_, thread)| thread.calls.capacity()).sum();
        work * size_of::<Work>()
            + calls * size_of::<Call>()
            + (self.ranges.len() * 2 + self.others.len() + self.samples.len()) * size_of::<Item>()
            + size_of::<Slice>()
    }
}
