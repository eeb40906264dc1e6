//! Random runs, and the answers about them worked out the slow way: one nanosecond at a time.

use std::collections::BTreeMap;

use proptest::prelude::*;
use trace::{Cause, Span};
use wire::codes::{HoleCause, Overhead};
use wire::record::{Checkpoint, End, Header, Hole, Name, Process, ProcessEnd, Shape};
use wire::{Batch, Encoder, EncoderOptions, Event, Kind, Label, Record};

pub const LENGTH: u64 = 3000;
pub const KERNELS: [&str; 3] = ["alpha", "beta", "ncclDevKernel_AllReduce"];
pub const CALLS: [&str; 2] = ["cuLaunchKernel", "cuStreamSynchronize"];
pub const RANGES: [&str; 2] = ["step", "layer"];

/// Ids in the stream: kernels' names from 0, their shapes from 10, and calls' names from 20.
const SHAPES: u32 = 10;
const CALL_NAMES: u32 = 20;

#[derive(Clone, Debug)]
pub struct Run {
    /// With their processes, in order of arrival, which is none in particular. A range's `op` indexes [`RANGES`].
    pub events: Vec<(u32, Event)>,
    pub holes: Vec<Hole>,
    pub block_events: usize,
}

fn span(longest: u64) -> impl Strategy<Value = (u64, u64)> {
    // Round times make things start and end together, and on the edges of tiles.
    let start = prop_oneof![0..LENGTH, (0..LENGTH / 64).prop_map(|start| start * 64)];
    (start, prop_oneof![4 => 0..40u64, 1 => 0..longest, 1 => Just(64)])
        .prop_map(|(start, length)| (start, start + length))
}

fn launch() -> impl Strategy<Value = (u32, Vec<Event>)> {
    let work = (0..300u64, 0..60u64, prop_oneof![4 => Just(0u16), 1 => Just(3)], 0..3u32, 0..3u32);
    (1..3u32, span(200), 0..2u32, prop::bool::weighted(0.9), prop::collection::vec(work, 0..3)).prop_map(
        |(process, (start, end), thread, traced, work)| {
            let op = CALL_NAMES + u32::from(work.is_empty());
            let call = Event { kind: Kind::Call, start, end, op, lane: thread, ..Event::default() };
            let work = work.into_iter().map(|(delay, length, device, lane, name)| {
                let start = (start + delay) / 8 * 8;
                Event {
                    kind: Kind::Kernel,
                    start,
                    end: start + length,
                    op: SHAPES + name,
                    device,
                    lane,
                    ..Event::default()
                }
            });
            (process, work.chain(traced.then_some(call)).collect())
        },
    )
}

fn host_event() -> impl Strategy<Value = (u32, Vec<Event>)> {
    let kinds =
        [(Kind::Range, 0), (Kind::Range, 1), (Kind::Overhead, Overhead::FLUSH.0), (Kind::Overhead, Overhead::JIT.0)];
    (1..3u32, span(1500), 0..2u32, prop::sample::select(kinds.to_vec()), any::<bool>()).prop_map(
        |(process, (start, end), lane, (kind, op), announced)| {
            let event = Event { kind, start, end, op, lane, ..Event::default() };
            let open = Event { kind: Kind::OpenRange, end: start.midpoint(end), ..event };
            (process, [event].into_iter().chain((announced && kind == Kind::Range).then_some(open)).collect())
        },
    )
}

pub fn run() -> impl Strategy<Value = Run> {
    let groups = prop::collection::vec(prop_oneof![3 => launch(), 1 => host_event()], 1..80);
    let events = groups.prop_flat_map(|groups| {
        // Correlation ids wrap on the way, and both processes use the same ones.
        let mut next = [u32::MAX - 9; 3];
        let number = |(process, events): (u32, Vec<Event>)| {
            next[process as usize] = next[process as usize].wrapping_add(1);
            let correlation = next[process as usize];
            events.into_iter().map(move |event| (process, Event { correlation, ..event }))
        };
        Just(groups.into_iter().flat_map(number).collect::<Vec<_>>()).prop_shuffle()
    });
    let hole = (1..3u32, span(200)).prop_map(|(process, (start_ns, end_ns))| Hole {
        process,
        start_ns,
        end_ns,
        cause: HoleCause::UNTIMED,
        events: 1,
    });
    (events, prop::collection::vec(hole, 0..3), 1..40usize, any::<bool>()).prop_map(
        |(mut events, holes, block_events, timely)| {
            if timely {
                events.sort_by_key(|(_, event)| event.end);
            }
            Run { events, holes, block_events }
        },
    )
}

fn holds(event: &Event, time: u64) -> bool {
    (event.start..event.end).contains(&time)
}

