//! The finding `throttled`: the board lowers a clock that the work could use. It needs only
//! sensors.

mod gpu;
mod sweep;

use trace::{Series, Span};
use wire::metrics::Role;

use self::gpu::{GpuJudge, ThrottleCause};
use self::sweep::{Alarms, Sweep};
use super::evidence::Evidence;
use super::finding::Finding;
use crate::units::{self, counted, percent, share};

/// A cause is told if it lasts for this share of the time in which the GPU is in use.
const MIN_SHARE: f64 = 0.05;

/// A cause that lasts this long is told whatever its share.
const LONG_NS: u64 = 10_000_000_000;

/// Anything shorter may be a single reading.
const MIN_NS: u64 = 250_000_000;

/// A busy server GPU often touches its power cap and loses less of its clock than this.
const MIN_LOSS: f64 = 0.03;

/// The share of the speed that a cause is taken to cost where that is not known. It only ranks the
/// finding.
const ASSUMED_LOSS: f64 = 0.1;

/// The finding names no more causes than this.
const MAX_CAUSES: usize = 3;

/// Words in the names of the cooling devices that slow the CPU.
const CPU_COOLERS: [&str; 3] = ["cpu", "processor", "powerclamp"];

const IMPROVE_COOLING: &str = "Improve the cooling: check the fan, the heat sink and the airflow.";

/// One cause of throttling, in words.
struct Explanation {
    /// The words that complete "Throttled by".
    cause: &'static str,
    /// The figures that show it, in whole sentences.
    figures: String,
    advice: &'static str,
    weight: f64,
    moment: Option<Span>,
}

/// Reports the main causes of throttling, all in one finding.
pub fn throttled(run: &Evidence) -> Option<Finding> {
    let mut explanations = explain_all(run);
    explanations.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    explanations.truncate(MAX_CAUSES);
    let (main, others) = explanations.split_first()?;

    let mut text = format!("Throttled by {}: {}", main.cause, main.figures);
    let mut advice = main.advice.to_owned();
    for other in others {
        text += &format!(" Also by {}: {}", other.cause, other.figures);
        if !advice.contains(other.advice) {
            advice += &format!(" {}", other.advice);
        }
    }
    Some(Finding::new("throttled", main.weight, text, &advice).at(main.moment))
}

/// Explains each cause that is worth telling, for the GPU where it weighs most.
fn explain_all(run: &Evidence) -> Vec<Explanation> {
    let Sweep { gpus, alarms } = Sweep::new(run);
    let mut explanations = Vec::new();
    for cause in ThrottleCause::ALL {
        // Alarms explain a clock that is low for no other known reason.
        if cause == ThrottleCause::Unknown && alarms.count > 0 {
            continue;
        }
        let of_each_gpu = gpus.iter().filter_map(|gpu| slowed_gpu(run, gpu, cause));
        let worst = of_each_gpu.reduce(|worst, next| {
            if next.weight > worst.weight {
                next
            } else {
                worst
            }
        });
        explanations.extend(worst);
    }
    explanations.extend(overcurrent(run, &alarms));
    explanations.extend(undervoltage(run));
    explanations.extend(hot_cpu(run));
    explanations
}

/// Whether a cause that holds for `ns` of `whole_ns` lasts long enough to be told.
fn lasts(ns: u64, whole_ns: u64) -> bool {
    ns >= LONG_NS || (ns >= MIN_NS && share(ns, whole_ns) >= MIN_SHARE)
}

fn slowed_gpu(run: &Evidence, gpu: &GpuJudge, cause: ThrottleCause) -> Option<Explanation> {
    let slowed = gpu.slowed(cause);
    let loss = gpu.clock_loss(cause);
    let only_touches_cap =
        cause == ThrottleCause::PowerCap && loss.is_some_and(|loss| loss < MIN_LOSS);
    if !lasts(slowed.ns, gpu.in_use_ns) || only_touches_cap {
        return None;
    }

    let mut figures = describe_clock(run, gpu, cause);
    if let Some(detail) = detail(run, gpu, cause) {
        figures += &format!(" {detail}");
    }
    Some(Explanation {
        cause: cause_name(cause),
        figures,
        advice: advice(cause),
        weight: share_of_window(run, slowed.ns) * loss.unwrap_or(ASSUMED_LOSS).max(MIN_LOSS),
        moment: slowed.first,
    })
}

fn cause_name(cause: ThrottleCause) -> &'static str {
    match cause {
        ThrottleCause::Heat => "heat",
        ThrottleCause::PowerBrake => "over-current",
        ThrottleCause::Hardware => "the hardware's own protection",
        ThrottleCause::PowerCap => "its power cap",
        ThrottleCause::PowerMode => "the power mode",
        ThrottleCause::Unknown => "a cause that was not recorded",
    }
}

/// Gives a sentence that says more about a cause, if the trace has what that takes.
fn detail(run: &Evidence, gpu: &GpuJudge, cause: ThrottleCause) -> Option<String> {
    let sentence = match cause {
        ThrottleCause::Heat => format!("It reaches {:.0} C.", gpu.slowed(cause).max_temperature?),
        ThrottleCause::PowerBrake => {
            "The machine's power supply applied the GPU's power brake.".into()
        }
        ThrottleCause::Hardware => "That is for heat or for power.".into(),
        ThrottleCause::PowerCap => {
            let limit = run.readings(Role::GpuPowerLimit, Some(gpu.id))?;
            format!("The cap is {:.0} W.", limit.level.min)
        }
        ThrottleCause::PowerMode => format!("The mode is {}.", power_mode(run)?),
        ThrottleCause::Unknown => {
            "It is fully loaded, which leaves over-current or a change of the power mode as likely."
                .into()
        }
    };
    Some(sentence)
}

