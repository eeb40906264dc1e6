//! Follows the thread that a device waits for through its calls and samples, to the stacks that are
//! to blame.
//!
//! Most gaps are far shorter than the time between two samples, and the sample nearest to one
//! mostly shows what the thread did while the GPU was busy. So a sample counts only if it was taken
//! during a gap. It then stands for its whole period, which is right in sum.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wire::ProcessId;
use wire::measure::Span;
use wire::stack::ThreadState;

use super::culprits::{Culprits, ThreadRun, holding_up, may_wait_for_others};
use super::stacks::{Doing, GapStacks, IdleShare, Role, Site};
use crate::ids::{StackId, ThreadKey};
use crate::store::facts::Facts;
use crate::store::names::{Names, Stack};
use crate::tracks::calls::Call;
use crate::tracks::host_samples::{SampleRun, SampleTrack, Taken};

/// How PyTorch's names for the threads of its autograd engine begin.
const BACKWARD_THREAD_NAME: &str = "pt_autograd";

/// The other threads' samples at a moment are looked for among this many runs that began last.
const MAX_RUNS_SEARCHED: usize = 1024;

/// The samples of all threads of a process.
#[derive(Default)]
struct ProcessSamples<'a> {
    /// In order of start.
    runs: Vec<ThreadRun<'a>>,
    /// For each run, the latest end of it and of those before it.
    reaches: Vec<u64>,
}

/// What the threads of a process were doing at a moment.
struct Moment<'a> {
    runs: Vec<ThreadRun<'a>>,
    /// The time at which that may change.
    until: u64,
}

impl<'a> ProcessSamples<'a> {
    fn finish(&mut self) {
        self.runs.sort_by_key(|own| own.run.span.start);
        let mut reach = 0;
        for own in &self.runs {
            reach = own.run.span.end.max(reach);
            self.reaches.push(reach);
        }
    }

    fn at(&self, time: u64) -> Moment<'a> {
        let begun = self.runs.partition_point(|own| own.run.span.start <= time);
        let ended = self.reaches.partition_point(|&reach| reach <= time);
        let first = ended.max(begun.saturating_sub(MAX_RUNS_SEARCHED));
        let mut runs = self.runs[first.min(begun)..begun].to_vec();
        runs.retain(|own| own.run.span.contains(time));
        runs.sort_by_key(|own| own.thread);

        let next_start = self.runs.get(begun).map(|next| next.run.span.start);
        let ends = runs.iter().map(|own| own.run.span.end);
        let until = ends.chain(next_start).min().unwrap_or(u64::MAX);
        Moment { runs, until }
    }
}

/// A time in which no sample of a thread was taken, and its samples cover all or nothing. Hundreds
/// of gaps lie in one, and none of those has to search the samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Lull {
    span: Span,
    is_covered: bool,
}

/// The stacks and the samples of one slice, arranged for explaining gaps.
pub(crate) struct Blame<'a> {
    names: &'a Names,
    facts: &'a Facts,
    samples: &'a SampleTrack,
    processes: FxHashMap<ProcessId, ProcessSamples<'a>>,
    /// For each thread, the union of the time that its samples stand for.
    covered: BTreeMap<ThreadKey, Vec<Span>>,
}

impl<'a> Blame<'a> {
    /// Gives `None` if there are neither stacks nor samples. `names` must know the slice's.
    pub fn new(samples: &'a SampleTrack, names: &'a Names, facts: &'a Facts) -> Option<Self> {
        if !names.has_stacks() && samples.threads.is_empty() {
            return None;
        }
        let mut processes = FxHashMap::<ProcessId, ProcessSamples<'a>>::default();
        let mut covered = BTreeMap::new();
        for (&thread, runs) in &samples.threads {
            let process = processes.entry(thread.process).or_default();
            process
                .runs
                .extend(runs.iter().map(|run| ThreadRun { thread, run }));
            covered.insert(thread, Span::union(runs.iter().map(|run| run.span)));
        }
        for process in processes.values_mut() {
            process.finish();
        }
        Some(Blame {
            names,
            facts,
            samples,
            processes,
            covered,
        })
    }

