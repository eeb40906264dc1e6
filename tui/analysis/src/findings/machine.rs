//! The findings about what the rest of the machine does to the program.

use std::collections::{BTreeMap, BTreeSet};

use trace::{Cause, DetailGroups, NameId, SampleEnds, Series, Span, ThreadKey, Totals};
use wire::metrics::Role;
use wire::{DeviceId, Kind, MetricId};

use super::evidence::GpuEvidence;
use super::finding::Finding;
use crate::units::{self, percent, share};
use crate::{describe, sensors, text};

/// The run is cut into this many parts, to compare the same kernels at a high clock and at a later
/// low one.
const PART_COUNT: u64 = 16;

/// A clock has fallen if it is at most this share of an earlier one.
const FALLEN_CLOCK: f64 = 0.95;

/// A launch shape is compared only if it ran this often at the low clock.
const MIN_RUNS: u64 = 3;

/// The least load, in percent, for which a process that is not traced is named.
const MIN_UNTRACED_LOAD: f64 = 5.0;

/// The second reading of the processes' loads is looked for this long.
const MAX_READINGS_APART_NS: u64 = 5_000_000_000;

/// A GPU's mean clock in one part of the run.
#[derive(Clone, Copy)]
struct PartClock {
    span: Span,
    mhz: f64,
}

/// The clocks of an earlier and of a later part of the run.
struct ClockChange {
    earlier: PartClock,
    later: PartClock,
}

impl ClockChange {
    fn ratio(&self) -> f64 {
        self.later.mhz / self.earlier.mhz
    }
}

/// Reports a clock that falls during the run, if the same kernels then take longer.
pub fn falling_clock(gpu: GpuEvidence) -> Option<Finding> {
    let overall = gpu.readings(Role::GpuClock)?.level;
    if overall.min > overall.max * FALLEN_CLOCK {
        return None;
    }
    let ClockChange { earlier, later } = deepest_fall(gpu)?;
    if later.mhz > earlier.mhz * FALLEN_CLOCK {
        return None;
    }
    let slowdown = slowdown(gpu, earlier.span, later.span)?;
    if slowdown < 0.05 {
        return None;
    }

    let reasons = match gpu.readings(Role::GpuThrottleReasons) {
        Some(reasons) if reasons.bits != 0 => {
            format!(" ({})", describe::throttle_reasons(reasons.bits))
        }
        _ => String::new(),
    };
    let text = format!(
        "Falling clocks: GPU {} drops from {:.0} to {:.0} MHz by {}{reasons}, \
         and the same kernels run {} slower.",
        gpu.id,
        earlier.mhz,
        later.mhz,
        units::time_to(later.span.start, later.span.duration()),
        percent(slowdown),
    );
    let advice = "Check cooling and the power limit \
                  (nvidia-smi -q -d PERFORMANCE, or nvpmodel and jetson_clocks).";
    let lost_share = gpu.share(gpu.totals.busy_ns) * slowdown / (1.0 + slowdown);
    Some(Finding::new("falling_clock", lost_share, text, advice).at(Some(later.span)))
}

/// Finds the two parts of the run between which the GPU's clock falls most.
fn deepest_fall(gpu: GpuEvidence) -> Option<ClockChange> {
    let series = Series::single(gpu.run.facts.metric(Role::GpuClock, Some(gpu.id))?.id);
    let window = gpu.totals.window;
    let part_ns = window.duration() / PART_COUNT;

    let mut clocks = Vec::new();
    for part in 0..PART_COUNT {
        let start = window.start + part * part_ns;
        let span = Span::new(start, start + part_ns);
        let level = gpu.run.view.level(series, span);
        if level.covered_ns > 0 {
            clocks.push(PartClock {
                span,
                mhz: level.mean,
            });
        }
    }

    let mut changes = Vec::new();
    for (index, &earlier) in clocks.iter().enumerate() {
        for &later in &clocks[index + 1..] {
            changes.push(ClockChange { earlier, later });
        }
    }
    changes
        .into_iter()
        .min_by(|a, b| a.ratio().total_cmp(&b.ratio()))
}

/// Works out by what share the kernels of the `later` span are slower than the same kernels, with
/// the same shapes, in the `earlier` one.
fn slowdown(gpu: GpuEvidence, earlier: Span, later: Span) -> Option<f64> {
    let earlier = gpu.run.view.totals(earlier.into());
    let later = gpu.run.view.totals(later.into());

    let mut earlier_ns = 0u64;
    let mut later_ns = 0u64;
    for name in later.work_names(|key| key.device == gpu.id && key.kind == Kind::Kernel) {
        let earlier_medians: BTreeMap<u32, u64> = by_shape(&earlier, name, gpu.id)
            .iter()
            .filter_map(|(key, work)| Some((key.op, work.durations.median()?)))
            .collect();
        for (key, work) in by_shape(&later, name, gpu.id).iter() {
            let count = work.durations.count();
            if count >= MIN_RUNS
                && let Some(earlier_median) = earlier_medians.get(&key.op)
            {
                earlier_ns = earlier_ns.saturating_add(earlier_median.saturating_mul(count));
                later_ns = later_ns.saturating_add(work.durations.median()?.saturating_mul(count));
            }
        }
    }
    Some(share(later_ns, earlier_ns) - 1.0)
}

