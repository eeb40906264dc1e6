//! The stacks of calls in every kind of output, and the samples of threads.

use harness::{Finished, Machine, Running, assert_has};
use recordings::{Decoded, Resolved};
use wire::Kind;
use wire::stack::{HostActivity, ThreadState};

const PROGRAM: &str = "stand-in-program sites-until=end";

fn has_function(event: &Resolved, name: &str) -> bool {
    let mut entries = event.stack.iter();
    entries.any(|entry| entry.function.ends_with(name))
}

fn has_many_kernels(trace: &Decoded) -> bool {
    trace.count(Kind::Kernel) > 100
}

/// Each kernel is named after the function that launches it.
#[track_caller]
fn assert_launches_have_their_stacks(trace: &Decoded) {
    let kernels = trace.of_kind(Kind::Kernel);
    let mut checked = 0;
    for call in trace.of_kind(Kind::Call) {
        let launched = kernels
            .iter()
            .find(|kernel| kernel.event.correlation == call.event.correlation);
        if let Some(kernel) = launched {
            assert!(has_function(call, &kernel.name), "{kernel:?} by {call:?}");
            checked += 1;
        }
    }
    assert!(checked > 20, "{checked} launches");
}

fn end(machine: &Machine, sampler: Running) -> String {
    machine.touch("end");
    sampler.succeed()
}

#[test]
fn each_launch_has_its_own_stack_in_the_file_and_for_a_late_viewer() {
    let machine = Machine::default();
    let sampler = machine.start_sampler(&format!("-- {PROGRAM}"));
    machine.wait_for_trace("trace.bin", has_many_kernels);
    let viewer = Running::start(&mut machine.shell("exec sampler attach >late.bin"));
    machine.wait_for_trace("late.bin", has_many_kernels);
    end(&machine, sampler);
    viewer.succeed();
    assert_launches_have_their_stacks(&machine.trace());
    assert_launches_have_their_stacks(&machine.trace_in("late.bin"));
}

#[test]
fn a_rotated_file_has_its_stacks_by_itself() {
    let machine = Machine::default();
    let sampler = machine.start_sampler(&format!("--rotate 16kB -- {PROGRAM}"));
    machine.wait_for_file("trace.part2.bin");
    end(&machine, sampler);
    assert_launches_have_their_stacks(&machine.trace_in("trace.part2.bin"));
}

#[test]
fn a_snapshot_has_stacks_that_were_defined_before_the_ring_began() {
    let machine = Machine::default();
    let steps = "sites=1 sleep=3000 touch=again sites-until=end";
    let sampler =
        machine.start_sampler(&format!("--ring 1s --after 1s -- stand-in-program {steps}"));
    machine.wait_for_touch("again");
    machine.start_sampler("snapshot").succeed();
    end(&machine, sampler);
    assert_launches_have_their_stacks(&machine.trace_in("trace.snapshot1.bin"));
}

#[test]
fn a_later_recording_has_its_stacks_too() {
    let machine = Machine::default();
    let service = machine.start_sampler(&format!("standby {PROGRAM}"));
    for file in ["first.bin", "second.bin"] {
        let sampler = machine.start_sampler(&format!("--out {file}"));
        machine.wait_for_trace(file, has_many_kernels);
        sampler.terminate();
    }
    end(&machine, service);

    let mut trace = machine.trace_in("second.bin");
    // Tracing starts a moment before stacks do.
    let first = trace.events.iter().filter(|event| !event.stack.is_empty());
    let first_ns = first.map(|first| first.event.start).min().unwrap();
    trace.events.retain(|later| later.event.start >= first_ns);
    assert_launches_have_their_stacks(&trace);
}

#[test]
fn stacks_can_be_turned_off() {
    let machine = Machine::default();
    machine
        .start_sampler("--stacks off -- stand-in-program sites=20 sleep=500")
        .succeed();
    let trace = machine.trace();
    assert_eq!(trace.count(Kind::Kernel), 40);
    assert_eq!(trace.count(Kind::HostSample), 0);
    assert!(trace.events.iter().all(|event| event.stack.is_empty()));
}

#[test]
fn the_cuptis_of_jetpack_4_and_5_give_stacks_too() {
    for (release, capability) in [("10.2", "7.2"), ("11.4", "8.7")] {
        let machine = Machine::with_cupti(release);
        let mut sampler = machine.sampler("-- stand-in-program sites=300 flush sites=300");
        Finished::successfully(sampler.env("STAND_IN_NVML_CC", capability));
        assert_launches_have_their_stacks(&machine.trace());
    }
}

#[test]
fn launches_keep_their_stacks_once_the_ends_of_calls_are_skipped() {
    let machine = Machine::default();
    machine.record("sites=300 flush sites=300");
    assert_launches_have_their_stacks(&machine.trace());
}

#[test]
fn an_old_cupti_that_reads_a_hardware_clock_says_that_its_calls_have_no_stacks() {
    let machine = Machine::with_cupti("11.4");
    let mut sampler = machine.sampler("-- stand-in-program sites=1");
    sampler.env("STAND_IN_CUPTI_COUNTER", "1");
    Finished::successfully(sampler.env("STAND_IN_NVML_CC", "8.7"));
    let trace = machine.trace();
    assert_has(&trace.notes(), "CUPTI 11.6");
    assert!(
        trace
            .of_kind(Kind::Call)
            .iter()
            .all(|call| call.stack.is_empty())
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_launcher_that_waits_for_a_mutex_is_sampled_with_the_thread_that_holds_it() {
    let machine = Machine::default();
    machine.record("sites=1 flush contend=2000 sites=1");
    let trace = machine.trace();
    for (state, function) in [
        (ThreadState::LOCK, "wait_for_mutex"),
        (ThreadState::SLEEP, "hold_mutex"),
    ] {
        let mut samples = trace.of_kind(Kind::HostSample);
        samples.retain(|sample| {
            HostActivity::from_op(sample.event.op).state == state && has_function(sample, function)
        });
        assert!(!samples.is_empty(), "{function} in {:?}", trace.events);
    }
}

#[test]
fn a_launcher_that_computes_is_sampled_with_its_stack() {
    if !harness::can("open a perf event", may_open_perf_events()) {
        return;
    }
    let machine = Machine::default();
    machine.record("sites=1 flush compute=2000 sites=1");
    let trace = machine.trace();
    let mut samples = trace.of_kind(Kind::HostSample);
    samples.retain(|sample| has_function(sample, "add_up"));
    assert!(samples.len() > 5, "{:?}", trace.events);
    for sample in samples {
        assert!(has_function(sample, "compute_for"), "{sample:?}");
        let activity = HostActivity::from_op(sample.event.op);
        assert_eq!(activity.state, ThreadState::RUNNING);
    }
}

fn may_open_perf_events() -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let paranoia = read("/proc/sys/kernel/perf_event_paranoid").trim().parse();
    read("/proc/self/status").contains("Seccomp:\t0")
        && paranoia.is_ok_and(|level: i32| level <= 2 || harness::is_root())
}

#[test]
fn a_program_whose_filter_kills_for_a_perf_event_is_not_asked_for_one() {
    let machine = Machine::default();
    machine.record(&format!(
        "forbid={} sites=1 flush compute=500 sites=1",
        libc::SYS_perf_event_open
    ));
    assert!(machine.trace().count(Kind::HostSample) > 0);
}

#[test]
fn sampling_interrupts_no_sleep() {
    let machine = Machine::default();
    machine.record("launch=1 crowd sleep=1500");
    assert!(machine.trace().count(Kind::HostSample) > 0);
}
