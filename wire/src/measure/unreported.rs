//! Finds the time in which a GPU worked although CUPTI reported nothing.
//!
//! CUPTI is silent about the bodies of conditional graph nodes, graphs that the device launches, dynamic parallelism and
//! more. One rule covers them: a launch that succeeded, has no work and is then waited for makes the time up to the end
//! of that wait unknown. [`LongWaits`] covers the launches that have only a part of their work.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use super::long_waits::{LongWaits, WAKING_NS};
use crate::codes::CallRole;
use crate::{Event, ThreadId};

/// How long after its wait, and after all that was queued before it, a launch's work may still turn up. The wait may
/// have been for another stream.
const TIMEOUT_NS: u64 = 1_000_000_000;

/// A launch that nobody has waited for by then is forgotten.
const MAX_UNWAITED_NS: u64 = 60_000_000_000;

/// No more calls than this are kept in any of the lists.
const MAX_KEPT: usize = 1 << 18;

/// After this many spans, those less than [`TIMEOUT_NS`] apart are joined, so that a trace does not fill with them.
const EXACT_SPANS: u64 = 1000;

const MAX_EXCUSES: usize = 256;

#[derive(Clone, Copy)]
struct Call {
    role: CallRole,
    span: Span,
    thread: ThreadId,
    correlation: u32,
}

/// A launch that has no work so far.
struct Doubt {
    /// `None` if the work that it has is known to be only a part.
    correlation: Option<u32>,
    /// From the launch's return, and once it has been waited for, to the end of that.
    span: Span,
    /// The latest end of the work that was launched before it.
    queue_end: u64,
}

/// Follows one process. Give it events in any order, and call [`settle`](Self::settle) as they become complete.
#[derive(Default)]
pub struct Unreported {
    /// Set it if this CUPTI leaves out the bodies of conditional nodes. Such graphs then count as having no work.
    pub omits_conditional_bodies: bool,
    /// Set it if the GPU's times agree closely with the host's, so that the length of a wait can be judged.
    pub has_close_clocks: bool,
    /// Set it while threads wait long for a CPU, which makes their waits for the GPU long too.
    pub is_short_of_cpu: bool,
    calls: Vec<Call>,
    /// By correlation id, the latest end of its work.
    work: FxHashMap<u32, u64>,
    /// By thread.
    unwaited: FxHashMap<ThreadId, Vec<Doubt>>,
    waited: VecDeque<Doubt>,
    /// The threads that do their own waiting. The launches of others go with any thread's wait.
    waiters: FxHashSet<ThreadId>,
    open_captures: u32,
    last_launch: Option<Call>,
    /// The latest end of the work of all launches so far, and of those that were in doubt before the present one.
    queue_end: u64,
    doubted_queue_end: u64,
    has_conditions: bool,
    has_uploads: bool,
    long_waits: LongWaits,
    /// Since the last wait.
    has_launched_graph: bool,
    has_held_stream: bool,
    /// Spans whose work is missing for a known reason.
    excuses: VecDeque<Span>,
    found: Vec<Span>,
    found_so_far: u64,
}

impl Unreported {
    /// What to tell the user, once.
    pub const NOTE: &str = "some GPU work was launched and waited for, but is not in the trace, so its time is unknown. \
        CUPTI leaves out kernels and graphs that the GPU launches, the bodies of conditional graph nodes before CUDA 12.8, \
        and MPS clients on older Jetsons";

    #[inline]
    pub fn add_work(&mut self, work: &Event) {
        let end = self.work.entry(work.correlation).or_default();
        *end = work.end.max(*end);
        self.long_waits.add_work(work);
    }

    #[inline]
    pub fn add_call(&mut self, call: &Event, role: CallRole) {
        // A capture ends even if its end reports an error.
        if (call.value != 0 && role != CallRole::EndCapture) || self.calls.len() >= MAX_KEPT {
            return;
        }
        let span = Span::new(call.start, call.end);
        self.calls.push(Call { role, span, thread: call.thread(), correlation: call.correlation });
    }

    /// Says that the stream already has a hole there.
    pub fn excuse(&mut self, span: Span) {
        if self.excuses.len() == MAX_EXCUSES {
            self.excuses.pop_front();
        }
        self.excuses.push_back(span);
    }

    /// All work that starts before `complete_ns`, and all calls that end before it, have been added. Returns the spans
    /// that have turned out to be unknown.
    pub fn settle(&mut self, complete_ns: u64) -> Vec<Span> {
        self.take_calls(complete_ns);
        self.judge(|doubt| Some(true).filter(|_| doubt.span.end.max(doubt.queue_end) + TIMEOUT_NS < complete_ns));
        self.forget_before(complete_ns);
        self.take_found()
    }

    /// Nothing more will be added.
    pub fn finish(&mut self) -> Vec<Span> {
        self.take_calls(u64::MAX);
        // A launch that was still queued when the wait returned may have run after the recording's end.
        self.judge(|doubt| Some(doubt.queue_end <= doubt.span.end + WAKING_NS));
        self.take_found()
    }

    fn take_calls(&mut self, complete_ns: u64) {
        let mut calls = std::mem::take(&mut self.calls);
        calls.sort_by_key(|call| call.span.end);
        let complete = calls.partition_point(|call| call.span.end < complete_ns);
        calls.drain(..complete).for_each(|call| self.take_call(call));
        self.calls = calls;
    }

