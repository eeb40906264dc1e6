//! Exact mode. The stand-in counts 1,000 for each letter of a kernel's name.

use harness::{Finished, Machine, assert_has, assert_has_all};
use recordings::Decoded;
use serde_json::{Value, json};
use wire::codes::Overhead;
use wire::{Event, Kind};

use crate::{counter, machine, named, nsight_compute, total_ns};

/// Records the stand-in program on a new machine, and returns the kernels' rows.
fn record(options: &str, steps: &str) -> Vec<Value> {
    record_on(&machine(), options, steps)
}

/// Records the stand-in program, and returns the kernels' rows. With the whole budget, every launch
/// that is wanted gets measured however slow the machine is.
fn record_on(machine: &Machine, options: &str, steps: &str) -> Vec<Value> {
    let arguments = format!("--counter-budget 100 {options} -- stand-in-program {steps}");
    Finished::successfully(&mut machine.sampler(&arguments));
    machine.rows("kernels trace.bin")
}

/// The sorted correlation ids of the wanted events of a kind.
fn correlations(trace: &Decoded, kind: Kind, is_wanted: impl Fn(&Event) -> bool) -> Vec<u32> {
    let events = trace
        .of_kind(kind)
        .into_iter()
        .map(|resolved| resolved.event);
    let mut ids: Vec<u32> = events
        .filter(is_wanted)
        .map(|event| event.correlation)
        .collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn with_raw_name<'a>(kernels: &'a [Value], raw_name: &str) -> &'a Value {
    kernels
        .iter()
        .find(|row| row["raw_name"] == raw_name)
        .expect(raw_name)
}

#[test]
fn passes_are_spread_over_launches_and_each_stall_is_marked() {
    let machine = machine();
    let kernels = record_on(
        &machine,
        "--counters default",
        "kernel=often launch=40 kernel=once launch=1",
    );
    let often = named(&kernels, "often");
    let once = named(&kernels, "once");
    let expected = json!({"name": "dram__bytes_read.sum", "value": 5000.0, "unit": "B", "method": "exact", "error": null});
    assert_eq!(*counter(often, "dram__bytes_read.sum"), expected);
    assert_eq!(counter(often, "l2.hit_rate")["value"], 75.0);
    assert_eq!(often["unmeasured"], Value::Null);
    assert_eq!(
        often["verdict"],
        "memory-bound, near the limit: DRAM at 85% of the peak"
    );
    let read = counter(once, "dram__bytes_read.sum");
    assert_eq!(read["value"], 4000.0);
    assert_eq!(read["method"], "cold");
    assert_eq!(once["measured_launches"], 1);
    assert_has(&once["unmeasured"].to_string(), "too few times");

    let trace = machine.trace();
    let measured = correlations(&trace, Kind::Kernel, |kernel| {
        kernel.value == Event::MEASURED
    });
    assert_eq!(measured.len(), 4, "two cold passes and two warm ones");
    assert_eq!(trace.count(Kind::Kernel), 41);
    let mut stalled = correlations(&trace, Kind::Overhead, |stall| {
        stall.op == Overhead::COUNTERS.0
    });
    assert_eq!(stalled.len(), 5, "the passes, and the start of sampling");
    stalled.retain(|correlation| measured.contains(correlation));
    assert_eq!(stalled, measured);
    let table = machine.gptui_output("kernels trace.bin");
    assert_has_all(&table, &["85%*", "from 3 measured", "(cold)"]);
    assert!(
        !table.contains("dram__bytes_read"),
        "the column DRAM has it"
    );
}

#[test]
fn the_profiler_sleeps_while_new_kernels_keep_coming() {
    let new: String = (0..30)
        .map(|number| format!("kernel=k{number} launch=1 "))
        .collect();
    let steps = format!(
        "{new}say-profiler launch=5 say-profiler launch=10 say-profiler kernel=late launch=1 \
            say-profiler"
    );
    let machine = machine();
    let mut sampler = machine.sampler(&format!(
        "--counter-budget 100 --counters default -- stand-in-program {steps}"
    ));
    assert_eq!(
        Finished::successfully(&mut sampler).stdout,
        "asleep\nasleep\nawake\nasleep\n"
    );
    let kernels = machine.rows("kernels trace.bin");
    assert_eq!(kernels.len(), 31);
    assert!(kernels.iter().all(|row| row["counters"] != json!([])));
}

#[test]
fn a_metric_of_two_passes_takes_two_launches() {
    let kernels = record(
        "--counters lts__t_sector_hit_rate.pct",
        "kernel=often launch=9 kernel=once launch=1",
    );
    assert_eq!(
        counter(named(&kernels, "often"), "lts__t_sector_hit_rate.pct")["value"],
        10.0
    );
    assert_eq!(named(&kernels, "once")["counters"], json!([]));
}

#[test]
fn a_value_with_one_cold_pass_is_cold() {
    let steps = "kernel=a launch=1 kernel=k launch=1 kernel=a launch=1 kernel=k launch=1";
    let kernels = record("--counters lts__t_sector_hit_rate.pct", steps);
    assert_eq!(
        counter(named(&kernels, "k"), "lts__t_sector_hit_rate.pct")["method"],
        "cold"
    );
}

