//! A block, unpacked and sorted for look-up by time.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use secrets::Secrets;
use wire::block::{Block, Unpacker};
use wire::measure::Span;
use wire::{Batch, Event, Frame, Kind};
use wire::{DeviceId, ThreadId};

use crate::blocks::{Digest, Entry};
use crate::item::{Call, Item, Launch, Work};
use crate::names::{Dictionary, Meaning};
use crate::order::{sort_calls, sort_work};
use crate::{NameId, lock};

pub(crate) use wire::limits::CLOCK_SKEW_NS;

/// Past this many runs, sorting where each meets the next could cost more than sorting all.
const MAX_SEAMS: usize = 16;

/// Up to this many threads, searching each one's calls is cheaper than sorting them together.
const MAX_THREADS_SEARCHED: usize = 16;

/// Twice what a writer puts in a block. Events keep their labels alive, and long ones compress to nothing.
const MAX_LABEL_BYTES: usize = 2 * wire::limits::LABEL_BYTES;

/// About what a label takes in memory beside its letters: its two strings, its count and the allocator's share.
const LABEL_OVERHEAD_BYTES: usize = size_of::<wire::Label>() + 48;

/// Events in order of start.
pub(crate) struct Run<T> {
    pub events: Vec<T>,
    longest: u64,
}

impl<T> Run<T> {
    fn with_capacity(capacity: usize) -> Self {
        Run { events: Vec::with_capacity(capacity), longest: 0 }
    }

    #[inline]
    fn push(&mut self, event: T, duration: u64) {
        self.events.push(event);
        self.longest = self.longest.max(duration);
    }
}

/// The events of several runs that start before a window ends and do not end before it starts.
pub(crate) struct Gathering<T> {
    events: Vec<T>,
    /// Where each run's events end.
    ends: Vec<usize>,
}

impl<T> Default for Gathering<T> {
    fn default() -> Self {
        Gathering { events: Vec::new(), ends: Vec::new() }
    }
}

impl<T: Copy> Gathering<T> {
    /// Returns the bytes that this took.
    pub fn add(&mut self, runs: &[&Run<T>], window: Span, span_of: impl Fn(&T) -> Span) -> usize {
        let parts = runs.iter().map(|run| {
            let from = |time: u64| run.events.partition_point(|event| span_of(event).start < time);
            let (early, inside) = (from(window.start.saturating_sub(run.longest)), from(window.start));
            (&run.events[early..inside], &run.events[inside..from(window.end).max(inside)])
        });
        let (parts, before): (Vec<_>, _) = (parts.collect(), self.events.len());
        self.events.reserve(parts.iter().map(|(early, inside)| early.len().min(16) + inside.len()).sum());
        for (early, inside) in parts {
            let seam = self.events.len();
            self.events.extend(early.iter().filter(|event| span_of(event).end >= window.start));
            self.events.extend_from_slice(inside);
            self.ends.extend(Some(self.events.len()).filter(|&end| end > seam));
        }
        (self.events.len() - before) * size_of::<T>()
    }

    pub fn sorted(self, span_of: impl Fn(&T) -> Span, sort: fn(&mut [T])) -> Vec<T> {
        let Gathering { mut events, ends } = self;
        if ends.len() > MAX_SEAMS {
            sort(&mut events);
            return events;
        }
        // Runs follow each other but for a few events, so only those that overlap are sorted.
        for run in ends.windows(2) {
            let (before, after) = events[..run[1]].split_at(run[0]);
            let (last, first) = (span_of(&before[before.len() - 1]).start, span_of(&after[0]).start);
            let from = before.partition_point(|event| span_of(event).start < first);
            let to = run[0] + after.partition_point(|event| span_of(event).start <= last);
            sort(&mut events[from..to]);
        }
        events
    }
}

/// Why a block's events are not used. Its time is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Damaged,
    NewerCodec,
    /// It found no room in a slice.
    Crowded,
}

#[derive(Default)]
pub(crate) struct Chunk {
    /// By device.
    pub work: Vec<(DeviceId, Run<Work>)>,
    /// By thread.
    pub calls: Vec<(ThreadId, Run<Call>)>,
    pub samples: Vec<Event>,
    pub counter_samples: Vec<Event>,
    /// Ranges, marks, overheads and kinds from a later release.
    pub others: Vec<Item>,
    /// Of its events, in no order.
    pub names: Vec<NameId>,
    /// Whether it holds a collective kernel.
    pub communicates: bool,
    pub label_bytes: usize,
    label_count: usize,
    /// Whether correlation 0 stands for the lack of an id here, as it does in imports and where calls share it.
    zero_is_absent: bool,
    /// The indices of each call's thread and of the call, in order of correlation id and start.
    call_order: OnceLock<Option<Vec<(u32, u32)>>>,
}

/// Finds the run for a key, which is mostly that of the last event.
#[derive(Default)]
struct RunFinder<K> {
    last: usize,
    places: FxHashMap<K, usize>,
}

