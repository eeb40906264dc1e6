//! The fields of tegrastats' logs, and how their lines are read.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::Duration;

use formats::{ImportOptions, Input};
use wire::{Event, Kind};

use crate::imported::{Imported, data, frames, import, records, refusal};

pub fn boards() -> String {
    std::fs::read_to_string(data("boards.log")).unwrap()
}

/// The last reading of each metric, in its unit. `None` is a sample without a reading.
fn readings(imported: &Imported) -> BTreeMap<&str, Option<f64>> {
    let metrics = records!(imported, Metric);
    let mut readings = BTreeMap::new();
    for sample in &imported.events {
        let metric = metrics
            .iter()
            .find(|metric| metric.id == sample.event.metric())
            .unwrap();
        let reading = match sample.event.value {
            Event::NO_READING => None,
            value => Some(value as f64 / 10f64.powi(metric.decimals.into())),
        };
        readings.insert(sample.name.as_str(), reading);
    }
    readings
}

/// The time of each line, in ms.
pub fn times(imported: &Imported) -> Vec<u64> {
    imported
        .events
        .iter()
        .filter(|sample| sample.name == "ram.used")
        .map(|ram| ram.event.start / 1_000_000)
        .collect()
}

#[test]
fn every_board_gives_its_fields_and_its_power_total() {
    // `-` is no reading: either no sample, or one that says so.
    let expected = [
        "cpu.load=20 cpu1.clock=1734 cpu2.load=- cpu2.clock=- emc.load=6 gpu0.load=50 \
         gpu0.clock=998 power.total=-",
        "ram.used=1572864000 ram.total=8232370176 cpu.load=2.5 cpu.online=4 cpu3.load=2 \
         gpu0.load=- power.total=-",
        "swap.used=5242880 swap.cached=1048576 emc.load=- emc.clock=- gpu0.load=0 gpu0.clock=- \
         engine.mts.bg.load=7 temp.pmic=- gpu0.temp=29.25 power.VDD_4V0_WIFI=0 gpu0.power=0.15 \
         power.total=2",
        "iram.total=258048 iram.largest_free_block=258048 engine.nvdec.clock=716 \
         engine.vic.load=12 temp.cpu=-5.5 engine.ape.clock=25 temp.pmic=- power.POM_5V_CPU=1 \
         power.total=6",
        "ram.largest_free_block=524288 ram.largest_free_blocks=7000 emc.load=0 temp.gpu=37 \
         power.GPU=0.1 power.CPU=0.2 cpu.load=2 power.total=3.3",
        "gpu0.load=40 gpu0.gpc1.clock=1290 gpu1.load=- temp.cv0=- gpu0.temp=- temp.cpu=44.562 \
         power.NC=- power.VDDQ_VDD2_1V8AO=0.3 gpu0.power=- power.total=6.4",
        "gpu0.load=60 gpu0.clock=621 gpu0.gpc0.clock=611 engine.nvdec.clock=- \
         engine.pva0.load=20 power.total=12",
        "gpu0.load=- gpu0.clock=316 engine.nvenc0.clock=314 engine.nvenc0.load=- gpu0.temp=- \
         power.total=9.1",
        "gpu0.clock=- gpu0.temp=35.5 gpu0.power=4.9 power.total=25",
    ];
    let boards = boards();
    let lines: Vec<&str> = boards
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert_eq!(lines.len(), expected.len());
    for (line, expected) in lines.into_iter().zip(expected) {
        let imported = import(line);
        let readings = readings(&imported);
        for (name, value) in expected
            .split(' ')
            .map(|pair| pair.split_once('=').unwrap())
        {
            assert_eq!(
                readings.get(name).copied().flatten(),
                value.parse().ok(),
                "{name} of {line}"
            );
        }
        assert!(!imported.says("Unknown fields"), "{line}");
        assert_eq!(imported.says("no VIN rail"), expected.ends_with("9.1"));
    }
}

