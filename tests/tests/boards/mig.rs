//! A card that MIG has split: kernels and sensors must meet on the same GPU.

use std::collections::BTreeMap;

use harness::{Finished, Machine, Running, assert_has_all, wait_for};
use recordings::{Decoded, records_of};
use wire::Kind;

/// Records a shell script on a card with these instances, until every instance has a clock.
fn record(machine: &Machine, instances: &str, script: &str) -> Decoded {
    let mut sampler = machine.sampler("--quiet -- sh -c");
    sampler
        .arg(format!("{script}; stand-in-program wait=done"))
        .env("STAND_IN_NVML_MIG", instances);
    let sampler = Running::start(&mut sampler);
    for id in 0..instances.split(',').count() {
        machine.wait_for_samples(&[&format!("gpu{id}.clock")]);
    }
    machine.touch("done");
    sampler.succeed();
    machine.trace()
}

#[derive(Debug, PartialEq)]
struct Gpu {
    name: String,
    kernels: usize,
}

/// The trace's GPUs, in the order of their ids.
fn gpus(trace: &Decoded) -> Vec<Gpu> {
    let mut gpus = BTreeMap::new();
    for device in records_of!(trace, Device) {
        let kernels = trace
            .of_kind(Kind::Kernel)
            .iter()
            .filter(|kernel| kernel.event.device == device.id)
            .count();
        gpus.insert(
            device.id,
            Gpu {
                name: device.name,
                kernels,
            },
        );
    }
    gpus.into_values().collect()
}

fn instance_with(kernels: usize) -> Gpu {
    Gpu {
        name: "Stand-in GPU MIG 1g.10gb".into(),
        kernels,
    }
}

#[test]
fn two_instances_keep_their_kernels_apart_and_do_not_pass_for_two_cards() {
    let machine = Machine::default();
    let script = "STAND_IN_DEVICES=102 stand-in-program launch=7; STAND_IN_DEVICES=100 \
        stand-in-program launch=3";
    let trace = record(&machine, "0,2", script);
    assert_eq!(gpus(&trace), [instance_with(3), instance_with(7)]);
    let summary = machine.gptui_output("summary trace.bin");
    let summary = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has_all(
        &summary,
        &[
            "GPUs 0, 1 are MIG instances of one Stand-in GPU",
            "gpu1.clock 1980 MHz",
        ],
    );
}

#[test]
fn prometheus_has_the_cards_power_once_and_its_clock_for_each_instance() {
    let machine = Machine::default();
    let mut sampler = machine.sampler("--prometheus gptui.prom -- stand-in-program wait=done");
    let sampler = Running::start(sampler.env("STAND_IN_NVML_MIG", "0,2"));
    machine.wait_for_samples(&["gpu1.power"]);
    machine.wait_for_file("gptui.prom");
    let page = wait_for("the readings", || {
        let page = machine.read_text("gptui.prom");
        let has_both = page.matches("gptui_gpu_clock_hertz{").count() == 2;
        (has_both && page.contains("gptui_gpu_power_watts{")).then_some(page)
    });
    machine.touch("done");
    sampler.succeed();
    assert_eq!(page.matches("gptui_gpu_power_watts{").count(), 1, "{page}");
}

/// CUPTI before 11.6 knows only the card's UUID.
#[test]
fn the_cards_uuid_means_its_only_instance_but_none_of_several() {
    let script = "STAND_IN_DEVICES=0 stand-in-program launch=3";
    assert_eq!(
        gpus(&record(&Machine::default(), "4", script)),
        [instance_with(3)]
    );
    let kernels: Vec<_> = gpus(&record(&Machine::default(), "0,1", script))
        .iter()
        .map(|gpu| gpu.kernels)
        .collect();
    assert_eq!(kernels, [0, 0, 3]);
}

#[test]
fn the_doctor_takes_mig_for_no_problem() {
    let machine = Machine::default();
    let said = Finished::of(
        machine
            .sampler("doctor")
            .env("STAND_IN_NVML_MIG", "0")
            .env("STAND_IN_DEVICES", "100"),
    );
    assert_has_all(
        &said.stdout,
        &["ok   sensors     GPU 0 is a MIG instance", "Ready"],
    );
}
