//! Finds the time in which a GPU worked although CUPTI reported nothing.
//!
//! CUPTI is silent about the bodies of conditional graph nodes, graphs that the device launches,
//! dynamic parallelism and more. One rule covers them: a launch that succeeded, has no work and is
//! then waited for makes the time up to the end of that wait unknown. [`LongWaits`] covers the
//! launches that have only a part of their work.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use super::long_waits::{LongWaits, WAKE_UP_NS};
use crate::codes::CallRole;
use crate::{Event, ThreadId};

/// How long after its wait, and after all that was queued before it, a launch's work may still turn
/// up. The wait may have been for another stream.
const WORK_TIMEOUT_NS: u64 = 1_000_000_000;

/// A launch that nobody has waited for by then is forgotten.
const MAX_UNWAITED_NS: u64 = 60_000_000_000;

/// No more calls than this are kept in any of the lists.
const MAX_KEPT: usize = 1 << 18;

/// After this many spans, those less than [`WORK_TIMEOUT_NS`] apart are joined, so that a trace
/// does not fill with them.
const EXACT_SPANS: u64 = 1000;

const MAX_KNOWN_HOLES: usize = 256;

#[derive(Clone, Copy)]
struct Call {
    role: CallRole,
    span: Span,
    thread: ThreadId,
    correlation: u32,
}

/// A launch that has no work so far.
struct PendingLaunch {
    /// The launch's id, or `None` if the work that it has is known to be only a part.
    correlation: Option<u32>,
    /// The time from the launch's return to the end of the wait for it, once there has been one.
    span: Span,
    /// The latest end of the work that was launched before it.
    queue_end: u64,
}

/// What is to be said of a launch that has been waited for and has no work.
enum Verdict {
    Unreported,
    /// The work may have run after the recording's end.
    MayRunLater,
    /// The work may still arrive.
    TooEarly,
}

/// Follows one process. Give it events in any order, and call [`settle`](Self::settle) as they
/// become complete.
#[derive(Default)]
pub struct Unreported {
    /// Whether this CUPTI leaves out the bodies of conditional nodes. Such graphs then count as
    /// having no work.
    pub omits_conditional_bodies: bool,
    /// Whether the GPU's times agree closely with the host's, so that the length of a wait can be
    /// judged.
    pub has_close_clocks: bool,
    /// Whether threads now wait long for a CPU, which makes their waits for the GPU long too.
    pub is_short_of_cpu: bool,
    calls: Vec<Call>,
    /// The latest end of each launch's work, by correlation id.
    work: FxHashMap<u32, u64>,
    /// The launches without work that nobody has waited for yet, by thread.
    unwaited: FxHashMap<ThreadId, Vec<PendingLaunch>>,
    /// The launches without work that have been waited for, in order.
    waited: VecDeque<PendingLaunch>,
    /// The threads that do their own waiting. The launches of others go with any thread's wait.
    waiters: FxHashSet<ThreadId>,
    open_captures: u32,
    last_launch: Option<Call>,
    /// The latest end of the work of all launches so far.
    queue_end: u64,
    /// The latest end of the work that turned up late, for launches before the first in `waited`.
    pending_queue_end: u64,
    has_conditions: bool,
    has_uploads: bool,
    long_waits: LongWaits,
    /// Whether a graph has been launched since the last wait.
    has_launched_graph: bool,
    /// Whether a stream has been held since the last wait.
    has_held_stream: bool,
    /// Spans whose work is missing for a known reason.
    known_holes: VecDeque<Span>,
    found: Vec<Span>,
    found_so_far: u64,
}

impl Unreported {
    /// The note that explains such time to the user, once.
    pub const NOTE: &str = "some GPU work was launched and waited for, but is not in the \
        trace, so its time is unknown. CUPTI leaves out kernels and graphs that the GPU \
        launches, the bodies of conditional graph nodes before CUDA 12.8, and MPS clients on \
        older Jetsons";

    /// Takes an event that is GPU work.
    #[inline]
    pub fn add_work(&mut self, work: &Event) {
        let end = self.work.entry(work.correlation).or_default();
        *end = work.end.max(*end);
        self.long_waits.add_work(work);
    }

