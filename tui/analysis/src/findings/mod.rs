//! The few things worth saying about a run.
//!
//! A rule is a function that looks at the evidence and returns a [`Finding`] or nothing. Each rule
//! stays silent below a share of the time that matters.

mod costs;
mod evidence;
mod failure;
mod finding;
mod latency;
mod machine;
mod memory;
mod slow_kernel;
mod small_grid;
mod steps;
mod straggler;
mod throttling;
mod trigger;
mod unused;
mod waiting;
mod work;

use trace::{Job, Span, Steps, Totals, View};

use self::evidence::{Evidence, GpuEvidence};
pub(crate) use self::failure::FAILURE;
pub use self::finding::{Finding, Gain};
pub(crate) use self::straggler::Company;
pub use self::straggler::{STRAGGLER, Stragglers};
pub use self::trigger::opening_span;
pub(crate) use self::unused::UNUSED_GPU;
use crate::counters::Counters;
use crate::steps::Latencies;

/// The rules that judge the run as a whole.
const RUN_RULES: &[fn(&Evidence) -> Option<Finding>] = &[
    failure::failure,
    waiting::reduced,
    trigger::trigger,
    steps::start_up,
    steps::outliers,
    latency::missed_deadline,
    latency::slow_request,
    throttling::throttled,
    unused::unused_gpu,
];

/// The rules that judge one GPU. Each speaks once, of the GPU where its finding weighs most.
const GPU_RULES: &[fn(GpuEvidence) -> Option<Finding>] = &[
    waiting::profiler,
    waiting::unexplained,
    work::dominant_kernel,
    work::communication,
    small_grid::small_grid,
    memory::page_faults,
    machine::falling_clock,
    machine::cpu_contention,
    machine::untraced_process,
];

/// What the rules say of a window.
pub(crate) struct Findings {
    /// The most important comes first.
    pub all: Vec<Finding>,
    /// What else the reader should know of them.
    pub notes: Vec<String>,
    /// The totals of the steady state that they were judged by, if there is one.
    pub steady: Option<Totals>,
}

/// Applies every rule to a window.
pub(crate) fn find(
    view: &View,
    totals: &Totals,
    steps: Option<&Steps>,
    latencies: &Latencies,
    counters: &Counters,
    mut company: Company,
    job: &Job,
) -> Findings {
    let straggler = company.finding.take();
    let evidence = Evidence::new(view, totals, steps, latencies, company, job);
    let gpus = evidence.gpus_to_judge();

    let mut findings = costs::find(&evidence);
    let mut notes = Vec::new();
    if !findings.is_empty() {
        notes.extend(costs::why_no_gains(&evidence));
    }
    let has_costs =
        findings.iter().any(|cost| cost.weight >= finding::MIN_GAIN) || evidence.company.is_waiting;
    // Of findings that weigh the same, the first stays first: a lack of memory explains a failure.
    findings.extend(memory::find(&evidence));
    for rule in RUN_RULES {
        findings.extend(rule(&evidence));
    }
    for rule in GPU_RULES {
        let of_each_gpu = gpus.iter().copied().filter_map(rule);
        findings.extend(of_each_gpu.min_by(Finding::by_importance));
    }
    findings.extend(slow_kernel::slow_kernels(&gpus, counters));
    drop_dominant_kernel_with_fault(&mut findings);

    if has_costs {
        // A faster kernel would only make the GPU wait longer.
        let tuning = [work::DOMINANT_KERNEL, small_grid::SMALL_GRID];
        findings.retain(|finding| !tuning.contains(&finding.kind));
    }
    if let Some(straggler) = straggler {
        put_straggler_first(&mut findings, straggler);
    }
    failure::leave_advice_to_cause(&mut findings, memory::OUT_OF_MEMORY);
    drop_outlier_that_repeats_trigger(&mut findings);
    steps::drop_explained_outlier(&mut findings);
    findings.sort_by(Finding::by_importance);
    notes.extend(put_start_up_aside(&mut findings));
    Findings {
        all: findings,
        notes,
        steady: evidence.steady.map(|steady| steady.totals),
    }
}

/// The straggler explains the time in collectives, and decides whose costs are worth mending. So it
/// comes before all that has a share of the time.
fn put_straggler_first(findings: &mut Vec<Finding>, mut straggler: Finding) {
    findings.retain(|finding| finding.kind != work::COMMUNICATION);
    if straggler.weight >= finding::MIN_GAIN {
        straggler.weight = 1.0;
    }
    findings.insert(0, straggler);
}

/// Start-up is paid once, so it comes after all that the steady state pays. Every program has one,
/// so in a run that is otherwise healthy it is only a note, which this returns.
fn put_start_up_aside(findings: &mut Vec<Finding>) -> Option<String> {
    let position = findings
        .iter()
        .position(|finding| finding.kind == steps::START_UP)?;
    let start_up = findings.remove(position);
    if findings
        .iter()
        .all(|finding| finding.kind == waiting::PROFILER)
    {
        return Some(format!("{} {}", start_up.text, start_up.advice));
    }
    findings.push(start_up);
    None
}

/// That a kernel takes the time need not be said beside why it does. Both findings are at the
/// kernel's slowest run.
fn drop_dominant_kernel_with_fault(findings: &mut Vec<Finding>) {
    let slow = findings
        .iter()
        .filter(|finding| finding.kind == slow_kernel::SLOW_KERNEL);
    let moments: Vec<_> = slow.map(|finding| finding.moment).collect();
    findings.retain(|finding| {
        finding.kind != work::DOMINANT_KERNEL || !moments.contains(&finding.moment)
    });
}

/// Removes the outlier if it is the very step that the snapshot was taken for.
fn drop_outlier_that_repeats_trigger(findings: &mut Vec<Finding>) {
    let trigger = findings
        .iter()
        .find(|finding| finding.kind == trigger::TRIGGER);
    let Some(trigger_span) = trigger.and_then(|finding| finding.moment) else {
        return;
    };
    findings.retain(|finding| {
        let repeats_trigger = finding
            .moment
            .is_some_and(|moment| mostly_overlap(moment, trigger_span));
        finding.kind != steps::OUTLIERS || !repeats_trigger
    });
}

fn mostly_overlap(a: Span, b: Span) -> bool {
    a.contains(b.middle()) && b.contains(a.middle())
}
