//! What each metric must mean to a reader, who knows it only by [`Metric::info`].

use wildmatch::WildMatch;
use wire::codes::Scope;
use wire::metrics::Role;
use wire::record::Metric;

use crate::watch::Seen;

/// The unit and role of the metrics whose names match a pattern.
struct Expected {
    pattern: &'static str,
    unit: &'static str,
    role: Role,
}

const fn row(pattern: &'static str, unit: &'static str, role: Role) -> Expected {
    Expected {
        pattern,
        unit,
        role,
    }
}

/// Every metric that a sensor declares. The first row that matches counts.
const METRICS: &[Expected] = &[
    row("gpu?.load", "%", Role::GpuLoad),
    row("gpu?.clock", "MHz", Role::GpuClock),
    row("gpu?.clock.limit", "MHz", Role::GpuClockLimit),
    row("gpu?.clock.max", "MHz", Role::GpuClockMax),
    row("gpu?.power", "W", Role::GpuPower),
    row("gpu?.power.limit", "W", Role::GpuPowerLimit),
    row("gpu?.temp", "C", Role::GpuTemperature),
    row("gpu?.throttle", "", Role::GpuThrottleReasons),
    row("gpu?.gated", "", Role::GpuGated),
    row("gpu?.memory.used", "B", Role::GpuMemoryUsed),
    row("gpu?.process.load", "%", Role::GpuProcessLoad),
    row("gpu?.process.memory", "B", Role::GpuProcessMemory),
    row("gpu?.memory.load", "%", Role::GpuOther),
    row("gpu?.memory.clock", "MHz", Role::GpuOther),
    row("gpu?.fan", "%", Role::GpuOther),
    row("gpu?.encoder.load", "%", Role::GpuOther),
    row("gpu?.decoder.load", "%", Role::GpuOther),
    row("power.total", "W", Role::TotalPower),
    row("power.*", "W", Role::RailPower),
    row("voltage.input", "V", Role::InputVoltage),
    row("temp.*", "C", Role::ZoneTemperature),
    row("throttle.overcurrent*", "", Role::OverCurrent),
    row("throttle.undervoltage", "", Role::UnderVoltage),
    row("throttle.*", "", Role::Cooling),
    row("mode.power", "", Role::PowerMode),
    row("cpu.load", "%", Role::CpuLoad),
    row("cpu.online", "", Role::CpuOther),
    row("cpu*.load", "%", Role::Other),
    row("cpu*.clock", "MHz", Role::Other),
    row("ram.used", "B", Role::RamUsed),
    row("ram.total", "B", Role::RamTotal),
    row("swap.used", "B", Role::Other),
    row("emc.load", "%", Role::Other),
    row("emc.clock", "MHz", Role::Other),
    row("emc.activity", "", Role::Other),
    row("engine.*.clock", "MHz", Role::Other),
    row("engine.*.load", "%", Role::Other),
    row("engine.*.active", "", Role::Other),
    row("fan.pwm*", "%", Role::Other),
    row("fan.speed*", "rpm", Role::Other),
];

/// Checks the role, unit, scope and device of every metric that has been declared.
pub fn check_roles(seen: &Seen) {
    assert!(!seen.metrics.is_empty());
    for metric in seen.metrics.values() {
        check_role(metric);

        // A metric belongs to a GPU exactly if it is named after one that was announced.
        let name = &metric.name;
        let gpu = seen
            .gpus
            .iter()
            .find(|gpu| name.starts_with(&format!("gpu{}.", gpu.id)));
        assert_eq!(metric.info().device, gpu.map(|gpu| gpu.id), "{name}");
    }
}

fn check_role(metric: &Metric<String>) {
    let name = &metric.name;
    let Some(expected) = METRICS
        .iter()
        .find(|row| WildMatch::new(row.pattern).matches(name))
    else {
        panic!("{name} has no row in METRICS");
    };
    assert_eq!(metric.info().role, expected.role, "{name}");
    assert_eq!(metric.unit, expected.unit, "{name}");

    let is_per_pid = matches!(expected.role, Role::GpuProcessLoad | Role::GpuProcessMemory);
    assert_eq!(metric.scope == Scope::PER_PID, is_per_pid, "{name}");
}