#[test]
fn the_range_profiler_alone_gives_the_same_values() {
    let options = "--counters default,lts__t_sector_hit_rate.pct";
    let steps = "kernel=often launch=40";
    let machine = machine();
    let preferred = record_on(&machine, options, steps);
    let mut sampler = machine.sampler(&format!(
        "--counter-budget 100 {options} -- stand-in-program {steps}"
    ));
    Finished::successfully(sampler.env("STAND_IN_ONLY_RANGE_PROFILER", "1"));
    let alone = machine.rows("kernels trace.bin");
    assert_eq!(alone[0]["counters"], preferred[0]["counters"]);
    assert_eq!(alone[0]["unmeasured"], Value::Null);
}

#[test]
fn a_measured_launch_counts_in_the_total_but_not_in_the_statistics() {
    let kernels = record(
        "--counters memory",
        "kernel=k run=300000 launch=9 kernel=alone run=1000",
    );
    let k = named(&kernels, "k");
    let alone = named(&kernels, "alone");
    assert_eq!(k["count"], 10);
    assert_eq!(k["total_ns"], 300_000_180);
    assert_eq!(k["max_ns"], 20);
    assert_eq!(alone["median_ns"], 1_000_000);
}

#[test]
fn what_is_never_measured_says_why() {
    let capture = "call=cuStreamBeginCapture_v2 kernel=_Z4nodev launch=3 call=cuStreamEndCapture";
    let steps = format!(
        "kernel=other launch=3 {capture} kernel=ncclDevKernel launch=3 kernel=_Z5afterIiEvv \
            launch=3"
    );
    let kernels = record(
        "--counters default --counter-kernels node|nccl|after<int>",
        &steps,
    );
    for (name, reason) in [
        ("other", "--counter-kernels"),
        ("_Z4nodev", "captured"),
        ("ncclDevKernel", "other GPUs"),
    ] {
        assert_has(
            &with_raw_name(&kernels, name)["unmeasured"].to_string(),
            reason,
        );
        assert_eq!(with_raw_name(&kernels, name)["counters"], json!([]));
    }
    assert_eq!(
        counter(
            with_raw_name(&kernels, "_Z5afterIiEvv"),
            "dram__bytes_read.sum"
        )["value"],
        13_000.0
    );
}

/// Without taking tracing's own instructions out, a third of the time would be off by more.
#[test]
fn real_instruction_counts_are_within_one_percent_of_nsight_compute() {
    let trace = harness::root().join("tests/recordings/data/train-exact.bin");
    let kernels = Machine::default().rows(&format!("kernels {}", trace.display()));
    let truths = nsight_compute("sm__inst_executed.sum");
    let mut close_ns = 0.0;
    for row in &kernels {
        let ours = counter(row, "sm__inst_executed.sum")["value"]
            .as_f64()
            .unwrap();
        if let Some(truth) = truths.get(row["raw_name"].as_str().unwrap())
            && (ours / truth - 1.0).abs() < 0.01
        {
            close_ns += total_ns(row);
        }
    }
    let share = close_ns / kernels.iter().map(total_ns).sum::<f64>();
    println!("instructions within 1% for {share:.3} of the time");
    assert!(share >= 0.9, "{share}");
}

#[test]
fn values_reach_a_cut_a_link_and_diff() {
    let machine = machine();
    let kernels = record_on(
        &machine,
        "--counters default",
        "kernel=k launch=9 sleep=20 launch=9",
    );
    let last_ns = machine
        .rows("events trace.bin")
        .iter()
        .rfind(|row| row["kind"] == "kernel")
        .unwrap()["start_ns"]
        .clone();
    machine.gptui_output(&format!("save trace.bin cut.bin --from {last_ns}ns"));
    assert_eq!(
        machine.rows("kernels cut.bin")[0]["counters"],
        kernels[0]["counters"]
    );

    let piped = "sampler --counters l2 --counter-budget 100 --out - -- stand-in-program kernel=k \
        launch=9 | cat > piped.bin";
    Finished::successfully(&mut machine.shell(piped));
    let change = counter(
        &machine.rows("diff trace.bin piped.bin")[0],
        "lts__t_sectors.sum",
    )
    .clone();
    assert_eq!(change["a"], 1000.0);
    assert_eq!(change["b"], 1000.0);
    assert_eq!(change["change_percent"], 0.0);
}

#[test]
fn a_small_grid_is_found_without_counters() {
    let machine = Machine::default();
    machine.record("run=20000 run=20000 run=20000");
    let kernel = &machine.rows("kernels trace.bin")[0];
    assert_eq!(kernel["theoretical_occupancy_percent"], 50.0);
    assert_eq!(kernel["occupancy_limit"], "block size");
    assert_has_all(
        &machine.gptui_output("summary trace.bin --format json"),
        &["small_grid", "4 blocks for 132 SMs"],
    );
}

#[test]
fn values_cross_a_link_that_reduces_detail_and_cuts_names() {
    let machine = machine();
    let name = "k".repeat(3000);
    let sampler = "sampler --counters memory --counter-budget 100 --budget 2000 --out -";
    let piped = format!(
        "{sampler} -- stand-in-program kernel={name} launch=20000 sleep=3000 | cat > trace.bin"
    );
    Finished::successfully(&mut machine.shell(&piped));
    let kernel = &machine.rows("kernels trace.bin")[0];
    assert_has(kernel["raw_name"].as_str().unwrap(), "(cut, ");
    assert_eq!(counter(kernel, "dram__bytes_read.sum")["value"], 3e6);
}
