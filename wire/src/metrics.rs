//! What a metric measures, and of which device.
//!
//! A stream gives each metric a name, such as `gpu0.power`. The names are part of the format, and
//! this is the only place that takes them apart. Everything else asks for a [`Role`].

use crate::DeviceId;
use crate::record::Metric;

/// A reading holds for this many of its metric's intervals.
const HOLD_INTERVALS: u64 = 3;
const MAX_HOLD_NS: u64 = 30_000_000_000;

/// The interval of a metric that states none.
const DEFAULT_INTERVAL_NS: u64 = 1_000_000_000;

/// The bits in a reading of [`Role::GpuThrottleReasons`], which are NVML's.
pub mod throttle_reasons {
    pub const IDLE: u64 = 0x1;
    pub const POWER_CAP: u64 = 0x4;
    pub const HARDWARE_SLOWDOWN: u64 = 0x8;
    pub const HEAT: u64 = 0x20 | 0x40;
    pub const POWER_BRAKE: u64 = 0x80;
}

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
    /// How many processes the kernel has just killed for lack of RAM.
    RamKills,
    /// Any other reading of the machine's memory.
    RamOther,
    /// The time that a thread has spent waiting for a CPU, as a running total.
    CpuWait,
    Other,
}

impl Role {
    /// Whether a reading says if something is being slowed down, and is not a level to draw as a
    /// curve.
    pub const fn is_throttling(self) -> bool {
        matches!(
            self,
            Role::GpuThrottleReasons | Role::OverCurrent | Role::UnderVoltage | Role::Cooling
        )
    }
}

/// What a metric's name says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetricInfo<'a> {
    pub role: Role,
    /// The GPU that the metric measures, or `None` for a metric of the node.
    pub device: Option<DeviceId>,
    /// The name without its first word: a zone, a rail, a cooling device, or what is measured of a
    /// GPU.
    pub subject: &'a str,
}

impl<S: AsRef<str>> Metric<S> {
    /// How long a sample holds before the sensor counts as overdue.
    pub fn hold_ns(&self) -> u64 {
        let interval = if self.interval_ns == 0 {
            DEFAULT_INTERVAL_NS
        } else {
            self.interval_ns
        };
        interval.saturating_mul(HOLD_INTERVALS).min(MAX_HOLD_NS)
    }

    /// What the metric measures, and of which device.
    pub fn info(&self) -> MetricInfo<'_> {
        let name = self.name.as_ref();
        let (first_word, subject) = name.split_once('.').unwrap_or((name, ""));
        let device = first_word
            .strip_prefix("gpu")
            .and_then(|number| number.parse().ok());
        let role = match device {
            // NVIDIA's names of counters have two underscores after the unit, as in
            // `sm__cycles_active`.
            Some(_) if self.source.as_ref().contains("__") => Role::GpuCounter,
            Some(_) => role_on_gpu(subject),
            None => role_on_node(name),
        };
        MetricInfo {
            role,
            device,
            subject,
        }
    }
}

/// The role of a GPU's metric, by its name after `gpuN.`.
fn role_on_gpu(subject: &str) -> Role {
    match subject {
        "load" => Role::GpuLoad,
        "clock" => Role::GpuClock,
        "clock.limit" => Role::GpuClockLimit,
        "clock.max" => Role::GpuClockMax,
        "power" => Role::GpuPower,
        "power.limit" => Role::GpuPowerLimit,
        "temp" => Role::GpuTemperature,
        "throttle" => Role::GpuThrottleReasons,
        "gated" => Role::GpuGated,
        "memory.used" => Role::GpuMemoryUsed,
        "process.load" => Role::GpuProcessLoad,
        "process.memory" => Role::GpuProcessMemory,
        _ => Role::GpuOther,
    }
}

/// The role of any other metric, by its whole name.
fn role_on_node(name: &str) -> Role {
    match name {
        "power.total" => Role::TotalPower,
        "voltage.input" => Role::InputVoltage,
        "throttle.undervoltage" => Role::UnderVoltage,
        "mode.power" => Role::PowerMode,
        "cpu.load" => Role::CpuLoad,
        "ram.used" => Role::RamUsed,
        "ram.total" => Role::RamTotal,
        "ram.kills" => Role::RamKills,
        "thread.cpu_wait" => Role::CpuWait,
        _ if name.starts_with("power.") => Role::RailPower,
        _ if name.starts_with("temp.") => Role::ZoneTemperature,
        _ if name.starts_with("throttle.overcurrent") => Role::OverCurrent,
        _ if name.starts_with("throttle.") => Role::Cooling,
        _ if name.starts_with("cpu.") => Role::CpuOther,
        _ if name.starts_with("ram.") => Role::RamOther,
        _ => Role::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_role_and_the_device() {
        let cases = [
            ("gpu3.power", "NVML", Role::GpuPower, Some(3), "power"),
            (
                "gpu0.power.limit",
                "NVML",
                Role::GpuPowerLimit,
                Some(0),
                "power.limit",
            ),
            (
                "gpu0.memory.load",
                "NVML",
                Role::GpuOther,
                Some(0),
                "memory.load",
            ),
            (
                "gpu1.sm",
                "sm__throughput.avg.pct",
                Role::GpuCounter,
                Some(1),
                "sm",
            ),
            ("power.total", "", Role::TotalPower, None, "total"),
            (
                "power.VDD_GPU_SOC",
                "/sys/a__b",
                Role::RailPower,
                None,
                "VDD_GPU_SOC",
            ),
            (
                "temp.gpu-throttle",
                "",
                Role::ZoneTemperature,
                None,
                "gpu-throttle",
            ),
            (
                "throttle.overcurrent2",
                "",
                Role::OverCurrent,
                None,
                "overcurrent2",
            ),
            (
                "throttle.cpufreq-cpu0",
                "",
                Role::Cooling,
                None,
                "cpufreq-cpu0",
            ),
            ("cpu3.load", "", Role::Other, None, "load"),
            ("gpus", "", Role::Other, None, ""),
        ];
        for (name, source, role, device, subject) in cases {
            let metric = Metric {
                name,
                source,
                ..Metric::default()
            };
            assert_eq!(
                metric.info(),
                MetricInfo {
                    role,
                    device: device.map(DeviceId),
                    subject
                },
                "{name}"
            );
        }
    }
}
