//! Random runs, and the answers about them computed the slow way: one nanosecond at a time.

use std::collections::BTreeMap;

use proptest::prelude::*;
use trace::{Cause, Span};
use wire::codes::{HoleCause, Overhead};
use wire::record::{Checkpoint, End, Header, Hole, Name, Process, ProcessEnd, Shape};
use wire::{Batch, DefinitionId, DeviceId, Encoder, EncoderOptions, Event, Kind, Label, ProcessId};

use crate::support::{event, span_of};

/// Events start before this time.
pub const LENGTH: u64 = 3000;
pub const PROCESSES: [ProcessId; 2] = [ProcessId(1), ProcessId(2)];
pub const DEVICES: [DeviceId; 2] = [DeviceId(0), DeviceId(3)];

const KERNELS: [&str; 3] = ["alpha", "beta", "ncclDevKernel_AllReduce"];
const CALLS: [&str; 2] = ["cuLaunchKernel", "cuStreamSynchronize"];
const RANGES: [&str; 2] = ["step", "layer"];

/// The first id of the kernels' shapes in the stream. Their names have ids from 0.
const FIRST_SHAPE: u32 = 10;

/// The first id of the calls' names in the stream.
const FIRST_CALL_NAME: u32 = 20;

/// An event, with its process.
#[derive(Clone, Copy, Debug)]
pub struct Owned {
    pub process: ProcessId,
    pub event: Event,
}

impl Owned {
    pub fn span(&self) -> Span {
        span_of(&self.event)
    }

    /// The name of a kernel or a range.
    pub fn name(&self) -> &'static str {
        if self.event.kind == Kind::Kernel {
            KERNELS[(self.event.op - FIRST_SHAPE) as usize]
        } else {
            RANGES[self.event.op as usize]
        }
    }

    fn shares_thread_with(&self, other: &Owned) -> bool {
        self.process == other.process && self.event.lane == other.event.lane
    }
}

/// Events of one process that share a correlation id, which they get later.
#[derive(Clone, Debug)]
struct Group {
    process: ProcessId,
    events: Vec<Event>,
}

/// A kernel, timed from its launch.
#[derive(Clone, Debug)]
struct Launched {
    delay: u64,
    length: u64,
    device: DeviceId,
    stream: u32,
    kernel: u32,
}

/// What a made-up program did.
#[derive(Clone, Debug)]
pub struct Run {
    /// The events in order of arrival, which is none in particular.
    events: Vec<Owned>,
    holes: Vec<Hole>,
    block_events: usize,
}

fn process() -> impl Strategy<Value = ProcessId> {
    prop::sample::select(PROCESSES.to_vec())
}

prop_compose! {
    /// Round times make things start and end together, and on the edges of tiles.
    fn span(longest: u64)(
        start in prop_oneof![0..LENGTH, (0..LENGTH / 64).prop_map(|start| start * 64)],
        length in prop_oneof![4 => 0..40u64, 1 => 0..longest, 1 => Just(64)],
    ) -> Span {
        Span::new(start, start + length)
    }
}

prop_compose! {
    fn launched()(
        delay in 0..300u64,
        length in 0..60u64,
        device in prop_oneof![4 => Just(DEVICES[0]), 1 => Just(DEVICES[1])],
        stream in 0..3u32,
        kernel in 0..3u32,
    ) -> Launched {
        Launched { delay, length, device, stream, kernel }
    }
}

prop_compose! {
    /// A call and the kernels that it launches. A call that launches none is a wait.
    fn launch()(
        process in process(),
        span in span(200),
        thread in 0..2u32,
        is_traced in prop::bool::weighted(0.9),
        kernels in prop::collection::vec(launched(), 0..3),
    ) -> Group {
        let mut events: Vec<Event> = kernels.iter().map(|kernel| kernel.event(span.start)).collect();
        if is_traced {
            let op = FIRST_CALL_NAME + u32::from(kernels.is_empty());
            events.push(Event { op, lane: thread, ..event(Kind::Call, span.start, span.end) });
        }
        Group { process, events }
    }
}

impl Launched {
    fn event(&self, launch_start: u64) -> Event {
        let start = (launch_start + self.delay) / 8 * 8;
        let kernel = event(Kind::Kernel, start, start + self.length);
        Event {
            op: FIRST_SHAPE + self.kernel,
            device: self.device,
            lane: self.stream,
            ..kernel
        }
    }
}