#[test]
fn unknown_fields_are_counted_and_named_and_cost_no_others() {
    let line =
        "RAM 1/2MB WARP 9%@100 (boost 3) GR3D_FREQ 5% FLUX hot@yes VDD_NEW 7mW/7mW cpu@30C\n";
    let imported = import(line.repeat(3));
    assert!(
        imported.says("left out: WARP (3), FLUX (3), hot (3).")
            && imported.says("power.total is missing")
    );
    assert!(import("RAM 1/2MB CPU [1%@9,\n2%@9]\n").says("do not start at RAM (1)"));
    let readings = readings(&imported);
    assert_eq!(
        ["gpu0.load", "power.VDD_NEW", "temp.cpu"].map(|name| readings[name].unwrap()),
        [5.0, 0.007, 30.0]
    );
}

#[test]
fn a_log_without_times_assumes_a_second_and_takes_an_interval() {
    let log = "RAM 1/2MB\n".repeat(3);
    let assumed = import(&*log);
    assert!(
        times(&assumed) == [0, 1000, 2000] && assumed.says("--interval") && assumed.is_closed()
    );
    let options = ImportOptions {
        interval: Some(Duration::from_millis(100)),
        ..ImportOptions::default()
    };
    let given = Imported::read(&frames(log, &options).unwrap());
    assert!(times(&given) == [0, 100, 200] && !given.says("--interval"));
    assert_eq!(records!(given, Metric)[0].interval_ns, 100_000_000);
}

/// Imports one line for each prefix.
pub fn log(prefixes: &[impl AsRef<str>]) -> Imported {
    import(String::from_iter(
        prefixes
            .iter()
            .map(|prefix| format!("{} RAM 1/2MB\n", prefix.as_ref())),
    ))
}

#[test]
fn stamps_place_the_lines() {
    let first = "12-31-2024 23:59:59";
    let second = "01-01-2025 00:00:00";
    let later = "01-01-2025 00:00:09";
    let shared = log(&[first, first, second, second, second, second, later]);
    assert_eq!(times(&shared), [0, 500, 1000, 1250, 1500, 1750, 10_000]);
    assert_eq!(
        records!(shared, Header)[0].wall_ns,
        1_735_689_599_000_000_000
    );
    assert!(shared.says("spread evenly") && !shared.says("--interval"));
    let stepped = log(&[
        "01-01-1970 00:00:20",
        second,
        "01-01-2025 00:00:01",
        first,
        second,
    ]);
    assert!(times(&stepped) == [0, 1000, 2000, 3000, 4000] && stepped.says("clock jumps"));
    assert_eq!(
        times(&log(&["[2025-01-01T00:00:00.25]", "2025-01-01 00:00:00.5"])),
        [0, 250]
    );
}

#[test]
fn what_stops_being_printed_or_is_cut_is_missing() {
    let imported = import("RAM 1/2MB gpu@40C GR3D_FREQ 9%@921 APE 25\nRAM 1/2MB GR3D_FREQ 9%@9");
    let readings = readings(&imported);
    assert_eq!(readings["gpu0.temp"], None);
    assert_eq!(readings["gpu0.clock"], None);
    assert_eq!(times(&imported).len(), 2);
    assert!(
        refusal(format!("RAM 1/2MB\n{}", "x".repeat(2 << 20)))
            .contains("line 2 is past the limit of 1 MiB")
    );
}

#[test]
fn a_line_that_a_loss_of_power_cut_gives_no_false_reading() {
    let imported = import("RAM 1/2MB GR3D_FREQ 9%@921\nRAM 1/2MB GR3D_FREQ 9%@9\0\0\0\0");
    assert_eq!(readings(&imported)["gpu0.clock"], None);
    assert_eq!(times(&imported).len(), 2);
}

#[test]
fn a_live_pipe_gives_each_line_before_the_next_comes() {
    let (lines, mut tegrastats) = std::io::pipe().unwrap();
    let (mut viewer, mut out) = std::io::pipe().unwrap();
    let importer = std::thread::spawn(move || {
        Input::open(lines, None)?.import(&ImportOptions::default(), &mut out)
    });

    let mut frames = Vec::new();
    let mut chunk = [0; 4096];
    for count in 1..=3 {
        writeln!(tegrastats, "01-01-2025 00:00:0{count} RAM {count}/8MB").unwrap();
        while frames.last() != Some(&0)
            || Imported::read(&frames).of(Kind::Sample).len() < 2 * count
        {
            let length = viewer.read(&mut chunk).unwrap();
            assert_ne!(length, 0);
            frames.extend(&chunk[..length]);
        }
    }
    drop(tegrastats);
    importer.join().unwrap().unwrap();
}
