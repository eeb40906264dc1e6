//! Tests of what the viewer shows, and of what keys and the mouse do to it.

use harness::Screen;
use insta::assert_snapshot;
use wire::Kind;
use wire::codes::Scope;

use crate::runs::{self, MS, PID, Run};
use crate::{TraceFile, press};

/// The numbers that a terminal reports for the mouse's buttons.
const LEFT_BUTTON: u8 = 0;
const LEFT_BUTTON_HELD: u8 = 32;
const WHEEL_UP: u8 = 64;

/// Gives the terminal's report that a button went down, or moved while held. Cells count from 1.
fn button_down(button: u8, column: usize, line: usize) -> String {
    format!("\x1b[<{button};{column};{line}M")
}

fn button_up(column: usize, line: usize) -> String {
    format!("\x1b[<{LEFT_BUTTON};{column};{line}m")
}

fn click(column: usize, line: usize) -> String {
    button_down(LEFT_BUTTON, column, line) + &button_up(column, line)
}

fn drag(from: usize, to: usize, line: usize) -> String {
    button_down(LEFT_BUTTON, from, line)
        + &button_down(LEFT_BUTTON_HELD, to, line)
        + &button_up(to, line)
}

/// Gives the timeline's line of ticks.
fn ruler(screen: &str) -> String {
    screen.lines().nth(2).unwrap().to_owned()
}

#[test]
fn the_slowest_kernel_the_worst_step_and_a_gaps_cause_are_two_keys_away() {
    let trace = TraceFile::recording("train");
    let screen = &mut trace.view((80, 24), &[], &[]);
    assert_snapshot!("timeline", screen.text());
    assert_snapshot!("kernels", press(screen, "2", "─ 1 of "));
    assert_snapshot!(
        "kernel-selected",
        press(screen, "\r", "kernel bn_bw_1C11_kernel_new<128>, at")
    );
    press(screen, "\r", "call cuLaunchKernel");
    press(screen, "\r", "kernel bn_bw_1C11_kernel_new<128>, at");
    assert_snapshot!("ranges", press(screen, "4", "130 instances"));
    assert_snapshot!("step-selected", press(screen, "\r", "53.0 ms range step"));
    assert_snapshot!("gaps", press(screen, "3b", "[repeating]"));
    assert_snapshot!("gap-selected", press(screen, "b\r", "98.3 ms gap on GPU 0"));
    assert_snapshot!("help", press(screen, "?", "Everywhere"));
    assert!(screen.type_keys("?q").finish().success() && screen.is_restored());
}

#[test]
fn sensors_and_throttling_share_the_axis() {
    let trace = runs::throttled().finish();
    let screen = &mut trace.view((100, 28), &[], &[]);
    assert_snapshot!("throttled", screen.text());
    assert_snapshot!("node", press(screen, "5", "gpu0.clock"));
    press(screen, "/temp\r\r", "whole run");
    press(screen, "4", "each uses 10");
}

#[test]
fn search_steps_through_matches_and_a_mark_scopes_every_table() {
    let trace = runs::throttled().finish();
    let screen = &mut trace.view((100, 28), &[], &[]);
    press(screen, "/frame=7\r", "range Frame=7,");
    press(screen, "nn", "range Frame=71,");
    press(screen, "N", "range Frame=70,");
    press(screen, "fm", "marked 37.0 ms");
    press(screen, "2", "12.0 ms in 3 runs");
    press(screen, "4", "· 1 instance");
    press(screen, "3", "25.0 ms idle in 4 gaps");
    press(screen, "\x1b", "whole run");
    press(screen, "1,", "range Frame=69,");
    press(screen, "..", "range Frame=71,");
    press(screen, "/nonesuch\r", "nothing here is named like");
}

#[test]
fn keys_and_the_mouse_move_zoom_select_and_mark() {
    let trace = runs::throttled().finish();
    let screen = &mut trace.view((116, 28), &["--from", "100ms", "--to", "200ms"], &[]);
    let start = ruler(&screen.text());
    for (there, back) in [
        ("w", "s"),
        ("+", "-"),
        ("d", "a"),
        ("l", "h"),
        ("\x1b[C", "\x1b[D"),
    ] {
        screen
            .type_keys(there)
            .until("a move", |text| ruler(text) != start);
        screen
            .type_keys(back)
            .until("a move back", |text| ruler(text) == start);
    }
    // A cell is 1 ms here, and the rows begin at column 17.
    let line = screen
        .text()
        .lines()
        .position(|line| line.contains("stream 7"))
        .unwrap()
        + 1;
    press(screen, &click(20, line), "kernel detect, at 0.102");
    press(screen, &drag(57, 27, line), "╷0.14 s");
    press(screen, &drag(30, 49, 3), "marked 20.0 ms");
    assert!(
        ruler(&press(
            screen,
            &button_down(WHEEL_UP, 17, line).repeat(3),
            "36.4 ms wide"
        ))
        .contains("0.135 s")
    );
    press(screen, &click(72, 1), "[name] range");
}