fn advice(cause: ThrottleCause) -> &'static str {
    match cause {
        ThrottleCause::Heat => IMPROVE_COOLING,
        ThrottleCause::PowerBrake => {
            "Check the machine's power supplies and the GPU's power cables."
        }
        ThrottleCause::Hardware => "Check the cooling and the GPU's power cables.",
        ThrottleCause::PowerCap => {
            "If the GPU allows a higher cap (nvidia-smi -q -d POWER), set it with -pl."
        }
        ThrottleCause::PowerMode => {
            "If supply and cooling allow, choose a faster mode with sudo nvpmodel -m."
        }
        ThrottleCause::Unknown => {
            "Look in dmesg for OC ALARM. `sudo sampler` records the alarms and the power mode."
        }
    }
}

/// Writes a sentence such as
/// `GPU 0 runs at 306 MHz instead of 1300 for 49% of the time, first at 30.0 s.`
fn describe_clock(run: &Evidence, gpu: &GpuJudge, cause: ThrottleCause) -> String {
    let slowed = gpu.slowed(cause);
    let state = match (slowed.mean_clock(), gpu.clock_without(cause)) {
        (Some(clock), Some(full)) if clock.round() < full.round() => {
            format!("runs at {clock:.0} MHz instead of {full:.0}")
        }
        (Some(clock), _) => format!("is held at {clock:.0} MHz"),
        (None, _) => "is slowed down".to_owned(),
    };
    let time_share = percent(share_of_window(run, slowed.ns));
    let first = slowed.first.map(first_at).unwrap_or_default();
    format!(
        "GPU {} {state} for {time_share} of the time{first}.",
        gpu.id
    )
}

fn first_at(moment: Span) -> String {
    format!(", first at {}", units::time_to(moment.start, 100_000_000))
}

/// Gives the name of the power mode, if that did not change. The header has only the first one's.
fn power_mode<'a>(run: &Evidence<'a>) -> Option<&'a str> {
    if run
        .facts
        .notes
        .values()
        .any(|note| note.text.starts_with("The power mode changed"))
    {
        return None;
    }
    run.facts
        .header
        .system
        .split(", ")
        .find_map(|part| part.strip_prefix("power mode "))
}

fn overcurrent(run: &Evidence, alarms: &Alarms) -> Option<Explanation> {
    let moment = alarms.first?;
    let mut figures = format!(
        "the board counts {}{}. Each cuts the clocks for a moment, which their readings may not \
            show.",
        counted(alarms.count, "over-current event"),
        first_at(moment),
    );
    if let Some(voltage) = run.readings(Role::InputVoltage, None) {
        figures += &format!(" The lowest input voltage is {:.2} V.", voltage.level.min);
    }
    Some(Explanation {
        cause: "over-current",
        figures,
        advice: "Use a stronger power supply and a shorter cable, or a lower power mode \
            (nvpmodel).",
        weight: share_of_window(run, alarms.ns) * ASSUMED_LOSS,
        moment: Some(moment),
    })
}

/// Explains the time in which a Raspberry Pi's firmware lowers the clocks because its supply is too
/// low.
fn undervoltage(run: &Evidence) -> Option<Explanation> {
    let alarm = run.readings(Role::UnderVoltage, None)?;
    if alarm.active_ns == 0 {
        return None;
    }

    let time_share = share_of_window(run, alarm.active_ns);
    Some(Explanation {
        cause: "under-voltage",
        figures: format!(
            "the supply is too low for {} of the time.",
            percent(time_share)
        ),
        advice: "Use a stronger power supply and a shorter cable.",
        weight: time_share * ASSUMED_LOSS,
        moment: None,
    })
}

/// Explains the time in which one of Linux's cooling devices slows the CPU down.
fn hot_cpu(run: &Evidence) -> Option<Explanation> {
    let mut longest_ns = 0;
    for metric in run.facts.metrics_with_role(Role::Cooling) {
        let cooler = metric.info().subject;
        if CPU_COOLERS.iter().any(|word| cooler.contains(word))
            && let Some(readings) = run.totals.series.get(&Series::single(metric.id))
        {
            longest_ns = longest_ns.max(readings.active_ns);
        }
    }
    if !lasts(longest_ns, run.totals.span.duration()) {
        return None;
    }

    let time_share = share_of_window(run, longest_ns);
    Some(Explanation {
        cause: "the CPU's heat",
        figures: format!(
            "the kernel slows the CPU down for {} of the time.",
            percent(time_share)
        ),
        advice: IMPROVE_COOLING,
        // A slow CPU matters less than whatever slows the GPU.
        weight: time_share * MIN_LOSS,
        moment: None,
    })
}

fn share_of_window(run: &Evidence, ns: u64) -> f64 {
    share(ns, run.totals.span.duration()).min(1.0)
}