impl<K: Copy + Eq + std::hash::Hash> RunFinder<K> {
    /// The first run gets room for `most` events.
    #[inline]
    fn find<'a, T>(&mut self, runs: &'a mut Vec<(K, Run<T>)>, key: K, most: u32) -> &'a mut Run<T> {
        if runs.get(self.last).is_none_or(|(last, _)| *last != key) {
            self.last = *self.places.entry(key).or_insert_with(|| {
                runs.push((key, Run::with_capacity(if runs.is_empty() { most as usize } else { 0 })));
                runs.len() - 1
            });
        }
        &mut runs[self.last].1
    }
}

impl Chunk {
    pub fn load(entry: &Entry, names: &Mutex<Dictionary>, secrets: &Secrets, is_import: bool) -> Result<Chunk, Fault> {
        thread_local! {
            static BUFFERS: RefCell<(Vec<u8>, Unpacker, Batch)> = RefCell::default();
        }
        BUFFERS.with_borrow_mut(|(bytes, unpacker, batch)| {
            entry.place.read(bytes).map_err(|_| Fault::Damaged)?;
            wire::console::restore(bytes);
            let block = Frame::parse(bytes).ok().and_then(|frame| Block::parse(&frame).ok());
            let block = block.filter(|block| block.summary == entry.summary).ok_or(Fault::Damaged)?;
            unpacker.unpack(&block, batch).map_err(|error| match error {
                wire::Error::UnknownCodec(_) => Fault::NewerCodec,
                _ => Fault::Damaged,
            })?;
            let label_bytes = batch.labels.iter().map(|label| label.domain.len() + label.text.len()).sum();
            if label_bytes > MAX_LABEL_BYTES {
                return Err(Fault::Damaged);
            }
            batch.labels.iter_mut().for_each(|label| secrets.hide_in_label(&mut label.text));
            Ok(Chunk { label_bytes, ..Chunk::sort_out(batch, entry, names, is_import) })
        })
    }

    fn sort_out(batch: &mut Batch, entry: &Entry, names: &Mutex<Dictionary>, is_import: bool) -> Chunk {
        let (process, gpu_events) = (batch.process, entry.summary.gpu_events);
        let labels: Vec<_> = batch.labels.drain(..).map(Arc::new).collect();
        let mut overridden_shapes = overridden_shapes(batch, names).into_iter();
        let mut meanings = FxHashMap::<u64, Meaning>::default();
        let (mut chunk, mut devices, mut threads) = (Chunk::default(), RunFinder::default(), RunFinder::default());
        let (mut last_call, mut zero_calls) = (None, 0);
        // The threads of the last two calls, where those made a stream wait.
        let mut holders = [None; 2];
        // Spares nearly all events the map, in this loop that every one goes through.
        let mut recent = [None::<(u64, Meaning)>; 256];
        for event in &batch.events {
            if event.kind == Kind::Sample {
                chunk.samples.push(*event);
                continue;
            } else if event.kind == Kind::CounterSample {
                chunk.counter_samples.push(*event);
                continue;
            }
            let label = labels.get(event.op as usize).filter(|_| event.kind.is_labelled());
            let key = u64::from(event.op) | u64::from(event.kind.code()) << 32;
            let Meaning { name, op, class, communicates, blocks, holds_stream } =
                match &mut recent[event.op as usize % 256] {
                    Some((known, meaning)) if *known == key => *meaning,
                    slot => {
                        let look_up = || lock(names).meaning(event, label.map(Arc::as_ref));
                        slot.insert((key, *meanings.entry(key).or_insert_with(look_up))).1
                    }
                };
            let span = Span::new(event.start, event.end);
            if event.kind.is_gpu_work() {
                let mut work = Work::new(process, event, name, communicates);
                work.op = if event.overrides == 0 { op } else { overridden_shapes.next().unwrap_or(op) };
                if let Some((correlation, launch)) = last_call
                    && correlation == event.correlation
                    && could_launch(launch, &work)
                {
                    work.set_launch(launch);
                    work.is_held_back = holders[0] == Some(launch.thread);
                }
                devices.find(&mut chunk.work, event.device, gpu_events).push(work, span.duration());
            } else if event.kind == Kind::Call {
                // Work with id 0 is left to `launch_of`, which knows by then whether that is an id.
                last_call =
                    (event.correlation != 0).then_some((event.correlation, Launch { span, thread: event.thread() }));
                holders = [holders[1], holds_stream.then_some(event.thread())];
                zero_calls += u32::from(event.correlation == 0);
                let call =
                    Call { span, name, correlation: event.correlation, status: event.value as i32, class, blocks };
                let most = entry.summary.events - gpu_events;
                threads.find(&mut chunk.calls, event.thread(), most).push(call, span.duration());
            } else {
                chunk.others.push(Item { process, event: *event, name, label: label.cloned() });
            }
        }
        chunk.label_count = labels.len();
        chunk.zero_is_absent = is_import || zero_calls > 1;
        chunk.names = meanings.values().map(|meaning| meaning.name).collect();
        chunk.communicates = meanings.values().any(|meaning| meaning.communicates);
        chunk.work.iter_mut().for_each(|(_, run)| sort_work(&mut run.events));
        chunk.calls.iter_mut().for_each(|(_, run)| sort_calls(&mut run.events));
        chunk
    }

