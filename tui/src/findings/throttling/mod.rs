//! The finding `throttled`: the board lowers a clock that the work could use. It needs only sensors.

mod gpu;
mod sweep;

use trace::Span;

use self::gpu::{Cause, Gpu};
use self::sweep::Alarms;
use super::Finding;
use crate::analysis::{self, Analysis};
use crate::units::{self, counted, percent, share};

/// A cause is told if it lasts for this share of the time in which the GPU is in use, or for `LONG_NS`.
const MIN_SHARE: f64 = 0.05;
const LONG_NS: u64 = 10_000_000_000;

/// Anything shorter may be a single reading.
const MIN_NS: u64 = 250_000_000;

/// A busy server GPU often touches its power cap and loses less of its clock than this.
const MIN_LOSS: f64 = 0.03;

/// The share of the speed that a cause is taken to cost where that is not known. It only ranks the finding.
const ASSUMED_LOSS: f64 = 0.1;

/// The finding names no more causes than this.
const MAX_CAUSES: usize = 3;

const COOL_IT: &str = "Improve the cooling: check the fan, the heat sink and the airflow.";
const CHECK_SUPPLY: &str = "Use a stronger power supply and a shorter cable, or a lower power mode (nvpmodel).";

/// One cause of throttling, in words.
struct Part {
    /// Completes "Throttled by".
    cause: &'static str,
    evidence: String,
    next_step: &'static str,
    weight: f64,
    moment: Option<Span>,
}

pub fn throttled(analysis: &Analysis) -> Option<Finding> {
    let (gpus, alarms) = sweep::run(analysis);
    let mut parts = Vec::new();
    for cause in Cause::ALL {
        // Alarms explain a clock that is low for no other known reason.
        if cause != Cause::Unknown || alarms.count == 0 {
            let of_each_gpu = gpus.iter().filter_map(|gpu| gpu_part(analysis, gpu, cause));
            parts.extend(of_each_gpu.reduce(|worst, part| if part.weight > worst.weight { part } else { worst }));
        }
    }
    parts.extend(overcurrent(analysis, &alarms));
    parts.extend(undervoltage(analysis));
    parts.extend(hot_cpu(analysis));
    parts.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    parts.truncate(MAX_CAUSES);

    let (main, others) = parts.split_first()?;
    let mut text = format!("Throttled by {}: {}", main.cause, main.evidence);
    let mut next_step = main.next_step.to_owned();
    for part in others {
        text += &format!(" Also by {}: {}", part.cause, part.evidence);
        if !next_step.contains(part.next_step) {
            next_step += &format!(" {}", part.next_step);
        }
    }
    Some(Finding::new("throttled", main.weight, text, &next_step).at(main.moment))
}

fn gpu_part(analysis: &Analysis, gpu: &Gpu, cause: Cause) -> Option<Part> {
    let slowed = gpu.slowed(cause);
    let lasts = slowed.ns >= LONG_NS || slowed.ns >= MIN_NS && share(slowed.ns, gpu.in_use_ns) >= MIN_SHARE;
    let loss = slowed.mean_clock().zip(gpu.clock_without(cause)).map(|(clock, full)| 1.0 - clock / full);
    if !lasts || cause == Cause::PowerCap && loss.is_some_and(|loss| loss < MIN_LOSS) {
        return None;
    }
    let (name, detail, next_step) = match cause {
        Cause::Heat => {
            let detail = slowed.max_temperature.map(|degrees| format!(" It reaches {degrees:.0} C."));
            ("heat", detail, COOL_IT)
        }
        Cause::PowerBrake => {
            let detail = " The machine's power supply applied the GPU's power brake.".to_owned();
            ("over-current", Some(detail), "Check the machine's power supplies and the GPU's power cables.")
        }
        Cause::Hardware => {
            let detail = " That is for heat or for power.".to_owned();
            ("the hardware's own protection", Some(detail), "Check the cooling and the GPU's power cables.")
        }
        Cause::PowerCap => {
            let limit = level(analysis, &format!("gpu{}.power.limit", gpu.id));
            let detail = limit.map(|limit| format!(" The cap is {:.0} W.", limit.min));
            ("its power cap", detail, "If the GPU allows a higher cap (nvidia-smi -q -d POWER), set it with -pl.")
        }
        Cause::PowerMode => {
            let detail = power_mode(analysis).map(|mode| format!(" The mode is {mode}."));
            ("the power mode", detail, "If supply and cooling allow, choose a faster mode with sudo nvpmodel -m.")
        }
        Cause::Unknown => {
            let detail = " It is fully loaded, which leaves over-current or a change of the power mode as likely.";
            let next_step = "Look in dmesg for OC ALARM. `sudo sampler` records the alarms and the power mode.";
            ("a cause that was not recorded", Some(detail.to_owned()), next_step)
        }
    };
    Some(Part {
        cause: name,
        evidence: describe_clock(analysis, gpu, cause) + &detail.unwrap_or_default(),
        next_step,
        weight: share_of_window(analysis, slowed.ns) * loss.unwrap_or(ASSUMED_LOSS).max(MIN_LOSS),
        moment: slowed.first,
    })
}

