//! Tests of the finding `throttled`, and of the summary of sensors alone.

use serde_json::json;
use wire::codes::Scope;

use crate::TraceFile;
use crate::runs::{MS, Run};

const SECOND: u64 = 1000 * MS;

/// Gives the text of the finding, if it is made.
fn throttled(trace: &TraceFile, options: &str) -> Option<String> {
    let summary = trace.json(&format!("summary{options}"));
    let mut findings = summary["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["kind"] == "throttled");
    let text = findings
        .next()
        .map(|finding| finding["text"].as_str().unwrap().to_owned());
    assert!(findings.next().is_none());
    text
}

#[track_caller]
fn assert_says(trace: &TraceFile, words: &[&str]) {
    let text = throttled(trace, "").expect("a finding");
    for word in words {
        assert!(text.contains(word), "no `{word}` in: {text}");
    }
}

/// Makes a minute of an Orin's tegrastats. `state` gives the GPU's load, clock and temperature at
/// each second.
fn orin_log(state: impl Fn(u64) -> [u64; 3]) -> TraceFile {
    let mut log = String::new();
    for second in 0..60 {
        let [load, clock, degrees] = state(second);
        log += &format!(
            "03-09-2026 10:00:{second:02} RAM 1/2MB GR3D_FREQ {load}%@[{clock}] gpu@{degrees}C \
                tj@{degrees}C\n"
        );
    }
    TraceFile::new(log.as_bytes())
}

/// Makes a Thor's tegrastats, whose clock falls half way through, at this temperature.
fn thor_log(degrees: u64) -> TraceFile {
    let fast = "RAM 1/2MB GR3D_FREQ @[1575,1575] tj@90C soc012@80C\n";
    let slow = format!("RAM 1/2MB GR3D_FREQ @[315,315] tj@{degrees}C soc012@80C\n");
    TraceFile::new((fast.repeat(20) + &slow.repeat(20)).as_bytes())
}

fn summary_words(trace: &TraceFile) -> String {
    trace
        .text("summary")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// A sensor that changes its reading half way through a run.
#[derive(Clone, Copy)]
struct Sensor {
    name: &'static str,
    first_half: i64,
    second_half: i64,
}

fn sensor(name: &'static str, first_half: i64, second_half: i64) -> Sensor {
    Sensor {
        name,
        first_half,
        second_half,
    }
}

/// Adds sensors to a run.
fn with_sensors(mut run: Run, sensors: &[Sensor]) -> TraceFile {
    let middle = run.now / 2;
    for &Sensor {
        name,
        first_half,
        second_half,
    } in sensors
    {
        run.sensor(name, "", Scope::SINGLE, &[0], |time| {
            if time < middle {
                first_half
            } else {
                second_half
            }
        });
    }
    run.finish()
}

/// Makes four seconds of sensors, with no kernels.
fn sensors_alone(sensors: &[Sensor]) -> TraceFile {
    let mut run = Run::new();
    run.now = 4 * SECOND;
    with_sensors(run, sensors)
}

#[test]
fn a_log_of_a_hot_board_gives_its_figures_and_the_cause() {
    let log = orin_log(|second| {
        if second < 30 {
            [99, 1300, 70 + second]
        } else {
            [99, 306, 99]
        }
    });
    assert_says(
        &log,
        &[
            "by heat",
            "306 MHz instead of 1300 for 49% of the time, first at 30.0 s",
            "reaches 99 C",
        ],
    );
    let words = summary_words(&log);
    for figure in [
        "mean gpu0.load 99%",
        "(306 MHz to 1300 MHz)",
        "(70.0 C to 99.0 C)",
    ] {
        assert!(words.contains(figure), "{words}");
    }
    assert!(!words.contains("Nothing to report"), "{words}");
    let summary = log.json("summary");
    assert_eq!(
        summary["sensors"][0],
        json!({"name": "gpu0.load", "unit": "%", "mean": 99.0, "min": 99.0, "max": 99.0})
    );
    assert_eq!(summary["findings"][0]["start_ns"], 30 * SECOND);
    assert_eq!(summary["devices"], json!([]));
    assert_eq!(throttled(&log, " --to 29s"), None);
    assert!(
        throttled(&log, " --from 20s --to 40s")
            .unwrap()
            .contains("for 50% of the time")
    );
    assert!(
        throttled(&log, " --from 40s")
            .unwrap()
            .contains("by heat: GPU 0 is held at 306 MHz")
    );
}

#[test]
fn a_clock_that_drops_for_lack_of_work_is_not_throttled() {
    let goes_idle = orin_log(|second| {
        if second < 30 {
            [99, 1300, 95]
        } else {
            [0, 306, 95]
        }
    });
    let lightly_loaded = orin_log(|second| {
        if second < 30 {
            [99, 1300, 95]
        } else {
            [45, 510, 95]
        }
    });
    // Each glimpse that meets a burst reads a full load at the idle clock.
    let bursts = orin_log(|second| {
        if second < 20 {
            [99, 1300, 95]
        } else {
            [99 * (second % 3).min(1), 306, 95]
        }
    });
    let speeds_up = orin_log(|second| [99, if second < 15 { 306 } else { 1300 }, 50]);
    // Industrial modules have a higher limit.
    let keeps_its_clock = orin_log(|second| [99, 1185, 80 + second / 2]);
    for log in [
        goes_idle,
        lightly_loaded,
        bursts,
        speeds_up,
        keeps_its_clock,
    ] {
        assert_eq!(throttled(&log, ""), None);
        assert!(
            summary_words(&log).contains("No findings: the GPU's clock does not fall under load")
        );
    }
    let idle_at_its_cap = [
        sensor("gpu0.load", 99, 0),
        sensor("gpu0.clock", 1980, 345),
        sensor("gpu0.throttle", 0, 0x5),
    ];
    assert_eq!(throttled(&sensors_alone(&idle_at_its_cap), ""), None);
    assert_eq!(throttled(&sensors_alone(&idle_at_its_cap[1..]), ""), None);
}

#[test]
fn a_log_says_what_it_cannot_tell() {
    let cool = orin_log(|second| [99, if second < 30 { 1300 } else { 612 }, 55]);
    assert_says(
        &cool,
        &[
            "a cause that was not recorded",
            "612 MHz instead of 1300",
            "over-current",
            "power mode",
        ],
    );
    let without_root = TraceFile::new("RAM 1/2MB GR3D_FREQ 89% GPU@50C\n".repeat(5).as_bytes());
    let words = summary_words(&without_root);
    assert!(
        words.contains("lacks the GPU's clock") && words.contains("mean gpu0.load 89%"),
        "{words}"
    );
}

#[test]
fn thors_log_has_no_load_and_a_higher_limit() {
    assert_says(&thor_log(109), &["by heat", "315 MHz instead of 1575"]);
    assert_eq!(throttled(&thor_log(95), ""), None);
}

#[test]
fn nvmls_reasons_name_the_cause_with_and_without_kernels() {
    let causes = [
        (0x4, "power cap"),
        (0x20, "by heat"),
        (0x48, "by heat"),
        (0x88, "over-current"),
        (0x8, "hardware"),
    ];
    for (bits, cause) in causes {
        let sensors = [
            sensor("gpu0.load", 99, 99),
            sensor("gpu0.clock", 1980, 1400),
            sensor("gpu0.throttle", 0, bits),
        ];
        assert_says(
            &sensors_alone(&sensors),
            &[cause, "1400 MHz instead of 1980 for 50%"],
        );
        // Under MIG there is no load, and the kernels show that the GPU is in use.
        assert_says(
            &with_sensors(Run::steps(100, |_, _| 3 * MS), &sensors[1..]),
            &[cause, "1400 MHz instead of 1980"],
        );
    }
    let from_the_start = [
        sensor("gpu0.clock", 1100, 1100),
        sensor("gpu0.throttle", 4, 4),
        sensor("gpu0.power.limit", 300, 300),
    ];
    assert_says(
        &sensors_alone(&from_the_start),
        &["power cap", "held at 1100 MHz", "cap is 300 W"],
    );
}

#[test]
fn harmless_reasons_and_other_peoples_gpus_are_not_told() {
    let touches_its_cap = [
        sensor("gpu0.load", 99, 99),
        sensor("gpu0.clock", 1980, 1965),
        sensor("gpu0.throttle", 0, 0x4),
    ];
    let set_by_the_user = [
        sensor("gpu0.load", 99, 99),
        sensor("gpu0.clock", 1980, 1200),
        sensor("gpu0.throttle", 0, 0x2),
    ];
    for sensors in [touches_its_cap, set_by_the_user] {
        let trace = sensors_alone(&sensors);
        assert_eq!(throttled(&trace, ""), None);
        assert!(summary_words(&trace).contains("the sensors show no throttling"));
    }
    let another_gpu = [
        sensor("gpu1.load", 99, 99),
        sensor("gpu1.clock", 1980, 900),
        sensor("gpu1.throttle", 0, 0x40),
    ];
    assert_says(&sensors_alone(&another_gpu), &["GPU 1 runs at 900 MHz"]);
    assert_eq!(
        throttled(
            &with_sensors(Run::steps(100, |_, _| 3 * MS), &another_gpu),
            ""
        ),
        None
    );
}

/// Makes the sensors of a Jetson whose clock is at a lowered limit, and some `more`.
fn limited_jetson(more: &[Sensor]) -> TraceFile {
    let clocks = [
        sensor("gpu0.clock", 612, 612),
        sensor("gpu0.clock.limit", 612, 612),
        sensor("gpu0.clock.max", 1300, 1300),
    ];
    sensors_alone(&[&clocks, more].concat())
}

#[test]
fn a_jetsons_limit_is_the_power_modes_unless_heat_lowered_it() {
    assert_says(
        &limited_jetson(&[sensor("gpu0.load", 99, 99)]),
        &["by the power mode", "612 MHz instead of 1300"],
    );
    assert_eq!(
        throttled(&limited_jetson(&[sensor("gpu0.load", 30, 30)]), ""),
        None
    );
    let hot = limited_jetson(&[
        sensor("gpu0.load", 99, 99),
        sensor("throttle.devfreq-17000000_gpu", 3, 3),
    ]);
    assert!(
        throttled(&hot, "")
            .is_some_and(|text| text.contains("by heat") && !text.contains("power mode"))
    );
}

#[test]
fn alarms_and_a_slowed_cpu_are_told_in_one_finding() {
    let trace = sensors_alone(&[
        sensor("throttle.overcurrent1", 0, 1),
        sensor("throttle.overcurrent3", 0, 5),
        sensor("voltage.input", 5, 4),
        sensor("throttle.cpufreq-cpu0", 0, 2),
    ]);
    assert_says(
        &trace,
        &[
            "by over-current",
            "1,200 over-current events",
            "4.00 V",
            "Also by the CPU's heat",
        ],
    );
    assert_eq!(throttled(&trace, " --to 1s"), None);
    assert_says(
        &sensors_alone(&[sensor("throttle.undervoltage", 0, 1)]),
        &["under-voltage", "50% of the time"],
    );
}

#[test]
fn the_timeline_of_a_log_shows_the_finding() {
    let log = orin_log(|second| {
        if second < 30 {
            [99, 1300, 90]
        } else {
            [99, 306, 99]
        }
    });
    log.view((100, 28), &[], &[])
        .until("the finding", |screen| {
            screen.contains("1. Throttled by heat")
        });
}
