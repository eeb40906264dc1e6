//! Finds what lies outside a span but is needed to explain it: the work that follows, launch calls, and ranges.

use std::cell::Cell;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wire::Kind;
use wire::measure::Span;
use wire::{DeviceId, ProcessId};

use super::{DeviceSlice, Room};
use crate::View;
use crate::blocks::Entry;
use crate::chunk::CLOCK_SKEW_NS;
use crate::item::{Item, Work};

/// A launch call is looked for in this many of its process's earlier blocks. CUDA queues about a thousand launches.
const LAUNCH_LOOKBACK_BLOCKS: usize = 256;

impl View {
    /// The first work on `device` that starts at `time` or later.
    pub(crate) fn work_from(&self, device: DeviceId, time: u64) -> Option<Work> {
        let (mut best, limit) = (None::<Work>, Cell::new(u64::MAX));
        let wanted = |span: Span| span.end > time && span.start <= limit.get();
        for entry in self.state.blocks.matching(wanted).filter(|entry| entry.gpu_span().is_some_and(wanted)) {
            let reaches = |&&(first, last_start): &&(Work, u64)| first.device == device && last_start >= time;
            let Some(&(first, _)) = self.digest(entry).devices.iter().find(reaches) else { continue };
            let first = Some(first).filter(|first| first.span.start >= time).or_else(|| {
                let chunk = self.chunk(entry);
                let (_, run) = chunk.work.iter().find(|(id, _)| *id == device)?;
                run.events.get(run.events.partition_point(|work| work.span.start < time)).copied()
            });
            best = best.into_iter().chain(first).min_by(Work::order);
            limit.set(best.map_or(u64::MAX, |work| work.span.start));
        }
        best
    }
}

/// Only devices known to work again are searched, or one that has finished would cost the rest of the trace.
/// The slice's basis makes up for it if such work turns up.
pub(super) fn find_next_work(view: &View, span: Span, devices: &mut BTreeMap<DeviceId, DeviceSlice>) {
    let mut later = view.state.blocks.within(Span::new(span.end, u64::MAX));
    if let Some(entry) = later.find(|entry| entry.gpu_span().is_some_and(|gpu| gpu.start >= span.end)) {
        view.digest(entry);
    }
    for (id, last_start) in view.last_starts() {
        if last_start >= span.end {
            devices.entry(id).or_default().next = view.work_from(id, span.end);
        }
    }
}

/// Gives work its launch call where that is in another block. Returns `span` widened to where the calls start.
pub(super) fn find_launches(view: &View, span: Span, devices: &mut BTreeMap<DeviceId, DeviceSlice>) -> Span {
    let mut orphans = FxHashMap::<ProcessId, Vec<&mut Work>>::default();
    let mut earliest = span.start;
    for device in devices.values_mut() {
        let first = device.work.partition_point(|work| work.span.start < span.start);
        for work in &mut device.work[first..] {
            match work.launch() {
                Some(launch) => earliest = earliest.min(launch.span.start),
                None => orphans.entry(work.process).or_default().push(work),
            }
        }
        if let Some(next) = device.next.as_mut().filter(|next| next.launch().is_none()) {
            earliest = adopt(view, next.process, vec![next]).min(earliest);
        }
    }
    for (process, orphans) in orphans {
        earliest = adopt(view, process, orphans).min(earliest);
    }
    Span::new(earliest, span.end.saturating_add(CLOCK_SKEW_NS))
}

/// Looks in the latest blocks first. Returns the earliest start of a call found.
fn adopt(view: &View, process: ProcessId, mut orphans: Vec<&mut Work>) -> u64 {
    let starts = || orphans.iter().map(|work| work.span.start);
    let (first, last) = (starts().min().unwrap_or(0), starts().max().unwrap_or(0));
    let has_calls = |entry: &&Entry| entry.summary.process == process && entry.has_host_events();
    let (mut earliest, mut earlier_blocks) = (u64::MAX, 0);
    for entry in view.state.blocks.within(Span::new(0, last + CLOCK_SKEW_NS + 1)).rev().filter(has_calls) {
        earlier_blocks += usize::from(entry.summary.last_ns < first);
        if orphans.is_empty() || earlier_blocks > LAUNCH_LOOKBACK_BLOCKS {
            break;
        }
        let (digest, mut chunk) = (view.digest(entry), None);
        // The nodes of a graph follow each other and share their call.
        let mut previous: Option<(u32, crate::Launch)> = None;
        orphans.retain_mut(|work| {
            let launch = match previous {
                Some((id, launch)) if id == work.correlation && launch.span.start <= work.span.start => Some(launch),
                _ if !digest.may_hold_call(work.correlation) => None,
                _ => chunk.get_or_insert_with(|| view.chunk(entry)).launch_of(work),
            };
            let Some(launch) = launch else { return true };
            work.set_launch(launch);
            (previous, earliest) = (Some((work.correlation, launch)), earliest.min(launch.span.start));
            false
        });
    }
    earliest
}

/// The ranges with a moment in `window`, in order. A range that was announced as open stands once, at its longest.
pub(super) fn ranges(view: &View, window: Span, room: &mut Room) -> Vec<Item> {
    let mut ranges = Vec::new();
    for entry in view.state.blocks.within(window).filter(|entry| entry.has_host_events()) {
        if view.digest(entry).has_ranges {
            let wanted = |item: &&Item| item.is_range() && item.span().falls_in(window);
            let chunk = room.chunk(view, entry);
            room.keep(&chunk, chunk.others.iter().filter(wanted), &mut ranges);
        }
    }
    ranges.sort_by_key(Item::order);
    if ranges.iter().any(|range| range.event.kind == Kind::OpenRange) {
        let mut seen = rustc_hash::FxHashSet::default();
        ranges.retain(|range| {
            seen.insert((range.process, range.event.correlation, range.event.start)) || range.event.kind == Kind::Range
        });
    }
    ranges
}
