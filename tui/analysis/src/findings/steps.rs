//! The findings about how steps differ from each other.

use std::collections::BTreeMap;

use trace::{Cause, DeviceTotals, Names, Span, StepSource, Steps, Total, Totals};
use wire::DeviceId;
use wire::codes::CallClass;

use super::evidence::Evidence;
use super::finding::Finding;
use crate::describe;
use crate::units::{self, counted, duration, percent, share};

/// The kind of the finding about slow steps.
pub const OUTLIERS: &str = "outlier_frames";

/// An outlier takes more than this many times the median.
const OUTLIER_FACTOR: u64 = 2;

/// An outlier also exceeds the median by more than this, since a scheduler's tick explains less.
const MIN_OUTLIER_EXCESS_NS: u64 = 2_000_000;

/// A shorter start-up is not worth telling, whatever its share.
const MIN_START_UP_NS: u64 = 100_000_000;

/// Reports a start-up that takes much of the window.
pub fn start_up(run: &Evidence) -> Option<Finding> {
    let steps = run.steps?;
    // Nobody knows when a start-up ended that outlasts the first turn.
    let &[span] = &run
        .totals
        .turns
        .within(Span::new(run.totals.span.start, steps.steady.start))[..]
    else {
        return None;
    };
    let time_share = share(span.duration(), run.totals.recorded_ns());
    if time_share < 0.2 || span.duration() < MIN_START_UP_NS {
        return None;
    }

    let loading_ns =
        loading_ns(run.totals, &run.names).saturating_sub(loading_ns(run.usual(), &run.names));
    let mut detail = String::new();
    if loading_ns >= span.duration() / 10 {
        detail = format!(", with {} of it loading modules", duration(loading_ns));
    }
    let text = format!(
        "Start-up takes {}, {} of the run{detail}. After it, a step takes {}.",
        duration(span.duration()),
        percent(time_share),
        duration(steps.durations.median()?),
    );
    let advice = "Leave it out of any report with --from steady.";
    // Start-up is paid once, so it matters less than its share.
    Some(Finding::new("start_up", time_share / 4.0, text, advice).at(Some(span)))
}

/// Adds up the time of the calls that load modules.
fn loading_ns(totals: &Totals, names: &Names) -> u64 {
    let loads = totals
        .calls
        .iter()
        .filter(|&(&name, _)| CallClass::of(names.raw(name)) == CallClass::LOAD);
    loads.map(|(_, tally)| tally.total_ns).total()
}

/// Reports a few steps of the steady state that take far longer than the others.
pub fn outliers(run: &Evidence) -> Option<Finding> {
    let steps = run.steady_steps()?;
    let median_ns = steps.durations.median()?;
    let limit_ns = median_ns
        .saturating_mul(OUTLIER_FACTOR)
        .max(median_ns + MIN_OUTLIER_EXCESS_NS);
    let outlier_count = steps.durations.count_over(limit_ns);
    let step_count = steps.durations.count();
    // Many slow steps are a second kind of step.
    if outlier_count > step_count.div_ceil(10) {
        return None;
    }

    // A step that spans a hole may be two.
    let holes = run.view.unknown();
    let worst = *steps
        .slowest
        .iter()
        .find(|&&step| !holes.iter().any(|hole| hole.falls_in(step)))?;
    if worst.duration() <= limit_ns {
        return None;
    }

    let inside = run.view.totals(worst.into());
    let name = instance_name(run, steps, worst)?;
    let because = explain_excess(run, &inside, step_count)
        .map_or(String::new(), |cause| format!(", because {cause}"));
    let text = format!(
        "Outlier frames: {} of {} over {}. The worst is {name} at {}: {} against a median of \
            {}{because}.",
        units::count(outlier_count),
        counted(step_count, "frame"),
        duration(limit_ns),
        units::time(worst.start),
        duration(worst.duration()),
        duration(median_ns),
    );
    // Times are written to the µs, so the end is rounded up.
    let advice = format!(
        "Look at it with --from {} --to {}.",
        as_typed(worst.start),
        as_typed(worst.end + 999)
    );
    // One late step is what a real-time loop fails by, so it weighs more than its share.
    let lost_ns = (worst.duration() - median_ns).saturating_mul(outlier_count);
    let weight = 0.2 + share(lost_ns, run.usual().recorded_ns()).min(0.5);
    Some(Finding::new(OUTLIERS, weight, text, &advice).at(Some(worst)))
}