impl Run {
    pub fn end(&self) -> u64 {
        self.events
            .iter()
            .map(|(_, event)| event.end)
            .chain(self.holes.iter().map(|hole| hole.end_ns))
            .fold(LENGTH, u64::max)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut encoder = Encoder::new(1, EncoderOptions { block_events: self.block_events, ..Default::default() });
        let mut records: Vec<Record> = vec![Header::new().into()];
        records.extend([1, 2].map(|id| Process { id, pid: 7, cuda_since_ns: Some(0), ..Process::default() }.into()));
        records.extend(
            (0..).zip(KERNELS).chain((CALL_NAMES..).zip(CALLS)).map(|(id, text)| Name { id, text: text.into() }.into()),
        );
        records.extend((0..3).map(|name| Shape { id: SHAPES + name, name, ..Shape::default() }.into()));
        // These come too early: the events arrive behind them.
        records.extend(
            [1, 2].map(|process| Checkpoint { process, complete_ns: LENGTH / 2, ..Checkpoint::default() }.into()),
        );
        records.iter().for_each(|record| encoder.push_record(record));
        let labels = RANGES.map(|text| Label::new("", text)).to_vec();
        for &(process, event) in &self.events {
            encoder.push_batch(&Batch { events: vec![event], labels: labels.clone(), ..Batch::new(process) });
        }
        self.holes.iter().for_each(|&hole| encoder.push_record(&hole.into()));
        for process in [1, 2] {
            encoder.push_record(&ProcessEnd::flushed(process, self.end()).into());
        }
        encoder.push_record(&End::at(self.end()).into());
        std::mem::take(encoder.output())
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &(u32, Event)> + Clone {
        self.events.iter().filter(move |(_, event)| event.kind == kind)
    }

    pub fn work(&self, device: u16) -> impl Iterator<Item = &(u32, Event)> + Clone {
        self.of_kind(Kind::Kernel).filter(move |(_, work)| work.device == device)
    }

    pub fn kernel_name(work: &Event) -> &'static str {
        KERNELS[(work.op - SHAPES) as usize]
    }

    pub fn is_busy(&self, device: u16, time: u64) -> bool {
        self.work(device).any(|(_, work)| holds(work, time))
    }

    pub fn only_communicates(&self, device: u16, time: u64) -> bool {
        let mut running = self.work(device).filter(|(_, work)| holds(work, time));
        self.is_busy(device, time) && running.all(|(_, work)| Self::kernel_name(work).starts_with("nccl"))
    }

    fn launch(&self, &(process, work): &(u32, Event)) -> Option<Event> {
        self.of_kind(Kind::Call)
            .find(|(owner, call)| (*owner, call.correlation) == (process, work.correlation))
            .map(|it| it.1)
    }

    pub fn next_work(&self, device: u16, time: u64) -> Option<&(u32, Event)> {
        let later = self.work(device).filter(|(_, work)| work.start > time);
        later.min_by_key(|(process, work)| (work.start, work.end, *process, work.lane, work.correlation))
    }

    /// Why an idle device is idle, and for `host` whether the launching thread is in a call.
    pub fn cause(&self, device: u16, time: u64) -> (Cause, bool) {
        let next = self.next_work(device, time);
        let in_hole = self.holes.iter().any(|hole| (hole.start_ns..hole.end_ns).contains(&time));
        let Some((process, call)) = next.and_then(|next| Some((next.0, self.launch(next)?))).filter(|_| !in_hole)
        else {
            return (Cause::Unknown, false);
        };
        let now = |kind| {
            self.of_kind(kind).filter(move |(owner, it)| (*owner, it.lane) == (process, call.lane) && holds(it, time))
        };
        if time >= call.end {
            (Cause::Launch, false)
        } else if now(Kind::Overhead).any(|(_, overhead)| Overhead(overhead.op).is_profiler()) {
            (Cause::Profiler, false)
        } else {
            (Cause::Host, now(Kind::Call).next().is_some())
        }
    }

    /// The GPU time of the work that starts in `window`, by the ranges that it was launched in.
    pub fn gpu_time_by_range(&self, window: Span) -> BTreeMap<&'static str, u64> {
        let mut times = BTreeMap::new();
        for work in self.of_kind(Kind::Kernel).filter(|(_, work)| window.contains(work.start) && work.duration() > 0) {
            let Some(call) = self.launch(work) else { continue };
            let open =
                self.of_kind(Kind::Range).filter(|(process, range)| *process == work.0 && holds(range, call.start));
            let has_own = open.clone().any(|(_, range)| range.lane == call.lane);
            for (_, range) in open.filter(|(_, range)| !has_own || range.lane == call.lane) {
                *times.entry(RANGES[range.op as usize]).or_default() += work.1.duration();
            }
        }
        times
    }
}
