//! Reads the events of an excerpt, and puts them in the order in which they are replayed.

use rustc_hash::FxHashMap;
use wire::ProcessId;
use wire::codes::CallRole;
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::Span;

use super::excerpt::{Edge, GpuWork, HostCall};
use crate::ids::{NameId, ThreadKey};
use crate::item::Work;
use crate::reader::Reader;
use crate::store::names::Names;
use crate::tracks::Tracks;
use crate::tracks::budget::MemoryBudget;
use crate::tracks::calls::Call;
use crate::tracks::track::Block;

/// An excerpt with more events than this is given up. It is twice what any is planned to hold.
pub(super) const MAX_EVENTS: usize = 1_200_000;

/// Gathers the events of one process that touch `span`, unless they are too many.
pub(super) fn tracks(reader: Reader<'_>, process: ProcessId, span: Span) -> Option<Tracks> {
    let mut tracks = Tracks::default();
    let mut budget = MemoryBudget::default();
    for entry in reader.state.blocks.within(span) {
        if entry.summary.process != process {
            continue;
        }
        let chunk = reader.chunk(entry);
        let block = Block {
            process,
            decoded: &chunk.tracks,
        };
        tracks.gather(&[block], span, &mut budget);
        if budget.is_spent() || tracks.painted_events() > MAX_EVENTS {
            return None;
        }
    }
    tracks.finish();
    Some(tracks)
}

/// The calls and the work of an excerpt, each of which knows only the other side of its launch.
pub(super) struct Events {
    pub calls: Vec<HostCall>,
    pub work: Vec<GpuWork>,
    /// The position of the call with each correlation id.
    pub correlations: FxHashMap<u32, u32>,
}

/// Work with what decides its place in the order.
struct Placed<'a> {
    work: &'a Work,
    call: Option<u32>,
    /// Twice the position of its call, and one more. Work without a call has an even number, and so
    /// comes between the work of two calls.
    place: usize,
}

/// Orders the calls by start, and the work by its calls.
pub(super) fn arrange(tracks: &Tracks, names: &Names) -> Events {
    let mut events = outermost_calls(tracks, names);
    let placed = place_work(tracks, &events);

    let mut count = 0;
    for (position, call) in events.calls.iter_mut().enumerate() {
        let own_place = 2 * position + 1;
        let earlier = placed[count..]
            .iter()
            .take_while(|own| own.place < own_place);
        let start = count + earlier.count();
        let launched = placed[start..]
            .iter()
            .take_while(|own| own.place == own_place);
        count = start + launched.count();
        call.work = start as u32..count as u32;
    }
    for Placed { work, call, .. } in placed {
        let call_stack = call.and_then(|call| events.calls[call as usize].stack);
        events.work.push(GpuWork {
            span: work.span,
            name: work.name,
            stack: work.stack().or(call_stack),
            kind: work.kind,
            op: work.op,
            value: work.value,
            device: work.device,
            stream: work.stream,
            communicates: work.communicates(),
            call,
            previous: None,
            launch_delay_ns: 0,
            queue_delay_ns: 0,
            held_ns: 0,
            started_by: Edge::Unknown,
        });
    }
    events
}

/// A call that no other call made.
struct OuterCall<'a> {
    key: ThreadKey,
    call: &'a Call,
    /// The calls that it made, as the runtime calls the driver.
    inner: &'a [Call],
}

fn outermost_calls(tracks: &Tracks, names: &Names) -> Events {
    let mut outer = Vec::new();
    for (&key, calls) in &tracks.calls.threads {
        let mut rest = &calls[..];
        while let Some((call, later)) = rest.split_first() {
            let inner = later
                .iter()
                .take_while(|own| own.span.start < call.span.end);
            let (inner, later) = later.split_at(inner.count());
            outer.push(OuterCall { key, call, inner });
            rest = later;
        }
    }
    outer.sort_by_key(|outer| outer.call.span.start);

    let mut roles = FxHashMap::<NameId, Option<CallRole>>::default();
    let mut events = Events {
        calls: Vec::with_capacity(outer.len()),
        work: Vec::new(),
        correlations: FxHashMap::default(),
    };
    events.correlations.reserve(outer.len());
    for (position, OuterCall { key, call, inner }) in (0..).zip(outer) {
        for own in inner.iter().chain([call]) {
            events.correlations.insert(own.correlation, position);
        }
        let role = roles
            .entry(call.name)
            .or_insert_with(|| CallRole::of(names.raw(call.name)));
        events.calls.push(HostCall {
            span: call.span,
            thread: key.thread,
            name: call.name,
            stack: call.stack(),
            class: call.class(),
            role: *role,
            before: Span::default(),
            stalled_before_ns: 0,
            stalled_ns: 0,
            polled: None,
            loading_ns: 0,
            follows: None,
            previous: None,
            work: 0..0,
            room: None,
            lead_ns: 0,
            awaited: None,
            tail_ns: 0,
        });
    }
    events
}

fn place_work<'a>(tracks: &'a Tracks, events: &Events) -> Vec<Placed<'a>> {
    let mut placed = Vec::new();
    for device in tracks.work.devices.values() {
        // The earliest place of the later work in each stream.
        let mut next_places = FxHashMap::default();
        let first = placed.len();
        for work in device.work.iter().rev() {
            let next_place = next_places.entry(work.stream).or_insert(usize::MAX);
            let call = launch_of(work, events);
            let place = match call {
                Some(call) => 2 * call as usize + 1,
                None => {
                    let calls = &events.calls;
                    let begun = calls.partition_point(|call| call.span.start < work.span.start);
                    2 * begun.min(*next_place / 2)
                }
            };
            *next_place = place.min(*next_place);
            placed.push(Placed { work, call, place });
        }
        placed[first..].reverse();
    }
    placed.sort_by_key(|own| (own.place, own.work.span.start));
    placed
}

fn launch_of(work: &Work, events: &Events) -> Option<u32> {
    let position = *events.correlations.get(&work.correlation)?;
    let call = &events.calls[position as usize];
    // Imports give the id 0 to all that has none.
    let is_id = work.correlation != 0 || events.correlations.len() == events.calls.len();
    (is_id && call.span.start <= work.span.start + CLOCK_SKEW_NS).then_some(position)
}
