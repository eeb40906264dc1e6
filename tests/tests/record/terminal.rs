//! The sampler on a real terminal.

use std::time::Duration;

use harness::{Machine, Screen, have, send_signal, send_signal_to_group, wait_until};
use local::Stat;
use rustix::process::Signal;

/// A program that prints a line for each SIGINT, and ends when told to.
const COUNTER: &str = "
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: os.write(1, b'interrupted\\n'))
for line in range(30): print('line', line)
print('prompt> ', end='', flush=True)
while not os.path.exists('go'): time.sleep(0.01)
";

#[test]
fn the_status_line_keeps_out_of_the_output_and_one_ctrl_c_is_one_sigint() {
    if !have("python3") {
        return;
    }
    let machine = Machine::default();
    let mut screen = Screen::of(machine.sampler("python3 -c").arg(COUNTER), (200, 12));

    let parts = ["line 28\nline 29\nprompt>\nsampler: ", "no CUDA work yet"];
    let text = screen.until("the status line", |text| {
        parts.iter().all(|part| text.contains(part))
    });
    assert!(
        text.lines().last().unwrap().starts_with("sampler: "),
        "{text}"
    );
    screen.type_keys("\x03").until_shown("interrupted");
    // A forwarded second signal would come well within two ticks of the status line.
    std::thread::sleep(Duration::from_millis(600));
    machine.touch("go");
    assert!(screen.finish().success());
    let text = screen.until_shown("next: gptui trace.bin");
    assert_eq!(text.matches("interrupted").count(), 1, "{text}");
    assert!(!text.contains("no CUDA work yet"), "{text}");
}

/// A program that stops itself as an editor does: it reads Ctrl+Z as a key, and then sends the
/// signal that its argument names.
const EDITOR: &str = "
import os, signal, sys, termios, tty
if sys.argv[1] == 'own-group':
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.setpgid(0, 0)
    os.tcsetpgrp(0, os.getpid())
modes = termios.tcgetattr(0)
for turn in range(2):
    tty.setraw(0)
    print(f'editing {turn}', end='\\r\\n', flush=True)
    os.read(0, 1)
    termios.tcsetattr(0, termios.TCSANOW, modes)
    if turn == 0 and sys.argv[1] == 'self': os.kill(os.getpid(), signal.SIGSTOP)
    elif turn == 0: os.kill(0, signal.SIGTSTP)
";

fn shell(machine: &Machine) -> Screen {
    let mut screen = Screen::of(
        machine
            .command("bash")
            .args(["--norc", "-ib"])
            .env("PS1", "ready> "),
        (200, 12),
    );
    screen.until_shown("ready>");
    screen
}

#[test]
fn a_program_that_stops_itself_gives_the_shell_its_prompt_and_goes_on_after_fg() {
    if !have("python3") {
        return;
    }
    for way in ["group", "self", "own-group"] {
        let machine = Machine::default();
        machine.write("editor.py", EDITOR);
        let mut screen = shell(&machine);
        screen
            .type_keys(&format!("sampler -q python3 editor.py {way}\r"))
            .until_shown("editing 0");
        screen.type_keys("\x1a").until_shown("Stopped");
        screen
            .type_keys("fg; echo status $?\r")
            .until_shown("editing 1");
        screen.type_keys("q").until_shown("status 0");
    }
}

#[test]
fn ctrl_z_stops_the_sampler_only_for_as_long_as_the_command_is_stopped() {
    let machine = Machine::default();
    let mut screen = shell(&machine);
    screen.type_keys("sampler stand-in-program touch=up wait=go launch=7\r");
    let command = machine.wait_for_touch("up");
    screen.type_keys("\x1a").until_shown("Stopped");
    send_signal(command, Signal::CONT);
    machine.touch("go");
    screen.until_shown("recorded 7 kernels");
}

#[test]
fn a_command_that_ignores_ctrl_z_runs_on() {
    let machine = Machine::default();
    let mut screen = shell(&machine);
    screen.type_keys(
        "sampler sh -c 'trap \"\" TSTP; stand-in-program touch=up wait=go'; echo status $?\r",
    );
    machine.wait_for_touch("up");
    screen.type_keys("\x1a").until_shown("^Z");
    machine.touch("go");
    assert!(!screen.until_shown("status 0").contains("Stopped"));
}

#[test]
fn the_last_row_is_given_back_however_the_sampler_ends() {
    for (signal, is_for_group) in [
        (Signal::KILL, false),
        (Signal::KILL, true),
        (Signal::XCPU, false),
    ] {
        let machine = Machine::default();
        let mut screen = shell(&machine);
        screen
            .type_keys("sampler stand-in-program touch=up wait=end\r")
            .until_shown("no CUDA work yet");
        let command = machine.wait_for_touch("up");
        let sampler = Stat::of(command).unwrap().group;
        if is_for_group {
            send_signal_to_group(sampler as u32, signal);
        } else {
            send_signal(sampler as u32, signal);
        }
        screen.until("the row to be cleared", |text| {
            !text.contains("no CUDA work yet")
        });
        machine.touch("end");
        wait_until("the command's end", || {
            Stat::of(command).is_none_or(|stat| !stat.runs_a_program())
        });
        let text = screen
            .type_keys("seq 101 130\r")
            .until_shown("129\n130\nready>");
        assert!(
            text.ends_with("130\nready>\n") && text.starts_with("120\n"),
            "{text}"
        );
    }
}

#[test]
fn ctrl_c_ends_the_wait_for_children_and_does_not_reach_them() {
    if !have("python3") {
        return;
    }
    let machine = Machine::default();
    let launcher = "import subprocess; subprocess.Popen('stand-in-program launch-until=end \
        touch=done'.split())";
    machine.write("launch.py", launcher);
    let mut screen = shell(&machine);
    screen
        .type_keys("sampler python3 launch.py\r")
        .until_shown("press Ctrl+C");
    screen
        .type_keys("\x03")
        .until_shown("next: gptui trace.bin");
    screen
        .type_keys("echo back $((6*7))\r")
        .until_shown("back 42");
    machine.touch("end");
    machine.wait_for_touch("done");
}

#[test]
fn a_job_that_reads_its_terminal_from_the_background_stops_until_fg() {
    let machine = Machine::default();
    let mut screen = shell(&machine);
    screen
        .type_keys("sampler -q sh -c 'read word; echo got $word$word' &\r")
        .until_shown("Stopped");
    screen.type_keys("fg\r").until("the job's name", |text| {
        text.matches("read word").count() >= 3
    });
    screen.type_keys("ab\r").until_shown("got abab");
}
