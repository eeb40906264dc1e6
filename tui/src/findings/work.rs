//! What takes the time.

use trace::{DetailKey, Tally, Total, WorkTotals};
use wire::Kind;
use wire::codes::CallClass;

use super::{Device, Finding};
use crate::analysis::Analysis;
use crate::describe::quoted;
use crate::tables::kernels::bandwidth;
use crate::units::{self, counted, duration, percent, share};

pub fn pageable_copies(device: Device<'_>) -> Option<Finding> {
    let wanted = |key: &trace::WorkKey| key.device == device.id && trace::is_pageable_copy(key.kind, key.op);
    let usual = device.analysis.usual();
    let copies = usual.work.iter().filter(|(key, _)| wanted(key)).map(|(_, work)| &work.durations);
    let staging_ns = device.totals.idle.staging_ns;
    let ns = copies.clone().map(|durations| durations.total_ns()).total().saturating_add(staging_ns);
    if !device.matters(copies.map(|durations| durations.count()).total(), ns, 0.05) {
        return None;
    }
    let groups =
        usual.group_details(usual.work_names(wanted), |key| Some(key.range).filter(|_| wanted(&key.work_key())));
    let (DetailKey { name, range, .. }, top) = groups.iter().next()?;
    let count = top.durations.count();
    let text = format!(
        "Pageable copies take {} on GPU {}, {} of it idle while the host prepares them. Most is {}{}: {}{} of {} on \
         average{}.",
        device.share_text(ns),
        device.id,
        percent(share(staging_ns, ns)),
        device.analysis.names.short(name).trim_start_matches("copy ").trim_end_matches(" (pageable)"),
        device.place(range),
        counted(count, "copy"),
        device.rate_text(count),
        units::bytes(top.bytes / count.max(1)),
        bandwidth(&top).map_or(String::new(), |rate| format!(", at {}", units::bandwidth(rate))),
    );
    let next_step =
        "Copy from pinned memory (cudaMallocHost, pin_memory=True), which is faster and can overlap kernels.";
    Some(Finding::new("pageable_copies", device.share(ns), text, next_step).at(top.slowest))
}

pub fn dominant_kernel(device: Device<'_>) -> Option<Finding> {
    let is_kernel = |key: &trace::WorkKey| key.device == device.id && key.kind == Kind::Kernel;
    let kernels = device.analysis.usual().work_by(|key| is_kernel(key).then_some(key.name));
    let total_ns = |(_, work): &(_, WorkTotals)| work.durations.total_ns();
    let [top, _, ..] = &kernels[..] else { return None };
    let part = share(total_ns(top), kernels.iter().map(total_ns).total());
    // Making it faster gains little while the GPU mostly waits.
    let computing = device.share(device.totals.busy_ns - device.totals.communication_ns);
    if part < 0.5 || computing < 0.5 {
        return None;
    }
    let text = format!(
        "One kernel dominates: {} takes {} of the kernel time on GPU {}, in {} of {} at the median.",
        quoted(device.analysis.names.short(top.0)),
        percent(part),
        device.id,
        counted(top.1.durations.count(), "run"),
        duration(top.1.durations.median()?),
    );
    let next_step = "Tune this kernel first. Its launch shapes: gptui kernels --by shape.";
    Some(Finding::new("dominant_kernel", part * computing, text, next_step).at(top.1.slowest))
}

pub fn communication(device: Device<'_>) -> Option<Finding> {
    let ns = device.totals.communication_ns;
    let text = format!(
        "GPU {} runs only communication kernels {}. They look busy while they wait for their peers.",
        device.id,
        device.share_text(ns)
    );
    let next_step = "The rank with the least such time is the one that the others wait for. Overlap it with compute.";
    (device.share(ns) >= 0.15).then(|| Finding::new("communication", device.share(ns), text, next_step))
}

pub fn allocation(analysis: &Analysis) -> Option<Finding> {
    let (usual, mut calls) = (analysis.usual(), Tally::default());
    let allocating =
        usual.calls.iter().filter(|&(&name, _)| CallClass::of(analysis.names.raw(name)) == CallClass::ALLOCATE);
    let (&most, _) = allocating.clone().max_by_key(|(_, tally)| tally.total_ns)?;
    allocating.for_each(|(_, tally)| calls.merge(tally));
    // Without frames, nothing tells a loop's allocations from those of start-up.
    let (frames, part) = (analysis.frames.as_ref()?.durations.count(), share(calls.total_ns, usual.span.duration()));
    if calls.count < frames / 2 || part < 0.02 {
        return None;
    }
    let text = format!(
        "Allocation in the loop: {} allocate or free memory, {} a step, and take {} of the steady state, most in {}.",
        counted(calls.count, "call"),
        units::figure(calls.count as f64 / frames as f64),
        percent(part),
        quoted(analysis.names.short(most)),
    );
    let next_step = "Allocate once and reuse the buffers, or use a pool. A free also waits for the GPU.";
    Some(Finding::new("allocation", part, text, next_step))
}
