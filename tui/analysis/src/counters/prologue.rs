//! Takes CUPTI's own instructions out of a kernel's count.
//!
//! To time a kernel, CUPTI puts a few instructions in front of it, which for short threads can be a
//! sixth of all.

use trace::{DetailKey, Launches, View};

use super::reading::Reading;

/// The counters that count instructions.
const COUNTERS: [&str; 2] = ["sm__inst_executed.sum", "smsp__inst_executed.sum"];

/// The instructions that CUPTI adds on one kind of GPU.
struct Prologue {
    compute_capability: [u32; 2],
    for_every_warp: f64,
    /// What each warp of the first block runs besides.
    for_first_block: f64,
}

/// These are the exact differences from Nsight Compute over the kernels of ResNet-50 training.
/// Other GPUs' counts are left as they are.
const PROLOGUES: [Prologue; 1] = [Prologue {
    compute_capability: [9, 0],
    for_every_warp: 8.0,
    for_first_block: 5.0,
}];

fn instructions_per_launch(view: &View, key: &DetailKey) -> Option<f64> {
    let shape = view.shape(key.op)?;
    let device = view.facts().devices.get(&key.device)?;
    let prologue = PROLOGUES
        .iter()
        .find(|prologue| prologue.compute_capability == device.compute_capability)?;
    let blocks: f64 = shape.grid.map(f64::from).iter().product();
    let threads: f64 = shape.block.map(f64::from).iter().product();
    Some((threads / 32.0).ceil() * (blocks * prologue.for_every_warp + prologue.for_first_block))
}

/// Subtracts the prologue from `readings`, which are means over `launches`.
pub fn discount(readings: &mut [Reading], view: &View, launches: &[Launches]) {
    let mut launch_count = 0.0;
    let mut instructions = 0.0;
    for launches in launches {
        launch_count += launches.count as f64;
        instructions +=
            instructions_per_launch(view, &launches.key).unwrap_or(0.0) * launches.count as f64;
    }
    for reading in readings
        .iter_mut()
        .filter(|reading| COUNTERS.contains(&reading.name.as_str()))
    {
        reading.value = (reading.value - instructions / launch_count).max(0.0);
    }
}