    /// Takes a call. One that failed says nothing about work.
    #[inline]
    pub fn add_call(&mut self, call: &Event, role: CallRole) {
        // A capture ends even if its end reports an error.
        if (call.value != 0 && role != CallRole::EndCapture) || self.calls.len() >= MAX_KEPT {
            return;
        }
        let span = Span::new(call.start, call.end);
        self.calls.push(Call {
            role,
            span,
            thread: call.thread(),
            correlation: call.correlation,
        });
    }

    /// Notes that the stream already has a hole in `span`, which explains missing work there.
    pub fn excuse(&mut self, span: Span) {
        if self.known_holes.len() == MAX_KNOWN_HOLES {
            self.known_holes.pop_front();
        }
        self.known_holes.push_back(span);
    }

    /// Returns the spans that have turned out to be unknown. All work that starts before
    /// `complete_ns`, and all calls that end before it, must have been added.
    pub fn settle(&mut self, complete_ns: u64) -> Vec<Span> {
        self.take_calls(complete_ns);
        self.resolve_waited(|pending| {
            let deadline_ns = pending.span.end.max(pending.queue_end) + WORK_TIMEOUT_NS;
            if deadline_ns < complete_ns {
                Verdict::Unreported
            } else {
                Verdict::TooEarly
            }
        });
        self.forget_before(complete_ns);
        self.take_found()
    }

    /// Returns the remaining spans that are unknown, when nothing more will be added.
    pub fn finish(&mut self) -> Vec<Span> {
        self.take_calls(u64::MAX);
        // A launch that was still queued when the wait returned may have run after the recording's
        // end.
        self.resolve_waited(|pending| {
            if pending.queue_end <= pending.span.end + WAKE_UP_NS {
                Verdict::Unreported
            } else {
                Verdict::MayRunLater
            }
        });
        self.take_found()
    }

    fn take_calls(&mut self, complete_ns: u64) {
        let mut calls = std::mem::take(&mut self.calls);
        calls.sort_by_key(|call| call.span.end);
        let complete = calls.partition_point(|call| call.span.end < complete_ns);
        for call in calls.drain(..complete) {
            self.take_call(call);
        }
        self.calls = calls;
    }

    fn take_call(&mut self, call: Call) {
        match call.role {
            CallRole::Launch | CallRole::GraphLaunch if self.open_captures == 0 => {
                self.take_launch(call)
            }
            CallRole::Wait | CallRole::BlockingCopy => self.take_wait(call),
            CallRole::BeginCapture => self.open_captures += 1,
            CallRole::EndCapture if self.open_captures > 0 => self.open_captures -= 1,
            // The capture began before the recording did.
            CallRole::EndCapture => {
                self.unwaited.clear();
                self.waited.clear();
            }
            CallRole::MakeCondition => self.has_conditions = true,
            CallRole::UploadGraph => self.has_uploads = true,
            CallRole::HoldStream => self.has_held_stream = true,
            // A launch during a capture only adds to the graph.
            CallRole::Launch | CallRole::GraphLaunch => {}
            CallRole::JoinStream => {}
        }
    }

    fn take_launch(&mut self, launch: Call) {
        let is_graph = launch.role == CallRole::GraphLaunch;
        self.has_launched_graph |= is_graph;

        // The runtime's call ends just after the driver's call inside it, and the work may have the
        // id of either.
        let previous = self.last_launch.replace(launch);
        if let Some(inner) = previous
            && inner.thread == launch.thread
            && inner.span.start >= launch.span.start
        {
            let Some(launches) = self.unwaited.get_mut(&launch.thread) else {
                return;
            };
            let inner_without_work =
                launches.pop_if(|pending| pending.span.start == inner.span.end);
            if inner_without_work.is_none() {
                return;
            }
        }

        let is_partial = is_graph && self.has_conditions && self.omits_conditional_bodies;
        let correlation = if is_partial {
            None
        } else {
            Some(launch.correlation)
        };
        if let Some(&end) = correlation.and_then(|id| self.work.get(&id)) {
            self.queue_end = self.queue_end.max(end);
            return;
        }
        let launches = self.unwaited.entry(launch.thread).or_default();
        // The work of a call that was stopped half-way has been forgotten by now.
        if launches.len() < MAX_KEPT && launch.span.duration() < WORK_TIMEOUT_NS {
            let span = Span::new(launch.span.end, launch.span.end);
            launches.push(PendingLaunch {
                correlation,
                span,
                queue_end: self.queue_end,
            });
        }
    }

