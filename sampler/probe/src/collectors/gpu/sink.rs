//! What every event from CUPTI goes through, whatever its kind. Events of the probe's own threads
//! and from outside the recording are left out, and those with wrong times are counted as lost.

use std::ops::Range;

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use wire::kinds::LaneField;
use wire::{Event, Kind, ThreadId};

use super::graph_stacks::GraphStacks;
use super::launch_order::LaunchOrder;
use super::leak::LeakWatch;
use super::stalls::Stalls;
use crate::collectors::call_stacks::Sites;
use crate::collectors::counters::CounterCollector;
use crate::collectors::memory::MemoryCollector;
use crate::collectors::output::Output;
use crate::collectors::threads::ThreadCollector;
use crate::outbox::Outbox;

/// How far outside the recording a time may lie, through the mapping of the GPU's clock, and still
/// be believed.
const CLOCK_TOLERANCE_NS: u64 = 1_000_000_000;

/// What is known about the current recording, and matters to more than one kind of record.
#[derive(Default)]
pub struct Recording {
    began_ns: u64,
    /// Events from this time on are left out. It is 0 between recordings, when CUPTI goes on
    /// delivering.
    ends_ns: u64,
    /// The time from the start of the process's first recording to the start of this one.
    earlier: Range<u64>,
    launch_order: LaunchOrder,
    /// How many records have come without believable times, and have no hole yet.
    pub untimed: u64,
    /// The name of the last kernel, if it came without times. After a fault CUPTI has no times for
    /// any kernel since the last flush, and this is all that tells of them.
    pub untimed_last_kernel: Option<String>,
    pub control_thread: ThreadId,
    /// Whether a call of the control thread has been seen in this recording.
    pub has_seen_heartbeat: bool,
    /// It goes on from one recording to the next, for as long as CUPTI stays on.
    pub leak: LeakWatch,
    pub graph_stacks: GraphStacks,
    /// The ordinal of the device that ran the latest kernel or graph.
    pub last_device: u32,
}

impl Recording {
    pub fn begin(&mut self, now: u64) {
        let first_began_ns = if self.began_ns == 0 {
            now
        } else {
            self.earlier.start
        };
        self.earlier = first_began_ns..now;
        self.began_ns = now;
        self.ends_ns = u64::MAX;
        self.untimed = 0;
        self.has_seen_heartbeat = false;
        self.graph_stacks = GraphStacks::default();
    }

    /// Leaves out the events that start from `time_ns` on.
    pub fn end_at(&mut self, time_ns: u64) {
        self.ends_ns = self.ends_ns.min(time_ns);
    }

    /// Has all records ignored until the next recording.
    pub fn sleep(&mut self) {
        self.ends_ns = 0;
    }

    pub fn is_asleep(&self) -> bool {
        self.ends_ns == 0
    }
}

/// The other parts of the probe that a record may concern.
pub struct Surroundings<'a> {
    pub tracing: &'a Tracing,
    pub outbox: &'a Outbox,
    pub counters: &'a CounterCollector,
    pub memory: &'a MemoryCollector,
    pub threads: &'a ThreadCollector,
    /// Where the threads were as they made their calls.
    pub sites: Sites<'a>,
}

/// Judges the times in one buffer.
pub struct TimeWindow {
    believable: Range<u64>,
    /// The times that belong to earlier recordings, or lie between them.
    earlier: Range<u64>,
    /// The believable times after the end of the recording.
    later: Range<u64>,
    spans_clock_step: bool,
}

impl TimeWindow {
    /// Whether the event is none of this recording's business.
    pub fn is_outside(&self, event: &Event) -> bool {
        self.earlier.contains(&event.start) || self.later.contains(&event.start)
    }

    /// Whether the event's times can be believed.
    pub fn is_timed(&self, event: &Event) -> bool {
        !self.spans_clock_step
            && self.believable.contains(&event.start)
            && self.believable.contains(&event.end)
            && event.start <= event.end
    }

    /// Sends an event on, unless it lies outside the recording.
    #[inline]
    fn keep(&self, event: &Event, output: &mut Output) {
        if !self.is_outside(event) {
            output.push(event);
        }
    }
}

/// Takes the events of one buffer.
pub struct Sink<'a> {
    pub surroundings: Surroundings<'a>,
    pub recording: &'a mut Recording,
    /// Gives the ids of names and shapes. Events go through [`emit`](Self::emit) instead.
    pub output: &'a mut Output,
    pub window: TimeWindow,
    stalls: Stalls,
}

impl<'a> Sink<'a> {
    pub fn new(
        surroundings: Surroundings<'a>,
        recording: &'a mut Recording,
        output: &'a mut Output,
        spans_clock_step: bool,
    ) -> Self {
        let believable = recording.began_ns.saturating_sub(CLOCK_TOLERANCE_NS)
            ..monotonic_ns() + CLOCK_TOLERANCE_NS;
        let window = TimeWindow {
            earlier: recording.earlier.clone(),
            later: recording.ends_ns..believable.end,
            believable,
            spans_clock_step,
        };
        Sink {
            surroundings,
            recording,
            output,
            window,
            stalls: Stalls::default(),
        }
    }

    /// Checks an event, and sends it on if it belongs in the trace.
    #[inline]
    pub fn emit(&mut self, event: Event) {
        if event.kind.info().lane == LaneField::Thread
            && self.surroundings.counters.is_own_thread(event.thread())
        {
            return;
        }
        if !self.window.is_timed(&event) && !self.window.is_outside(&event) {
            self.recording.untimed += u64::from(event.kind != Kind::Overhead);
            return;
        }
        if self.surroundings.tracing.thread_ids().is_some() && self.stalls.hold_back(&event) {
            return;
        }
        self.recording
            .launch_order
            .take(event, |event| self.window.keep(&event, self.output));
    }

    /// Sends on the events that were held back until the end of the buffer.
    pub fn finish(self) {
        let Sink {
            surroundings,
            recording,
            output,
            window,
            stalls,
        } = self;
        recording
            .launch_order
            .finish(|event| window.keep(&event, output));
        recording.untimed += recording
            .launch_order
            .take_mistimed(recording.began_ns..recording.ends_ns);

        let Some(ids) = surroundings.tracing.thread_ids() else {
            return;
        };
        for stall in stalls.with_threads(ids) {
            if stall.thread() != recording.control_thread
                && !surroundings.counters.is_own_thread(stall.thread())
            {
                window.keep(&stall, output);
            }
        }
    }
}