/// Such as `GPU 0 runs at 306 MHz instead of 1300 for 49% of the time, first at 30.0 s.`
fn describe_clock(analysis: &Analysis, gpu: &Gpu, cause: Cause) -> String {
    let slowed = gpu.slowed(cause);
    let state = match (slowed.mean_clock(), gpu.clock_without(cause)) {
        (Some(clock), Some(full)) if clock.round() < full.round() => {
            format!("runs at {clock:.0} MHz instead of {full:.0}")
        }
        (Some(clock), _) => format!("is held at {clock:.0} MHz"),
        (None, _) => "is slowed down".to_owned(),
    };
    let part = percent(share_of_window(analysis, slowed.ns));
    format!("GPU {} {state} for {part} of the time{}.", gpu.id, first_at(slowed.first))
}

fn first_at(moment: Option<Span>) -> String {
    moment.map_or(String::new(), |moment| format!(", first at {}", units::time_to(moment.start, 100_000_000)))
}

/// The name of the power mode, if that did not change. The header has only the first one's.
fn power_mode(analysis: &Analysis) -> Option<&str> {
    let facts = analysis.view.facts();
    let has_changed = facts.notes.values().any(|note| note.text.starts_with("The power mode changed"));
    facts.header.system.split(", ").find_map(|part| part.strip_prefix("power mode ")).filter(|_| !has_changed)
}

fn overcurrent(analysis: &Analysis, alarms: &Alarms) -> Option<Part> {
    let moment = alarms.first?;
    let mut evidence = format!(
        "the board counts {}{}. Each cuts the clocks for a moment, which their readings may not show.",
        counted(alarms.count, "over-current event"),
        first_at(Some(moment)),
    );
    if let Some(voltage) = level(analysis, "voltage.input") {
        evidence += &format!(" The lowest input voltage is {:.2} V.", voltage.min);
    }
    let weight = share_of_window(analysis, alarms.ns) * ASSUMED_LOSS;
    Some(Part { cause: "over-current", evidence, next_step: CHECK_SUPPLY, weight, moment: Some(moment) })
}

/// A Raspberry Pi's firmware lowers the clocks while its supply is too low.
fn undervoltage(analysis: &Analysis) -> Option<Part> {
    let alarm = analysis::metric(analysis.view.facts(), &analysis.totals, "throttle.undervoltage")?;
    if alarm.active_ns == 0 {
        return None;
    }
    let part = share_of_window(analysis, alarm.active_ns);
    Some(Part {
        cause: "under-voltage",
        evidence: format!("the supply is too low for {} of the time.", percent(part)),
        next_step: "Use a stronger power supply and a shorter cable.",
        weight: part * ASSUMED_LOSS,
        moment: None,
    })
}

/// The kernel's cooling devices that slow the CPU down.
fn hot_cpu(analysis: &Analysis) -> Option<Part> {
    let facts = analysis.view.facts();
    let mut longest_ns = 0;
    for metric in facts.metrics.values() {
        let Some(device) = metric.name.strip_prefix("throttle.") else { continue };
        if ["cpu", "processor", "powerclamp"].iter().any(|word| device.contains(word))
            && let Some(totals) = analysis.totals.series.get(&trace::Series { metric: metric.id, lane: 0 })
        {
            longest_ns = longest_ns.max(totals.active_ns);
        }
    }
    let part = share_of_window(analysis, longest_ns);
    if longest_ns < MIN_NS || part < MIN_SHARE && longest_ns < LONG_NS {
        return None;
    }
    Some(Part {
        cause: "the CPU's heat",
        evidence: format!("the kernel slows the CPU down for {} of the time.", percent(part)),
        next_step: COOL_IT,
        // It matters less than whatever slows the GPU.
        weight: part * MIN_LOSS,
        moment: None,
    })
}

fn level(analysis: &Analysis, name: &str) -> Option<trace::Level> {
    Some(analysis::metric(analysis.view.facts(), &analysis.totals, name)?.level)
}

fn share_of_window(analysis: &Analysis, ns: u64) -> f64 {
    share(ns, analysis.totals.span.duration()).min(1.0)
}
