//! Finds what each piece of work in an excerpt waited for before it could start.

use rustc_hash::FxHashMap;
use wire::codes::{CallClass, CallRole};
use wire::measure::Span;
use wire::{DeviceId, Kind, StreamId, ThreadId};

use super::excerpt::{Dependency, DependsOn, Edge, Excerpt, Waiter, between};
use crate::item::Item;

/// What starting takes after a launch, and after other work. These stand in for delays that could
/// not be measured because something else came later.
const USUAL_LAUNCH_DELAY_NS: i64 = 5_000;
const USUAL_QUEUE_DELAY_NS: i64 = 1_500;

/// The most that either takes, with the difference between the clocks of host and GPU.
const MAX_LAUNCH_DELAY_NS: i64 = 200_000;
const MAX_QUEUE_DELAY_NS: i64 = 5_000;

/// Work that starts later than this after all that it is known to need has waited for more.
const MAX_PROMPT_NS: u64 = 20_000;

/// The most of a delay without a known cause that a replay repeats. It leaves the rest out, so a
/// run with much of that comes out too short, and its replay is not trusted.
const MAX_UNEXPLAINED_NS: i64 = 100_000;

/// A stream keeps this many of the events that it is told to wait for before its next work.
const MAX_JOINS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StreamKey {
    device: DeviceId,
    stream: StreamId,
}

#[derive(Default)]
struct StreamState {
    /// The work that ends last of all that it was given so far.
    last: Option<u32>,
    /// What its next work has to wait for.
    joins: Vec<Join>,
}

/// A stream was told to wait for an event.
#[derive(Clone, Copy)]
struct Join {
    /// The work after which the event was recorded.
    work: u32,
    call: Option<u32>,
}

/// The calls with which a thread has told a stream to wait, since it last launched work.
#[derive(Clone, Copy, Default)]
struct Told {
    to_join: Option<u32>,
    to_hold: Option<u32>,
}

/// The moment from which nothing that is known so far holds work back.
#[derive(Clone, Copy)]
struct Ready {
    time: u64,
    by: Edge,
}

impl Ready {
    fn not_before(&mut self, time: u64, by: Edge) {
        if self.by == Edge::Unknown || time > self.time {
            *self = Ready { time, by };
        }
    }
}

/// Goes through calls, events and work in order, and follows the state of each stream.
struct Linker<'a> {
    excerpt: &'a mut Excerpt,
    streams: FxHashMap<StreamKey, StreamState>,
    /// The work after which each CUDA event was last recorded.
    recorded: FxHashMap<i64, Option<u32>>,
    told: FxHashMap<ThreadId, Told>,
    of_calls: Vec<Dependency>,
}

/// Fills in all that relates each piece of work to its call and to other work. `events` are the
/// streams' records of CUDA events and waits for them, in order.
pub(super) fn link(excerpt: &mut Excerpt, events: &[Item], correlations: &FxHashMap<u32, u32>) {
    let mut linker = Linker {
        excerpt,
        streams: FxHashMap::default(),
        recorded: FxHashMap::default(),
        told: FxHashMap::default(),
        of_calls: Vec::new(),
    };
    let mut events = events.iter().peekable();
    let mut linked = 0;
    for position in 0..linker.excerpt.calls.len() {
        let call = &linker.excerpt.calls[position];
        let start = call.span.start;
        let own_work = call.work();
        for work in linked..own_work.start {
            linker.add_work(work, Told::default());
        }
        while let Some(item) = events.next_if(|item| item.event.start <= start) {
            linker.add_event(item, correlations.get(&item.event.correlation).copied());
        }
        linker.add_call(position);
        linked = own_work.end;
    }
    for work in linked..linker.excerpt.work.len() {
        linker.add_work(work, Told::default());
    }
    linker.excerpt.dependencies.append(&mut linker.of_calls);
}

