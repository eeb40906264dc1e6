//! Takes CUPTI's own instructions out of a kernel's count. To time a kernel it puts a few in front of it, which for
//! short threads can be a sixth of all.

use trace::{DetailKey, View};

use super::{Launches, Reading};

const COUNTERS: [&str; 2] = ["sm__inst_executed.sum", "smsp__inst_executed.sum"];

/// By compute capability: what every warp runs, and what those of the first block run besides. These are the exact
/// differences from Nsight Compute over the kernels of ResNet-50 training. Other GPUs' counts are left as they are.
const PROLOGUES: [([u32; 2], (f64, f64)); 1] = [([9, 0], (8.0, 5.0))];

fn of_one_launch(view: &View, key: &DetailKey) -> Option<f64> {
    let (shape, device) = (view.shape(key.op)?, view.facts().devices.get(&key.device)?);
    let (_, (each, first)) = PROLOGUES.iter().find(|(capability, _)| *capability == device.compute_capability)?;
    let [blocks, threads] = [shape.grid, shape.block].map(|sizes| sizes.map(f64::from).iter().product::<f64>());
    Some((threads / 32.0).ceil() * (blocks * each + first))
}

/// `readings` are means over `launches`.
pub fn discount(readings: &mut [Reading], view: &View, launches: &[Launches]) {
    let count: f64 = launches.iter().map(|&Launches { count, .. }| count as f64).sum();
    let sum: f64 =
        launches.iter().filter_map(|Launches { key, count, .. }| Some(of_one_launch(view, key)? * *count as f64)).sum();
    for reading in readings.iter_mut().filter(|reading| COUNTERS.contains(&reading.name.as_str())) {
        reading.value = (reading.value - sum / count).max(0.0);
    }
}
