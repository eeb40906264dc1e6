//! `--console`, with a real shell at the other end of a paced line.

use harness::{Cable, Machine, Running};

use crate::support::{kernels_so_far, on_screen, totals};

#[test]
fn a_shell_becomes_the_viewer_and_ctrl_c_gives_it_back() {
    let machine = Machine::default();
    let _cable = Cable::lay_as_jetson_console(&machine.path(""), 115_200);
    let mut screen = on_screen(&machine.gptui("viewer-tty --console --save saved.bin"));
    screen.until_shown("press Enter");
    let mut login = machine.command("sh");
    login
        .env("PS1", "rover$ ")
        .args(["-c", "exec setsid --ctty sh -i <>node-tty >&0 2>&0"]);
    let _login = Running::start(&mut login);
    screen.until_shown("rover$");

    screen.type_keys(
        "sampler --serial console -- stand-in-program say=frame_$((6*7)) launch-until=end\r",
    );
    screen.until("the live viewer", |text| {
        ["live (p", "stream", "output (o)"]
            .iter()
            .all(|part| text.contains(part))
    });
    screen.type_keys("o").until_shown("frame_42");

    screen.type_keys("\x03").until("the shell", |text| {
        text.contains("next: gptui trace.bin") && text.trim_end().ends_with("rover$")
    });
    let text = screen
        .type_keys("echo back $((6*9))\r")
        .until_shown("\nback 54\n");
    assert!(
        text.contains("echo back") && text.contains("\nframe_42\n") && !text.contains('\u{fffd}'),
        "{text}"
    );
    assert!(screen.type_keys("\x1d").finish().success() && screen.is_restored());
    assert_eq!(machine.summary()["exit"]["signal"], 2);
    assert!(kernels_so_far(&machine, "saved.bin") > 0);
    assert_eq!(machine.summary_of("saved.bin")["damaged_frames"], 0);
}

/// Runs the sampler as if it had been typed on the console, while `gptui save` listens at the other
/// end.
fn send_over_console(machine: &Machine, baud: u32, arguments: &str) -> Cable {
    let cable = Cable::lay_as_jetson_console(&machine.path(""), baud);
    let mut viewer =
        Running::start(&mut machine.gptui(&format!("save viewer-tty saved.bin --baud {baud}")));
    viewer.until_said("nothing arrives");
    let line = format!(
        "exec setsid --wait --ctty sampler -q --serial console --baud {baud} {arguments} <>node-tty"
    );
    Running::start(&mut machine.shell(&line)).succeed();
    viewer.succeed();
    cable
}

#[test]
fn a_file_comes_off_a_jetsons_console_unchanged_at_little_cost() {
    let machine = Machine::default();
    let sample = harness::root().join("tests/released/0.1.0.bin");
    let cable = send_over_console(
        &machine,
        921_600,
        &format!("--replay {} --speed max", sample.display()),
    );
    let sample = std::fs::read(sample).unwrap();
    assert!(machine.read("saved.bin") == sample);
    assert!(
        cable.carried_bytes() * 100 <= sample.len() * 103,
        "{} of {}",
        cable.carried_bytes(),
        sample.len()
    );
}

#[test]
fn a_live_recording_loses_no_frame_on_a_jetsons_console() {
    let machine = Machine::default();
    send_over_console(&machine, 115_200, "-- stand-in-program launch=3000");
    assert_eq!(totals(&machine, "saved.bin"), totals(&machine, "trace.bin"));
    // Release 0.1.0 restores nothing, so each frame of the copy must check as it stands.
    let saved = machine.read("saved.bin");
    let mut frames = saved
        .split(|&byte| byte == 0)
        .filter(|piece| !piece.is_empty());
    assert!(frames.all(|piece| wire::Frame::parse(&mut piece.to_vec()).is_ok()));
}
