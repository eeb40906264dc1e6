//! Says what a slow step or request has more of than usual ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use trace::{Cause, DeviceTotals, LocationId, NameId, Names, Stack, StackId, Totals, View};
use wire::DeviceId;

use crate::code::Costs;
use crate::describe;
use crate::units::duration;

/// What is usual.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// The mean of the other steps, in totals that hold this many with the slow one.
    Others { all: &'a Totals, count: u64 },
    /// A usual step or request, times a factor.
    Like { usual: &'a Totals, factor: f64 },
}

impl<'a> Baseline<'a> {
    pub fn totals(self) -> &'a Totals {
        match self {
            Baseline::Others { all: totals, .. } | Baseline::Like { usual: totals, .. } => totals,
        }
    }

    /// By how much `own` exceeds what is usual, given the same figure of the baseline's totals.
    pub fn excess(self, own: u64, in_totals: u64) -> u64 {
        let usual = match self {
            Baseline::Others { count, .. } => {
                in_totals.saturating_sub(own) / count.saturating_sub(1).max(1)
            }
            Baseline::Like { factor, .. } => (in_totals as f64 * factor) as u64,
        };
        own.saturating_sub(usual)
    }
}

/// Why something was slow.
#[derive(Clone)]
pub struct Reason {
    /// Words that follow "because".
    pub text: String,
    pub stack: Option<Arc<Stack>>,
    /// Whether the profiler is to blame, which is no fault of the program.
    pub is_profilers: bool,
}

/// Who is to blame for an excess.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Culprit {
    Queue,
    Profiler,
    Host,
    Work(NameId),
}

/// Something that took longer than it usually does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Excess {
    ns: u64,
    text: String,
    culprit: Culprit,
}

struct Comparison<'a> {
    names: &'a Names,
    baseline: Baseline<'a>,
    /// An excess below this is not told.
    min_ns: u64,
    excesses: Vec<Excess>,
}

/// Says what the window of `slow` has most of beyond the baseline, if that is a tenth of its time.
pub fn explain(view: &View, slow: &Totals, baseline: Baseline<'_>) -> Option<Reason> {
    // Adding up the window may have added names.
    let names = view.names();
    let min_ns = slow.span.duration() / 10;
    let mut comparison = Comparison {
        names: &names,
        baseline,
        min_ns,
        excesses: Vec::new(),
    };
    for (&id, device) in &slow.devices {
        if let Some(usual) = baseline.totals().devices.get(&id)
            && usual.busy_ns > 0
        {
            comparison.compare_idle_time(id, device, usual);
        }
    }
    comparison.compare_work(slow);

    let largest = comparison.excesses.into_iter().max();
    let largest = largest.filter(|largest| largest.ns >= min_ns)?;
    let stack = match largest.culprit {
        Culprit::Queue | Culprit::Profiler => None,
        Culprit::Host => idle_stack(view, slow, baseline, largest.ns),
        Culprit::Work(name) => launching_stack(slow, name).map(|id| names.stack(id).clone()),
    };
    Some(Reason {
        is_profilers: largest.culprit == Culprit::Profiler,
        text: largest.text,
        stack,
    })
}

/// The stack that launched most of the time of the work with this name.
pub fn launching_stack(totals: &Totals, name: NameId) -> Option<StackId> {
    let by_stack = totals.group_details([name], |key| key.stack);
    by_stack.iter().next()?.0.stack
}

/// The stack of the line that adds most to the idle time, if that is a third of `excess_ns`.
fn idle_stack(
    view: &View,
    slow: &Totals,
    baseline: Baseline<'_>,
    excess_ns: u64,
) -> Option<Arc<Stack>> {
    let idle_by_line = |costs: &Costs| {
        let mut lines = HashMap::<LocationId, u64>::new();
        for own in &costs.stacks {
            *lines.entry(own.stack.location_id()).or_default() += own.cost.idle_ns;
        }
        lines
    };
    let costs = Costs::new(view, slow);
    let own = idle_by_line(&costs);
    let usual = idle_by_line(&Costs::new(view, baseline.totals()));
    let excess_of = |stack: &Stack| {
        let line = stack.location_id();
        baseline.excess(own[&line], usual.get(&line).copied().unwrap_or(0))
    };
    let stacks = costs.stacks.iter();
    let worst = stacks.max_by_key(|own| (excess_of(&own.stack), own.cost.idle_ns))?;
    (excess_of(&worst.stack) >= excess_ns / 3).then(|| worst.stack.clone())
}

impl Comparison<'_> {
    fn compare_idle_time(&mut self, id: DeviceId, slow: &DeviceTotals, usual: &DeviceTotals) {
        for activity in describe::each_host_activity(&slow.idle, self.names, self.min_ns) {
            let usual_activities = describe::each_host_activity(&usual.idle, self.names, 0);
            let namesakes = usual_activities.filter(|other| other.name == activity.name);
            let usual_ns = namesakes.map(|other| other.ns).min().unwrap_or(0);
            let ns = self.baseline.excess(activity.ns, usual_ns);
            let text = format!(
                "GPU {id} waited {} longer for the host ({})",
                duration(ns),
                activity.name
            );
            let culprit = Culprit::Host;
            self.excesses.push(Excess { ns, text, culprit });
        }

        for (cause, culprit) in [
            (Cause::Launch, Culprit::Queue),
            (Cause::Profiler, Culprit::Profiler),
        ] {
            let usual_ns = usual.idle.causes[cause];
            let ns = self.baseline.excess(slow.idle.causes[cause], usual_ns);
            let text = format!(
                "GPU {id} idled {} longer while {}",
                duration(ns),
                describe::cause(cause)
            );
            self.excesses.push(Excess { ns, text, culprit });
        }
    }

    fn compare_work(&mut self, slow: &Totals) {
        let usual = self.baseline.totals().work_by(|key| Some(key.name));
        let usual: BTreeMap<_, _> = usual.into_iter().collect();
        for (name, work) in slow.work_by(|key| Some(key.name)) {
            let usual_ns = usual.get(&name).map_or(0, |all| all.durations.total_ns());
            let ns = self.baseline.excess(work.durations.total_ns(), usual_ns);
            let text = format!(
                "{} ran {} longer",
                describe::quoted(self.names.short(name)),
                duration(ns)
            );
            let culprit = Culprit::Work(name);
            self.excesses.push(Excess { ns, text, culprit });
        }
    }
}