    pub fn digest(&self) -> Digest {
        let extent = |(_, run): &(DeviceId, Run<Work>)| Some((*run.events.first()?, run.events.last()?.span.start));
        let ids = || self.calls.iter().flat_map(|(_, run)| &run.events).map(|call| call.correlation);
        let ids = || ids().filter(|&id| self.is_id(id));
        let calls = ids().next().map(|first| {
            let offsets = ids().map(|id| id.wrapping_sub(first) as i32);
            let (low, high) = offsets.fold((0, 0), |(low, high), offset| (offset.min(low), offset.max(high)));
            (first.wrapping_add_signed(low), high.abs_diff(low))
        });
        Digest {
            devices: self.work.iter().filter_map(extent).collect(),
            calls,
            has_ranges: self.others.iter().any(Item::is_range),
        }
    }

    pub fn all_work(&self) -> impl Iterator<Item = &Work> {
        self.work.iter().flat_map(|(_, run)| &run.events)
    }

    fn is_id(&self, correlation: u32) -> bool {
        correlation != 0 || !self.zero_is_absent
    }

    /// The call in this block that launched `work`: the latest with its id that could have.
    pub fn launch_of(&self, work: &Work) -> Option<Launch> {
        let latest = (work.correlation, work.span.start + CLOCK_SKEW_NS);
        let (thread, call) = match self.call_order.get_or_init(|| self.order_calls()) {
            Some(order) => {
                let after = order.partition_point(|&place| id_and_start(self.call_at(place).1) <= latest);
                self.call_at(*order[..after].last()?)
            }
            None => (self.calls.iter())
                .filter_map(|(thread, Run { events, .. })| {
                    Some((*thread, events[..events.partition_point(|call| id_and_start(call) <= latest)].last()?))
                })
                .max_by_key(|(_, call)| id_and_start(call))?,
        };
        (call.correlation == work.correlation && self.is_id(work.correlation))
            .then_some(Launch { span: call.span, thread })
    }

    fn call_at(&self, (run, at): (u32, u32)) -> (ThreadId, &Call) {
        let (thread, run) = &self.calls[run as usize];
        (*thread, &run.events[at as usize])
    }

    /// `None` if there are few threads and each one's ids rise, as they do until they wrap.
    fn order_calls(&self) -> Option<Vec<(u32, u32)>> {
        let has_rising_ids = |(_, run): &(ThreadId, Run<Call>)| run.events.is_sorted_by_key(id_and_start);
        if self.calls.len() <= MAX_THREADS_SEARCHED && self.calls.iter().all(has_rising_ids) {
            return None;
        }
        let places =
            |(index, (_, run)): (u32, &(ThreadId, Run<Call>))| (0..run.events.len() as u32).map(move |at| (index, at));
        let mut order: Vec<_> = (0..).zip(&self.calls).flat_map(places).collect();
        order.sort_by_key(|&place| id_and_start(self.call_at(place).1));
        Some(order)
    }

    pub fn bytes(&self) -> usize {
        let work: usize = self.work.iter().map(|(_, run)| run.events.capacity()).sum();
        let calls: usize = self.calls.iter().map(|(_, run)| run.events.capacity()).sum();
        work * size_of::<Work>()
            + calls * (size_of::<Call>() + size_of::<(u32, u32)>())
            + (self.samples.capacity() + self.counter_samples.capacity()) * size_of::<Event>()
            + self.others.capacity() * size_of::<Item>()
            + self.label_bytes
            + self.label_count * LABEL_OVERHEAD_BYTES
            + size_of_val(&self.names[..])
            + size_of::<Chunk>()
    }
}

/// The number of the shape of each kernel that has overrides, in the order of the batch.
fn overridden_shapes(batch: &Batch, names: &Mutex<Dictionary>) -> Vec<u32> {
    let mut numbers = Vec::new();
    if !batch.overrides.is_empty() {
        let definitions = &mut lock(names).definitions;
        for event in &batch.events {
            if let Some(overrides) = batch.overrides_of(event) {
                numbers.push(definitions.overridden_shape_number(event.definition(), overrides));
            }
        }
    }
    numbers
}

fn id_and_start(call: &Call) -> (u32, u64) {
    (call.correlation, call.span.start)
}

#[inline]
fn could_launch(launch: Launch, work: &Work) -> bool {
    launch.span.start <= work.span.start + CLOCK_SKEW_NS
}