/// Writes a moment as one word of a command line.
fn as_typed(ns: u64) -> String {
    units::time(ns).replace(' ', "")
}

/// Names one of the slowest steps: by its range's own text, or by what the steps were found from.
fn instance_name(run: &Evidence, steps: &Steps, step: Span) -> Option<String> {
    let names = run.view.names();
    let StepSource::Range(range) = steps.source else {
        return Some(describe::step_name(steps, &names));
    };
    let slowest = run.usual().ranges.get(range)?.slowest;
    let instance = slowest.iter().find(|instance| instance.span == step)?;
    Some(describe::quoted(instance.text(&names)))
}

/// Something that took longer in one step than it usually does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Excess {
    ns: u64,
    text: String,
}

/// Compares one step with the mean of the others.
struct StepComparison<'a> {
    names: &'a Names,
    /// How many steps the usual totals hold, this one included.
    step_count: u64,
    /// An excess below this is not told.
    min_ns: u64,
    excesses: Vec<Excess>,
}

/// Says what a step has most of beyond the mean of the `step_count` usual ones, in words that
/// follow "because".
pub(super) fn explain_excess(run: &Evidence, step: &Totals, step_count: u64) -> Option<String> {
    let usual = run.usual();
    // Adding up the step may have added names.
    let names = run.view.names();
    let min_ns = step.span.duration() / 10;
    let mut comparison = StepComparison {
        names: &names,
        step_count,
        min_ns,
        excesses: Vec::new(),
    };

    for (&id, device) in &step.devices {
        if let Some(usual_device) = usual.devices.get(&id)
            && usual_device.busy_ns > 0
        {
            comparison.compare_idle_time(id, device, usual_device);
        }
    }
    comparison.compare_work(step, usual);

    let largest = comparison.excesses.into_iter().max()?;
    if largest.ns >= min_ns {
        Some(largest.text)
    } else {
        None
    }
}

impl StepComparison<'_> {
    /// Gives by how much `ns` exceed the mean of the other steps. All together took `all_ns`.
    fn excess_ns(&self, ns: u64, all_ns: u64) -> u64 {
        let other_steps = self.step_count.saturating_sub(1).max(1);
        ns.saturating_sub(all_ns.saturating_sub(ns) / other_steps)
    }

    fn compare_idle_time(&mut self, id: DeviceId, step: &DeviceTotals, usual: &DeviceTotals) {
        for activity in describe::each_host_activity(&step.idle, self.names, self.min_ns) {
            let usual_activities = describe::each_host_activity(&usual.idle, self.names, 0);
            let namesakes = usual_activities.filter(|other| other.name == activity.name);
            let all_ns = namesakes.map(|other| other.ns).min().unwrap_or(0);
            let ns = self.excess_ns(activity.ns, all_ns);
            let text = format!(
                "GPU {id} waited {} longer for the host ({})",
                duration(ns),
                activity.name
            );
            self.excesses.push(Excess { ns, text });
        }

        for cause in [Cause::Launch, Cause::Profiler] {
            let ns = self.excess_ns(step.idle.causes[cause], usual.idle.causes[cause]);
            let text = format!(
                "GPU {id} idled {} longer while {}",
                duration(ns),
                describe::cause(cause)
            );
            self.excesses.push(Excess { ns, text });
        }
    }

    fn compare_work(&mut self, step: &Totals, usual: &Totals) {
        let usual_work: BTreeMap<_, _> = usual.work_by(|key| Some(key.name)).into_iter().collect();
        for (name, work) in step.work_by(|key| Some(key.name)) {
            let all_ns = usual_work
                .get(&name)
                .map_or(0, |all| all.durations.total_ns());
            let ns = self.excess_ns(work.durations.total_ns(), all_ns);
            let text = format!(
                "{} ran {} longer",
                describe::quoted(self.names.short(name)),
                duration(ns)
            );
            self.excesses.push(Excess { ns, text });
        }
    }
}
