//! Exact mode. The stand-in counts 1,000 for each letter of a kernel's name.

use harness::Machine;
use recordings::Decoded;
use serde_json::{Value, json};
use wire::codes::Overhead;
use wire::{Event, Kind};

use crate::{assert_has, counter, gptui, machine, named, rows, succeed};

/// With the whole budget, every launch that is wanted gets measured however slow the machine is.
fn record(options: &str, steps: &str) -> (Machine, Vec<Value>) {
    let machine = machine();
    succeed(&mut machine.sampler(&format!("--counter-budget 100 {options} -- stand-in-program {steps}")));
    let kernels = rows(&machine, "kernels trace.bin");
    (machine, kernels)
}

#[test]
fn passes_are_spread_over_launches_and_each_stall_is_marked() {
    let (machine, kernels) = record("--counters default", "kernel=often launch=40 kernel=once launch=1");
    let (often, once) = (named(&kernels, "often"), named(&kernels, "once"));
    let expected =
        json!({"name": "dram__bytes_read.sum", "value": 5000.0, "unit": "B", "method": "exact", "error": null});
    assert_eq!(*counter(often, "dram__bytes_read.sum"), expected);
    assert_eq!((&counter(often, "l2.hit_rate")["value"], &often["unmeasured"]), (&json!(75.0), &Value::Null));
    assert_eq!(often["verdict"], "memory-bound, near the limit: DRAM at 85% of the peak");
    let read = counter(once, "dram__bytes_read.sum");
    assert_eq!(
        (&read["value"], &read["method"], &once["measured_launches"]),
        (&json!(4000.0), &json!("cold"), &json!(1))
    );
    assert_has(&once["unmeasured"].to_string(), &["too few times"]);

    let trace = Decoded::read(machine.path("trace.bin"));
    let correlations = |kind, wanted: fn(&Event) -> bool| -> Vec<u32> {
        let mut found: Vec<_> =
            trace.of_kind(kind).iter().filter(|it| wanted(&it.event)).map(|it| it.event.correlation).collect();
        found.sort_unstable();
        found
    };
    let measured = correlations(Kind::Kernel, |kernel| kernel.value == Event::MEASURED);
    assert_eq!((measured.len(), trace.of_kind(Kind::Kernel).len()), (4, 41), "two cold passes and two warm ones");
    assert_eq!(correlations(Kind::Overhead, |stall| stall.op == Overhead::COUNTERS.0), measured);
    assert_has(&gptui(&machine, "kernels trace.bin"), &["85%*", "from 3 measured", "dram__bytes_read", "(cold)"]);
}

#[test]
fn the_profiler_sleeps_while_new_kernels_keep_coming() {
    let new: String = (0..30).map(|number| format!("kernel=k{number} launch=1 ")).collect();
    let steps =
        format!("{new}say-profiler launch=5 say-profiler launch=10 say-profiler kernel=late launch=1 say-profiler");
    let machine = machine();
    let mut sampler = machine.sampler(&format!("--counter-budget 100 --counters default -- stand-in-program {steps}"));
    assert_eq!(succeed(&mut sampler).stdout, "asleep\nasleep\nawake\nasleep\n");
    assert!(rows(&machine, "kernels trace.bin").iter().all(|row| row["counters"] != json!([])));
}

#[test]
fn a_metric_of_two_passes_takes_two_launches() {
    let (_, kernels) = record("--counters lts__t_sector_hit_rate.pct", "kernel=often launch=9 kernel=once launch=1");
    assert_eq!(counter(named(&kernels, "often"), "lts__t_sector_hit_rate.pct")["value"], 10.0);
    assert_eq!(named(&kernels, "once")["counters"], json!([]));
}

#[test]
fn a_value_with_one_cold_pass_is_cold() {
    let steps = "kernel=a launch=1 kernel=k launch=1 kernel=a launch=1 kernel=k launch=1";
    let (_, kernels) = record("--counters lts__t_sector_hit_rate.pct", steps);
    assert_eq!(counter(named(&kernels, "k"), "lts__t_sector_hit_rate.pct")["method"], "cold");
}

#[test]
fn the_range_profiler_alone_gives_the_same_values() {
    let (options, steps) = ("--counters default,lts__t_sector_hit_rate.pct", "kernel=often launch=40");
    let (machine, preferred) = record(options, steps);
    let mut sampler = machine.sampler(&format!("--counter-budget 100 {options} -- stand-in-program {steps}"));
    succeed(sampler.env("STAND_IN_ONLY_RANGE_PROFILER", "1"));
    let alone = rows(&machine, "kernels trace.bin");
    assert_eq!((&alone[0]["counters"], &alone[0]["unmeasured"]), (&preferred[0]["counters"], &Value::Null));
}