    fn take_wait(&mut self, wait: Call) {
        if self.waiters.len() < MAX_KEPT {
            self.waiters.insert(wait.thread);
        }
        for (thread, launches) in &mut self.unwaited {
            if *thread != wait.thread && self.waiters.contains(thread) {
                continue;
            }
            let launched_before =
                launches.partition_point(|pending| pending.span.start <= wait.span.start);
            let room = MAX_KEPT - self.waited.len();
            for mut pending in launches.drain(..launched_before).take(room) {
                pending.span.end = wait.span.end;
                self.waited.push_back(pending);
            }
        }
        self.unwaited.retain(|_, launches| !launches.is_empty());
        self.check_wait_length(wait);
    }

    /// Reports the time by which a wait outlasted its work, if that shows work to be missing.
    fn check_wait_length(&mut self, wait: Call) {
        let follows_graph = std::mem::take(&mut self.has_launched_graph);
        let is_expected = follows_graph && (self.has_uploads || self.has_conditions);
        // A copy goes on after the GPU's part of it, and a stream that is held ends late without
        // any work.
        let is_explained = self.has_held_stream || wait.role == CallRole::BlockingCopy;
        self.has_held_stream = false;

        if !is_explained && !self.is_short_of_cpu && (is_expected || self.has_close_clocks) {
            let unknown = self
                .long_waits
                .add_wait(wait.span, wait.correlation, is_expected);
            for span in unknown {
                self.report(span);
            }
        }
    }

    /// Goes through the launches that have been waited for, up to the first of which it is too
    /// early to say.
    fn resolve_waited(&mut self, verdict: impl Fn(&PendingLaunch) -> Verdict) {
        while let Some(mut pending) = self.waited.pop_front() {
            if let Some(&end) = pending.correlation.and_then(|id| self.work.get(&id)) {
                self.pending_queue_end = self.pending_queue_end.max(end);
                continue;
            }
            pending.queue_end = pending.queue_end.max(self.pending_queue_end);
            match verdict(&pending) {
                Verdict::Unreported => self.report(pending.span),
                Verdict::MayRunLater => {}
                Verdict::TooEarly => {
                    self.waited.push_front(pending);
                    return;
                }
            }
        }
    }

    /// Adds a span to the result, unless a known hole explains it.
    fn report(&mut self, span: Span) {
        if self
            .known_holes
            .iter()
            .any(|hole| hole.falls_in(span) || span.falls_in(*hole))
        {
            return;
        }
        let reach = if self.found_so_far < EXACT_SPANS {
            0
        } else {
            WORK_TIMEOUT_NS
        };
        match self
            .found
            .last_mut()
            .filter(|last| last.start <= span.end && span.start <= last.end + reach)
        {
            Some(last) => *last = last.hull(span),
            None => {
                self.found.push(span);
                self.found_so_far += 1;
            }
        }
    }

    fn take_found(&mut self) -> Vec<Span> {
        Span::union(std::mem::take(&mut self.found))
    }

    /// Forgets the work that no launch can ask for any more, and the launches that have found
    /// theirs.
    fn forget_before(&mut self, complete_ns: u64) {
        for launches in self.unwaited.values_mut() {
            launches.retain(|pending| {
                let end = pending.correlation.and_then(|id| self.work.get(&id));
                self.queue_end = self.queue_end.max(end.copied().unwrap_or(0));
                end.is_none() && pending.span.start + MAX_UNWAITED_NS > complete_ns
            });
        }
        let mut earlier_end = 0;
        self.waited.retain_mut(|pending| {
            let end = pending.correlation.and_then(|id| self.work.get(&id));
            earlier_end = earlier_end.max(end.copied().unwrap_or(0));
            pending.queue_end = pending.queue_end.max(earlier_end);
            end.is_none()
        });
        // A call that has not ended yet may have work that has.
        let oldest_ns = self
            .calls
            .iter()
            .map(|call| call.span.start)
            .fold(complete_ns, u64::min);
        let oldest_ns = oldest_ns.saturating_sub(WORK_TIMEOUT_NS);
        self.work.retain(|_, end| *end >= oldest_ns);
        self.long_waits.forget_before(oldest_ns);
    }
}
