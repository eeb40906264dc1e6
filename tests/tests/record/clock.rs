//! The wall clock is stepped during a recording, as NTP does on a board without a battery.

use harness::{Machine, Running, have};
use recordings::records_of;
use wire::Kind;
use wire::codes::HoleCause;

/// Sets the wall clock's offset. The file is renamed into place, so that no process reads half of
/// it.
fn set_clock(machine: &Machine, offset_seconds: &str) {
    machine.write("next-clock", offset_seconds);
    std::fs::rename(machine.path("next-clock"), machine.path("clock")).unwrap();
}

/// Records while the clock is stepped by `step` seconds, and returns whether that was marked.
fn record_across(step: &str, cupti: &str) -> bool {
    let machine = Machine::with_cupti(cupti);
    set_clock(&machine, "+0");
    let mut sampler = machine.command("faketime");
    // The offset in `FAKETIME` would take precedence over the file's.
    sampler.args(
        "-m --exclude-monotonic -f +0 env -u FAKETIME sampler -- stand-in-program".split(' '),
    );
    sampler
        .args(["mark=first", "launch-until=done", "mark=last"])
        .env("STAND_IN_NVML_CC", "7.5");
    sampler
        .env("FAKETIME_TIMESTAMP_FILE", machine.path("clock"))
        .env("FAKETIME_NO_CACHE", "1");
    let sampler = Running::start(&mut sampler);
    machine.wait_for_events(Kind::Kernel, 300);
    set_clock(&machine, step);
    machine.wait_for_events(Kind::Kernel, machine.trace().count(Kind::Kernel) + 600);
    machine.touch("done");
    sampler.succeed();

    let recorded = machine.trace();
    let marks: Vec<_> = recorded
        .of_kind(Kind::Mark)
        .iter()
        .map(|mark| mark.event.start)
        .collect();
    let mut kernels: Vec<_> = recorded
        .of_kind(Kind::Kernel)
        .iter()
        .map(|kernel| kernel.event)
        .collect();
    kernels.sort_by_key(|kernel| kernel.correlation);
    let starts = [marks[0]]
        .into_iter()
        .chain(kernels.iter().map(|kernel| kernel.start))
        .chain([marks[1]]);
    assert!(
        starts.is_sorted(),
        "CUPTI {cupti}, {step} s: a kernel is shown at a time when it did not run"
    );
    let holes = records_of!(recorded, Hole);
    // Each kernel takes two calls: its launch, and the wait for it.
    for pair in kernels
        .windows(2)
        .filter(|pair| pair[1].correlation != pair[0].correlation + 2)
    {
        let is_marked = holes
            .iter()
            .any(|hole| hole.start_ns < pair[1].start && hole.end_ns > pair[0].end);
        assert!(
            is_marked,
            "CUPTI {cupti}, {step} s: kernels are missing without a mark"
        );
    }
    recorded.has_hole(HoleCause::CLOCK_STEP)
}

#[test]
fn a_cupti_that_takes_our_clock_loses_nothing() {
    if have("faketime") {
        for step in ["+3600", "-0.2"] {
            assert!(!record_across(step, "13"), "{step} s");
        }
    }
}

#[test]
fn a_cupti_on_the_wall_clock_misplaces_nothing_and_the_step_is_marked() {
    if have("faketime") {
        for step in ["+3600", "-3600", "+0.02", "-0.2"] {
            assert!(record_across(step, "11.4"), "{step} s");
        }
    }
}
