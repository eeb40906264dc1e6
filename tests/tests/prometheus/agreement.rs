//! The last page of a recording has the figures that the viewer gives for its trace.

use harness::{Finished, Machine, wait_until};
use serde_json::Value;
use wire::Kind;

use crate::{Metrics, passes_promtool};

/// Records the stand-in program taking `steps`, and returns the last metrics.
fn record(machine: &Machine, steps: &str) -> Metrics {
    let arguments = format!("--prometheus gptui.prom -- stand-in-program {steps}");
    Finished::successfully(&mut machine.sampler(&arguments));
    Metrics::parse(&machine.read_text("gptui.prom"))
}

/// Compares each GPU's time, the top kernels and the lost events, and returns the summary.
#[track_caller]
fn assert_agreement(machine: &Machine, metrics: &Metrics) -> Value {
    let summary = machine.summary();
    assert_eq!(summary["lost_events"], metrics.get("lost_events") as u64);
    let mut kernels = 0;
    for device in summary["devices"].as_array().unwrap() {
        let gpu = format!("gpu=\"{}\"", device["device"]);
        let ns = |family: &str| metrics.ns(&format!("gpu_{family}_seconds_total{{{gpu}}}"));
        assert_eq!(device["busy_ns"], ns("busy"), "{device}");
        assert_eq!(device["communication_ns"], ns("communication"), "{device}");
        for cause in ["host", "launch", "profiler"] {
            let idle_ns = metrics.ns(&format!("gpu_idle_seconds_total{{{gpu},cause=\"{cause}\""));
            assert_eq!(
                device[format!("{cause}_ns")],
                idle_ns,
                "{cause} of {device}"
            );
        }
        let between_turns_ns = device["between_turns_ns"].as_u64().unwrap();
        assert_eq!(
            device["unknown_ns"],
            ns("unknown") + between_turns_ns,
            "{device}"
        );
        kernels += metrics.get(&format!("gpu_kernels_total{{{gpu}}}")) as u64;
    }
    assert_eq!(summary["kernels"], kernels);

    for row in machine.rows("kernels trace.bin").iter().take(15) {
        let id = wire::counters::name_hash(row["raw_name"].as_str().unwrap());
        let end = format!("id=\"{id:08x}\"}}");
        let series = metrics
            .0
            .iter()
            .filter(|(series, _)| series.ends_with(&end));
        let values: Vec<f64> = series.map(|(_, value)| *value).collect();
        let seconds = row["total_ns"].as_f64().unwrap() / 1e9;
        assert_eq!(values, [row["count"].as_f64().unwrap(), seconds], "{row}");
    }
    summary
}

#[track_caller]
fn assert_same_steps(summary: &Value, metrics: &Metrics) {
    let steps = &summary["frames"];
    let count = metrics.get("step_duration_seconds_count") as u64;
    assert_eq!(steps["count"], count, "{steps}");
    if let Some(kinds) = steps["kinds"].as_array() {
        let main = kinds.iter().find(|kind| kind["kind"] == "main").unwrap();
        assert_eq!(main["total_ns"], metrics.ns("step_duration_seconds_sum"));
    }
}

#[test]
fn real_runs_have_the_times_kernels_and_steps_of_their_reports() {
    for name in ["resnet", "decode", "train"] {
        let machine = Machine::default();
        let metrics = record(&machine, &format!("replay={name}"));
        let summary = assert_agreement(&machine, &metrics);
        assert!(summary["frames"]["count"].as_u64() > Some(10), "{name}");
        assert_same_steps(&summary, &metrics);
    }
}

#[test]
fn ranges_that_mark_the_steps_are_the_steps_and_their_text_is_not_shown() {
    let machine = Machine::default();
    let mut steps = String::new();
    for number in 0..30 {
        steps +=
            &format!("push=/data/secret/frame{number} kernel=a launch=2 kernel=b run=900 pop ");
        steps += "sleep=3 ";
    }
    let metrics = record(&machine, &steps);
    let summary = assert_agreement(&machine, &metrics);
    assert_same_steps(&summary, &metrics);

    let ranges = machine.rows("ranges trace.bin");
    assert_eq!(ranges[0]["name"], summary["frames"]["range"]);
    assert_eq!(
        ranges[0]["total_ns"],
        metrics.ns("step_duration_seconds_sum")
    );
    assert!(!machine.read_text("gptui.prom").contains("secret"));
}

#[test]
fn every_cause_and_loss_is_counted_as_in_the_summary() {
    let machine = Machine::default();
    let steps = "launch=2 sleep=20 launch=1 stall=20 launch=1 queued=20 sleep=30 host-function=20 \
        sleep=30 flush dropped=7 sleep=20 launch=1 flush kernel=ncclDevKernel_AllReduce run=3000 \
        device=1 kernel=other launch=2 sleep=10 launch=1";
    let metrics = record(&machine, steps);
    let summary = assert_agreement(&machine, &metrics);
    assert_eq!(summary["devices"].as_array().unwrap().len(), 2);
    assert_eq!(summary["lost_events"], 7);
    for field in ["profiler_ns", "unknown_ns", "communication_ns"] {
        assert!(summary["devices"][0][field].as_u64() > Some(0), "{summary}");
    }
}

#[test]
fn in_turns_the_time_between_them_is_in_no_counter() {
    let machine = Machine::default();
    let steps = "stand-in-program kernel=work launch-until=end";
    let options = "--prometheus gptui.prom --every 700ms --duration 300ms";
    let sampler = machine.start_sampler(&format!("{options} -- {steps}"));
    wait_until("kernels in several turns", || {
        let trace = machine.trace();
        let kernels = trace.of_kind(Kind::Kernel);
        let starts = kernels.iter().map(|kernel| kernel.event.start);
        starts.clone().max() > starts.min().map(|first| first + 4_000_000_000)
    });
    machine.touch("end");
    sampler.succeed();

    let page = machine.read_text("gptui.prom");
    let summary = assert_agreement(&machine, &Metrics::parse(&page));
    assert!(summary["devices"][0]["between_turns_ns"].as_u64() > Some(1_000_000_000));
    passes_promtool(&machine, &page);
}
