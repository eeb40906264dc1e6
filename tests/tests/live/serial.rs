//! `--serial`, over a paced pair of ptys.

use std::time::Instant;

use harness::{Cable, Machine, Running, assert_has, is_root, wait_until};

use crate::support::{has_hole, kernels_so_far, refusal, totals, wait_for_more_kernels};

/// Starts a viewer that saves what the cable brings, and waits until it has the port open.
fn saving(machine: &Machine, cable: &Cable, rest: &str) -> Running {
    let viewer = Running::start(&mut machine.gptui(&format!("save viewer-tty saved.bin {rest}")));
    cable.wait_for_reader(viewer.pid());
    viewer
}

/// Waits until the cable has taken another half second's worth of bytes at 115,200 baud.
fn wait_for_traffic(cable: &Cable) {
    let before = cable.carried_bytes();
    wait_until("traffic", || cable.carried_bytes() > before + 6000);
}

#[test]
fn a_busy_program_is_reduced_to_the_lines_rate_and_the_file_keeps_all() {
    let machine = Machine::default();
    // The cable is faster than the sampler is told, so only the sampler can be keeping the rate.
    let cable = Cable::lay(&machine.path(""), 460_800);
    let mut viewer = saving(&machine, &cable, "");
    viewer.until_said("nothing arrives");
    let began = Instant::now();
    machine
        .start_sampler("--serial node-tty -- stand-in-program replay=graph launch=60000")
        .succeed();
    viewer.succeed();
    assert!((cable.carried_bytes() as f64) < began.elapsed().as_secs_f64() * 11_520.0);
    assert_eq!(totals(&machine, "saved.bin"), totals(&machine, "trace.bin"));
    let saved = machine.summary_of("saved.bin");
    let file = machine.summary_of("trace.bin");
    assert!(
        has_hole(&saved, "totals only") && !has_hole(&file, "link") && saved["damaged_frames"] == 0,
        "{saved}"
    );
}

#[test]
fn a_viewer_joins_late_among_console_text_and_outlasts_unplugging() {
    let machine = Machine::default();
    let cable = Cable::lay(&machine.path(""), 115_200);
    let sampler = machine.start_sampler("--serial node-tty -- stand-in-program launch-until=end");
    wait_for_traffic(&cable);
    let mut viewer = saving(&machine, &cable, "");
    wait_for_more_kernels(&machine, "saved.bin", 0);
    cable.inject(b"\r\n[ 12.5] nvgpu: railgate\r\nrover login: ");
    cable.unplug();
    viewer.until_said("unplugged");
    wait_for_traffic(&cable);
    let before = kernels_so_far(&machine, "saved.bin");
    cable.plug_in();
    wait_for_more_kernels(&machine, "saved.bin", before);
    machine.touch("end");
    sampler.succeed();
    viewer.succeed();

    let saved = machine.summary_of("saved.bin");
    let file = machine.summary_of("trace.bin");
    assert!(
        saved["complete"] == true && has_hole(&saved, "damaged or missing"),
        "{saved}"
    );
    assert!(saved["kernels"].as_u64().unwrap() <= file["kernels"].as_u64().unwrap());
    assert!(saved["lost_events"].as_u64().unwrap() > 0);
}

#[test]
fn a_whole_file_comes_off_the_board_unchanged() {
    let machine = Machine::default();
    machine.record("launch=3000");
    let cable = Cable::lay(&machine.path(""), 921_600);
    let mut viewer = saving(&machine, &cable, "--baud 921600");
    viewer.until_said("nothing arrives");
    machine
        .start_sampler("--replay trace.bin --speed max --serial node-tty --baud 921600")
        .succeed();
    viewer.succeed();
    assert!(machine.read("saved.bin") == machine.read("trace.bin"));
}

#[test]
fn a_holder_a_login_and_a_wrong_baud_rate_are_named() {
    let machine = Machine::default();
    let cable = Cable::lay(&machine.path(""), 115_200);
    let mut viewer = saving(&machine, &cable, "");
    let holder = format!("in use by gptui (pid {})", viewer.pid());
    assert_has(&refusal(&mut machine.gptui("viewer-tty")), &holder);
    wait_until("a word on the login", || {
        cable.inject(b"rover login: ");
        viewer.said().contains("add --console")
    });
    wait_until("a word on the baud rate", || {
        cable.inject(&[0x80, 0xf8, 0x00, 0x78, 0xfe, 0x80].repeat(50));
        viewer.said().contains("wrong baud rate")
    });
    assert_has(
        &refusal(&mut machine.sampler("--serial no-tty")),
        "Check the cable",
    );
    assert_has(
        &refusal(&mut machine.gptui("no-tty --baud 9600")),
        "Check the cable",
    );
}

#[test]
fn a_missing_group_is_named() {
    let machine = Machine::default();
    let cable = Cable::lay(&machine.path(""), 115_200);
    // Only the group may open it, and that leaves out its owner.
    std::fs::set_permissions(
        &cable.viewer,
        std::os::unix::fs::PermissionsExt::from_mode(0o060),
    )
    .unwrap();
    let mut unprivileged = machine.command("setpriv");
    if is_root() {
        unprivileged.arg("--bounding-set=-dac_override,-dac_read_search");
    }
    assert_has(
        &refusal(unprivileged.args(["gptui", "viewer-tty"])),
        "sudo usermod -aG ",
    );
}
