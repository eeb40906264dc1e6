//! Finds what each call of an excerpt came after and waited for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};
use wire::codes::{CallClass, CallRole, Direction, Overhead, Route};
use wire::measure::{Span, Total};
use wire::stack::ThreadState;
use wire::{Kind, ThreadId};

use super::excerpt::{Awaited, Ends, Excerpt, GpuWork, HostCall, Sampled, between};
use crate::idle::blame::Blame;
use crate::idle::stacks::{Doing, IdleShare};
use crate::ids::ThreadKey;
use crate::store::facts::Facts;
use crate::store::names::{Names, is_pageable_copy};
use crate::tracks::Tracks;

/// About how many launches CUDA queues before the next has to wait.
const QUEUE_LENGTH: u32 = 1024;

/// A launch has waited for room if it took this long, while this much work was queued.
const SLOW_LAUNCH_NS: u64 = 30_000;
const LONG_QUEUE: usize = 128;

/// What a blocking copy takes to issue its work. The rest of its time is waiting.
const ISSUE_NS: u64 = 5_000;

/// The clocks of host and GPU mostly agree to the first of these, and at worst to the second. So
/// work can seem to end that long after the wait for it.
const END_TOLERANCE_NS: u64 = 2_000;
const MAX_END_TOLERANCE_NS: u64 = 150_000;

/// Host code of this length is taken for a wait if it goes on so soon after the GPU has finished.
const MIN_POLL_NS: u64 = 500_000;
const MAX_POLL_DELAY_NS: u64 = 100_000;

/// A thread that launches less than one part in this many of the GPU time does so on the side.
const MAIN_THREAD_PARTS: u64 = 100;

/// Host code of this length has enough samples to tell whether a thread is in the user's code.
const MIN_JUDGED_NS: u64 = 25_000_000;

/// Fills in all that relates each call to earlier calls and to work.
pub(super) fn link(excerpt: &mut Excerpt, tracks: &Tracks, names: &Names) {
    put_in_sequence(&mut excerpt.calls, excerpt.span);
    let stalls = overheads(tracks, Overhead::is_profiler);
    let loads = overheads(tracks, is_loading);
    for call in &mut excerpt.calls {
        find_poll(call, &excerpt.ends);
        call.stalled_before_ns = time_within(&stalls, call.thread, call.before);
        call.stalled_ns = time_within(&stalls, call.thread, call.span);
        call.loading_ns = time_within(&loads, call.thread, call.span);
        find_waits(call, &excerpt.work, &excerpt.ends, names);
    }
}

/// When a call returns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Return {
    time: u64,
    call: u32,
}

fn put_in_sequence(calls: &mut [HostCall], span: Span) {
    let mut running = BinaryHeap::<Reverse<Return>>::new();
    let mut latest: Option<Return> = None;
    let mut of_threads = FxHashMap::default();
    for (position, call) in (0..).zip(calls) {
        while let Some(&Reverse(first)) = running.peek()
            && first.time <= call.span.start
        {
            latest = latest.max(Some(first));
            running.pop();
        }
        let since = latest.map_or(span.start.min(call.span.start), |latest| latest.time);
        call.before = Span::new(since, call.span.start);
        call.follows = latest.map(|latest| latest.call);
        call.previous = of_threads.insert(call.thread, position);
        running.push(Reverse(Return {
            time: call.span.end,
            call: position,
        }));
    }
}

/// Looks for a wait in the host code before a call. Queries of streams and events are not recorded,
/// so a loop of them shows only as code that ends just when the GPU's work does.
fn find_poll(call: &mut HostCall, ends: &Ends) {
    let Span { start, end } = call.before;
    let launched = call.work.start;
    if end - start >= MIN_POLL_NS
        && let Some(last) = ends.last_of_all_by(end + END_TOLERANCE_NS, launched)
        && end.saturating_sub(last.time) <= MAX_POLL_DELAY_NS.min((end - start) / 20)
    {
        call.polled = Some(last.work);
        call.before.start = last.time.min(end);
    }
}

fn is_loading(overhead: Overhead) -> bool {
    matches!(
        overhead,
        Overhead::JIT | Overhead::MODULE_LOAD | Overhead::FUNCTION_LOAD
    )
}

/// The union of each thread's `wanted` overheads.
fn overheads(tracks: &Tracks, wanted: fn(Overhead) -> bool) -> FxHashMap<ThreadId, Vec<Span>> {
    let mut threads = FxHashMap::<ThreadId, Vec<Span>>::default();
    for item in &tracks.overheads.items {
        if item.event.kind == Kind::Overhead && wanted(Overhead(item.event.op)) {
            let spans = threads.entry(item.event.thread()).or_default();
            spans.push(item.span());
        }
    }
    for spans in threads.values_mut() {
        *spans = Span::union(std::mem::take(spans));
    }
    threads
}

fn time_within(unions: &FxHashMap<ThreadId, Vec<Span>>, thread: ThreadId, span: Span) -> u64 {
    let mut ns = 0;
    if let Some(union) = unions.get(&thread) {
        span.split(union, |part, is_inside| {
            if is_inside {
                ns += part.duration();
            }
        });
    }
    ns
}

