//! Standard output, replays, and files that grow.

use harness::{Finished, Machine, Running, assert_has, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{bytes_so_far, kernels_so_far, on_screen, refusal, totals};

#[test]
fn the_commands_output_stays_out_of_the_stream() {
    let machine = Machine::default();
    let line = "sampler --out - -- stand-in-program say=hello launch=500 | gptui save - piped.bin";
    let finished = Finished::successfully(&mut machine.shell(line));
    let summary = machine.summary_of("piped.bin");
    assert!(finished.stderr.contains("hello") && !machine.path("trace.bin").exists());
    assert_eq!([&summary["kernels"], &summary["damaged_frames"]], [500, 0]);
}

#[test]
fn a_long_end_on_a_slow_link_is_announced_and_can_be_given_up() {
    let steps: String = (0..2000)
        .map(|number| format!(" kernel=k{number} launch=1"))
        .collect();
    for signal in [Signal::INT, Signal::TERM] {
        let machine = Machine::default();
        let line =
            format!("exec sampler --out - --budget 900 -- stand-in-program{steps} >sent.bin");
        let mut sampler = Running::start(&mut machine.shell(&line));
        sampler.until_said("s more for the recording's end");
        wait_until("the header", || bytes_so_far(&machine, "sent.bin") > 1500);
        sampler.signal(signal);
        sampler.wait();
        assert_has(&sampler.said(), "its end is missing: it was given up");
        assert_eq!(machine.summary_of("sent.bin")["complete"], false);
    }
}

#[test]
fn a_replay_keeps_every_event_and_the_marks_of_damage() {
    let machine = Machine::default();
    let mut bytes = recordings::load("gaps").to_trace();
    machine.write("whole.bin", &bytes);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x40;
    machine.write("damaged.bin", &bytes);
    for name in ["whole", "damaged"] {
        Finished::successfully(
            &mut machine.shell(&format!("sampler --replay {name}.bin --out - > again.bin")),
        );
        let events = machine.gptui_output(&format!("events {name}.bin --format csv"));
        assert!(machine.gptui_output("events again.bin --format csv") == events);
        let lost = machine.summary_of(&format!("{name}.bin"))["lost_events"]
            .as_u64()
            .unwrap();
        assert_eq!(machine.summary_of("again.bin")["lost_events"], lost);
        assert_eq!(lost == 0, name == "whole", "{lost}");
    }
    assert_has(
        &refusal(&mut machine.sampler("--replay whole.bin")),
        "--listen",
    );
    assert_has(
        &refusal(&mut machine.sampler("--replay lib/libcuda.so.1 --out -")),
        "not a gptui trace",
    );
}

#[test]
fn the_viewer_follows_a_growing_file_pauses_and_goes_on() {
    let machine = Machine::default();
    let steps =
        "launch=9 touch=began wait=more touch=woke kernel=later launch=9 touch=launched wait=end";
    let sampler = machine.start_sampler(&format!("-- stand-in-program {steps}"));
    machine.wait_for_touch("began");
    let mut screen = on_screen(&machine.gptui("trace.bin"));
    screen.until("the first kernels", |text| {
        text.contains("live (p pauses)") && text.contains("stream")
    });
    screen.type_keys("2");
    screen.type_keys("p").until_shown("paused");
    machine.touch("more");
    wait_until("the later kernels", || {
        kernels_so_far(&machine, "trace.bin") == 18
    });
    // The paused screen says how many seconds of new data there are.
    assert!(!screen.until_shown(" s more").contains("later"));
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
    let sampler = machine.start_sampler(&format!("--rotate 16kB -- stand-in-program {steps}"));
    machine.wait_for_touch("began");
    let mut screen = on_screen(&machine.gptui("trace.bin --save seen.bin"));
    screen.until_shown("live (p");
    // The viewer then finds the sampler several files ahead.
    screen.signal(Signal::STOP.as_raw());
    machine.touch("more");
    machine.wait_for_file("trace.part2.bin");
    screen.signal(Signal::CONT.as_raw());
    machine.wait_for_file("trace.part4.bin");
    machine.touch("enough");
    sampler.succeed();
    screen.until("the end", |text| !text.contains("live ("));
    assert!(screen.type_keys("q").finish().success());
    assert_eq!(totals(&machine, "seen.bin"), totals(&machine, "trace.bin"));
    assert_eq!(machine.summary_of("seen.bin")["unknown"], json!([]));
}
