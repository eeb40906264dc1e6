//! Divides one GPU's time, from its first work to its latest, as the viewer's summary does.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use wire::measure::{Busy, Cause, Disturbances, LaunchedGap, Span};
use wire::{DeviceId, Kind, ProcessId};

use super::launches::ThreadKey;
use super::page::{Family, Page, Seconds};
use super::work::Work;

const BUSY: Family = Family::counter(
    "gpu_busy_seconds_total",
    "Time in which a kernel, copy or memset of a traced process ran.",
);
const COMMUNICATION: Family = Family::counter(
    "gpu_communication_seconds_total",
    "The part of the busy time in which only collective kernels ran.",
);
const IDLE: Family = Family::counter(
    "gpu_idle_seconds_total",
    "Time in which the GPU is known to have waited, by cause. A gap counts when it ends.",
);
const UNKNOWN: Family = Family::counter(
    "gpu_unknown_seconds_total",
    "Recorded time that is not known to be busy, and has no known cause.",
);
const KERNELS: Family = Family::counter("gpu_kernels_total", "How many kernels ran.");
const PRESENT_GAP: Family = Family::gauge(
    "gpu_present_gap_seconds",
    "The recorded time since the last work, while a process that used the GPU is there.",
);

/// What is known of the time that gaps may lie in. Each list is a union.
#[derive(Default)]
pub struct Circumstances {
    /// The time in which work may be missing, or a stream waited for a host function.
    pub unknown: Vec<Span>,
    /// The part of `unknown` that lies between turns.
    pub pauses: Vec<Span>,
    /// The time in which the profiler held each thread up.
    pub stalls: FxHashMap<ThreadKey, Vec<Span>>,
}

/// The idle time of some gaps, by cause.
#[derive(Clone, Copy)]
struct IdleTime {
    /// From the first gap to the last.
    span: Span,
    by_cause: [u64; Cause::ALL.len()],
}

/// What all work of one launch has in common.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LaunchId {
    process: ProcessId,
    correlation: u32,
}

pub struct GpuTime {
    busy: Busy,
    /// The union of the work that is not collective.
    computing: Busy,
    /// The time by cause. That between turns is left out.
    by_cause: [u64; Cause::ALL.len()],
    /// The gaps since the last [`confirm`](Self::confirm).
    latest: Option<IdleTime>,
    /// Earlier gaps, in order, that unreported work may yet turn out to have filled.
    unconfirmed: VecDeque<IdleTime>,
    /// The launch of the work that has ended last.
    last_launch: Option<LaunchId>,
    /// The time before this has been counted as unknown, if no work covers it.
    given_up_ns: u64,
    kernels: u64,
    present_gap_ns: u64,
    /// The processes that have worked here and not ended.
    users: Vec<ProcessId>,
}

impl LaunchId {
    fn of(work: &Work) -> Self {
        LaunchId {
            process: work.process,
            correlation: work.event.correlation,
        }
    }
}

impl GpuTime {
    pub fn starting_at(start_ns: u64) -> Self {
        let busy = Busy::within(Span::new(start_ns, u64::MAX));
        GpuTime {
            busy,
            computing: busy,
            by_cause: Default::default(),
            latest: None,
            unconfirmed: VecDeque::new(),
            last_launch: None,
            given_up_ns: 0,
            kernels: 0,
            present_gap_ns: 0,
            users: Vec::new(),
        }
    }

    /// The time up to which all has been counted.
    pub fn counted_ns(&self) -> u64 {
        self.busy.until().max(self.given_up_ns)
    }

    /// Counts work, and the gap that it ends. Work comes in order of start.
    pub fn add(&mut self, work: &Work, circumstances: &Circumstances) {
        self.kernels += u64::from(work.event.kind == Kind::Kernel);
        self.present_gap_ns = 0;
        if !self.users.contains(&work.process) {
            self.users.push(work.process);
        }

        // Work that comes late must not be counted on top of what its time was counted as.
        let span = work.span().clip(Span::new(self.counted_ns(), u64::MAX));
        let gap = Span::new(self.counted_ns(), span.start);
        if !work.facts.is_collective {
            self.computing
                .add(work.span().clip(Span::new(self.given_up_ns, u64::MAX)));
        }
        self.busy.add(span);
        if !gap.is_empty() {
            self.add_gap(gap, work, circumstances);
        }
        if work.event.end >= self.busy.until() {
            self.last_launch = Some(LaunchId::of(work));
        }
    }

