//! The findings about what takes the time.

use trace::{Tally, Total, WorkKey};
use wire::Kind;
use wire::codes::CallClass;

use super::evidence::{Evidence, GpuEvidence};
use super::finding::Finding;
use crate::tables::kernels::bandwidth;
use crate::units::{self, counted, duration, percent, share};

/// Reports copies from or to memory that is not pinned.
pub fn pageable_copies(gpu: GpuEvidence) -> Option<Finding> {
    let usual = gpu.run.usual();
    let mut copies = Tally::default();
    for (_, work) in usual
        .work
        .iter()
        .filter(|(key, _)| is_pageable_copy(gpu, key))
    {
        copies.merge(&work.durations.tally());
    }
    let staging_ns = gpu.totals.idle.staging_ns;
    let ns = copies.total_ns.saturating_add(staging_ns);
    if !gpu.matters(copies.count, ns, 0.05) {
        return None;
    }

    let names = usual.work_names(|key| is_pageable_copy(gpu, key));
    let by_range = usual.group_details(names, |key| {
        if is_pageable_copy(gpu, &key.work_key()) {
            Some(key.range)
        } else {
            None
        }
    });
    let (key, top) = by_range.iter().next()?;
    let count = top.durations.count();
    let route = gpu
        .run
        .names
        .short(key.name)
        .trim_start_matches("copy ")
        .trim_end_matches(" (pageable)");
    let speed = bandwidth(&top).map_or(String::new(), |rate| {
        format!(", at {}", units::bandwidth(rate))
    });

    let text = format!(
        "Pageable copies take {} on GPU {}, {} of it idle while the host prepares them. \
         Most is {route}{}: {}{} of {} on average{speed}.",
        gpu.share_text(ns),
        gpu.id,
        percent(share(staging_ns, ns)),
        gpu.place(key.range),
        counted(count, "copy"),
        gpu.rate_text(count),
        units::bytes(top.bytes / count.max(1)),
    );
    let advice = "Copy from pinned memory (cudaMallocHost, pin_memory=True), \
                  which is faster and can overlap kernels.";
    Some(Finding::new("pageable_copies", gpu.share(ns), text, advice).at(top.slowest))
}

fn is_pageable_copy(gpu: GpuEvidence, key: &WorkKey) -> bool {
    key.device == gpu.id && trace::is_pageable_copy(key.kind, key.op)
}

/// Reports a kernel that takes most of the kernel time of a busy GPU.
pub fn dominant_kernel(gpu: GpuEvidence) -> Option<Finding> {
    let kernels = gpu.run.usual().work_by(|key| {
        let is_ours = key.device == gpu.id && key.kind == Kind::Kernel;
        if is_ours { Some(key.name) } else { None }
    });
    if kernels.len() < 2 {
        return None;
    }

    let (name, top) = &kernels[0];
    let all_ns = kernels
        .iter()
        .map(|(_, work)| work.durations.total_ns())
        .total();
    let kernel_share = share(top.durations.total_ns(), all_ns);
    // Making the kernel faster gains little while the GPU mostly waits.
    let computing_share = gpu.share(gpu.totals.busy_ns - gpu.totals.communication_ns);
    if kernel_share < 0.5 || computing_share < 0.5 {
        return None;
    }

    let text = format!(
        "One kernel dominates: {} takes {} of the kernel time on GPU {}, in {} of {} at the \
            median.",
        gpu.run.quoted(*name),
        percent(kernel_share),
        gpu.id,
        counted(top.durations.count(), "run"),
        duration(top.durations.median()?),
    );
    let advice = "Tune this kernel first. Its launch shapes: gptui kernels --by shape.";
    Some(
        Finding::new(
            "dominant_kernel",
            kernel_share * computing_share,
            text,
            advice,
        )
        .at(top.slowest),
    )
}

/// Reports time in which a GPU runs nothing but collectives.
pub fn communication(gpu: GpuEvidence) -> Option<Finding> {
    let ns = gpu.totals.communication_ns;
    if gpu.share(ns) < 0.15 {
        return None;
    }

    let text = format!(
        "GPU {} runs only communication kernels {}. They look busy while they wait for their \
            peers.",
        gpu.id,
        gpu.share_text(ns)
    );
    let advice = "The rank with the least such time is the one that the others wait for. \
                  Overlap it with compute.";
    let finding = Finding::new("communication", gpu.share(ns), text, advice);
    Some(finding.gaining(Some(gpu.run.gain(ns))))
}

/// Reports calls that allocate or free memory in most steps.
pub fn allocation(run: &Evidence) -> Option<Finding> {
    // Without steps, nothing tells a loop's allocations from those of start-up.
    let step_count = run.steps?.count_with_cut();
    let usual = run.usual();

    let by_name = usual
        .calls
        .iter()
        .filter(|&(&name, _)| CallClass::of(run.names.raw(name)) == CallClass::ALLOCATE);
    let (&longest_name, _) = by_name.clone().max_by_key(|(_, tally)| tally.total_ns)?;
    let mut calls = Tally::default();
    for (_, tally) in by_name {
        calls.merge(tally);
    }
    let time_share = share(calls.total_ns, usual.recorded_ns());
    if calls.count < step_count / 2 || time_share < 0.02 {
        return None;
    }

    let text = format!(
        "Allocation in the loop: {} allocate or free memory, {} a step, \
         and take {} of the steady state, most in {}.",
        counted(calls.count, "call"),
        units::figure(calls.count as f64 / step_count as f64),
        percent(time_share),
        run.quoted(longest_name),
    );
    let advice =
        "Allocate once and reuse the buffers, or use a pool. A free also waits for the GPU.";
    Some(Finding::new("allocation", time_share, text, advice))
}
