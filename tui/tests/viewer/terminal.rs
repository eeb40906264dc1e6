//! Tests of how the viewer treats the terminal.

use std::os::unix::process::ExitStatusExt;

use insta::assert_snapshot;

use crate::{GPTUI, TraceFile, reports, runs};

#[test]
fn every_screen_survives_every_size_and_odd_names() {
    let trace = reports::trace_with_odd_names();
    let mut screen = trace.view((120, 30), &[], &[]);
    for (width, height) in [
        (40, 10),
        (41, 13),
        (59, 11),
        (72, 14),
        (39, 9),
        (250, 70),
        (80, 24),
    ] {
        screen
            .resize((width, height))
            .until("the new size", |text| {
                let is_refused = text.contains("needs 40x10");
                let footer_width = text.lines().last().unwrap().chars().count();
                if width < 40 {
                    is_refused
                } else {
                    !is_refused && footer_width == usize::from(width)
                }
            });
        for key in "1.f\r,wwzi?0?G?2jbbbbbbjjl3jb4jjb51".chars() {
            screen.type_keys(&key.to_string()).next_frame();
        }
    }
    screen.type_keys("2").until_shown("漢字");
    assert!(screen.type_keys("q").finish().success());
    let output = String::from_utf8(screen.bytes.clone()).unwrap();
    assert!(!output.contains("\x1b]0;") && !output.contains(['\x07', '\u{9b}', '\u{202e}']));
}

#[test]
fn a_serial_console_gets_ascii_and_basic_colours_at_80_by_24() {
    let trace = runs::throttled().finish();
    let mut screen = trace.view((0, 0), &["--ascii"], &[("TERM", "linux")]);
    assert_snapshot!("ascii", screen.text());
    for key in ["2", "3", "4", "5", "?"] {
        screen.type_keys(key).next_frame();
    }
    let output = String::from_utf8(screen.bytes.clone()).unwrap();
    assert!(output.is_ascii() && output.contains("\x1b[36;") && !output.contains("38;5;"));
}

#[test]
fn no_color_changes_no_glyph_and_sends_no_colour() {
    let trace = runs::throttled().finish();
    let plain = trace.view((80, 24), &[], &[("NO_COLOR", "1")]);
    let coloured = trace.view((80, 24), &[], &[]);
    assert_eq!(plain.text(), coloured.text());
    assert!(!has_colour(&plain));
    assert!(has_colour(&coloured));
}

/// Whether any cell of a screen of 80 by 24 has a colour.
fn has_colour(screen: &harness::Screen) -> bool {
    (0..24).any(|line| {
        (0..80).any(|column| {
            screen.terminal().cell(line, column).unwrap().fgcolor() != Default::default()
        })
    })
}

#[test]
fn the_terminal_is_restored_after_a_signal() {
    let trace = runs::throttled().finish();
    for signal in [1, 2, 15] {
        let mut screen = trace.view((80, 24), &[], &[]);
        assert!(!screen.is_restored());
        screen.signal(signal);
        assert_eq!(screen.finish().signal(), Some(signal));
        assert!(screen.is_restored());
    }
}

#[test]
fn a_file_that_is_no_trace_leaves_one_line_on_a_sound_terminal() {
    let trace = TraceFile::new(b"Dear diary,\n");
    let mut screen =
        harness::Screen::start(&[GPTUI.as_ref(), trace.path().as_ref()], (400, 24), &[]);
    assert_eq!(screen.finish().code(), Some(2));
    assert!(screen.is_restored());
    assert_eq!(screen.text().trim().lines().count(), 1);
}

#[test]
fn no_thread_wakes_while_nothing_changes() {
    let trace = runs::throttled().finish();
    let screen = trace.view((80, 24), &[], &[]);
    harness::wait_for("a second without a wake-up", || {
        let before = context_switches(screen.pid());
        std::thread::sleep(std::time::Duration::from_secs(1));
        if context_switches(screen.pid()) == before {
            Some(())
        } else {
            None
        }
    });
}

/// Gives the kernel's counts of context switches for each thread of a process, as it writes them.
fn context_switches(pid: u32) -> Vec<String> {
    let mut lines = Vec::new();
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten()
    {
        let status = std::fs::read_to_string(thread.path().join("status")).unwrap_or_default();
        lines.extend(
            status
                .lines()
                .filter(|line| line.contains("ctxt_switches"))
                .map(String::from),
        );
    }
    lines
}
