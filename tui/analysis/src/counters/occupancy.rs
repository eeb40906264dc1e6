//! How much of a GPU a launch can fill, worked out from its shape alone.

use wire::record::{Device, Shape};

use crate::units::{counted, figure, percent};

const THREADS_PER_WARP: u64 = 32;

/// A warp's registers are handed out in units of this many, from one of an SM's partitions.
const REGISTER_UNIT: u64 = 256;

/// How much of a GPU one launch can fill.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupancy {
    /// The share of an SM's warps that the launch's blocks can take.
    pub theoretical: f64,
    /// What keeps more blocks off an SM. It is `None` at full occupancy.
    pub limit: Option<&'static str>,
    /// The launch's blocks, divided by those that the whole GPU holds at once.
    pub waves: f64,
    pub blocks: u64,
    pub warps: u64,
    pub sm_count: u64,
    pub registers: u32,
    pub shared_bytes: u64,
}

/// How many blocks one resource lets an SM hold.
struct Limit {
    resource: &'static str,
    /// It is `None` if the resource sets no limit.
    blocks: Option<u64>,
}

impl Occupancy {
    /// Works out the occupancy of a launch. Returns `None` if the trace does not describe the
    /// device or the launch.
    pub fn new(shape: &Shape, device: &Device<String>) -> Option<Self> {
        let blocks = product(shape.grid);
        let block_warps = product(shape.block).div_ceil(THREADS_PER_WARP);
        let device_sizes = [
            device.sm_count,
            device.warps_per_sm,
            device.registers_per_sm,
            device.shared_bytes_per_sm,
        ];
        if blocks == 0 || block_warps == 0 || device_sizes.contains(&0) {
            return None;
        }
        let sm_count = u64::from(device.sm_count);
        let sm_warps = u64::from(device.warps_per_sm);
        let sm_blocks = if device.blocks_per_sm > 0 {
            Some(device.blocks_per_sm.into())
        } else {
            None
        };
        let limits = [
            Limit {
                resource: "block size",
                blocks: Some(sm_warps / block_warps),
            },
            Limit {
                resource: "block size",
                blocks: sm_blocks,
            },
            Limit {
                resource: "registers",
                blocks: blocks_by_registers(shape, device, block_warps),
            },
            Limit {
                resource: "shared memory",
                blocks: blocks_by_shared_memory(shape, device),
            },
        ];
        let tightest = limits
            .iter()
            .filter(|limit| limit.blocks.is_some())
            .min_by_key(|limit| limit.blocks)?;
        let resident_blocks = tightest.blocks.filter(|&blocks| blocks > 0)?;
        let resident_warps = resident_blocks * block_warps;
        Some(Occupancy {
            theoretical: resident_warps as f64 / sm_warps as f64,
            limit: if resident_warps < sm_warps {
                Some(tightest.resource)
            } else {
                None
            },
            waves: blocks as f64 / (resident_blocks * sm_count) as f64,
            blocks,
            warps: blocks.saturating_mul(block_warps),
            sm_count,
            registers: shape.registers,
            shared_bytes: shared_bytes(shape),
        })
    }

    /// Says why the grid cannot fill the GPU: it leaves a quarter of the SMs empty, or each with
    /// less than a warp for each of its four schedulers.
    pub fn shortfall(&self) -> Option<String> {
        if self.blocks.saturating_mul(4) <= self.sm_count * 3 {
            Some(format!(
                "{} for {} SMs",
                counted(self.blocks, "block"),
                self.sm_count
            ))
        } else if self.warps < self.sm_count * 4 && self.waves < 1.0 {
            Some(format!(
                "{} for {} SMs",
                counted(self.warps, "warp"),
                self.sm_count
            ))
        } else {
            None
        }
    }

    /// Puts the occupancy, its limit and the waves into one line.
    pub fn describe(&self) -> String {
        let limit = self
            .limit
            .map(|limit| format!(", limited by {limit}"))
            .unwrap_or_default();
        format!(
            "theoretical occupancy {}{limit}; {} waves",
            percent(self.theoretical),
            figure(self.waves)
        )
    }
}

fn product(sizes: [u32; 3]) -> u64 {
    sizes
        .iter()
        .fold(1, |product, &size| product.saturating_mul(size.into()))
}

fn shared_bytes(shape: &Shape) -> u64 {
    u64::from(shape.static_shared_bytes) + u64::from(shape.dynamic_shared_bytes)
}

fn blocks_by_registers(shape: &Shape, device: &Device<String>, block_warps: u64) -> Option<u64> {
    let partitions = if device.compute_capability == [6, 0] {
        2
    } else {
        4
    };
    let warp_registers =
        (u64::from(shape.registers) * THREADS_PER_WARP).next_multiple_of(REGISTER_UNIT);
    let partition_warps =
        (u64::from(device.registers_per_sm) / partitions).checked_div(warp_registers)?;
    Some(partition_warps * partitions / block_warps)
}

fn blocks_by_shared_memory(shape: &Shape, device: &Device<String>) -> Option<u64> {
    // From Ampere on, the driver keeps 1 KiB of each block's shared memory for itself, and hands it
    // out more finely.
    let is_ampere_or_later = device.compute_capability[0] >= 8;
    let reserved_bytes = if is_ampere_or_later { 1024 } else { 0 };
    let unit_bytes = if is_ampere_or_later { 128 } else { 256 };
    let block_bytes = shared_bytes(shape) + reserved_bytes;
    let carveout_bytes = u64::from(shape.shared_carveout_bytes);
    let has_carveout = shared_bytes(shape) > 0 && carveout_bytes >= block_bytes;
    let sm_bytes = if has_carveout {
        carveout_bytes
    } else {
        device.shared_bytes_per_sm.into()
    };
    sm_bytes.checked_div(block_bytes.next_multiple_of(unit_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_h100(threads: u32, registers: u32, dynamic_shared_bytes: u32) -> Occupancy {
        let device = Device {
            compute_capability: [9, 0],
            sm_count: 132,
            warps_per_sm: 64,
            blocks_per_sm: 32,
            registers_per_sm: 65536,
            shared_bytes_per_sm: 233_472,
            ..Device::default()
        };
        let shape = Shape {
            grid: [264, 1, 1],
            block: [threads, 1, 1],
            registers,
            dynamic_shared_bytes,
            ..Shape::default()
        };
        Occupancy::new(&shape, &device).unwrap()
    }

    #[track_caller]
    fn assert_occupancy(occupancy: Occupancy, theoretical: f64, limit: Option<&str>, waves: f64) {
        assert_eq!(
            (occupancy.theoretical, occupancy.limit, occupancy.waves),
            (theoretical, limit, waves)
        );
    }

    #[test]
    fn each_resource_can_be_the_limit() {
        assert_occupancy(on_h100(256, 32, 0), 1.0, None, 0.25);
        // 33 registers take 40, and so a partition holds 12 warps.
        assert_occupancy(on_h100(256, 33, 0), 0.75, Some("registers"), 2.0 / 6.0);
        // Two blocks would fit but for the reserved kilobyte.
        assert_occupancy(on_h100(256, 32, 116_736), 0.125, Some("shared memory"), 2.0);
        assert_occupancy(on_h100(32, 16, 0), 0.5, Some("block size"), 0.0625);
    }

    #[test]
    fn too_few_warps_cannot_fill_the_gpu() {
        assert_eq!(
            on_h100(32, 16, 0).shortfall().unwrap(),
            "264 warps for 132 SMs"
        );
        assert_eq!(on_h100(256, 16, 0).shortfall(), None);
    }
}
