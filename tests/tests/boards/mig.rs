//! A card that MIG has split: kernels and sensors must meet on the same GPU.

use std::collections::BTreeMap;

use harness::{Finished, Machine};
use recordings::{Decoded, records_of};
use wire::Kind;

use crate::support::assert_has;

/// Records a shell script on a card with these instances, until every instance has a clock.
fn record(machine: &Machine, instances: &str, script: &str) -> Decoded {
    let mut sampler = machine.sampler("--quiet -- sh -c");
    sampler.arg(format!("{script}; stand-in-program wait=done")).env("STAND_IN_NVML_MIG", instances);
    let mut sampler = sampler.spawn().unwrap();
    harness::wait_for("the clocks", || {
        let trace = Decoded::read(machine.path("trace.bin"));
        let has_clock = |id| trace.events.iter().any(|sample| sample.name == format!("gpu{id}.clock"));
        if (0..instances.split(',').count()).all(has_clock) { Some(()) } else { None }
    });
    machine.touch("done");
    assert!(sampler.wait().unwrap().success());
    Decoded::read(machine.path("trace.bin"))
}

/// The name and the number of kernels of each GPU.
fn gpus(trace: &Decoded) -> Vec<(String, usize)> {
    let mut gpus = BTreeMap::new();
    for device in records_of!(trace, Device) {
        let kernels = trace.of_kind(Kind::Kernel).iter().filter(|kernel| kernel.event.device == device.id).count();
        gpus.insert(device.id, (device.name.clone(), kernels));
    }
    gpus.into_values().collect()
}

const INSTANCE: &str = "Stand-in GPU MIG 1g.10gb";

#[test]
fn two_instances_keep_their_kernels_apart_and_do_not_pass_for_two_cards() {
    let machine = Machine::default();
    let script = "STAND_IN_DEVICES=102 stand-in-program launch=7; STAND_IN_DEVICES=100 stand-in-program launch=3";
    let trace = record(&machine, "0,2", script);
    assert_eq!(gpus(&trace), [(INSTANCE.to_owned(), 3), (INSTANCE.to_owned(), 7)]);
    let summary = Finished::of(machine.command("gptui").args(["summary", "trace.bin"])).stdout;
    let summary = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&summary, &["GPUs 0, 1 are MIG instances of one Stand-in GPU", "gpu1.clock 1980 MHz"]);
}

/// CUPTI before 11.6 knows only the card's UUID.
#[test]
fn the_cards_uuid_means_its_only_instance_but_none_of_several() {
    let script = "STAND_IN_DEVICES=0 stand-in-program launch=3";
    assert_eq!(gpus(&record(&Machine::default(), "4", script)), [(INSTANCE.to_owned(), 3)]);
    let kernels: Vec<_> = gpus(&record(&Machine::default(), "0,1", script)).iter().map(|gpu| gpu.1).collect();
    assert_eq!(kernels, [0, 0, 3]);
}

#[test]
fn the_doctor_takes_mig_for_no_problem() {
    let machine = Machine::default();
    let said = Finished::of(machine.sampler("doctor").env("STAND_IN_NVML_MIG", "0").env("STAND_IN_DEVICES", "100"));
    assert_has(&said.stdout, &["ok   sensors     GPU 0 is a MIG instance", "Ready"]);
}