#[test]
fn eight_gpus_and_a_hundred_streams_scroll_and_fold() {
    let mut run = Run::new();
    for device in 0..8 {
        run.next_process(device);
        for stream in 0..100 {
            run.stream = stream;
            run.kernel("work", MS);
        }
    }
    let trace = run.finish();
    let screen = &mut trace.view((80, 24), &[], &[]);
    assert_snapshot!("folded", screen.text());
    press(screen, " ", "▾GPU 0");
    assert!(!press(screen, &"j".repeat(101), "77 s99").contains("GPU 0"));
    press(screen, " ", "▸GPU 0");
    press(screen, "G", "app 77");
}

#[test]
fn a_gap_tells_of_a_busy_cpu_and_of_a_stranger_on_the_gpu() {
    let mut run = Run::steps(20, |run, step| {
        run.now += if step == 10 { 40 * MS } else { 0 };
        MS
    });
    run.sensor("thread.cpu_wait", "ns", Scope::PER_THREAD, &[PID], |time| {
        (time.clamp(40 * MS, 70 * MS) - 40 * MS) as i64
    });
    run.sensor(
        "gpu0.process.load",
        "%",
        Scope::PER_PID,
        &[PID, 4000],
        |_| 45,
    );
    let trace = run.finish();
    let text = press(
        &mut trace.view((100, 28), &[], &[]),
        "3\r",
        "gap on GPU 0, at",
    );
    assert!(
        text.contains("waited for a CPU for 30.0 ms")
            && text.contains("process 4000, which is not traced"),
        "{text}"
    );
}

#[test]
fn kinds_that_the_viewer_does_not_know_are_drawn_and_explained() {
    let mut run = Run::new();
    run.kernel("first", MS);
    run.call("cuSomethingNew", MS, 0);
    run.work(Kind::from_code(11), 0, 0, 5 * MS);
    run.wait();
    run.on_thread(Kind::from_code(31), 0, 4 * MS);
    let trace = run.finish();
    let screen = &mut trace.view((100, 40), &[], &[]);
    assert!(press(screen, "\r", "5.00 ms unknown").contains("GPU 0 stream 7"));
    press(screen, "\r", "call cuSomethingNew");
    assert!(press(screen, "j.", "4.00 ms unknown").contains("app 77 · thread 77"));
}

#[test]
fn a_sensor_is_drawn_by_its_role_and_not_by_a_word_in_its_name() {
    let mut run = Run::steps(20, |_, _| MS);
    run.sensor("temp.gpu-throttle", "C", Scope::SINGLE, &[0], |_| 50);
    run.sensor("throttle.cpufreq-cpu0", "", Scope::SINGLE, &[0], |_| 1);
    let text = run.finish().text("show --screen node");
    assert!(
        text.contains("temp.gpu-throttle  50.0 C throughout"),
        "{text}"
    );
    assert!(
        text.contains("throttle.cpufreq-cpu0  throttled where marked"),
        "{text}"
    );
}

#[test]
fn one_percent_busy_never_looks_solid_and_idle_is_blank() {
    let mut run = Run::new();
    for launch in 0..500 {
        run.now = launch * MS + if launch < 250 { 0 } else { 500 * MS };
        run.kernel("blip", MS / 100);
    }
    let text = run.finish().text("show --size 116x12");
    let cells: String = text
        .lines()
        .find(|line| line.contains("GPU 0"))
        .unwrap()
        .chars()
        .skip(16)
        .collect();
    assert_eq!(cells.trim_matches('▁').trim(), "");
    assert!((48..=50).contains(&cells.matches(' ').count()), "{cells}");
}

#[test]
fn a_stream_whose_start_is_forgotten_says_so() {
    let trace = TraceFile::new(&recordings::load("decode").encode(Default::default(), 10 * MS));
    let line = format!("cat {} | {} - --history 100kB", trace.path(), crate::GPTUI);
    let mut screen = Screen::start(&["sh", "-c", &line].map(AsRef::as_ref), (120, 30), &[]);
    screen.until("the warning", |text| {
        text.contains("is forgotten") && text.contains("all kept")
    });
    assert!(!press(&mut screen, "2", "[name]").contains("whole run"));
    assert!(screen.type_keys("q").finish().success());
}

#[test]
fn a_streams_wait_has_a_row_of_its_own_and_names_its_event() {
    let mut run = Run::new();
    run.kernel("produce", MS);
    run.wait_for_event(12);
    run.kernel("consume", MS);
    let trace = run.finish();
    let screen = &mut trace.view((100, 28), &[], &[]);
    let text = screen.text();
    let row = text
        .lines()
        .find(|line| line.contains("queued 7"))
        .unwrap_or_else(|| panic!("{text}"));
    assert!(row.contains("◆stream wait"), "{text}");

    let selected = press(screen, "/stream wait\r", "stream wait event 12");
    assert!(
        selected.contains("this is when the stream was told"),
        "{selected}"
    );
}