impl Linker<'_> {
    fn add_event(&mut self, item: &Item, call: Option<u32>) {
        let key = StreamKey {
            device: item.event.device,
            stream: item.event.stream(),
        };
        let stream = self.streams.entry(key).or_default();
        if item.event.kind == Kind::EventRecord {
            self.recorded.insert(item.event.value, stream.last);
        } else if let Some(&Some(work)) = self.recorded.get(&item.event.value)
            && stream.joins.len() < MAX_JOINS
        {
            stream.joins.push(Join { work, call });
        }
    }

    fn add_call(&mut self, position: usize) {
        let call = &self.excerpt.calls[position];
        let own_work = call.work();
        let told = self.told.entry(call.thread).or_default();
        if !own_work.is_empty() {
            let told = std::mem::take(told);
            for work in own_work {
                self.add_work(work, told);
            }
        } else if call.role == Some(CallRole::JoinStream) {
            told.to_join = Some(position as u32);
        } else if call.role == Some(CallRole::HoldStream) {
            told.to_hold = Some(position as u32);
        } else if call.class == CallClass::WAIT
            && call.tail_ns > MAX_UNEXPLAINED_NS
            && let Some(holder) = told.to_hold.take()
        {
            self.of_calls.push(Dependency {
                waiter: Waiter::Call(position),
                on: DependsOn::HostFunction,
                told_by: Some(holder as usize),
                wait: Span::new(call.span.end - call.tail_ns as u64, call.span.end),
                delay_ns: 0,
            });
        }
    }

    fn add_work(&mut self, position: usize, told: Told) {
        let all_work = &self.excerpt.work;
        let work = &all_work[position];
        let key = StreamKey {
            device: work.device,
            stream: work.stream,
        };
        let stream = self.streams.entry(key).or_default();
        let last = stream.last;
        let joins = std::mem::take(&mut stream.joins);
        if last.is_none_or(|last| all_work[last as usize].span.end <= work.span.end) {
            stream.last = Some(position as u32);
        }

        if position > 0 && is_same_graph(self.excerpt, position - 1, position) {
            return self.follow_in_graph(position);
        }
        let start = work.span.start;
        let previous = last.filter(|&last| all_work[last as usize].span.start <= start);
        self.find_start(position, previous, &joins, told);
    }

    /// The edges of a graph are not recorded, so its nodes keep their distances.
    fn follow_in_graph(&mut self, position: usize) {
        let previous_end = self.excerpt.work[position - 1].span.end;
        let work = &mut self.excerpt.work[position];
        work.previous = Some(position as u32 - 1);
        work.queue_delay_ns = between(previous_end, work.span.start);
        work.launch_delay_ns = i64::MIN;
        work.started_by = Edge::Previous;
    }

    fn find_start(&mut self, position: usize, previous: Option<u32>, joins: &[Join], told: Told) {
        let excerpt = &mut *self.excerpt;
        let start = excerpt.work[position].span.start;
        let call = excerpt.work[position]
            .call()
            .map(|call| &excerpt.calls[call]);
        let is_staged = call.is_some_and(|call| call.awaited() == Some(position));
        let issued = call.map(|call| excerpt.issued(call));
        let previous_end = previous.map(|previous| end_of(excerpt, previous));

        let mut ready = Ready {
            time: start,
            by: Edge::Unknown,
        };
        if let Some(issued) = issued {
            ready.not_before(issued, Edge::Launch);
        }
        if let Some(end) = previous_end {
            ready.not_before(end, Edge::Previous);
        }
        let first_dependency = excerpt.dependencies.len();
        for join in joins {
            if end_of(excerpt, join.work) <= start && Some(join.work) != previous {
                let on = DependsOn::Event(join.work as usize);
                depend(excerpt, position, on, join.call, &mut ready);
            }
        }
        if start > ready.time + MAX_PROMPT_NS
            && let Some(other) = infer_other(excerpt, position, ready.time, is_staged)
        {
            let on = DependsOn::Inferred(other as usize);
            depend(excerpt, position, on, told.to_join, &mut ready);
        }

        // A launch takes a while to reach the GPU. Work that finds the GPU free by then has waited
        // for that, even if its call returned while earlier work still ran.
        let mut max_delay_ns = MAX_UNEXPLAINED_NS;
        if let Some(issued) = issued.filter(|_| !is_staged && told.to_hold.is_none())
            && matches!(ready.by, Edge::Launch | Edge::Previous)
            && between(ready.time, start) > MAX_QUEUE_DELAY_NS
            && between(issued, start) <= MAX_LAUNCH_DELAY_NS
        {
            ready = Ready {
                time: issued,
                by: Edge::Launch,
            };
            max_delay_ns = MAX_LAUNCH_DELAY_NS;
        }

        let mut delay_ns = between(ready.time, start);
        if is_staged || (told.to_hold.is_some() && delay_ns > MAX_UNEXPLAINED_NS) {
            excerpt.work[position].held_ns = delay_ns.max(0) as u64;
            delay_ns = delay_ns.min(0);
        }
        let held_ns = excerpt.work[position].held_ns;
        let delay_after = |edge: Edge, time: u64, usual_ns: i64| {
            if edge == ready.by {
                delay_ns.min(max_delay_ns)
            } else {
                between(time, start - held_ns).min(usual_ns)
            }
        };
        for index in first_dependency..excerpt.dependencies.len() {
            if let Some(other) = excerpt.dependencies[index].on.work() {
                let edge = Edge::Other(other as u32);
                let end = excerpt.work[other].span.end;
                excerpt.dependencies[index].delay_ns = delay_after(edge, end, USUAL_QUEUE_DELAY_NS);
            }
        }
        let work = &mut excerpt.work[position];
        work.previous = previous;
        work.started_by = ready.by;
        if let Some(issued) = issued {
            work.launch_delay_ns = delay_after(Edge::Launch, issued, USUAL_LAUNCH_DELAY_NS);
        }
        if let Some(end) = previous_end {
            work.queue_delay_ns = delay_after(Edge::Previous, end, USUAL_QUEUE_DELAY_NS);
        }
        if held_ns > 0 && !is_staged {
            excerpt.dependencies.push(Dependency {
                waiter: Waiter::Work(position),
                on: DependsOn::HostFunction,
                told_by: told.to_hold.map(|call| call as usize),
                wait: Span::new(start - held_ns, start),
                delay_ns: 0,
            });
        }
    }
}