/// Both ranges, an overhead of the profiler's and one of the program's own, without times or
/// threads.
fn host_templates() -> Vec<Event> {
    vec![
        Event {
            kind: Kind::Range,
            op: 0,
            ..Event::default()
        },
        Event {
            kind: Kind::Range,
            op: 1,
            ..Event::default()
        },
        Event {
            kind: Kind::Overhead,
            op: Overhead::FLUSH.0,
            ..Event::default()
        },
        Event {
            kind: Kind::Overhead,
            op: Overhead::JIT.0,
            ..Event::default()
        },
    ]
}

prop_compose! {
    /// An overhead, or a range that may also have been announced while it was open.
    fn host_event()(
        process in process(),
        span in span(1500),
        thread in 0..2u32,
        template in prop::sample::select(host_templates()),
        is_announced in any::<bool>(),
    ) -> Group {
        let event = Event { start: span.start, end: span.end, lane: thread, ..template };
        let mut events = vec![event];
        if is_announced && event.kind == Kind::Range {
            events.push(Event { kind: Kind::OpenRange, end: span.middle(), ..event });
        }
        Group { process, events }
    }
}

prop_compose! {
    fn hole()(process in process(), span in span(200)) -> Hole {
        Hole { process, start_ns: span.start, end_ns: span.end, cause: HoleCause::UNTIMED, events: 1 }
    }
}

/// Gives each group its correlation id. The ids wrap on the way, and both processes use the same
/// ones.
fn with_ids(groups: Vec<Group>) -> Vec<Owned> {
    let mut last_ids = BTreeMap::new();
    let mut numbered = Vec::new();
    for Group { process, events } in groups {
        let id = last_ids.entry(process).or_insert(u32::MAX - 9);
        *id = id.wrapping_add(1);
        for event in events {
            numbered.push(Owned {
                process,
                event: Event {
                    correlation: *id,
                    ..event
                },
            });
        }
    }
    numbered
}

fn shuffled_events() -> impl Strategy<Value = Vec<Owned>> {
    let groups = prop::collection::vec(prop_oneof![3 => launch(), 1 => host_event()], 1..80);
    groups.prop_flat_map(|groups| Just(with_ids(groups)).prop_shuffle())
}

prop_compose! {
    pub fn run()(
        mut events in shuffled_events(),
        holes in prop::collection::vec(hole(), 0..3),
        block_events in 1..40usize,
        is_timely in any::<bool>(),
    ) -> Run {
        if is_timely {
            events.sort_by_key(|owned| owned.event.end);
        }
        Run { events, holes, block_events }
    }
}

/// Why a device is idle at one moment.
#[derive(Clone, Copy)]
pub struct Reason {
    pub cause: Cause,
    /// Whether the cause is the host, and the launching thread is in no call.
    pub is_own_code: bool,
}

impl Reason {
    fn plain(cause: Cause) -> Reason {
        Reason {
            cause,
            is_own_code: false,
        }
    }
}

impl Run {
    /// The time at which the recording ends.
    pub fn end(&self) -> u64 {
        let event_ends = self.events.iter().map(|owned| owned.event.end);
        let hole_ends = self.holes.iter().map(|hole| hole.end_ns);
        event_ends.chain(hole_ends).fold(LENGTH, u64::max)
    }

