//! What a metric measures, and of which device.
//!
//! A stream gives each metric a name, such as `gpu0.power`. The names are part of the format, and this is the only
//! place that takes them apart. Everything else asks for a [`Role`].

use crate::DeviceId;
use crate::record::Metric;

/// What a metric measures. `docs/boards.md` has the units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    GpuLoad,
    GpuClock,
    /// The highest clock that the power mode and the temperature allow now.
    GpuClockLimit,
    /// The highest clock that the GPU has.
    GpuClockMax,
    GpuPower,
    GpuPowerLimit,
    GpuTemperature,
    /// NVML's bit mask of the reasons why the clock is held down.
    GpuThrottleReasons,
    /// Whether the GPU is powered down.
    GpuGated,
    GpuMemoryUsed,
    /// The load that one pid causes.
    GpuProcessLoad,
    /// The memory that one pid holds.
    GpuProcessMemory,
    /// A row made from a hardware counter.
    GpuCounter,
    /// Any other reading of one GPU.
    GpuOther,
    TotalPower,
    /// The power on one of a board's rails.
    RailPower,
    InputVoltage,
    /// The temperature of one zone of a board.
    ZoneTemperature,
    /// How often an over-current alarm went off since the last sample.
    OverCurrent,
    UnderVoltage,
    /// The step of a cooling device that slows a clock. 0 is full speed.
    Cooling,
    PowerMode,
    /// The load of all cores together.
    CpuLoad,
    /// Any other reading of all cores together.
    CpuOther,
    RamUsed,
    RamTotal,
    /// The time that a thread has spent waiting for a CPU, as a running total.
    CpuWait,
    Other,
}

/// The roles that one name stands for, after `gpuN.`.
const OF_A_GPU: [(&str, Role); 12] = [
    ("load", Role::GpuLoad),
    ("clock", Role::GpuClock),
    ("clock.limit", Role::GpuClockLimit),
    ("clock.max", Role::GpuClockMax),
    ("power", Role::GpuPower),
    ("power.limit", Role::GpuPowerLimit),
    ("temp", Role::GpuTemperature),
    ("throttle", Role::GpuThrottleReasons),
    ("gated", Role::GpuGated),
    ("memory.used", Role::GpuMemoryUsed),
    ("process.load", Role::GpuProcessLoad),
    ("process.memory", Role::GpuProcessMemory),
];

/// The roles that one whole name stands for.
const OF_THE_NODE: [(&str, Role); 8] = [
    ("power.total", Role::TotalPower),
    ("voltage.input", Role::InputVoltage),
    ("throttle.undervoltage", Role::UnderVoltage),
    ("mode.power", Role::PowerMode),
    ("cpu.load", Role::CpuLoad),
    ("ram.used", Role::RamUsed),
    ("ram.total", Role::RamTotal),
    ("thread.cpu_wait", Role::CpuWait),
];

/// The roles of the remaining names, by how they begin. The first that fits counts.
const BY_PREFIX: [(&str, Role); 5] = [
    ("power.", Role::RailPower),
    ("temp.", Role::ZoneTemperature),
    ("throttle.overcurrent", Role::OverCurrent),
    ("throttle.", Role::Cooling),
    ("cpu.", Role::CpuOther),
];

impl Role {
    /// Whether a reading says if something is being slowed down, and is not a level to draw as a curve.
    pub const fn is_throttling(self) -> bool {
        matches!(self, Role::GpuThrottleReasons | Role::OverCurrent | Role::UnderVoltage | Role::Cooling)
    }
}

/// What a metric's name says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetricInfo<'a> {
    pub role: Role,
    /// The GPU that it measures. `None` for a metric of the node.
    pub device: Option<DeviceId>,
    /// The name without its first word: a zone, a rail, a cooling device, or what is measured of a GPU.
    pub subject: &'a str,
}

impl<S: AsRef<str>> Metric<S> {
    /// What the metric measures, and of which device.
    pub fn info(&self) -> MetricInfo<'_> {
        let name = self.name.as_ref();
        let (first_word, subject) = name.split_once('.').unwrap_or((name, ""));
        let device = first_word.strip_prefix("gpu").and_then(|number| number.parse().ok());
        let role = match device {
            // NVIDIA's names of counters have two underscores after the unit, as in `sm__cycles_active`.
            Some(_) if self.source.as_ref().contains("__") => Role::GpuCounter,
            Some(_) => role_named(&OF_A_GPU, subject).unwrap_or(Role::GpuOther),
            None => role_named(&OF_THE_NODE, name).unwrap_or_else(|| role_by_prefix(name)),
        };
        MetricInfo { role, device, subject }
    }
}

fn role_named(roles: &[(&str, Role)], name: &str) -> Option<Role> {
    roles.iter().find(|(known, _)| *known == name).map(|&(_, role)| role)
}

fn role_by_prefix(name: &str) -> Role {
    BY_PREFIX.iter().find(|(prefix, _)| name.starts_with(prefix)).map_or(Role::Other, |&(_, role)| role)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_role_and_the_device() {
        let cases = [
            ("gpu3.power", "NVML", Role::GpuPower, Some(3), "power"),
            ("gpu0.power.limit", "NVML", Role::GpuPowerLimit, Some(0), "power.limit"),
            ("gpu0.memory.load", "NVML", Role::GpuOther, Some(0), "memory.load"),
            ("gpu1.sm", "sm__throughput.avg.pct", Role::GpuCounter, Some(1), "sm"),
            ("power.total", "", Role::TotalPower, None, "total"),
            ("power.VDD_GPU_SOC", "/sys/a__b", Role::RailPower, None, "VDD_GPU_SOC"),
            ("temp.gpu-throttle", "", Role::ZoneTemperature, None, "gpu-throttle"),
            ("throttle.overcurrent2", "", Role::OverCurrent, None, "overcurrent2"),
            ("throttle.cpufreq-cpu0", "", Role::Cooling, None, "cpufreq-cpu0"),
            ("cpu3.load", "", Role::Other, None, "load"),
            ("gpus", "", Role::Other, None, ""),
        ];
        for (name, source, role, device, subject) in cases {
            let metric = Metric { name, source, ..Metric::default() };
            assert_eq!(metric.info(), MetricInfo { role, device: device.map(DeviceId), subject }, "{name}");
        }
    }
}
