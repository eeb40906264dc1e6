//! What the rest of the machine does to the program.

use std::collections::BTreeMap;

use trace::{Cause, DetailKey, Series, Span};
use wire::Kind;

use super::{Device, Finding};
use crate::units::{self, percent, share};
use crate::{analysis, describe};

/// The run is cut into this many parts, to compare the same kernels at a high clock and at a later low one.
const PARTS: u64 = 16;

pub fn falling_clock(device: Device<'_>) -> Option<Finding> {
    let (view, window) = (&device.analysis.view, device.totals.window);
    let (facts, name) = (view.facts(), format!("gpu{}.clock", device.id));
    let overall = analysis::metric(facts, device.analysis.usual(), &name)?.level;
    if overall.min > overall.max * 0.95 {
        return None;
    }
    let (series, length) = (Series { metric: facts.metric_named(&name)?.id, lane: 0 }, window.duration() / PARTS);
    let parts = (0..PARTS).map(|part| Span::new(window.start + part * length, window.start + (part + 1) * length));
    let clocks: Vec<(Span, f64)> = parts
        .map(|part| (part, view.level(series, part)))
        .filter(|it| it.1.covered_ns > 0)
        .map(|it| (it.0, it.1.mean))
        .collect();
    let falls = (0..clocks.len()).flat_map(|high| (high + 1..clocks.len()).map(move |low| (high, low)));
    let (high, low) =
        falls.map(|(a, b)| (clocks[a], clocks[b])).min_by(|a, b| (a.1.1 / a.0.1).total_cmp(&(b.1.1 / b.0.1)))?;
    if low.1 > high.1 * 0.95 {
        return None;
    }

    let fast = view.totals(high.0.into());
    let slow = view.totals(low.0.into());
    let mut fast_ns = 0u64;
    let mut slow_ns = 0u64;
    for name in slow.work_names(|key| key.device == device.id && key.kind == Kind::Kernel) {
        let shape = |key: &DetailKey| Some(key.op).filter(|_| key.device == device.id);
        let fast_shapes = fast.group_details([name], shape);
        let fast_medians: BTreeMap<_, _> =
            fast_shapes.iter().filter_map(|(key, work)| Some((key.op, work.durations.median()?))).collect();
        for (key, work) in slow.group_details([name], shape).iter().filter(|(_, work)| work.durations.count() >= 3) {
            if let Some(fast_median) = fast_medians.get(&key.op) {
                fast_ns = fast_ns.saturating_add(fast_median.saturating_mul(work.durations.count()));
                slow_ns = slow_ns.saturating_add(work.durations.median()?.saturating_mul(work.durations.count()));
            }
        }
    }
    let slowdown = share(slow_ns, fast_ns) - 1.0;
    let throttle = analysis::metric(facts, device.analysis.usual(), &format!("gpu{}.throttle", device.id));
    let reasons = throttle.filter(|it| it.bits != 0).map(|it| format!(" ({})", describe::throttle_reasons(it.bits)));
    let text = format!(
        "Falling clocks: GPU {} drops from {:.0} to {:.0} MHz by {}{}, and the same kernels run {} slower.",
        device.id,
        high.1,
        low.1,
        units::time_to(low.0.start, length),
        reasons.unwrap_or_default(),
        percent(slowdown),
    );
    let next_step = "Check cooling and the power limit (nvidia-smi -q -d PERFORMANCE, or nvpmodel and jetson_clocks).";
    (slowdown >= 0.05).then(|| Finding::new("falling_clock", 0.2 + slowdown.min(0.8), text, next_step).at(Some(low.0)))
}

pub fn cpu_contention(device: Device<'_>) -> Option<Finding> {
    let facts = device.analysis.view.facts();
    let metric = facts.metric_named("thread.cpu_wait")?.id;
    let launches = |process: wire::ProcessId, thread: wire::ThreadId| {
        device.totals.longest.iter().any(|gap| gap.launcher == Some(trace::ThreadKey { process, thread }))
    };
    let waits =
        device.analysis.usual().thread_samples.iter().filter_map(|(series, trace::SampleEnds { first, last })| {
            let part = share(last.value.saturating_sub(first.value).max(0) as u64, last.start - first.start);
            (series.metric == metric && launches(series.process, series.thread)).then_some((
                part,
                series.process,
                series.thread,
            ))
        });
    let (part, process, thread) = waits.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let waiting = device.share(device.totals.idle.causes[Cause::Host]);
    let text = format!(
        "No free CPU: the launching thread ({}) is ready to run but has no core {} of the time.",
        crate::text::cut(&describe::thread(facts, process, thread), 40),
        percent(part)
    );
    let next_step = "Run fewer threads beside it, or give it a core of its own (taskset, chrt).";
    (part.min(waiting) >= 0.1).then(|| Finding::new("cpu_contention", part.min(waiting) + 0.2, text, next_step))
}

pub fn untraced_process(device: Device<'_>) -> Option<Finding> {
    let users = analysis::untraced_users(device.analysis.view.facts(), device.analysis.usual(), device.id);
    let &(pid, load) = users.iter().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&&(_, load)| load >= 5.0)?;
    let text = format!(
        "GPU {} is shared: process {pid}, which is not traced, loads it {load:.0}%. Our work sits queued {}.",
        device.id,
        device.share_text(device.totals.idle.causes[Cause::Launch]),
    );
    let next_step = "Stop that process or move it to another GPU. Kernel times here include its turns.";
    Some(Finding::new("untraced_process", 0.2 + load / 100.0, text, next_step))
}