fn by_shape(totals: &Totals, name: NameId, device: DeviceId) -> DetailGroups {
    totals.group_details([name], |key| {
        if key.device == device {
            Some(key.op)
        } else {
            None
        }
    })
}

/// How much of its time a thread was ready to run, but had no core.
struct StarvedThread {
    thread: ThreadKey,
    share: f64,
}

/// Reports a launching thread that waits for a core while its GPU waits for it.
pub fn cpu_contention(gpu: GpuEvidence) -> Option<Finding> {
    let starved = most_starved_launcher(gpu)?;
    let lost_share = starved.share.min(gpu.share(gpu.idle_ns(Cause::Host)));
    if lost_share < 0.1 {
        return None;
    }

    let thread = describe::thread(gpu.run.facts, starved.thread.process, starved.thread.thread);
    let text = format!(
        "No free CPU: the launching thread ({}) is ready to run but has no core {} of the time.",
        text::cut(&thread, 40),
        percent(starved.share)
    );
    let advice = "Run fewer threads beside it, or give it a core of its own (taskset, chrt).";
    Some(Finding::new(
        "cpu_contention",
        (lost_share + 0.2).min(1.0),
        text,
        advice,
    ))
}

/// Of the threads whose launches end the GPU's longest gaps, finds the one that waits most for a
/// core.
fn most_starved_launcher(gpu: GpuEvidence) -> Option<StarvedThread> {
    let metric = gpu.run.facts.metric(Role::CpuWait, None)?.id;
    let mut launchers = Vec::new();
    for (series, SampleEnds { first, last }) in &gpu.run.usual().thread_samples {
        let thread = ThreadKey {
            process: series.process,
            thread: series.thread,
        };
        if series.metric == metric
            && gpu
                .totals
                .longest
                .iter()
                .any(|gap| gap.launcher == Some(thread))
        {
            let waited_ns = last.value.saturating_sub(first.value).max(0) as u64;
            launchers.push(StarvedThread {
                thread,
                share: share(waited_ns, last.start - first.start),
            });
        }
    }
    launchers
        .into_iter()
        .max_by(|a, b| a.share.total_cmp(&b.share))
}

/// Reports a process that shares the GPU without being traced.
pub fn untraced_process(gpu: GpuEvidence) -> Option<Finding> {
    let mut users = sensors::untraced_users(gpu.run.facts, gpu.run.usual(), gpu.id);
    users.retain(|user| !gpu.run.company.traced_pids.contains(&user.pid));
    for user in &mut users {
        user.load_percent = load_beside_ours(gpu, user.pid);
    }
    users.retain(|user| user.load_percent >= MIN_UNTRACED_LOAD);
    let user = users
        .iter()
        .max_by(|a, b| a.load_percent.total_cmp(&b.load_percent))?;

    let text = format!(
        "GPU {} is shared: process {}, which is not traced, loads it {:.0}%. Our work sits queued \
            {}.",
        gpu.id,
        user.pid,
        user.load_percent,
        gpu.share_text(gpu.idle_ns(Cause::Launch)),
    );
    let advice =
        "Stop that process or move it to another GPU. Kernel times here include its turns.";
    // It can only take time in which our work was ready to run.
    let ready_share = gpu.share(gpu.totals.busy_ns + gpu.idle_ns(Cause::Launch));
    let weight = (ready_share * user.load_percent / 100.0).min(1.0);
    Some(Finding::new("untraced_process", weight, text, advice))
}

/// The mean load of a process from our first work on the GPU to our last, in percent. What it did
/// between the turns of a recording does not count, since it may be missing for that reason alone.
fn load_beside_ours(gpu: GpuEvidence, pid: u32) -> f64 {
    let Some(metric) = gpu.run.facts.metric(Role::GpuProcessLoad, Some(gpu.id)) else {
        return 0.0;
    };
    let series = Series {
        metric: metric.id,
        lane: pid,
    };
    let gpu_span = gpu.run.view.gpu_span().unwrap_or_default();
    let ours = after_first_readings(gpu, metric.id, gpu.totals.window.clip(gpu_span));
    let turns = &gpu.run.usual().turns;
    let mut load = 0.0;
    for span in turns.within(ours) {
        let level = gpu.run.view.level(series, span);
        load += level.mean * share(level.covered_ns, turns.recorded_ns(ours));
    }
    load
}

/// The part of `span` whose readings of `metric` are all about `span`. A process's load is that
/// since the reading before, so the first one is partly of earlier time.
fn after_first_readings(gpu: GpuEvidence, metric: MetricId, span: Span) -> Span {
    let beginning = Span::new(span.start, span.start + MAX_READINGS_APART_NS).clip(span);
    let mut times = BTreeSet::new();
    gpu.run.view.for_each_node_sample(beginning, |sample| {
        if sample.metric() == metric {
            times.insert(sample.start);
        }
    });
    let second = times.into_iter().nth(1);
    Span::new(second.unwrap_or(beginning.end), span.end)
}
