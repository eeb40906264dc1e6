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
const HOPPER: Prologue = Prologue {
    compute_capability: [9, 0],
    for_every_warp: 8.0,
    for_first_block: 5.0,
};

/// A doubt below this share of a count is not worth telling.
const MIN_DOUBT: f64 = 0.01;

impl Prologue {
    fn instructions_per_launch(&self, view: &View, key: &DetailKey) -> Option<f64> {
        let shape = view.shape(key.op)?;
        let blocks: f64 = shape.grid.map(f64::from).iter().product();
        let threads: f64 = shape.block.map(f64::from).iter().product();
        Some((threads / 32.0).ceil() * (blocks * self.for_every_warp + self.for_first_block))
    }
}

/// Subtracts the prologue from `readings`, which are means over `launches`. On a GPU whose prologue
/// has not been measured, the one that has becomes their error.
pub fn discount(readings: &mut [Reading], view: &View, launches: &[Launches]) {
    let launch_count: f64 = launches.iter().map(|own| own.count as f64).sum();
    let mut known = 0.0;
    let mut doubtful = 0.0;
    for Launches { key, count, .. } in launches {
        let each = HOPPER.instructions_per_launch(view, key).unwrap_or(0.0);
        let instructions = each * *count as f64 / launch_count;
        let device = view.facts().devices.get(&key.device);
        if device.is_some_and(|device| device.compute_capability == HOPPER.compute_capability) {
            known += instructions;
        } else {
            doubtful += instructions;
        }
    }
    for reading in readings
        .iter_mut()
        .filter(|reading| COUNTERS.contains(&reading.name.as_str()))
    {
        reading.value = (reading.value - known).max(0.0);
        if doubtful > MIN_DOUBT * reading.value {
            reading.error = Some(reading.error.unwrap_or(0.0) + doubtful);
        }
    }
}
