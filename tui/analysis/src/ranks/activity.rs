//! Reads what processes did in a stretch of time, in terms that are the same in every recording.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use trace::{
    NameId, Names, SamplesAlike, SamplesByThread, Span, Stack, StackId, ThreadKey, View, WorkEvent,
};
use wire::codes::{Direction, Route};
use wire::{DeviceId, Kind, ProcessId, StreamId};

/// Shorter pauses are the ordinary time between two launches.
pub(super) const MIN_PAUSE_NS: u64 = 200_000;

/// What is launched: a kernel's name, or a copy's name and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(u64);

/// A collective kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Collective {
    pub key: Key,
    pub stream: StreamId,
    pub span: Span,
    /// For how long other work of the process ran beside it.
    pub overlap_ns: u64,
}

/// The launch of some work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Launch {
    pub key: Key,
    pub name: NameId,
    pub time: u64,
    /// For how long the process had had no work running or queued. It is `None` if some of that time
    /// is not known.
    pub pause_ns: Option<u64>,
    /// The samples of the launching thread in the pause.
    pub samples: Samples,
}

/// Some samples of a thread.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Samples {
    pub all: u32,
    /// Those that found it in a call of MPI or `torch.distributed`.
    pub in_exchange: u32,
}

impl Samples {
    pub fn plus(self, other: Samples) -> Samples {
        Samples {
            all: self.all.saturating_add(other.all),
            in_exchange: self.in_exchange.saturating_add(other.in_exchange),
        }
    }

    pub fn share(self) -> f64 {
        f64::from(self.in_exchange) / f64::from(self.all.max(1))
    }
}

/// The GPU time of the work with one name.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GpuTime {
    pub ns: u64,
    pub stack: Option<StackId>,
}

/// What one process did in a stretch.
#[derive(Default)]
pub(super) struct Activity {
    /// The collectives that end in the stretch, in that order.
    pub collectives: Vec<Collective>,
    /// The launches whose work starts in the stretch, in order.
    pub launches: Vec<Launch>,
    /// The uploads of as many bytes as were read back, which is how an exchange on the host ends.
    pub returns: FxHashSet<Key>,
    /// The work other than collectives.
    pub gpu_time: FxHashMap<NameId, GpuTime>,
    /// The time of the kernels that only send and receive.
    pub point_to_point_ns: u64,
    /// A GPU that the process used.
    pub device: Option<DeviceId>,
}

/// What must be known of a process from the stretch before.
#[derive(Default)]
pub(super) struct Carry {
    /// The end of the stretch that this is from.
    stretch_end: u64,
    /// The end of all work that has been launched, if there was any.
    busy_until: Option<u64>,
    /// The collectives that had not ended, with their overlap so far.
    open: Vec<Collective>,
}

/// Reads a stretch for some processes of one recording, each with its carry. The results are in the
/// same order.
pub(super) fn read(
    view: &View,
    stretch: Span,
    processes: &mut [(ProcessId, &mut Carry)],
) -> Vec<Activity> {
    let mut work: FxHashMap<ProcessId, Vec<WorkEvent>> = FxHashMap::default();
    let samples = view.for_each_work(stretch, |event| {
        work.entry(event.process).or_default().push(*event);
    });
    let reader = StretchReader {
        stretch,
        // Unpacking blocks can add names, so they are taken afterwards.
        names: &view.names(),
        unknown: &view.unknown(),
        samples: &samples,
    };
    let mut activities = Vec::new();
    for (process, carry) in processes {
        activities.push(reader.read(work.remove(process).unwrap_or_default(), carry));
    }
    activities
}

struct StretchReader<'a> {
    stretch: Span,
    names: &'a Names,
    unknown: &'a [Span],
    samples: &'a SamplesByThread,
}