/// Divides a call into the time until it issues its work, its waits, and the rest.
fn find_waits(call: &mut HostCall, work: &[GpuWork], ends: &Ends, names: &Names) {
    let Span { start, end } = call.span;
    let mut ready = start;
    let mut issued = start;
    match work[call.work()].first() {
        Some(first) if awaits_own_copy(call, first) => {
            issued = first.span.start.clamp(start, end.min(start + ISSUE_NS));
            call.awaited = Some(Awaited {
                work: call.work.end - 1,
                is_everything: false,
            });
        }
        Some(first) => {
            issued = first.span.start.clamp(start, end);
            call.room = room_for(call, issued, work, ends);
            if let Some(room) = call.room {
                ready = ready.max(work[room as usize].span.end);
            }
        }
        None => call.awaited = awaited_by(call, ends, names),
    }
    call.lead_ns = issued - ready;
    let awaited_end = call.awaited().map_or(0, |awaited| work[awaited].span.end);
    call.tail_ns = between(issued.max(awaited_end), end);
}

/// Whether a call returns only once its copy is done, or nearly so.
fn awaits_own_copy(call: &HostCall, work: &GpuWork) -> bool {
    let is_blocking = call.role == Some(CallRole::BlockingCopy);
    if work.kind != Kind::Copy || !(is_blocking || is_pageable_copy(work.kind, work.op)) {
        return false;
    }
    match Route::from_op(work.op).direction {
        Direction::DEVICE_TO_DEVICE | Direction::PEER_TO_PEER => false,
        Direction::DEVICE_TO_HOST => work.span.start < call.span.end + MAX_END_TOLERANCE_NS,
        // A small upload returns once its data is in the driver's buffer.
        _ => work.span.start < call.span.end,
    }
}

/// The work whose end made room for a launch, or would have to if the launch came sooner.
fn room_for(call: &HostCall, issued: u64, work: &[GpuWork], ends: &Ends) -> Option<u32> {
    let launched = call.work.start;
    if call.span.duration() >= SLOW_LAUNCH_NS
        && launched as usize >= ends.count_by(call.span.start) + LONG_QUEUE
    {
        return Some(ends.latest_by(issued, launched)?.work);
    }
    let oldest = launched.checked_sub(QUEUE_LENGTH)?;
    (work[oldest as usize].span.end <= call.span.start).then_some(oldest)
}

/// What a call that launches nothing waits for. No record says which stream or event a
/// synchronising call names, so it is taken to be the work that ended last before it returned.
fn awaited_by(call: &HostCall, ends: &Ends, names: &Names) -> Option<Awaited> {
    let name = names.raw(call.name);
    let is_everything = match call.class {
        CallClass::WAIT => !name.contains("Stream") && !name.contains("Event"),
        CallClass::ALLOCATE if name.contains("Free") && !name.contains("Async") => true,
        _ => return None,
    };
    let launched = call.work.start;
    let last_of_all = ends.last_of_all_by(call.span.end + MAX_END_TOLERANCE_NS, launched);
    let is_drained = last_of_all.is_some();
    let last =
        last_of_all.or_else(|| ends.latest_by(call.span.end + END_TOLERANCE_NS, launched))?;
    if call.class == CallClass::ALLOCATE && !is_drained {
        return None;
    }
    Some(Awaited {
        work: last.work,
        is_everything: is_everything && is_drained,
    })
}

/// Lists what the samples say of the host code before each call.
pub(super) fn samples(
    excerpt: &Excerpt,
    tracks: &Tracks,
    names: &Names,
    facts: &Facts,
) -> Vec<Sampled> {
    let mut samples = Vec::new();
    let Some(blame) = Blame::new(&tracks.host_samples, names, facts) else {
        return samples;
    };
    let samples_of = |thread: ThreadId, span: Span| {
        let process = excerpt.process;
        blame.samples_in(span, ThreadKey { process, thread })
    };
    let main_threads = main_threads(excerpt);
    let mut next_main = None;
    for (position, call) in excerpt.calls.iter().enumerate().rev() {
        let mut shares = samples_of(call.thread, call.before);
        if main_threads.contains(&call.thread) {
            next_main = Some(call.thread);
        } else if let Some(main) = next_main {
            // A thread that wakes now and then, as to log a value, is not what the GPU waits for.
            // Nor is a library's helper, which works for the main thread and may have no samples.
            if shares.is_empty() || is_mostly_asleep(&shares) {
                shares = samples_of(main, call.before);
            } else if call.before.duration() >= MIN_JUDGED_NS && !is_mostly_own(&shares, names) {
                let of_main = samples_of(main, call.before);
                if is_mostly_own(&of_main, names) {
                    shares = of_main;
                }
            }
        }
        samples.extend(shares.into_iter().map(|share| Sampled {
            call: position,
            share,
        }));
    }
    samples.reverse();
    samples
}

/// The threads that launch a fair part of the GPU time.
fn main_threads(excerpt: &Excerpt) -> FxHashSet<ThreadId> {
    let mut threads = FxHashMap::<ThreadId, u64>::default();
    for call in &excerpt.calls {
        let launched = excerpt.work[call.work()].iter();
        let ns = threads.entry(call.thread).or_default();
        *ns = ns.saturating_add(launched.map(|work| work.span.duration()).total());
    }
    let min_ns = threads.values().copied().total() / MAIN_THREAD_PARTS;
    threads.retain(|_, ns| *ns >= min_ns);
    threads.into_keys().collect()
}

fn is_mostly_own(shares: &[IdleShare], names: &Names) -> bool {
    let is_own = |stack| names.stack(stack).location().is_own;
    let own = shares
        .iter()
        .filter(|share| share.stack.is_some_and(is_own));
    own.map(|share| share.ns).total() > shares.iter().map(|share| share.ns).total() / 2
}

fn is_mostly_asleep(shares: &[IdleShare]) -> bool {
    let asleep = shares.iter().filter(|share| {
        matches!(share.doing, Doing::Sampled(activity) if matches!(activity.state, ThreadState::SLEEP | ThreadState::LOCK))
    });
    asleep.map(|share| share.ns).total() > shares.iter().map(|share| share.ns).total() / 2
}
