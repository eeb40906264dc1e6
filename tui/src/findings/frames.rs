//! How frames differ from each other.

use std::collections::BTreeMap;

use trace::{Cause, Span, Total, Totals};
use wire::codes::CallClass;

use super::Finding;
use crate::analysis::Analysis;
use crate::describe;
use crate::units::{self, counted, duration, percent, share};

/// An outlier takes this many times the median, and at least this much longer, which a scheduler's tick explains.
const OUTLIER: (u64, u64) = (2, 2_000_000);

pub fn start_up(analysis: &Analysis) -> Option<Finding> {
    let (frames, totals) = (analysis.frames.as_ref()?, &analysis.totals);
    let span = Span::new(totals.span.start, frames.steady.start);
    let part = share(span.duration(), totals.span.duration());
    if part < 0.2 || span.duration() < 100_000_000 {
        return None;
    }
    let loading = |totals: &Totals| -> u64 {
        let loads =
            totals.calls.iter().filter(|&(&name, _)| CallClass::of(analysis.names.raw(name)) == CallClass::LOAD);
        loads.map(|(_, tally)| tally.total_ns).total()
    };
    let loading = loading(totals).saturating_sub(loading(analysis.usual()));
    let detail = match loading >= span.duration() / 10 {
        true => format!(", with {} of it loading modules", duration(loading)),
        false => String::new(),
    };
    let text = format!(
        "Start-up takes {}, {} of the run{detail}. After it, a step takes {}.",
        duration(span.duration()),
        percent(part),
        duration(frames.durations.median()?),
    );
    // It is paid once, so it matters less than its share.
    Some(Finding::new("start_up", part / 4.0, text, "Leave it out of any report with --from steady.").at(Some(span)))
}

pub fn outliers(analysis: &Analysis) -> Option<Finding> {
    let (view, steady) = (&analysis.view, analysis.steady.as_ref()?);
    let frames = analysis.steady_frames.as_ref()?;
    let median = frames.durations.median()?;
    let limit = median.saturating_mul(OUTLIER.0).max(median + OUTLIER.1);
    let (count, all) = (frames.durations.count_over(limit), frames.durations.count());
    // Many slow frames are a second kind of frame. One that spans a hole may be two.
    let is_known = |frame: &&Span| view.unknown().iter().all(|unknown| !unknown.falls_in(**frame));
    let worst =
        *frames.slowest.iter().find(is_known).filter(|it| it.duration() > limit && count <= all.div_ceil(10))?;
    let inside = view.totals(worst.into());
    let names = view.names();
    let mut name = describe::frames_name(frames, &names);
    if let trace::StepSource::Range(range) = frames.source {
        let instance = steady.ranges.get(range)?.slowest.into_iter().find(|instance| instance.span == worst)?;
        name = describe::quoted(instance.text(&names));
    }
    let text = format!(
        "Outlier frames: {} of {} over {}. The worst is {name} at {}: {} against a median of {}{}.",
        units::count(count),
        counted(all, "frame"),
        duration(limit),
        units::time(worst.start),
        duration(worst.duration()),
        duration(median),
        excess(analysis, &inside, all).map_or(String::new(), |cause| format!(", because {cause}")),
    );
    let [from, to] = [worst.start, worst.end + 999].map(|time| units::time(time).replace(' ', ""));
    let next_step = format!("Look at it with --from {from} --to {to}.");
    // One late frame is what a real-time loop fails by, so it weighs more than its share.
    let weight = 0.2 + share((worst.duration() - median).saturating_mul(count), steady.span.duration()).min(0.5);
    Some(Finding::new("outlier_frames", weight, text, &next_step).at(Some(worst)))
}

/// What a frame has most of beyond the mean frame.
pub(super) fn excess(analysis: &Analysis, frame: &Totals, frames: u64) -> Option<String> {
    let (usual, names) = (analysis.usual(), analysis.view.names());
    let least_ns = frame.span.duration() / 10;
    let mut reasons: Vec<(u64, String)> = Vec::new();
    let mut weigh = |ns: u64, usual_ns: u64, say: &dyn Fn(String) -> String| {
        let more = ns.saturating_sub(usual_ns.saturating_sub(ns) / frames.saturating_sub(1).max(1));
        reasons.push((more, say(duration(more))));
    };
    for (id, device) in &frame.devices {
        let Some(usual) = usual.devices.get(id).filter(|usual| usual.busy_ns > 0) else { continue };
        for (what, ns) in describe::each_host_activity(&device.idle, &names, least_ns) {
            let usual_activities = describe::each_host_activity(&usual.idle, &names, 0);
            let usual_ns = usual_activities.filter(|(other, _)| *other == what).map(|(_, ns)| ns).min().unwrap_or(0);
            weigh(ns, usual_ns, &|more| format!("GPU {id} waited {more} longer for the host ({what})"));
        }
        for cause in [Cause::Launch, Cause::Profiler] {
            let say = |more| format!("GPU {id} idled {more} longer while {}", describe::cause(cause));
            weigh(device.idle.causes[cause], usual.idle.causes[cause], &say);
        }
    }
    let usual_work: BTreeMap<_, _> = usual.work_by(|key| Some(key.name)).into_iter().collect();
    for (name, work) in frame.work_by(|key| Some(key.name)) {
        let usual_ns = usual_work.get(&name).map_or(0, |it| it.durations.total_ns());
        weigh(work.durations.total_ns(), usual_ns, &|more| {
            format!("{} ran {more} longer", describe::quoted(names.short(name)))
        });
    }
    reasons.into_iter().max().filter(|&(more, _)| more >= least_ns).map(|(_, reason)| reason)
}
