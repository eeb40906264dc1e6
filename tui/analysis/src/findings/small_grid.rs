//! The finding `small_grid`: a kernel's grid is too small for the GPU.

use trace::Total;
use wire::{Kind, is_collective};

use super::evidence::GpuEvidence;
use super::finding::Finding;
use super::work::{at_launch, is_of_library, mostly_computes};
use crate::counters::Occupancy;
use crate::units::{duration, percent, share};

pub const SMALL_GRID: &str = "small_grid";

/// A kernel that is over sooner would gain little from more SMs.
const MIN_KERNEL_NS: u64 = 10_000;

/// Reports the kernel with the most time in launches that cannot fill the GPU.
pub fn small_grid(gpu: GpuEvidence) -> Option<Finding> {
    if !gpu.run.facts.devices.contains_key(&gpu.id) || !mostly_computes(gpu) {
        return None;
    }

    let usual = gpu.run.usual();
    let kernels = usual.work_by(|key| {
        // A collective takes few SMs on purpose.
        let is_judged = key.device == gpu.id
            && key.kind == Kind::Kernel
            && !is_collective(gpu.run.names.raw(key.name));
        if is_judged { Some(key.name) } else { None }
    });
    let (_, longest) = kernels.first()?;
    let all_kernels_ns = kernels
        .iter()
        .map(|(_, work)| work.durations.total_ns())
        .total();
    // Kernels that run side by side fill the GPU together.
    let run_mostly_alone = all_kernels_ns <= gpu.totals.busy_ns / 4 * 5;
    if !run_mostly_alone || !matters(gpu, longest.durations.total_ns(), all_kernels_ns) {
        return None;
    }

    let slow_kernels = kernels
        .iter()
        .filter(|(_, work)| work.durations.tally().max_ns >= MIN_KERNEL_NS)
        .filter(|&&(name, _)| !is_of_library(gpu.run.names.full(name)));
    let small_shapes = usual.group_details(slow_kernels.map(|&(name, _)| name), |key| {
        let is_small = key.device == gpu.id && shortfall(gpu, key.op).is_some();
        if is_small { Some(key.op) } else { None }
    });
    let mut slow_shapes = small_shapes
        .iter()
        .filter(|(_, work)| work.durations.median() >= Some(MIN_KERNEL_NS));
    let (top_key, top) = slow_shapes.next()?;
    let other_shapes = slow_shapes.filter(|(key, _)| key.name == top_key.name);
    let other_shapes_ns = other_shapes
        .map(|(_, work)| work.durations.total_ns())
        .total();
    let ns = top.durations.total_ns().saturating_add(other_shapes_ns);
    if !matters(gpu, ns, all_kernels_ns) {
        return None;
    }

    let text = format!(
        "{} cannot fill GPU {}: it launches {}, runs for {}, and takes {} of the kernel time.",
        gpu.run.quoted(top_key.name),
        gpu.id,
        shortfall(gpu, top_key.op)?,
        duration(top.durations.median()?),
        percent(share(ns, all_kernels_ns)),
    );
    let advice = "Give it more blocks (a larger batch, or smaller tiles), \
                  or run other work beside it on a second stream.";
    let finding = Finding::new(SMALL_GRID, gpu.share(ns).min(1.0), text, advice).at(top.slowest);
    Some(at_launch(
        gpu,
        top_key.name,
        |key| key.op == top_key.op,
        finding,
    ))
}

/// Whether `ns` are enough of both the kernels' time and the GPU's to be worth telling.
fn matters(gpu: GpuEvidence, ns: u64, all_kernels_ns: u64) -> bool {
    share(ns, all_kernels_ns) >= 0.1 && gpu.share(ns) >= 0.05
}

/// Says why the launch shape with this id cannot fill the GPU, if it cannot.
fn shortfall(gpu: GpuEvidence, shape_id: u32) -> Option<String> {
    let shape = gpu.run.view.shape(shape_id)?;
    let device = gpu.run.facts.devices.get(&gpu.id)?;
    Occupancy::new(&shape, device)?.shortfall()
}