    fn take_call(&mut self, call: Call) {
        match call.role {
            CallRole::Launch | CallRole::GraphLaunch if self.open_captures == 0 => self.take_launch(call),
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
            _ => {}
        }
    }

    fn take_launch(&mut self, launch: Call) {
        let is_graph = launch.role == CallRole::GraphLaunch;
        self.has_launched_graph |= is_graph;
        // The runtime's call ends just after the driver's call inside it, and the work may have the id of either.
        let inner = self.last_launch.replace(launch);
        if let Some(inner) = inner.filter(|it| it.thread == launch.thread && it.span.start >= launch.span.start) {
            let doubts = self.unwaited.get_mut(&launch.thread);
            let was_doubted = doubts.and_then(|doubts| doubts.pop_if(|it| it.span.start == inner.span.end)).is_some();
            if !was_doubted {
                return;
            }
        }
        let is_partial = is_graph && self.has_conditions && self.omits_conditional_bodies;
        let correlation = Some(launch.correlation).filter(|_| !is_partial);
        if let Some(&end) = correlation.and_then(|id| self.work.get(&id)) {
            self.queue_end = self.queue_end.max(end);
            return;
        }
        let doubts = self.unwaited.entry(launch.thread).or_default();
        // The work of a call that was stopped half-way has been forgotten by now.
        if doubts.len() < MAX_KEPT && launch.span.duration() < TIMEOUT_NS {
            let span = Span::new(launch.span.end, launch.span.end);
            doubts.push(Doubt { correlation, span, queue_end: self.queue_end });
        }
    }

    fn take_wait(&mut self, wait: Call) {
        if self.waiters.len() < MAX_KEPT {
            self.waiters.insert(wait.thread);
        }
        let is_concerned = |thread: &ThreadId| *thread == wait.thread || !self.waiters.contains(thread);
        for (_, doubts) in self.unwaited.iter_mut().filter(|(thread, _)| is_concerned(thread)) {
            let launched_before = doubts.partition_point(|doubt| doubt.span.start <= wait.span.start);
            let room = MAX_KEPT - self.waited.len();
            let until_end = |doubt: Doubt| Doubt { span: Span::new(doubt.span.start, wait.span.end), ..doubt };
            self.waited.extend(doubts.drain(..launched_before).take(room).map(until_end));
        }
        self.unwaited.retain(|_, doubts| !doubts.is_empty());
        let follows_graph = std::mem::take(&mut self.has_launched_graph);
        let is_expected = follows_graph && (self.has_uploads || self.has_conditions);
        // A copy goes on after the GPU's part of it, and a stream that is held ends late without any work.
        let is_explained = std::mem::take(&mut self.has_held_stream) || wait.role == CallRole::BlockingCopy;
        if !is_explained && !self.is_short_of_cpu && (is_expected || self.has_close_clocks) {
            let unknown = self.long_waits.judge(wait.span, wait.correlation, is_expected);
            unknown.into_iter().for_each(|span| self.report(span));
        }
    }

    /// `is_missing` gives `None` for a launch of which it is too early to say.
    fn judge(&mut self, is_missing: impl Fn(&Doubt) -> Option<bool>) {
        while let Some(mut doubt) = self.waited.pop_front() {
            if let Some(&end) = doubt.correlation.and_then(|id| self.work.get(&id)) {
                self.doubted_queue_end = self.doubted_queue_end.max(end);
                continue;
            }
            doubt.queue_end = doubt.queue_end.max(self.doubted_queue_end);
            match is_missing(&doubt) {
                Some(true) => self.report(doubt.span),
                Some(false) => {}
                None => return self.waited.push_front(doubt),
            }
        }
    }

    fn report(&mut self, span: Span) {
        if self.excuses.iter().any(|excuse| excuse.falls_in(span) || span.falls_in(*excuse)) {
            return;
        }
        let reach = if self.found_so_far < EXACT_SPANS { 0 } else { TIMEOUT_NS };
        match self.found.last_mut().filter(|last| last.start <= span.end && span.start <= last.end + reach) {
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

    /// Work is only kept for the launches that may still ask for it.
    fn forget_before(&mut self, complete_ns: u64) {
        for doubts in self.unwaited.values_mut() {
            doubts.retain(|doubt| {
                let end = doubt.correlation.and_then(|id| self.work.get(&id));
                self.queue_end = self.queue_end.max(end.copied().unwrap_or(0));
                end.is_none() && doubt.span.start + MAX_UNWAITED_NS > complete_ns
            });
        }
        let mut earlier_end = 0;
        self.waited.retain_mut(|doubt| {
            let end = doubt.correlation.and_then(|id| self.work.get(&id));
            earlier_end = earlier_end.max(end.copied().unwrap_or(0));
            doubt.queue_end = doubt.queue_end.max(earlier_end);
            end.is_none()
        });
        // A call that has not ended yet may have work that has.
        let oldest_ns = self.calls.iter().map(|call| call.span.start).fold(complete_ns, u64::min);
        let oldest_ns = oldest_ns.saturating_sub(TIMEOUT_NS);
        self.work.retain(|_, end| *end >= oldest_ns);
        self.long_waits.forget_before(oldest_ns);
    }
}
