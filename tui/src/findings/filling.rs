//! Kernels whose grids are too small for the GPU.

use trace::{DetailKey, Total, WorkKey};
use wire::{Kind, is_collective};

use super::{Device, Finding};
use crate::counters::occupancy::Occupancy;
use crate::describe::quoted;
use crate::units::{duration, percent, share};

/// A kernel that is over sooner would gain little from more SMs.
const SHORTEST_NS: u64 = 10_000;

pub fn small_grid(device: Device<'_>) -> Option<Finding> {
    let (view, names, usual) = (&device.analysis.view, &device.analysis.names, device.analysis.usual());
    let gpu = view.facts().devices.get(&device.id)?;
    let shortfall = |op| Occupancy::new(&view.shape(op)?, gpu)?.shortfall();
    // A collective takes few SMs on purpose.
    let is_kernel =
        |key: &WorkKey| key.device == device.id && key.kind == Kind::Kernel && !is_collective(names.raw(key.name));
    let kernels = usual.work_by(|key| Some(key.name).filter(|_| is_kernel(key)));
    let kernel_ns: u64 = kernels.iter().map(|(_, work)| work.durations.total_ns()).total();
    let matters = |ns: u64| share(ns, kernel_ns) >= 0.1 && device.share(ns) >= 0.05;
    // Kernels that run side by side fill the GPU together.
    let mostly_alone = kernel_ns <= device.totals.busy_ns / 4 * 5;
    if !mostly_alone || !matters(kernels.first()?.1.durations.total_ns()) {
        return None;
    }
    let slow_kernels = kernels.iter().filter(|(_, work)| work.durations.tally().max_ns >= SHORTEST_NS);
    let small_shape = |key: &DetailKey| Some(key.op).filter(|&op| key.device == device.id && shortfall(op).is_some());
    let shapes = usual.group_details(slow_kernels.map(|&(name, _)| name), small_shape);
    let small = || shapes.iter().filter(|(_, work)| work.durations.median() >= Some(SHORTEST_NS));
    let (DetailKey { name, op, .. }, top) = small().next()?;
    let ns: u64 = small().filter(|(key, _)| key.name == name).map(|(_, work)| work.durations.total_ns()).total();
    if !matters(ns) {
        return None;
    }
    let text = format!(
        "{} cannot fill GPU {}: it launches {}, runs for {}, and takes {} of the kernel time.",
        quoted(names.short(name)),
        device.id,
        shortfall(op)?,
        duration(top.durations.median()?),
        percent(share(ns, kernel_ns)),
    );
    let next_step =
        "Give it more blocks (a larger batch, or smaller tiles), or run other work beside it on a second stream.";
    Some(Finding::new("small_grid", device.share(ns), text, next_step).at(top.slowest))
}