    fn add_gap(&mut self, span: Span, work: &Work, circumstances: &Circumstances) {
        let Some(launch) = work.launch else {
            return self.add_unknown(span, circumstances);
        };
        // Any node of a graph may follow one that runs on the host.
        let is_in_graph = (work.event.kind == Kind::Kernel && work.event.value > 0)
            || self.last_launch == Some(LaunchId::of(work));
        let gap = LaunchedGap {
            span,
            returned: launch.span.end,
            work_start: span.end,
            is_held_back: launch.is_held_back || is_in_graph,
        };
        let pauses = &circumstances.pauses;
        let earlier_pauses = &pauses[..pauses.partition_point(|pause| pause.start < span.end)];
        let launcher = ThreadKey {
            process: work.process,
            thread: launch.thread,
        };
        let disturbances = Disturbances {
            resumed: earlier_pauses.last().map_or(0, |pause| pause.end),
            unknown: &circumstances.unknown,
            stalls: circumstances
                .stalls
                .get(&launcher)
                .map_or(&[], Vec::as_slice),
        };
        gap.divide_among(disturbances, |piece, cause| {
            if cause == Cause::Unknown {
                self.add_unknown(piece, circumstances);
            } else {
                let latest = self.latest.get_or_insert(IdleTime {
                    span: piece,
                    by_cause: Default::default(),
                });
                latest.span.end = piece.end;
                latest.by_cause[cause as usize] += piece.duration();
            }
        });
    }

    /// Counts the gaps that end by `sure_ns`, before which no more unreported work can be found.
    pub fn confirm(&mut self, sure_ns: u64) {
        self.unconfirmed.extend(self.latest.take());
        while let Some(&idle) = self.unconfirmed.front()
            && idle.span.end <= sure_ns
        {
            self.unconfirmed.pop_front();
            for (sum, ns) in self.by_cause.iter_mut().zip(idle.by_cause) {
                *sum += ns;
            }
        }
    }

    /// Counts the unconfirmed gaps around `unreported` work as unknown.
    pub fn doubt(&mut self, unreported: Span) {
        self.unconfirmed.retain(|idle| {
            let is_doubtful = !idle.span.clip(unreported).is_empty();
            if is_doubtful {
                self.by_cause[Cause::Unknown as usize] += idle.by_cause.iter().sum::<u64>();
            }
            !is_doubtful
        });
    }

    fn add_unknown(&mut self, span: Span, circumstances: &Circumstances) {
        self.by_cause[Cause::Unknown as usize] += span.duration_outside(&circumstances.pauses);
    }

    /// Counts the gap that has not ended as unknown, up to `time_ns`.
    pub fn give_up_before(&mut self, time_ns: u64, circumstances: &Circumstances) {
        let gap = Span::new(self.counted_ns(), time_ns);
        if !gap.is_empty() {
            self.add_unknown(gap, circumstances);
            self.given_up_ns = time_ns;
        }
    }

    /// Notes that all work in `span` has been added, and which processes are still `live`.
    pub fn pass(&mut self, span: Span, circumstances: &Circumstances, live: &[ProcessId]) {
        let after_work = span.clip(Span::new(self.busy.until(), u64::MAX));
        self.present_gap_ns += after_work.duration_outside(&circumstances.unknown);
        self.users.retain(|process| live.contains(process));
    }

    pub fn write_totals(&self, device: DeviceId, page: &mut Page) {
        let gpu = ("gpu", &device as _);
        let busy_ns = self.busy.busy_ns();
        page.add(&BUSY, &[gpu], &Seconds(busy_ns));
        let communication_ns = busy_ns.saturating_sub(self.computing.busy_ns());
        page.add(&COMMUNICATION, &[gpu], &Seconds(communication_ns));
        for cause in Cause::ALL {
            let time = Seconds(self.by_cause[cause as usize]);
            if cause == Cause::Unknown {
                page.add(&UNKNOWN, &[gpu], &time);
            } else {
                page.add(&IDLE, &[gpu, ("cause", &cause.name())], &time);
            }
        }
        page.add(&KERNELS, &[gpu], &self.kernels);
    }

    pub fn write_present(&self, device: DeviceId, page: &mut Page) {
        if !self.users.is_empty() {
            page.add(
                &PRESENT_GAP,
                &[("gpu", &device)],
                &Seconds(self.present_gap_ns),
            );
        }
    }
}
