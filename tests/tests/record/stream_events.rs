//! The CUDA events that streams record and wait for.

use harness::{Finished, Machine};
use wire::{DeviceId, Kind};

#[test]
fn a_wait_between_streams_is_listed_with_its_event_and_the_times_of_its_call() {
    let machine = Machine::default();
    machine.record("context launch=1 join-streams=5 launch=1");
    let events = machine.rows("events trace.bin");
    let uses: Vec<_> = events
        .iter()
        .filter(|event| event["name"] == "event 5")
        .collect();
    let [record, wait] = uses[..] else {
        panic!("{events:#?}")
    };
    assert_eq!(record["kind"], "event record");
    assert_eq!(record["stream"], 7);
    assert_eq!(wait["kind"], "stream wait");
    assert_eq!(wait["stream"], 8);

    let call = events
        .iter()
        .find(|event| event["name"] == "cuStreamWaitEvent")
        .unwrap();
    for field in ["start_ns", "end_ns", "correlation"] {
        assert_eq!(wait[field], call[field], "{field}");
    }
    // Neither is GPU work, and the host's query is no wait of a stream.
    assert_eq!(machine.summary()["devices"][0]["busy_ns"], 40);
    assert_eq!(machine.trace().count(Kind::StreamWait), 1);
}

#[test]
fn a_wait_gets_the_device_of_its_context_even_if_that_is_reported_later() {
    let machine = Machine::default();
    let steps = "context join-streams=1 device=1 join-streams=2 context";
    let mut sampler = machine.sampler(&format!("-- stand-in-program {steps}"));
    Finished::successfully(sampler.env("STAND_IN_DEVICES", "0,1"));

    let trace = machine.trace();
    let waits = trace.of_kind(Kind::StreamWait);
    let places: Vec<_> = waits
        .iter()
        .map(|wait| (wait.event.value, wait.event.device))
        .collect();
    assert_eq!(places, [(1, DeviceId(0)), (2, DeviceId(1))]);
}

/// The stand-in aborts if it is asked for records that would change the program's timing.
#[test]
fn each_release_of_cupti_gives_what_it_can_without_harm() {
    for (release, records, waits) in [
        ("12.2", 0, 0),
        ("12", 1, 1),
        ("12.8", 0, 0),
        ("12.9", 0, 1),
        ("13", 1, 1),
    ] {
        let machine = Machine::with_cupti(release);
        machine.record("context join-streams=5");
        let trace = machine.trace();
        assert_eq!(trace.count(Kind::EventRecord), records, "{release}");
        assert_eq!(trace.count(Kind::StreamWait), waits, "{release}");
    }
}

#[test]
fn a_pytorch_program_has_them_only_on_request() {
    for (option, waits) in [("", 0), ("--stream-events", 1)] {
        let machine = Machine::default();
        machine.install_copy("libnvml_stand_in.so", "lib/libtorch_cpu.so");
        let program = "env LD_PRELOAD=libtorch_cpu.so stand-in-program context join-streams=5";
        Finished::successfully(&mut machine.sampler(&format!("{option} -- {program}")));
        let trace = machine.trace();
        assert_eq!(trace.names(Kind::Call), ["cuStreamWaitEvent"]);
        assert_eq!(trace.count(Kind::StreamWait), waits, "{option}");
    }
}
