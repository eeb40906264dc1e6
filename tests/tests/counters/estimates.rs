//! Sampled mode: rows from the stand-in, and estimates from real recordings.

use harness::{Machine, assert_has, assert_has_all};
use serde_json::Value;
use wire::Kind;

use crate::{counter, machine, named, nsight_compute, total_ns};

/// The kernels' rows for a real recording whose samples are `shift_ns` late.
fn estimate(recording: &str, shift_ns: i64) -> Vec<Value> {
    let machine = Machine::default();
    machine.write(
        "trace.bin",
        recordings::with_counter_samples(recording, shift_ns),
    );
    machine.rows("kernels trace.bin")
}

#[test]
fn samples_become_rows_without_a_traced_program() {
    let machine = machine();
    let sampler = machine.start_sampler(
        "--counters default --counter-mode sampled -- stand-in-program wait=sampled",
    );
    machine.wait_for_events(Kind::CounterSample, 1000);
    machine.touch("sampled");
    sampler.succeed();
    let samples = machine.rows("metrics trace.bin");
    assert_eq!(named(&samples, "gpu0.dram_active")["value"], 85);
    assert_has_all(
        &machine.gptui_output("show trace.bin"),
        &["sm_active", "dram_active"],
    );
}

#[test]
fn known_reads_are_found_even_if_the_clocks_disagree() {
    for shift_ns in [0, 20_000] {
        let kernels = estimate("traffic", shift_ns);
        for (mib, max_deviation) in [(1024, 0.005), (128, 0.02)] {
            let read = counter(
                named(&kernels, &format!("read_mib<{mib}>")),
                "dram__bytes_read.sum",
            );
            let value = read["value"].as_f64().unwrap();
            let truth = f64::from(mib << 20);
            let deviation = value / truth - 1.0;
            println!(
                "{mib} MiB, clocks {shift_ns} ns apart: {:+.2}%",
                100.0 * deviation
            );
            assert!(deviation.abs() < max_deviation, "{read}");
            assert!(
                (value - truth).abs() < read["error"].as_f64().unwrap(),
                "{read}"
            );
            assert_eq!(read["method"], "sampled");
        }
        assert_has(
            &named(&kernels, "tiny")["unmeasured"].to_string(),
            "cannot tell it from its neighbours",
        );
    }
}

/// How well one counter's estimates agree with Nsight Compute. Each figure is a share.
#[derive(Debug, Default)]
struct Agreement {
    /// The kernel time for which a value is shown.
    shown: f64,
    /// The kernel time whose value is within 10% of the true one.
    close: f64,
    /// The error bars that hold the true value.
    contained: f64,
}

impl Agreement {
    fn of(kernels: &[Value], name: &str) -> Self {
        let truths = nsight_compute(name);
        let all_ns: f64 = kernels.iter().map(total_ns).sum();
        let mut agreement = Agreement::default();
        let mut bars = 0.0;
        let mut bars_that_hold = 0.0;
        for row in kernels {
            let readings = row["counters"].as_array().unwrap();
            let Some(reading) = readings.iter().find(|reading| reading["name"] == name) else {
                continue;
            };
            let Some(truth) = truths.get(row["raw_name"].as_str().unwrap()) else {
                continue;
            };
            let value = reading["value"].as_f64().unwrap();
            let error = reading["error"].as_f64().unwrap();
            assert!(error <= 0.25 * value, "{reading}");

            agreement.shown += total_ns(row) / all_ns;
            if (value / truth - 1.0).abs() < 0.1 {
                agreement.close += total_ns(row) / all_ns;
            }
            bars += 1.0;
            if (value - truth).abs() <= error {
                bars_that_hold += 1.0;
            }
        }
        agreement.contained = bars_that_hold / bars;
        agreement
    }
}

/// The estimates come from a fixed recording, so they are held to the measured figures, less only
/// what rounding to a whole percent hides. `docs/measurements.md` publishes the main ones.
#[test]
fn estimates_for_training_agree_with_nsight_compute() {
    const ROUNDING: f64 = 0.005;
    let kernels = estimate("train", 0);
    for (name, published) in [
        (
            "sm__inst_executed.sum",
            Agreement {
                shown: 0.94,
                close: 0.94,
                contained: 1.0,
            },
        ),
        (
            "dram__bytes_read.sum",
            Agreement {
                shown: 0.86,
                close: 0.84,
                contained: 0.98,
            },
        ),
    ] {
        let measured = Agreement::of(&kernels, name);
        println!("{name}: {measured:.3?}");
        assert!(
            measured.shown >= published.shown - ROUNDING,
            "{name}: {measured:?}"
        );
        assert!(
            measured.close >= published.close - ROUNDING,
            "{name}: {measured:?}"
        );
        assert!(
            measured.contained >= published.contained - ROUNDING,
            "{name}: {measured:?}"
        );
    }
}
