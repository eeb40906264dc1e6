//! The few things worth saying about a run. Each rule stays silent below a share of the time that matters.

mod filling;
mod frames;
mod machine;
mod throttling;
pub mod trigger;
mod unused;
mod waiting;
mod work;

use trace::{Cause, DeviceTotals, NameId, Span};

use crate::analysis::Analysis;
use crate::describe;

const MIN_IN_A_LOOP: f64 = 0.01;

pub struct Finding {
    /// For scripts.
    pub kind: &'static str,
    /// What is so, with its figures.
    pub text: String,
    pub next_step: String,
    /// Roughly the share of the run that it concerns, by which findings are ordered.
    pub weight: f64,
    /// Where to see it.
    pub moment: Option<Span>,
}

impl Finding {
    fn new(kind: &'static str, weight: f64, text: String, next_step: &str) -> Self {
        Finding { kind, text, next_step: next_step.to_owned(), weight, moment: None }
    }

    fn at(self, moment: Option<Span>) -> Self {
        Finding { moment, ..self }
    }
}

/// One device in the usual part of a run.
#[derive(Clone, Copy)]
struct Device<'a> {
    analysis: &'a Analysis,
    id: wire::DeviceId,
    totals: &'a DeviceTotals,
}

impl Device<'_> {
    fn share(&self, ns: u64) -> f64 {
        crate::units::share(ns, self.totals.window.duration())
    }

    /// Such as `88% of the steady state`.
    fn share_text(&self, ns: u64) -> String {
        let whole = if self.analysis.steady.is_some() { "the steady state" } else { "the time" };
        format!("{} of {whole}", crate::units::percent(self.share(ns)))
    }

    fn per_step(&self, count: u64) -> Option<f64> {
        let frames = self.analysis.steady_frames.as_ref()?;
        Some(crate::units::share(count, frames.durations.count()) * frames.processes as f64)
    }

    /// Such as ` (2 a step)`, or nothing without frames.
    fn rate_text(&self, count: u64) -> String {
        let rate = |rate: f64| {
            if rate < 0.1 { crate::units::figure(rate) } else { ((rate * 10.0).round() / 10.0).to_string() }
        };
        self.per_step(count).map_or(String::new(), |it| format!(" ({} a step)", rate(it)))
    }

    /// Whether `count` events that cost `ns` are worth telling: from `least` of the time, or from far less if they
    /// are part of a loop that leaves the GPU waiting, where they also keep the host from getting ahead.
    fn matters(&self, count: u64, ns: u64, least: f64) -> bool {
        let is_waiting = self.share(self.totals.idle.causes[Cause::Host]) >= 0.1;
        self.share(ns) >= if is_waiting && self.per_step(count) >= Some(0.5) { MIN_IN_A_LOOP } else { least }
    }

    /// Such as ` in "forward"`, or nothing.
    fn place(&self, range: Option<NameId>) -> String {
        range.map_or(String::new(), |range| format!(" in {}", describe::quoted(self.analysis.names.short(range))))
    }
}

const RUN_RULES: [fn(&Analysis) -> Option<Finding>; 8] = [
    failure,
    reduced,
    trigger::first,
    frames::start_up,
    frames::outliers,
    work::allocation,
    throttling::throttled,
    unused::unused_gpu,
];

const DEVICE_RULES: [fn(Device<'_>) -> Option<Finding>; 13] = [
    waiting::cpu_bound,
    waiting::synchronisation,
    waiting::pauses,
    waiting::short_kernels,
    waiting::profiler,
    waiting::unexplained,
    work::pageable_copies,
    work::dominant_kernel,
    work::communication,
    filling::small_grid,
    machine::falling_clock,
    machine::cpu_contention,
    machine::untraced_process,
];

/// A rule about devices speaks once, of the device where it weighs most.
pub fn find(analysis: &Analysis) -> Vec<Finding> {
    let all = &analysis.usual().devices;
    // A GPU that the program barely touched is idle for no reason worth telling.
    let most_busy = all.values().map(|totals| totals.busy_ns).max().unwrap_or(0);
    let in_use = all.iter().filter(|(_, totals)| totals.busy_ns > 0 && totals.busy_ns >= most_busy / 100);
    // Where a link left calls out, causes are known for too little of the time to judge by.
    let devices = in_use.filter(|_| !analysis.usual().lacks_calls).map(|(&id, totals)| Device { analysis, id, totals });
    let worst = |rule: &fn(Device<'_>) -> Option<Finding>| {
        devices.clone().filter_map(rule).min_by(|a, b| b.weight.total_cmp(&a.weight))
    };
    let about_run = RUN_RULES.iter().filter_map(|rule| rule(analysis));
    let mut findings: Vec<Finding> = about_run.chain(DEVICE_RULES.iter().filter_map(worst)).collect();
    let trigger = findings.iter().find(|finding| finding.kind == "trigger").and_then(|finding| finding.moment);
    let repeats_trigger =
        |moment: Span| trigger.is_some_and(|it| moment.contains(it.middle()) && it.contains(moment.middle()));
    findings.retain(|finding| finding.kind != "outlier_frames" || !finding.moment.is_some_and(repeats_trigger));
    findings.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    findings
}

/// Libraries try calls and handle their failure, so failing calls alone are no finding.
fn failure(analysis: &Analysis) -> Option<Finding> {
    let (facts, totals) = (analysis.view.facts(), &analysis.totals);
    let exit = facts.exit.filter(|exit| (exit.status, exit.signal) != (0, 0))?;
    let next_step = match (totals.first_failure.as_ref().map(|call| call.event.value), exit.signal) {
        (Some(2), _) => "Use a smaller batch, or free GPU memory that other processes hold.",
        (Some(700..=719), _) => "The fault is in a kernel launched before that call. Run it under compute-sanitizer.",
        (Some(_), _) => "Check that call's arguments, and the program's own error output.",
        (None, 2 | 15) => "If you did not stop it yourself, see what sent the signal.",
        (None, 9) => "If you did not kill it, look in dmesg for the out-of-memory killer.",
        (None, _) => "See the program's own error output.",
    };
    let moment = totals.first_failure.as_ref().or(totals.last_kernel.as_ref()).map(|item| item.span());
    Some(Finding::new("failure", f64::MAX, describe::failure(facts, totals, &analysis.names)?, next_step).at(moment))
}

/// The rules about devices stay silent then, which must not pass for all being well.
fn reduced(analysis: &Analysis) -> Option<Finding> {
    let text = "The link had no room for every event, so why the GPU waits is not judged here.";
    let next_step = "Open the file that the sampler wrote beside the link, which has everything.";
    analysis.usual().lacks_calls.then(|| Finding::new("reduced", 0.0, text.into(), next_step))
}
