//! RAM and swap, and on a Jetson the part of RAM that the GPU holds.

use super::machine::Machine;
use crate::reading::{ReadError, Reading, leading_integer};
use crate::sensor::{SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

/// The key of the GPU's share in `/proc/meminfo`. Not every release has this line.
pub const GPU_SHARE: &str = "NvMapMemUsed:";

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let meminfo = machine.root.join("proc/meminfo");
    vec![used(&meminfo, machine.chip.is_some()), total(&meminfo)]
}

fn used(meminfo: &SysPath, is_jetson: bool) -> Sensor {
    let ram = Series::new("ram.used", Unit::BYTES, meminfo.display());
    let swap = Series::new("swap.used", Unit::BYTES, meminfo.display());
    let gpu = Series::new("gpu0.memory.used", Unit::BYTES, meminfo.display());
    let mut file = meminfo.attribute();
    Sensor::new("ram.used", move |poll| {
        let text = file.text();
        poll.record(&ram, difference(text, "MemTotal:", "MemAvailable:"));
        if bytes(text, "SwapTotal:") != Ok(0) {
            poll.record(&swap, difference(text, "SwapTotal:", "SwapFree:"));
        }
        if is_jetson {
            poll.record(&gpu, bytes(text, GPU_SHARE));
        }
    })
}

fn total(meminfo: &SysPath) -> Sensor {
    let series = Series::new("ram.total", Unit::BYTES, meminfo.display());
    let mut file = meminfo.attribute().reopened();
    Sensor::single(series, move || bytes(file.text(), "MemTotal:")).at_most_every(SLOW)
}

fn difference(meminfo: Result<&str, ReadError>, total_key: &str, free_key: &str) -> Reading {
    let total = bytes(meminfo, total_key)?;
    let free = bytes(meminfo, free_key)?;
    Ok(total.saturating_sub(free))
}

/// Reads the line of `/proc/meminfo` that starts with `key`.
fn bytes(meminfo: Result<&str, ReadError>, key: &str) -> Reading {
    let value = meminfo?
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .ok_or(ReadError::Absent)?;
    let kibibytes = leading_integer(value.trim_start())?;
    Ok(kibibytes.saturating_mul(1024))
}