#[test]
fn a_measured_launch_counts_in_the_total_but_not_in_the_statistics() {
    let (_, kernels) = record("--counters memory", "kernel=k run=300000 launch=9 kernel=alone run=1000");
    let (k, alone) = (named(&kernels, "k"), named(&kernels, "alone"));
    assert_eq!((&k["count"], &k["total_ns"], &k["max_ns"]), (&json!(10), &json!(300_000_180), &json!(20)));
    assert_eq!(alone["median_ns"], 1_000_000);
}

#[test]
fn what_is_never_measured_says_why() {
    let capture = "call=cuStreamBeginCapture_v2 kernel=_Z4nodev launch=3 call=cuStreamEndCapture";
    let steps = format!("kernel=other launch=3 {capture} kernel=ncclDevKernel launch=3 kernel=_Z5afterIiEvv launch=3");
    let (_, kernels) = record("--counters default --counter-kernels node|nccl|after<int>", &steps);
    let row = |raw_name: &str| kernels.iter().find(|row| row["raw_name"] == raw_name).unwrap();
    for (name, reason) in [("other", "--counter-kernels"), ("_Z4nodev", "captured"), ("ncclDevKernel", "other GPUs")] {
        assert_has(&row(name)["unmeasured"].to_string(), &[reason]);
        assert_eq!(row(name)["counters"], json!([]));
    }
    assert_eq!(counter(row("_Z5afterIiEvv"), "dram__bytes_read.sum")["value"], 13_000.0);
}

/// Without taking tracing's own instructions out, a third of the time would be off by more.
#[test]
fn real_instruction_counts_are_within_one_percent_of_nsight_compute() {
    let trace = harness::root().join("tests/recordings/data/train-exact.bin");
    let kernels = rows(&Machine::default(), &format!("kernels {}", trace.display()));
    let truths = crate::nsight_compute("sm__inst_executed.sum");
    let is_close = |row: &&Value| {
        let ours = counter(row, "sm__inst_executed.sum")["value"].as_f64().unwrap();
        truths.get(row["raw_name"].as_str().unwrap()).is_some_and(|truth| (ours / truth - 1.0).abs() < 0.01)
    };
    let total_ns = |row: &Value| row["total_ns"].as_f64().unwrap();
    let share = kernels.iter().filter(is_close).map(total_ns).sum::<f64>() / kernels.iter().map(total_ns).sum::<f64>();
    println!("instructions within 1% for {share:.3} of the time");
    assert!(share >= 0.9, "{share}");
}

#[test]
fn values_reach_a_cut_a_link_and_diff() {
    let (machine, kernels) = record("--counters default", "kernel=k launch=9 sleep=20 launch=9");
    let last_ns =
        rows(&machine, "events trace.bin").iter().rfind(|row| row["kind"] == "kernel").unwrap()["start_ns"].clone();
    gptui(&machine, &format!("save trace.bin cut.bin --from {last_ns}ns"));
    assert_eq!(rows(&machine, "kernels cut.bin")[0]["counters"], kernels[0]["counters"]);

    let piped =
        "sampler --counters l2 --counter-budget 100 --out - -- stand-in-program kernel=k launch=9 | cat > piped.bin";
    succeed(machine.command("sh").args(["-c", piped]));
    let change = counter(&rows(&machine, "diff trace.bin piped.bin")[0], "lts__t_sectors.sum").clone();
    assert_eq!((&change["a"], &change["b"], &change["change_percent"]), (&json!(1000.0), &json!(1000.0), &json!(0.0)));
}

#[test]
fn a_small_grid_is_found_without_counters() {
    let machine = Machine::default();
    machine.record("run=20000 run=20000 run=20000");
    let kernel = &rows(&machine, "kernels trace.bin")[0];
    assert_eq!(
        (&kernel["theoretical_occupancy_percent"], &kernel["occupancy_limit"]),
        (&json!(50.0), &json!("block size"))
    );
    assert_has(&gptui(&machine, "summary trace.bin --format json"), &["small_grid", "4 blocks for 132 SMs"]);
}

#[test]
fn values_cross_a_link_that_reduces_detail_and_cuts_names() {
    let (machine, name) = (machine(), "k".repeat(3000));
    let sampler = "sampler --counters memory --counter-budget 100 --budget 2000 --out -";
    let piped = format!("{sampler} -- stand-in-program kernel={name} launch=20000 sleep=3000 | cat > trace.bin");
    succeed(machine.command("sh").args(["-c", &piped]));
    let kernel = &rows(&machine, "kernels trace.bin")[0];
    assert_has(kernel["raw_name"].as_str().unwrap(), &["(cut, "]);
    assert_eq!(counter(kernel, "dram__bytes_read.sum")["value"], 3e6);
}
