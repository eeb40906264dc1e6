//! Finds the steps that a program repeats: from its ranges, or from the order of its launches.
//!
//! The rules are those of the crate `loops`. This module reads a window for them, and sums up what
//! they find.

mod acts;
pub(crate) mod cache;
pub(crate) mod evidence;
mod of_ranges;
mod of_work;
mod range_list;
pub(crate) mod step;

use loops::Lesson;
use wire::measure::Span;

use crate::job::Job;
use crate::reader::Reader;
use cache::StepCache;
use evidence::LoopEvidence;
use of_ranges::ProfilerSteps;
use step::{StepList, StepSource, Steps};

/// Finds steps in one state of a trace.
#[derive(Clone, Copy)]
pub(crate) struct StepFinder<'a> {
    pub reader: Reader<'a>,
    pub cache: &'a StepCache,
}

impl StepFinder<'_> {
    /// The steps that the evidence shows, if there are at least two.
    pub fn find(self, evidence: LoopEvidence<'_>, job: &Job) -> Option<Steps> {
        let names = self.reader.store.names.lock().table();
        match of_ranges::profiler_steps(evidence, &names) {
            Some(ProfilerSteps::Several(name)) => return of_ranges::steps(name, evidence),
            Some(ProfilerSteps::One) => return None,
            None => {}
        }
        let ranges = of_ranges::candidates(evidence, &names);
        if cache::sample(self.reader, evidence.window()).is_some()
            && let Some(name) = ranges.of_long_window()
        {
            return of_ranges::steps(name, evidence);
        }

        let name = match self.of_work(evidence, job) {
            Lesson::Loops(steps) if of_ranges::lie_in_one_call(&steps, evidence, &names) => {
                ranges.in_one_pass()
            }
            Lesson::Loops(steps) => match of_ranges::marking(&ranges, &steps) {
                Some(name) if !steps.has_requests() => Some(name),
                _ => return Some(steps),
            },
            Lesson::OnePass => ranges.in_one_pass(),
            Lesson::Nothing => ranges.without_loop(),
        };
        of_ranges::steps(name?, evidence)
    }

    fn of_work(self, evidence: LoopEvidence<'_>, job: &Job) -> Lesson<Steps> {
        let owner = evidence.main_owner(|_| true);
        let lesson = owner.filter(|_| !evidence.lacks_work).and_then(|owner| {
            self.cache
                .cut_window(self.reader, evidence.window(), owner, job)
        });
        match lesson {
            Some(Lesson::Loops(window)) => {
                let steps = of_work::steps(window, evidence.window(), self.reader.state);
                steps.map_or(Lesson::Nothing, Lesson::Loops)
            }
            Some(Lesson::OnePass) => Lesson::OnePass,
            Some(Lesson::Nothing) | None => Lesson::Nothing,
        }
    }

    /// Learns the loops of a long window from its `sample` before it is summed up, unless the
    /// `evidence` of a part of it has ranges that will be its steps.
    pub fn expect(self, sample: Vec<Span>, evidence: LoopEvidence<'_>, job: &Job) {
        let names = self.reader.store.names.lock().table();
        if of_ranges::candidates(evidence, &names)
            .of_long_window()
            .is_none()
            && let Some(owner) = evidence.main_owner(|_| true)
        {
            self.cache.learn(self.reader, sample, owner, job);
        }
    }

    /// Lists the `steps` that start in `window`, which lies in that of the evidence.
    pub fn list(
        self,
        steps: &Steps,
        window: Span,
        evidence: LoopEvidence<'_>,
        job: &Job,
    ) -> Option<StepList> {
        let StepSource::Range(name) = steps.source else {
            return steps.list.as_ref().map(|list| list.within(window));
        };
        if evidence.lacks_work {
            return None;
        }
        if evidence.has_launches {
            return range_list::list(self.reader, name, window, evidence, job);
        }
        match self.of_work(evidence, job) {
            Lesson::Loops(steps) => steps.list.map(|list| list.within(window)),
            Lesson::OnePass | Lesson::Nothing => None,
        }
    }
}

/// Those of `steps` that start in the window of the evidence.
pub(crate) fn within(steps: &Steps, evidence: LoopEvidence<'_>) -> Option<Steps> {
    match steps.source {
        StepSource::Range(name) => of_ranges::steps(name, evidence),
        source => Steps::of_list(source, steps.list.as_ref()?.within(evidence.window())),
    }
}
