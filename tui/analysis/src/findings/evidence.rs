//! What the rules are given to judge, and the phrases that they share.

use std::sync::Arc;

use trace::{
    Cause, DeviceTotals, Facts, Job, NameId, Names, SeriesTotals, Stack, StackId, Steps, Totals,
    View,
};
use wire::DeviceId;
use wire::metrics::Role;

use super::finding::Gain;
use super::straggler::Company;
use crate::model::{Mend, Model};
use crate::steps::{Latencies, Phase, pace};
use crate::{describe, sensors, units};

/// A process has a fair part of the GPU work from one part in this many of the busiest one's.
const FAIR_PART: u64 = 10;

/// All that is known about one window of a run.
pub struct Evidence<'a> {
    pub view: &'a View,
    pub facts: &'a Facts,
    pub names: Arc<Names>,
    /// The totals of the whole window.
    pub totals: &'a Totals,
    /// The steps of the whole window, if the program has a loop.
    pub steps: Option<&'a Steps>,
    /// The part of the window that follows start-up, if the program has a loop.
    pub steady: Option<Phase>,
    /// The requests, and the deadline that is given or that a steady pace implies.
    pub latencies: &'a Latencies,
    /// How the run's processes stand among the ranks of their job.
    pub company: Company,
    /// The model of the [usual](Self::usual) part of the run.
    pub model: Option<Model>,
}

impl<'a> Evidence<'a> {
    /// Gathers the evidence, which includes adding up the steady state.
    pub fn new(
        view: &'a View,
        totals: &'a Totals,
        steps: Option<&'a Steps>,
        latencies: &'a Latencies,
        company: Company,
        job: &Job,
    ) -> Self {
        let steady = Phase::steady(view, totals, steps, job);
        let usual = steady.as_ref().map_or(totals, |steady| &steady.totals);
        let period_ns = period_ns(steady.as_ref(), latencies);
        let model = Model::new(view, usual, company.late_process, period_ns, job);
        Evidence {
            view,
            facts: view.facts(),
            names: view.names(),
            totals,
            steps,
            steady,
            latencies,
            company,
            model,
        }
    }

    /// Gives the totals of the steady state if there is one, or else those of the whole window.
    pub fn usual(&self) -> &Totals {
        self.steady
            .as_ref()
            .map_or(self.totals, |steady| &steady.totals)
    }

    /// Gives the steps of the steady state, if there is one.
    pub fn steady_steps(&self) -> Option<&Steps> {
        self.steady.as_ref()?.steps.as_ref()
    }

    /// Gives the time that gains are shares of: that in which the GPUs were in use, in the
    /// [usual](Self::usual) part of the run.
    pub fn usual_ns(&self) -> u64 {
        let usual = self.usual();
        let of_gpus = usual.devices.values().map(DeviceTotals::recorded_ns);
        of_gpus.max().unwrap_or(usual.recorded_ns())
    }

    /// Whether a second process has a fair part of the GPU work, here or in a recording of another
    /// rank. Time that one of them saves may not come off the run.
    pub fn has_several_processes(&self) -> bool {
        let processes = self.usual().work_by(|key| Some(key.process));
        let times = processes.iter().map(|(_, work)| work.durations.total_ns());
        let most_ns = times.clone().max().unwrap_or(0);
        self.company.meets || times.filter(|&ns| ns > most_ns / FAIR_PART).count() > 1
    }

    /// Makes the gain of taking `ns` off the usual part of the run. There is none with several
    /// processes.
    pub fn gain(&self, ns: u64) -> Option<Gain> {
        let ns = ns.min(self.usual_ns());
        (!self.has_several_processes()).then(|| Gain {
            ns,
            share: units::share(ns, self.usual_ns()),
        })
    }

    /// Looks up a stack, which may have been read after the evidence was gathered.
    pub fn stack(&self, id: Option<StackId>) -> Option<Arc<Stack>> {
        Some(self.view.names().stack(id?).clone())
    }

