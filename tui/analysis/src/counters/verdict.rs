//! Says what bounds a kernel.

use super::derive::{Derived, UnitLoad};
use super::faults::Fault;
use super::occupancy::Occupancy;
use super::reading::Method;

/// Below this share of the peak, a unit is not what the kernel waits for.
const BOUND_PERCENT: f64 = 60.0;

/// From this share of the peak, little is left to gain from a unit.
const NEAR_LIMIT_PERCENT: f64 = 80.0;

/// Says in one line what bounds a kernel, whose worst `fault` is given if it has any. Estimates give
/// a verdict only if their error bars leave no doubt about which side is busier.
pub fn judge(
    derived: &Derived,
    occupancy: Option<Occupancy>,
    fault: Option<&Fault>,
) -> Option<String> {
    let (Some(sm), Some(memory)) = (&derived.sm, &derived.memory) else {
        return fault.map(|fault| format!("held up by {}", fault.name));
    };
    if sm.reading.value >= memory.reading.value {
        judge_sides("compute", sm, memory, occupancy, fault)
    } else {
        judge_sides("memory", memory, sm, occupancy, fault)
    }
}

/// Judges a kernel whose busier `side` has the load `top`.
fn judge_sides(
    side: &str,
    top: &UnitLoad,
    other: &UnitLoad,
    occupancy: Option<Occupancy>,
    fault: Option<&Fault>,
) -> Option<String> {
    let is_reliable = top.reading.is_reliable();
    let top_is_low = top.reading.upper_bound() < BOUND_PERCENT
        || (is_reliable && top.reading.value < BOUND_PERCENT);
    let verdict = if top_is_low && other.reading.upper_bound() < BOUND_PERCENT {
        let cause = match (occupancy.and_then(|occupancy| occupancy.shortfall()), fault) {
            (Some(shortfall), _) => format!("too small ({shortfall})"),
            (None, Some(fault)) => format!("held up by {}", fault.name),
            (None, None) => "latency-bound".to_owned(),
        };
        let busiest = if is_reliable {
            format!("; {} is the busiest", describe(top))
        } else {
            String::new()
        };
        format!("{cause}: no unit is near its limit{busiest}")
    } else if !is_reliable {
        return None;
    } else if let Some(fault) = fault {
        // A unit that is busy with waste is not near any limit that counts.
        format!(
            "{side}-bound by {}: {} of the peak",
            fault.name,
            describe(top)
        )
    } else if other.reading.value >= BOUND_PERCENT && other.reading.is_reliable() {
        format!(
            "compute- and memory-bound: {} and {} of the peak",
            describe(top),
            describe(other)
        )
    } else if other.reading.upper_bound() <= top.reading.value {
        let nearness = if top.reading.value >= NEAR_LIMIT_PERCENT {
            ", near the limit"
        } else {
            ""
        };
        format!("{side}-bound{nearness}: {} of the peak", describe(top))
    } else {
        return None;
    };
    Some(if top.reading.method == Method::Cold {
        verdict + " (cold)"
    } else {
        verdict
    })
}

fn describe(load: &UnitLoad) -> String {
    format!("{} at {}", load.unit, load.reading.brief())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counters::derive::Speed;
    use crate::counters::reading::{OF_PEAK, Reading};

    fn reading(name: &str, value: f64, error: Option<f64>) -> Reading {
        let method = if error.is_some() {
            Method::Sampled
        } else {
            Method::Exact
        };
        Reading {
            name: name.replace('%', OF_PEAK),
            value,
            unit: "%".into(),
            method,
            error,
            coverage: 1.0,
        }
    }

    fn verdict(sm: f64, dram: f64, error: Option<f64>) -> Option<String> {
        judge(
            &Derived::new(
                &[
                    reading("sm__issue_active%", sm, error),
                    reading("dram__throughput%", dram, error),
                ],
                None,
            ),
            None,
            None,
        )
    }

    #[test]
    fn the_busier_side_bounds_a_kernel() {
        assert_eq!(
            verdict(10.0, 91.0, None).unwrap(),
            "memory-bound, near the limit: DRAM at 91% of the peak"
        );
        assert_eq!(
            verdict(70.0, 5.0, None).unwrap(),
            "compute-bound: instruction issue at 70% of the peak"
        );
        assert!(
            verdict(70.0, 65.0, None)
                .unwrap()
                .starts_with("compute- and memory-bound")
        );
        assert!(
            verdict(20.0, 30.0, None)
                .unwrap()
                .starts_with("latency-bound")
        );
    }

    #[test]
    fn estimates_that_could_go_either_way_give_no_verdict() {
        assert_eq!(verdict(62.0, 55.0, Some(12.0)), None);
        assert_eq!(
            verdict(10.0, 91.0, Some(5.0)).unwrap(),
            "memory-bound, near the limit: DRAM at ~91% of the peak"
        );
    }

    #[test]
    fn a_jetson_is_judged_by_its_traffic_to_system_memory() {
        // 2.9 million sectors in a millisecond are 92.8 GB/s.
        let readings = [
            reading("sm__issue_active%", 9.0, None),
            reading("lts__t_sectors_aperture_sysmem.sum", 2.9e6, None),
        ];
        let speed = Speed {
            mean_launch_ns: 1e6,
            peak_bytes_per_second: 102.4e9,
        };
        let verdict = judge(&Derived::new(&readings, Some(speed)), None, None);
        assert_eq!(
            verdict.unwrap(),
            "memory-bound, near the limit: system memory at 91% of the peak"
        );
    }
}
