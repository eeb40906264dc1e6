//! Finds what lies outside a span but is needed to explain it: the work that follows, launch calls,
//! the ranges around those, and the samples that still hold.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wire::ProcessId;
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::Span;

use crate::item::Work;
use crate::reader::Reader;
use crate::store::blocks::BlockEntry;
use crate::sums::level::Reading;
use crate::tracks::Tracks;
use crate::tracks::budget::MemoryBudget;
use crate::tracks::decode::RecentCall;
use crate::tracks::sensors::{self, Series};
use crate::tracks::work::WorkTrack;

/// A launch call is looked for in this many of its process's earlier blocks. CUDA queues about a
/// thousand launches.
const LAUNCH_LOOKBACK_BLOCKS: usize = 256;

/// Completes `tracks`, which hold the events that overlap `span`.
pub(super) fn add(reader: Reader<'_>, span: Span, tracks: &mut Tracks, budget: &mut MemoryBudget) {
    find_next_work(reader, span, &mut tracks.work);
    let first_launch = find_launches(reader, span, &mut tracks.work);

    let launching = Span::new(first_launch, span.end.saturating_add(CLOCK_SKEW_NS));
    for entry in reader.state.blocks.within(launching) {
        if entry.has_host_events() && reader.digest(entry).has_ranges {
            let chunk = reader.chunk_within(budget, entry);
            tracks
                .ranges
                .gather_around(&chunk.tracks.ranges, span, launching, budget);
        }
    }
    let names = reader.store.names.lock().table();
    tracks.ranges.build_indices(&reader.state.facts, &names);

    tracks.sensors.series = readings(reader, span);
}

/// The readings of the node's sensors in `span`. This unpacks none of the program's events.
pub(crate) fn readings(reader: Reader<'_>, span: Span) -> BTreeMap<Series, Vec<Reading>> {
    let facts = &reader.state.facts;
    let samples = reader.node_samples(Span::new(
        span.start.saturating_sub(facts.longest_hold_ns()),
        span.end,
    ));
    let known = span.clip(Span::new(0, reader.state.span().end + 1));
    sensors::readings(&samples, facts, known)
}

/// Finds each device's first work after `span`.
///
/// Only devices that are known to work again are searched, or one that has finished would cost the
/// rest of the trace. If such work turns up later, the slice is no longer valid.
fn find_next_work(reader: Reader<'_>, span: Span, track: &mut WorkTrack) {
    let mut later = reader.state.blocks.within(Span::new(span.end, u64::MAX));
    if let Some(entry) =
        later.find(|entry| entry.gpu_span().is_some_and(|gpu| gpu.start >= span.end))
    {
        reader.digest(entry);
    }
    for (id, last_start) in reader.store.last_starts() {
        if last_start >= span.end {
            track.devices.entry(id).or_default().next = reader.work_from(id, span.end);
        }
    }
}

/// Gives work its launch call where that is in another block. Returns the earliest start of a
/// launch call, or that of `span`.
fn find_launches(reader: Reader<'_>, span: Span, track: &mut WorkTrack) -> u64 {
    let mut unmatched = FxHashMap::<ProcessId, Vec<&mut Work>>::default();
    let mut earliest = span.start;
    for device in track.devices.values_mut() {
        let first = device.work.index_at(span.start);
        for work in &mut device.work[first..] {
            match work.launch() {
                Some(launch) => earliest = earliest.min(launch.span.start),
                None => unmatched.entry(work.process).or_default().push(work),
            }
        }
        if let Some(next) = &mut device.next
            && next.launch().is_none()
        {
            earliest = earliest.min(search_blocks(reader, next.process, vec![next]));
        }
    }
    for (process, work) in unmatched {
        earliest = earliest.min(search_blocks(reader, process, work));
    }
    earliest
}

/// Looks for the launch calls of one process's work, in the latest blocks first. Returns the
/// earliest start of a call that was found.
fn search_blocks(reader: Reader<'_>, process: ProcessId, mut unmatched: Vec<&mut Work>) -> u64 {
    let first_start = unmatched
        .iter()
        .map(|work| work.span.start)
        .min()
        .unwrap_or(0);
    let last_start = unmatched
        .iter()
        .map(|work| work.span.start)
        .max()
        .unwrap_or(0);
    let entries = reader
        .state
        .blocks
        .within(Span::new(0, last_start + CLOCK_SKEW_NS + 1))
        .rev();

    let mut earliest = u64::MAX;
    let mut earlier_blocks = 0;
    for entry in entries.filter(|entry| entry.summary.process == process && entry.has_host_events())
    {
        if entry.summary.last_ns < first_start {
            earlier_blocks += 1;
        }
        if unmatched.is_empty() || earlier_blocks > LAUNCH_LOOKBACK_BLOCKS {
            break;
        }
        earliest = earliest.min(search_block(reader, entry, &mut unmatched));
    }
    earliest
}

/// Removes from `unmatched` the work whose launch call is in this block. Returns the earliest start
/// of such a call.
fn search_block(reader: Reader<'_>, entry: &BlockEntry, unmatched: &mut Vec<&mut Work>) -> u64 {
    let digest = reader.digest(entry);
    let mut chunk = None;
    let mut earliest = u64::MAX;
    // The nodes of a graph follow each other and share their call.
    let mut previous: Option<RecentCall> = None;
    unmatched.retain_mut(|work| {
        let call = if let Some(RecentCall { correlation, call }) = previous
            && correlation == work.correlation
            && call.launch.span.start <= work.span.start
        {
            Some(call)
        } else if digest.may_hold_call(work.correlation) {
            chunk
                .get_or_insert_with(|| reader.chunk(entry))
                .tracks
                .calls
                .launch_of(work)
        } else {
            None
        };
        let Some(call) = call else { return true };

        work.set_launch(call);
        previous = Some(RecentCall {
            correlation: work.correlation,
            call,
        });
        earliest = earliest.min(call.launch.span.start);
        false
    });
    earliest
}