    /// The run as a stream.
    pub fn bytes(&self) -> Vec<u8> {
        let mut encoder = Encoder::new(
            1,
            EncoderOptions {
                block_events: self.block_events,
                ..Default::default()
            },
        );
        push_metadata(&mut encoder);
        // These checkpoints come too early: the events arrive behind them.
        for process in PROCESSES {
            encoder.push_record(
                &Checkpoint {
                    process,
                    complete_ns: LENGTH / 2,
                    ..Checkpoint::default()
                }
                .into(),
            );
        }

        let labels = RANGES.map(|text| Label::new("", text)).to_vec();
        for &Owned { process, event } in &self.events {
            encoder.push_batch(&Batch {
                events: vec![event],
                labels: labels.clone(),
                ..Batch::new(process)
            });
        }
        for &hole in &self.holes {
            encoder.push_record(&hole.into());
        }

        for process in PROCESSES {
            encoder.push_record(&ProcessEnd::flushed(process, self.end()).into());
        }
        encoder.push_record(&End::at(self.end()).into());
        std::mem::take(encoder.output())
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Owned> {
        self.events
            .iter()
            .filter(move |owned| owned.event.kind == kind)
    }

    /// The events of one kind that are going on at `time`.
    pub fn running(&self, kind: Kind, time: u64) -> impl Iterator<Item = &Owned> {
        self.of_kind(kind)
            .filter(move |owned| owned.span().contains(time))
    }

    pub fn work(&self, device: DeviceId) -> impl Iterator<Item = &Owned> {
        self.of_kind(Kind::Kernel)
            .filter(move |work| work.event.device == device)
    }

    pub fn is_busy(&self, device: DeviceId, time: u64) -> bool {
        self.work(device).any(|work| work.span().contains(time))
    }

    pub fn only_communicates(&self, device: DeviceId, time: u64) -> bool {
        let mut running = self.work(device).filter(|work| work.span().contains(time));
        self.is_busy(device, time) && running.all(|work| work.name().starts_with("nccl"))
    }

    fn launch_of(&self, work: &Owned) -> Option<&Owned> {
        let mut calls = self.of_kind(Kind::Call);
        calls.find(|call| {
            call.process == work.process && call.event.correlation == work.event.correlation
        })
    }

    /// The first work to start after `time`.
    pub fn next_work(&self, device: DeviceId, time: u64) -> Option<&Owned> {
        let later = self.work(device).filter(|work| work.event.start > time);
        later.min_by_key(|work| {
            (
                work.span(),
                work.process,
                work.event.lane,
                work.event.correlation,
            )
        })
    }

    /// Why a device that is idle at `time` is idle.
    pub fn reason(&self, device: DeviceId, time: u64) -> Reason {
        if self
            .holes
            .iter()
            .any(|hole| (hole.start_ns..hole.end_ns).contains(&time))
        {
            return Reason::plain(Cause::Unknown);
        }
        let Some(launch) = self
            .next_work(device, time)
            .and_then(|next| self.launch_of(next))
        else {
            return Reason::plain(Cause::Unknown);
        };
        if time >= launch.event.end {
            return Reason::plain(Cause::Launch);
        }

        let mut overheads = self
            .running(Kind::Overhead, time)
            .filter(|overhead| overhead.shares_thread_with(launch));
        if overheads.any(|overhead| Overhead(overhead.event.op).is_profiler()) {
            return Reason::plain(Cause::Profiler);
        }
        let is_in_call = self
            .running(Kind::Call, time)
            .any(|call| call.shares_thread_with(launch));
        Reason {
            cause: Cause::Host,
            is_own_code: !is_in_call,
        }
    }

    /// The GPU time of the work that starts in `window`, by the ranges that it was launched in.
    pub fn gpu_time_by_range(&self, window: Span) -> BTreeMap<&'static str, u64> {
        let mut times = BTreeMap::new();
        for work in self.of_kind(Kind::Kernel) {
            if !window.contains(work.event.start) || work.span().is_empty() {
                continue;
            }
            let Some(launch) = self.launch_of(work) else {
                continue;
            };
            let mut open: Vec<&Owned> = self
                .running(Kind::Range, launch.event.start)
                .filter(|range| range.process == work.process)
                .collect();
            if open.iter().any(|range| range.shares_thread_with(launch)) {
                open.retain(|range| range.shares_thread_with(launch));
            }
            for range in open {
                *times.entry(range.name()).or_default() += work.event.duration();
            }
        }
        times
    }
}

fn push_metadata(encoder: &mut Encoder) {
    encoder.push_record(&Header::new().into());
    for id in PROCESSES {
        encoder.push_record(
            &Process {
                id,
                pid: 7,
                cuda_since_ns: Some(0),
                ..Process::default()
            }
            .into(),
        );
    }
    for (id, text) in (0..).zip(KERNELS).chain((FIRST_CALL_NAME..).zip(CALLS)) {
        encoder.push_record(
            &Name {
                id: DefinitionId(id),
                text: text.into(),
            }
            .into(),
        );
    }
    for kernel in 0..KERNELS.len() as u32 {
        let shape = Shape {
            id: DefinitionId(FIRST_SHAPE + kernel),
            name: DefinitionId(kernel),
            ..Shape::default()
        };
        encoder.push_record(&shape.into());
    }
}
