//! Tests of what a newcomer sees first, and that it fits a terminal of 80 by 24.

use harness::{Screen, assert_has};
use wire::codes::Scope;

use crate::jobs::{Exchange, Plan};
use crate::planted::{self, line, running};
use crate::runs::{MS, PID, Run};
use crate::{GPTUI, is_busy, press};

const TITLES: [&str; 8] = [
    "Timeline", "Kernels", "Gaps", "Ranges", "Node", "Code", "Memory", "Ranks",
];

/// Makes a run that begins with a copy, has 300 ms of steps from `start_ns` on, and then exits.
fn starting_at(start_ns: u64) -> Run {
    let mut run = Run::new();
    run.upload(1000);
    run.now = run.now.max(start_ns);
    for _ in 0..100 {
        run.range("step", |run| {
            for name in ["resize", "detect", "track"] {
                run.kernel(name, MS);
            }
            run.wait();
        });
    }
    run.now += 10 * MS;
    run
}

/// Gives the length of the time in view, as a screen with a time axis writes it.
fn width_in_view(screen: &str) -> &str {
    let ruler = screen.lines().find(|line| line.contains(" wide"));
    ruler.unwrap().split(" wide").next().unwrap()
}

#[test]
fn the_viewer_opens_on_the_steady_state_and_one_key_shows_the_whole_run() {
    let trace = starting_at(2000 * MS).finish();
    assert_eq!(width_in_view(&trace.text("show")), "301 ms");
    assert_eq!(width_in_view(&trace.text("show --from 0s")), "2.31 s");

    let screen = &mut trace.view((80, 24), &[], &[]);
    let opened = screen.text();
    assert_eq!(width_in_view(&opened), "301 ms");
    assert_has(&opened, "0 all");

    // A table is about the whole run, until it is told to keep to the time in view.
    assert_has(&press(screen, "3", "m time in view"), "2.00 s idle");
    assert!(!press(screen, "m", "only 2.000").contains("2.00 s idle"));
    press(screen, "m", "2.00 s idle");
    assert!(!press(screen, "10", "2.31 s wide").contains("0 all"));
}

#[test]
fn a_run_with_little_start_up_opens_whole() {
    let trace = starting_at(20 * MS).finish();
    assert_eq!(width_in_view(&trace.text("show")), "331 ms");
}

#[test]
fn a_run_without_a_loop_opens_on_its_work() {
    let mut run = Run::new();
    run.now = 1000 * MS;
    run.kernel("only", 50 * MS);
    run.now += 1000 * MS;
    assert_eq!(width_in_view(&run.finish().text("show")), "50.0 ms");
}

fn add_sensors(run: &mut Run, names: &[&str]) {
    for name in names {
        let unit = if name.contains("power") { "W" } else { "%" };
        run.sensor(name, unit, Scope::SINGLE, &[0], |time| {
            (time / MS % 100) as i64
        });
    }
}

/// Lists the titles of the node's charts, from the top.
fn chart_titles(screen: &str) -> Vec<&str> {
    let titles = screen.lines().skip(2).filter(|line| !line.starts_with(' '));
    let first_words = titles.filter_map(|line| line.split(' ').next());
    first_words.filter(|word| word.contains('.')).collect()
}

#[test]
fn the_total_power_is_shown_only_if_it_is_more_than_that_of_the_gpu() {
    for (other, rows_of_power) in [
        ("cpu.online", 1),
        ("gpu1.power", 2),
        ("power.VDD_CPU_CV", 2),
    ] {
        let mut run = starting_at(0);
        add_sensors(&mut run, &["gpu0.power", "power.total", other]);
        let trace = run.finish();
        let timeline = trace.text("show");
        assert_eq!(timeline.matches(" W ").count(), rows_of_power, "{timeline}");
        for command in ["show --screen node", "summary"] {
            let text = trace.text(command);
            assert_has(&text, "gpu0.power");
            assert_eq!(text.contains("power.total"), rows_of_power == 2, "{text}");
        }
    }
}

#[test]
fn the_node_screen_starts_with_throttling_and_the_gpu_in_use_and_ends_with_what_never_changes() {
    let mut run = starting_at(0);
    run.sensor("gpu0.decoder.load", "%", Scope::SINGLE, &[0], |_| 0);
    run.sensor("gpu0.throttle", "", Scope::SINGLE, &[0], |_| 0);
    run.sensor("throttle.cpufreq", "", Scope::SINGLE, &[0], |_| 1);
    let changing = [
        "cpu0.load",
        "gpu1.load",
        "gpu0.memory.load",
        "ram.used",
        "cpu.load",
        "gpu0.power",
        "gpu0.memory.used",
        "gpu0.load",
    ];
    add_sensors(&mut run, &changing);
    let expected = [
        "throttle.cpufreq",
        "gpu0.load",
        "gpu0.memory.used",
        "gpu0.power",
        "cpu.load",
        "ram.used",
        "gpu0.memory.load",
        "gpu1.load",
        "cpu0.load",
        "gpu0.decoder.load",
        "gpu0.throttle",
    ];
    let screen = run.finish().text("show --screen node");
    assert_eq!(chart_titles(&screen), expected, "{screen}");
}

#[test]
fn idle_workers_are_folded_before_the_gpu_is_and_a_thread_names_its_function_from_afar() {
    let run = planted::job(100, |run, step| {
        for worker in 1..=12 {
            run.beside(PID + worker, &line(40), running(), 10 * MS);
        }
        planted::spend(run, &line(10 + step as u32 % 2), running(), 10 * MS);
        planted::model(run);
    });
    let trace = run.finish();
    let screen = &mut trace.view((80, 24), &[], &[]);
    let opened = screen.text();
    assert_has(&opened, "▾GPU 0");
    assert_has(&opened, "▸other threads");

    let unfolded = press(screen, "G\r", "▾other threads");
    let worker = unfolded.lines().find(|line| line.contains("thread 78"));
    assert_has(worker.unwrap(), "█step█");
}

#[test]
fn all_eight_tabs_and_the_help_of_each_screen_fit_80_by_24() {
    let job = Plan::new(2, Exchange::Nccl).in_files();
    let folder = job.path("");
    let mut screen = Screen::start(&[GPTUI.as_ref(), folder.as_ref()], (80, 24), &[]);
    let opened = screen.until("the index", |text| {
        text.contains("q quit") && !is_busy(text)
    });
    let top_row = opened.lines().next().unwrap();
    assert!(top_row.starts_with("rank 0 (1 of 2) "), "{top_row}");

    for (number, title) in (1..).zip(TITLES) {
        assert_has(top_row, &format!("{number}{title}"));
        let help = press(&mut screen, &format!("{number}?"), "Esc closes");
        assert!(!help.contains("for more"), "{help}");
        assert_has(&help, "1-8 Tab < >");
        screen
            .type_keys("?")
            .until("the screen", |text| !text.contains("Esc closes"));
    }
    assert!(screen.type_keys("q").finish().success());
}