    /// Divides a `piece` of a gap among the stacks of the `thread` that ends the gap. `calls` are
    /// that thread's, from the first that may reach the piece, and `lull` is its latest.
    #[inline(always)]
    pub(super) fn divide(
        &self,
        piece: Span,
        thread: ThreadKey,
        calls: &[Call],
        lull: &mut Lull,
        gap: &mut GapStacks,
    ) {
        let mut now = piece.start;
        for call in calls.iter().take_while(|call| call.span.start < piece.end) {
            let inside = call.span.clip(Span::new(now, piece.end));
            // A call without a stack is left to the samples.
            if call.stack().is_none() || inside.is_empty() {
                continue;
            }
            self.add_time_outside_calls(Span::new(now, inside.start), thread, lull, gap);
            let site = self.site(call.stack(), Doing::Call(call.name), Role::Launcher);
            gap.add_call(site, inside.duration());
            now = inside.end;
        }
        self.add_time_outside_calls(Span::new(now, piece.end), thread, lull, gap);
    }

    #[inline(always)]
    fn add_time_outside_calls(
        &self,
        span: Span,
        thread: ThreadKey,
        lull: &mut Lull,
        gap: &mut GapStacks,
    ) {
        if span.start < lull.span.start || span.end > lull.span.end {
            self.add_samples(span, thread, gap);
            *lull = self.lull_from(span.end, thread);
        } else if lull.is_covered {
            gap.covered_ns += span.duration();
        }
    }

    #[inline(never)]
    fn lull_from(&self, time: u64, thread: ThreadKey) -> Lull {
        let mut lull = Lull {
            span: Span::new(time, u64::MAX),
            is_covered: false,
        };
        let Some(covered) = self.covered.get(&thread) else {
            return lull;
        };
        if let Some(next) = covered.get(covered.partition_point(|span| span.end <= time)) {
            lull.is_covered = next.contains(time);
            lull.span.end = if lull.is_covered {
                next.end
            } else {
                next.start
            };
        }

        let runs = &self.samples.threads[&thread];
        for run in &runs[runs.index_at(time).saturating_sub(1)..] {
            if run.span.start >= lull.span.end {
                break;
            }
            if let Some(taken) = run.taken_in(lull.span) {
                lull.span.end = taken.first_moment;
            }
        }
        lull
    }

    /// What the samples of `thread` in `span` blame, each with the time of its samples' periods.
    pub fn samples_in(&self, span: Span, thread: ThreadKey) -> Vec<IdleShare> {
        let mut stacks = GapStacks::default();
        self.add_samples(span, thread, &mut stacks);
        stacks.into_shares()
    }

    #[inline(always)]
    fn site(&self, stack: Option<StackId>, doing: Doing, role: Role) -> Site {
        Site {
            location: stack.map(|stack| self.names.stack(stack).location_id()),
            stack,
            doing,
            role,
        }
    }

    /// Adds the samples that were taken of `thread` in `span`, in which it was in no call.
    #[inline(never)]
    fn add_samples(&self, span: Span, thread: ThreadKey, gap: &mut GapStacks) {
        let Some(covered) = self.covered.get(&thread) else {
            return;
        };
        span.split(covered, |part, is_covered| {
            if is_covered {
                gap.covered_ns += part.duration();
            }
        });

        // The runs of a thread do not overlap, so only the last to begin can reach into the span.
        let runs = &self.samples.threads[&thread];
        let first = runs.index_at(span.start).saturating_sub(1);
        for run in runs[first..]
            .iter()
            .take_while(|run| run.span.start < span.end)
        {
            self.add_run(ThreadRun { thread, run }, span, gap);
        }
    }