impl StretchReader<'_> {
    fn read(&self, mut work: Vec<WorkEvent>, carry: &mut Carry) -> Activity {
        if carry.stretch_end != self.stretch.start {
            *carry = Carry::default();
        }
        carry.stretch_end = self.stretch.end;

        let mut activity = Activity {
            device: work.first().map(|event| event.device),
            collectives: self.collectives(&work, carry),
            ..Activity::default()
        };
        for event in &work {
            if event.span.start < self.stretch.start {
                carry.busy_until = carry.busy_until.max(Some(event.span.end));
            } else if !event.communicates {
                let time = activity.gpu_time.entry(event.name).or_default();
                time.ns = time.ns.saturating_add(event.span.duration());
                time.stack = event.stack.or(time.stack);
            } else if is_point_to_point(self.names.raw(event.name)) {
                let ns = &mut activity.point_to_point_ns;
                *ns = ns.saturating_add(event.span.duration());
            }
        }
        work.retain(|event| event.span.start >= self.stretch.start);
        work.sort_by_key(launch_time);
        self.add_launches(&work, carry, &mut activity);
        activity
    }

    fn key(&self, event: &WorkEvent) -> Key {
        let bytes = (event.kind == Kind::Copy).then_some(event.value);
        Key(FxBuildHasher.hash_one((self.names.hash(event.name), bytes)))
    }

    fn collectives(&self, work: &[WorkEvent], carry: &mut Carry) -> Vec<Collective> {
        let mut is_between_two = FxHashMap::default();
        let mut collectives = std::mem::take(&mut carry.open);
        for event in work {
            if event.communicates
                && event.span.start >= self.stretch.start
                && !*is_between_two
                    .entry(event.name)
                    .or_insert_with(|| is_point_to_point(self.names.raw(event.name)))
            {
                collectives.push(Collective {
                    key: self.key(event),
                    stream: event.stream,
                    span: event.span,
                    overlap_ns: 0,
                });
            }
        }
        if collectives.is_empty() {
            return collectives;
        }

        let other_work = work.iter().filter(|event| !event.communicates);
        let busy = Span::union(other_work.map(|event| event.span));
        for collective in &mut collectives {
            let in_stretch = collective.span.clip(self.stretch);
            in_stretch.split(&busy, |part, is_busy| {
                if is_busy {
                    collective.overlap_ns += part.duration();
                }
            });
        }
        let is_open = |collective: &mut Collective| collective.span.end > self.stretch.end;
        carry.open = collectives.extract_if(.., is_open).collect();
        collectives.sort_by_key(|collective| collective.span.end);
        collectives
    }

    /// `work` must be in order of launch.
    fn add_launches(&self, work: &[WorkEvent], carry: &mut Carry, activity: &mut Activity) {
        let mut read_back_sizes = FxHashSet::default();
        let mut exchange_stacks = FxHashMap::default();
        activity.launches.reserve(work.len());
        for event in work {
            let time = launch_time(event);
            let pause = carry.busy_until.map(|end| Span::new(end.min(time), time));
            let pause = pause.filter(|pause| event.launch.is_some() && !pause.meets(self.unknown));
            carry.busy_until = carry.busy_until.max(Some(event.span.end));

            let launch = Launch {
                key: self.key(event),
                name: event.name,
                time,
                pause_ns: pause.map(Span::duration),
                samples: pause
                    .filter(|pause| pause.duration() >= MIN_PAUSE_NS)
                    .and_then(|pause| self.samples_in(event, pause, &mut exchange_stacks))
                    .unwrap_or_default(),
            };
            let direction = (event.kind == Kind::Copy).then(|| Route::from_op(event.op).direction);
            if direction == Some(Direction::DEVICE_TO_HOST) {
                read_back_sizes.insert(event.value);
            }
            if direction == Some(Direction::HOST_TO_DEVICE)
                && read_back_sizes.contains(&event.value)
            {
                activity.returns.insert(launch.key);
            }
            activity.launches.push(launch);
        }
    }

    /// Works out [`Launch::samples`]. `known` keeps what [`is_in_exchange`] has said.
    fn samples_in(
        &self,
        event: &WorkEvent,
        pause: Span,
        known: &mut FxHashMap<StackId, bool>,
    ) -> Option<Samples> {
        let runs = self.samples.get(&ThreadKey {
            process: event.process,
            thread: event.launch?.thread,
        })?;
        let first = runs.partition_point(|run| run.span().end <= pause.start);
        let is_in_pause = |run: &&SamplesAlike| run.span().start < pause.end;

        let mut samples = Samples::default();
        for run in runs[first..].iter().take_while(is_in_pause) {
            let Some(stack) = run.stack() else { continue };
            let all = run.count_in(pause).try_into().unwrap_or(u32::MAX);
            let judge = || is_in_exchange(self.names.stack(stack));
            let in_exchange = if *known.entry(stack).or_insert_with(judge) {
                all
            } else {
                0
            };
            samples = samples.plus(Samples { all, in_exchange });
        }
        Some(samples)
    }
}

/// When work was launched. Where the call is not known, its start stands for that.
fn launch_time(event: &WorkEvent) -> u64 {
    event
        .launch
        .map_or(event.span.start, |launch| launch.span.start)
}

/// Whether a collective kernel only sends and receives. The stages of a pipeline wait in those by
/// design, and not for a rank that is late.
fn is_point_to_point(name: &str) -> bool {
    name.contains("SendRecv")
}

/// Whether a stack is in a call that exchanges data with other ranks.
fn is_in_exchange(stack: &Stack) -> bool {
    stack.entries().iter().any(|entry| {
        let function = entry.function.strip_prefix('P').unwrap_or(&entry.function);
        function.starts_with("MPI_") || entry.file.ends_with("distributed/distributed_c10d.py")
    })
}
