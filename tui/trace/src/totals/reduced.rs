//! Makes the totals of a window whole where a link left events out. What the node counted, less the
//! events that are here, is added to them.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use wire::measure::{Span, Tally};
use wire::record::{BusyTotal, LongGap};
use wire::{DeviceId, Kind};

use super::sections::{GAPS_KEPT, Sections};
use super::window::Totals;
use crate::idle::gaps::Gap;
use crate::idle::sums::DeviceTotals;
use crate::job::Job;
use crate::lane::Cause;
use crate::reader::Reader;
use crate::store::Store;
use crate::store::facts::Window;
use crate::store::names::NO_SHAPE;
use crate::store::reduced::tables::{CountedWork, Difference, EntryKey};
use crate::sums::merge::Merge;
use crate::tracks::work::totals::{DetailKey, WorkKey, WorkTotals};

/// Work that the node counted, and whose events are not here.
#[derive(Default)]
struct MissingWork {
    tally: Tally,
    bytes: u64,
}

/// Completes `totals`, which are those of the events in `window`. The result is `None` if the job
/// was cancelled.
pub(super) fn complete(
    totals: &mut Totals,
    sections: Sections<'_>,
    window: Window,
    keep_gaps: usize,
    job: &Job,
) -> Option<()> {
    let reader = sections.reader();
    let state = reader.state;
    let span = window.span().clip(Span::new(state.span().start, u64::MAX));
    let mut holes = state
        .coverage
        .holes()
        .iter()
        .filter(|hole| Span::new(hole.start_ns, hole.end_ns).falls_in(span));
    totals.lacks_calls = holes.any(|hole| hole.cause.hides_calls());
    totals.lacks_work = state.is_reduced(span);

    for counted in state.reduced.tables.within(span) {
        let here = sections.sum_events(counted.span.into(), GAPS_KEPT, job)?;
        add_work(totals, &counted, &here, reader.store);
        for busy in &counted.devices {
            let busy_here_ns = here
                .devices
                .get(&busy.device)
                .map_or(0, |device| device.busy_ns);
            add_busy(
                totals,
                window,
                busy,
                counted.span,
                busy.busy_ns.saturating_sub(busy_here_ns),
            );
        }
    }
    if totals.lacks_work {
        for (&id, device) in &mut totals.devices {
            replace_gaps(reader, id, device, keep_gaps);
        }
    }
    Some(())
}

/// Adds the work that was `counted`, less that which is `here`.
fn add_work(totals: &mut Totals, counted: &Difference, here: &Totals, store: &Store) {
    let mut missing = counted_by_name(counted, store);
    let mut unnamed = FxHashSet::default();
    for (&key, work) in &here.work {
        if let Some(MissingWork { tally, bytes }) = missing.get_mut(&WorkKey { variant: 0, ..key })
        {
            tally.count = tally.count.saturating_sub(work.durations.count());
            tally.total_ns = tally.total_ns.saturating_sub(work.durations.total_ns());
            *bytes = bytes.saturating_sub(work.bytes);
        } else if key.kind == Kind::Kernel
            && here
                .details(key.name)
                .all(|(detail, _)| detail.op == NO_SHAPE)
        {
            // The shape has not arrived, so the node counted the kernel under a name that we cannot
            // tell.
            unnamed.insert(key);
        }
    }
    if !unnamed.is_empty() {
        totals.work.retain(|key, _| !unnamed.contains(key));
        totals.details.rekey(|key| {
            if unnamed.contains(&key.work_key()) {
                None
            } else {
                Some(key)
            }
        });
    }

    for (key, MissingWork { tally, bytes }) in missing {
        if tally.count == 0 {
            continue;
        }
        let mut work = WorkTotals {
            starts: counted.span,
            bytes,
            ..WorkTotals::default()
        };
        work.durations.add_unranked(&tally);

        let sum = totals.work.entry(key).or_default();
        sum.merge(&work);
        sum.seal();
        let WorkKey {
            name,
            op,
            process,
            device,
            kind,
            variant,
        } = key;
        let detail = DetailKey {
            name,
            op,
            range: None,
            stack: None,
            process,
            device,
            kind,
            variant,
        };
        totals
            .details
            .entry(detail, WorkTotals::default)
            .merge(&work);
    }
    totals.details.flush();
}

/// The counted work under the keys of totals. One name may have had several ids in the stream.
fn counted_by_name(counted: &Difference, store: &Store) -> FxHashMap<WorkKey, MissingWork> {
    let mut by_name = FxHashMap::<WorkKey, MissingWork>::default();
    for CountedWork { key, tally, bytes } in &counted.work {
        let EntryKey {
            process,
            device,
            subject,
        } = *key;
        let name = store.names.lock().subject(subject);
        let op = if subject.kind == Kind::Kernel {
            0
        } else {
            subject.op
        };

        let sum = by_name
            .entry(WorkKey {
                name,
                op,
                process,
                device,
                kind: subject.kind,
                variant: 0,
            })
            .or_default();
        sum.tally.merge(tally);
        sum.bytes = sum.bytes.saturating_add(*bytes);
    }
    by_name
}

/// Adds busy time that the node counted in the span `counted`, and takes it from the unknown time.
fn add_busy(totals: &mut Totals, window: Window, busy: &BusyTotal, counted: Span, missing_ns: u64) {
    let extent = Span::new(busy.first_ns, busy.last_ns).clip(counted);
    if missing_ns == 0 || extent.is_empty() {
        return;
    }
    let known = totals
        .devices
        .get(&busy.device)
        .map_or(extent, |device| device.window.hull(extent));
    let start = window.from.unwrap_or(known.start);
    let end = window.to.map_or(known.end, |to| to.min(totals.span.end));

    let device = totals.devices.entry(busy.device).or_default();
    device.window = Span::new(start, end);
    device.busy_ns += missing_ns;
    let causes = &mut device.idle.causes;
    let explained_ns = causes.total_ns() - causes[Cause::Unknown];
    let rest_ns = device
        .window
        .duration()
        .saturating_sub(device.busy_ns + explained_ns);
    device.between_turns_ns = totals.turns.paused_ns(device.window).min(rest_ns);
    causes[Cause::Unknown] = rest_ns - device.between_turns_ns;
}

/// Replaces the gaps in reduced time with those that the node has said were the longest. The time
/// between two windows of detail is no gap.
fn replace_gaps(reader: Reader<'_>, id: DeviceId, device: &mut DeviceTotals, keep: usize) {
    let state = reader.state;
    device.longest.retain(|gap| !state.is_reduced(gap.span));
    device
        .pairs
        .retain(|_, pair| !state.is_reduced(pair.longest));

    let window = device.window;
    let outlines = state.reduced.outlines.get(&id);
    let mut reported: Vec<&LongGap> = outlines
        .iter()
        .flat_map(|outlines| outlines.gaps(window))
        .collect();
    reported.retain(|gap| {
        let span = span_in(gap, window);
        !span.is_empty() && state.is_reduced(span.widen(1)) && !state.turns().interrupt(span)
    });
    reported.sort_by_key(|gap| Reverse(span_in(gap, window).duration()));

    for gap in reported.into_iter().take(keep) {
        let mut names = reader.store.names.lock();
        let before = Some(names.subject(gap.before));
        let after = Some(names.subject(gap.after));
        device.longest.push(Gap {
            before,
            after,
            ..Gap::unexplained(id, span_in(gap, window))
        });
    }
    device.keep_longest(keep);
}

fn span_in(gap: &LongGap, window: Span) -> Span {
    Span::new(gap.start_ns, gap.start_ns.saturating_add(gap.duration_ns)).clip(window)
}
