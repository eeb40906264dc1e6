//! Standard output, replays, and files that grow.

use std::fs::File;

use harness::{Finished, Machine};
use rustix::process::Signal;

use crate::support::*;

fn shell(machine: &Machine, line: &str) -> Finished {
    let finished = Finished::of(machine.command("sh").args(["-c", line]));
    assert!(finished.status.success(), "{}", finished.stderr);
    finished
}

#[test]
fn the_commands_output_stays_out_of_the_stream() {
    let machine = Machine::default();
    let finished = shell(&machine, "sampler --out - -- stand-in-program say=hello launch=500 | gptui save - piped.bin");
    let summary = summary(&machine, "piped.bin");
    assert!(finished.stderr.contains("hello") && !machine.path("trace.bin").exists());
    assert_eq!([&summary["kernels"], &summary["damaged_frames"]], [500, 0]);
}

#[test]
fn a_long_end_on_a_slow_link_is_announced_and_can_be_given_up() {
    let steps: String = (0..2000).map(|number| format!(" kernel=k{number} launch=1")).collect();
    for signal in [Signal::INT, Signal::TERM] {
        let machine = Machine::default();
        let mut command = machine.sampler(&format!("--out - --budget 900 -- stand-in-program{steps}"));
        let mut sampler = Running::start(&machine, command.stdout(File::create(machine.path("sent.bin")).unwrap()));
        sampler.until_said("s more for the recording's end");
        harness::wait_for("the header", || (machine.path("sent.bin").metadata().ok()?.len() > 1500).then_some(()));
        sampler.signal(signal);
        sampler.wait();
        assert!(sampler.said().contains("its end is missing: it was given up"), "{}", sampler.said());
        assert_eq!(summary(&machine, "sent.bin")["complete"], false);
    }
}

#[test]
fn a_replay_keeps_every_event_and_the_marks_of_damage() {
    let machine = Machine::default();
    let mut bytes = recordings::load("gaps").to_trace();
    std::fs::write(machine.path("whole.bin"), &bytes).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x40;
    std::fs::write(machine.path("damaged.bin"), &bytes).unwrap();
    for name in ["whole", "damaged"] {
        shell(&machine, &format!("sampler --replay {name}.bin --out - > again.bin"));
        let events = |file: &str| shell(&machine, &format!("gptui events {file}.bin --format csv")).stdout;
        assert!(events("again") == events(name));
        let lost = [summary(&machine, "again.bin"), summary(&machine, &format!("{name}.bin"))]
            .map(|it| it["lost_events"].clone());
        assert!(lost[0] == lost[1] && (lost[0] == 0) == (name == "whole"), "{lost:?}");
    }
    assert!(refusal(&mut machine.sampler("--replay whole.bin")).contains("--listen"));
    assert!(refusal(&mut machine.sampler("--replay lib/libcuda.so.1 --out -")).contains("not a gptui trace"));
}

#[test]
fn the_viewer_follows_a_growing_file_pauses_and_goes_on() {
    let machine = Machine::default();
    let steps = "launch=9 touch=began wait=more touch=woke kernel=later launch=9 touch=launched wait=end";
    let mut sampler = Running::start(&machine, &mut machine.sampler(&format!("-- stand-in-program {steps}")));
    machine.wait_for_touch("began");
    let mut screen = on_screen(&gptui(&machine, "trace.bin"));
    screen.until("the first kernels", |text| text.contains("live (p pauses)") && text.contains("stream"));
    screen.type_keys("2");
    screen.type_keys("p").until_shown("paused");
    machine.touch("more");
    harness::wait_for("the later kernels", || (kernels_so_far(&machine, "trace.bin") == 18).then_some(()));
    let is_well_behind = |text: &str| text.contains(" s more");
    assert!(!screen.until("seconds of new data", is_well_behind).contains("later"));
    screen.type_keys("p").until_shown("later");
    machine.touch("end");
    sampler.succeed();
    screen.until("the end", |text| !text.contains("live ("));
    assert!(screen.type_keys("q").finish().success());
}

#[test]
fn the_viewer_follows_a_rotated_recording_from_file_to_file() {
    let machine = Machine::default();
    let steps = "touch=began wait=more launch-until=enough kernel=later launch=9";
    let mut sampler =
        Running::start(&machine, &mut machine.sampler(&format!("--rotate 16kB -- stand-in-program {steps}")));
    machine.wait_for_touch("began");
    let mut screen = on_screen(&gptui(&machine, "trace.bin --save seen.bin"));
    screen.until_shown("live (p");
    let wait_for_part = |name| harness::wait_for(name, || machine.path(name).exists().then_some(()));
    // It then finds the sampler several files ahead.
    screen.signal(Signal::STOP.as_raw());
    machine.touch("more");
    wait_for_part("trace.part2.bin");
    screen.signal(Signal::CONT.as_raw());
    wait_for_part("trace.part4.bin");
    machine.touch("enough");
    sampler.succeed();
    screen.until("the end", |text| !text.contains("live ("));
    assert!(screen.type_keys("q").finish().success());
    assert_eq!(totals(&machine, "seen.bin"), totals(&machine, "trace.bin"));
    assert_eq!(summary(&machine, "seen.bin")["unknown"], serde_json::json!([]));
}