    /// Finds what a sensor read in the whole window. Without a device, it is one of the node's.
    pub fn readings(&self, role: Role, device: Option<DeviceId>) -> Option<&SeriesTotals> {
        sensors::readings(self.facts, self.totals, role, device)
    }

    /// Quotes the short form of a name.
    pub fn quoted(&self, name: NameId) -> String {
        describe::quoted(self.names.short(name))
    }

    /// Lists the GPUs of which enough is known to judge them.
    pub fn gpus_to_judge(&self) -> Vec<GpuEvidence<'_>> {
        let usual = self.usual();
        // Where a link left calls out, causes are known for too little of the time to judge by.
        if usual.lacks_calls {
            return Vec::new();
        }

        let max_busy_ns = usual
            .devices
            .values()
            .map(|totals| totals.busy_ns)
            .max()
            .unwrap_or(0);
        let mut gpus = Vec::new();
        for (&id, totals) in &usual.devices {
            // A GPU that the program barely touched is idle for no reason worth telling.
            if totals.busy_ns > 0 && totals.busy_ns >= max_busy_ns / 100 {
                gpus.push(GpuEvidence {
                    run: self,
                    id,
                    totals,
                });
            }
        }
        gpus
    }
}

/// The period of the steady steps, if they keep a pace.
fn period_ns(steady: Option<&Phase>, latencies: &Latencies) -> Option<u64> {
    let deadline = latencies.deadline.as_ref()?;
    if deadline.is_implied {
        return Some(deadline.ns);
    }
    pace::period_ns(&steady?.steps.as_ref()?.list.as_ref()?.steps)
}

/// One GPU in the [usual](Evidence::usual) part of a run.
#[derive(Clone, Copy)]
pub struct GpuEvidence<'a> {
    pub run: &'a Evidence<'a>,
    pub id: DeviceId,
    pub totals: &'a DeviceTotals,
}

impl GpuEvidence<'_> {
    /// Gives the time for which the GPU was idle with this cause.
    pub fn idle_ns(&self, cause: Cause) -> u64 {
        self.totals.idle.causes[cause]
    }

    /// Finds what one of the GPU's sensors read.
    pub fn readings(&self, role: Role) -> Option<&SeriesTotals> {
        sensors::readings(self.run.facts, self.run.usual(), role, Some(self.id))
    }

    /// Gives the share of the GPU's time that `ns` are.
    pub fn share(&self, ns: u64) -> f64 {
        units::share(ns, self.totals.recorded_ns())
    }

    /// Puts that share into words, such as `88% of the steady state`.
    pub fn share_text(&self, ns: u64) -> String {
        let whole = if self.run.steady.is_some() {
            "the steady state"
        } else if self.run.facts.is_in_turns() {
            "the recorded time"
        } else {
            "the time"
        };
        format!("{} of {whole}", units::percent(self.share(ns)))
    }

    /// Divides a count by the steps, if there are any.
    pub fn per_step(&self, count: u64) -> Option<f64> {
        let steps = self.run.steady_steps()?;
        Some(units::share(count, steps.count_with_cut()) * steps.processes as f64)
    }

    /// Says how often `count` events are in a step, such as ` (2 a step)`. It is empty without
    /// steps.
    pub fn rate_text(&self, count: u64) -> String {
        match self.per_step(count) {
            Some(rate) if rate < 0.1 => format!(" ({} a step)", units::figure(rate)),
            Some(rate) => format!(" ({} a step)", (rate * 10.0).round() / 10.0),
            None => String::new(),
        }
    }

    /// Replays the run with a cost taken out. There is no gain if another GPU is the modelled one,
    /// or if the model is not trusted.
    pub fn gain_by_replay(&self, mend: &Mend<'_>) -> Option<Gain> {
        let model = self.run.model.as_ref()?;
        if model.device != self.id || !model.is_trusted() {
            return None;
        }
        self.run.gain(model.saved_ns(&[mend]))
    }
}