    fn add_run(&self, own: ThreadRun<'a>, span: Span, gap: &mut GapStacks) {
        let mut rest = span;
        while let Some(first) = own.run.taken_in(rest) {
            if !may_wait_for_others(own.run) {
                return self.add_taken(first, &Culprits::alone(own, Role::Launcher), gap);
            }
            let moment = self.processes[&own.thread.process].at(first.first_moment);
            let unchanged = Span::new(rest.start, moment.until.min(rest.end));
            if let Some(taken) = own.run.taken_in(unchanged) {
                self.add_taken(taken, &self.culprits(own, &moment.runs), gap);
            }
            rest.start = unchanged.end;
        }
    }

    fn add_taken(&self, taken: Taken, culprits: &Culprits<'_>, gap: &mut GapStacks) {
        let share_ns = taken.periods_ns / culprits.runs.len() as u64;
        for ThreadRun { run, .. } in &culprits.runs {
            let site = self.site(run.stack, Doing::Sampled(run.activity()), culprits.role);
            gap.add_samples(site, share_ns, taken.count);
        }
    }

    /// Whom the `launcher` was waiting for. `all` are the runs of its process at that moment.
    fn culprits(&self, launcher: ThreadRun<'a>, all: &[ThreadRun<'a>]) -> Culprits<'a> {
        if !self.awaits_backward_work(launcher) && !self.is_idle_helper(launcher, all) {
            return holding_up(launcher, all, self.names)
                .unwrap_or(Culprits::alone(launcher, Role::Launcher));
        }
        let runs = self.feeders(all);
        match runs[..] {
            [] => Culprits::alone(launcher, Role::Launcher),
            [feeder] => {
                holding_up(feeder, all, self.names).unwrap_or(Culprits::alone(feeder, Role::Feeder))
            }
            _ => Culprits {
                runs,
                role: Role::Feeder,
            },
        }
    }

    /// Whether a thread is a library's, and waits for work from one in the user's code. JAX launches
    /// from such threads.
    fn is_idle_helper(&self, helper: ThreadRun<'_>, all: &[ThreadRun<'_>]) -> bool {
        let is_in_own_code = |own: &ThreadRun<'_>| Some(self.stack_of(own.run)?.location().is_own);
        let feeds = |other: &ThreadRun<'_>| {
            !other.run.activity().is_in_worker && is_in_own_code(other) == Some(true)
        };
        helper.run.activity().state == ThreadState::LOCK
            && is_in_own_code(&helper) == Some(false)
            && all.iter().any(feeds)
    }

    /// Whether a thread is one of PyTorch's for the backward pass, and has nothing to do.
    fn awaits_backward_work(&self, ThreadRun { thread, run }: ThreadRun<'_>) -> bool {
        if run.activity().state != ThreadState::LOCK {
            return false;
        }
        let stack = self.stack_of(run);
        let name = self.facts.threads.get(&thread);
        let is_named = name.is_some_and(|name| name.starts_with(BACKWARD_THREAD_NAME));
        stack.is_some_and(Stack::awaits_backward_work)
            || (is_named && !stack.is_some_and(Stack::does_backward_work))
    }

    /// The threads that are most likely to give a library's thread its next work: those in the
    /// user's own code before the libraries' helpers, and then those that run before the blocked.
    fn feeders(&self, all: &[ThreadRun<'a>]) -> Vec<ThreadRun<'a>> {
        let mut runs = all.to_vec();
        runs.retain(|&own| !own.run.activity().is_in_worker && !self.awaits_backward_work(own));
        let best = runs.iter().map(|own| self.rank_as_feeder(own.run)).max();
        runs.retain(|own| Some(self.rank_as_feeder(own.run)) == best);
        // Of several threads that are blocked in libraries, nothing says which one matters.
        if best == Some(FeederRank::default()) && runs.len() > 1 {
            runs.clear();
        }
        runs
    }

    fn rank_as_feeder(&self, run: &SampleRun) -> FeederRank {
        let stack = self.stack_of(run);
        FeederRank {
            is_in_own_code: stack.is_some_and(|stack| stack.location().is_own),
            is_running: run.activity().state == ThreadState::RUNNING,
        }
    }

    fn stack_of(&self, run: &SampleRun) -> Option<&Stack> {
        Some(self.names.stack(run.stack?))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct FeederRank {
    is_in_own_code: bool,
    is_running: bool,
}