fn end_of(excerpt: &Excerpt, work: u32) -> u64 {
    excerpt.work[work as usize].span.end
}

/// Whether two pieces of work come from one launch. That launch may lie before the excerpt.
fn is_same_graph(excerpt: &Excerpt, earlier: usize, later: usize) -> bool {
    let earlier = &excerpt.work[earlier];
    let later = &excerpt.work[later];
    earlier.call == later.call && (later.call.is_some() || later.is_in_graph())
}

/// Notes that the work at `position` depends on that of another stream.
fn depend(
    excerpt: &mut Excerpt,
    position: usize,
    on: DependsOn,
    told_by: Option<u32>,
    ready: &mut Ready,
) {
    let Some(other) = on.work() else { return };
    let end = excerpt.work[other].span.end;
    let until = end.min(excerpt.work[position].span.start);
    excerpt.dependencies.push(Dependency {
        waiter: Waiter::Work(position),
        on,
        told_by: told_by.map(|call| call as usize),
        wait: Span::new(ready.time.min(until), until),
        delay_ns: 0,
    });
    ready.not_before(end, Edge::Other(other as u32));
}

/// Finds the work that held back the one at `position`, which was ready at `since`: one that ended
/// just before it started, or else one that had the device all the while and was about to end.
fn infer_other(excerpt: &Excerpt, position: usize, since: u64, is_staged: bool) -> Option<u32> {
    let work = &excerpt.work[position];
    let start = work.span.start;
    if let Some(end) = excerpt.ends.latest_by(start, position as u32)
        && end.time > since
        && (is_staged || start - end.time <= MAX_PROMPT_NS)
    {
        return Some(end.work);
    }
    let mut running = excerpt.ends.after(start);
    let rival = running.find(|end| {
        let other = &excerpt.work[end.work as usize];
        (end.work as usize) < position
            && other.device == work.device
            && other.kind == work.kind
            && other.span.start < start
            && end.time - start < start - since
    })?;
    Some(rival.work)
}
