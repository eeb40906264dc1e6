//! The CSV of `nvidia-smi --query-gpu`.

use std::collections::BTreeMap;
use std::time::Duration;

use formats::ImportOptions;
use wire::Event;
use wire::encoding::MetadataKey;

use crate::imported::{Imported, data, frames, import, records, refusal};

const MILLISECOND: u64 = 1_000_000;

fn log() -> String {
    std::fs::read_to_string(data("made-up.nvidia-smi.csv")).unwrap()
}

/// The time in ms and the value of each sample of a metric.
fn series(imported: &Imported, name: &str) -> Vec<(u64, i64)> {
    let samples = imported.events.iter().filter(|sample| sample.name == name);
    samples
        .map(|sample| (sample.event.start / MILLISECOND, sample.event.value))
        .collect()
}

#[test]
fn readings_get_the_samplers_names_with_or_without_units() {
    let mut without_units = log();
    for unit in [" %,", " MiB,", " W,", " MHz,"] {
        without_units = without_units.replace(unit, ",");
    }
    for text in [log(), without_units, log().replace('\n', "\r\n")] {
        let imported = import(text);
        assert_eq!(series(&imported, "gpu0.load"), [(0, 80), (500, 90)]);
        assert_eq!(series(&imported, "gpu3.load"), [(0, 0), (500, 5)]);
        assert_eq!(
            series(&imported, "gpu0.power"),
            [(0, 210_500), (500, 220_250)]
        );
        assert_eq!(series(&imported, "gpu3.power")[0], (0, Event::NO_READING));
        assert_eq!(series(&imported, "gpu0.memory.used")[0], (0, 4000 << 20));
        assert_eq!(series(&imported, "gpu0.clock"), [(0, 1410), (500, 1410)]);
        assert_eq!(series(&imported, "gpu0.temp")[1], (500, 62));
        assert_eq!(series(&imported, "gpu0.throttle")[0], (0, 4));
        assert_eq!(records!(imported, Device)[1].name, "Other GPU");
        assert_eq!(
            records!(imported, Header)[0].wall_ns,
            1_773_050_400_000_000_000
        );
        assert!(imported.is_closed() && imported.says("Not imported: pstate."));
        assert_eq!(records!(imported, Note).len(), 1);
    }
}

#[test]
fn without_a_header_no_column_is_guessed_and_the_query_can_stand_in() {
    let rows = "2026/03/09 10:00:00.000, 80 %, 61\n2026/03/09 10:00:02.000, 90 %, 62\n";
    let bare = import(rows);
    assert_eq!(series(&bare, "gpu0.column2"), [(0, 80), (2000, 90)]);
    assert!(series(&bare, "gpu0.load").is_empty() && bare.says("no header"));

    let named = import(format!("timestamp,utilization.gpu,temperature.gpu\n{rows}"));
    assert_eq!(series(&named, "gpu0.load"), [(0, 80), (2000, 90)]);
    assert!(!named.says("no header"));
}

/// Twenty polls, 100 ms apart, in which each GPU's load is its number.
fn unnamed_gpus(count: u64) -> String {
    let mut text = "timestamp, utilization.gpu [%]\n".to_owned();
    for poll in 0..20 {
        for gpu in 0..count {
            let time = format!("{:02}.{:03}", poll / 10, poll % 10 * 100 + gpu * 3);
            text += &format!("2026/03/09 10:00:{time}, {gpu} %\n");
        }
    }
    text
}

#[test]
fn gpus_without_an_index_are_told_by_their_times_even_after_a_lost_row() {
    for count in [1, 2, 4] {
        let imported = import(unnamed_gpus(count).replace("01.503, 1 %", "Unable to query"));
        for gpu in 0..count {
            let loads = series(&imported, &format!("gpu{gpu}.load"));
            assert!(loads.len() >= 19 && loads.iter().all(|&(_, load)| load == gpu as i64));
            assert_eq!(loads.last(), Some(&(1900, gpu as i64)));
        }
        assert!(series(&imported, &format!("gpu{count}.load")).is_empty());
        assert_eq!(imported.says("were left out: 1"), count > 1);
    }
}

#[test]
fn a_loop_without_times_takes_an_interval_and_drops_a_cut_number() {
    let poll = "uuid, power.draw [W]\nGPU-b, 100.00\nGPU-a, 250.00\n";
    let text = format!("{poll}{}", poll.replace("50.00\n", ""));
    let assumed = import(text.as_str());
    assert_eq!(
        series(&assumed, "gpu0.power"),
        [(0, 100_000), (1000, 100_000)]
    );
    assert_eq!(series(&assumed, "gpu1.power"), [(0, 250_000)]);
    assert!(assumed.says("--interval"));

    let options = ImportOptions {
        interval: Some(Duration::from_millis(50)),
        ..ImportOptions::default()
    };
    let given = Imported::read(&frames(text, &options).unwrap());
    assert_eq!(series(&given, "gpu0.power")[1], (50, 100_000));
    assert!(!given.says("--interval") && given.says("may have been cut"));
}

#[test]
fn a_header_alone_is_refused() {
    assert!(refusal("timestamp, power.draw [W]\n").contains("nvidia-smi's CSV, but no whole row"));
}

/// The log with each cell rewritten, and this between them.
fn saved_again(separator: &str, rewrite: impl Fn(&str) -> String) -> String {
    let mut text = String::new();
    for line in log().lines() {
        let cells: Vec<String> = line.split(", ").map(&rewrite).collect();
        text += &(cells.join(separator) + "\r\n");
    }
    text
}

#[test]
fn a_log_that_a_spreadsheet_has_saved_again_gives_the_same_trace() {
    let text = log();
    let (header, rows) = text.split_once('\n').unwrap();
    let with_comma = |cell: &str| cell.replace(".50 W", ",5").replace(".25 W", ",25");
    let variants = [
        saved_again(";", str::to_owned),
        saved_again("\t", str::to_owned),
        saved_again(",", |cell| format!("\"{cell}\"")),
        saved_again(", ", |cell| format!("\"{cell}\"")),
        saved_again(";", with_comma),
        saved_again(",", |cell| format!("\"{}\"", with_comma(cell))),
        saved_again(";", |cell| {
            cell.replace(" %", ",00%").replace("4000 MiB", "4.000,00")
        }),
        saved_again(";", str::to_owned).replace("\r\n", ";;\r\n;;;;\r\n"),
        text.lines().map(|line| format!("\"{line}\"\n")).collect(),
        format!("\u{feff}{}", saved_again(";", str::to_owned)),
        format!("sep=;\n{}", saved_again(";", str::to_owned)),
        format!("{}\n{rows}", header.to_uppercase()),
        text.trim_end().to_owned(),
    ];
    let import_all = |text: &str| {
        let imported = import(text);
        let events = imported.events.iter();
        let samples: Vec<_> = events
            .map(|named| (named.name.clone(), named.event))
            .collect();
        // Metadata is repeated with each flush, and a last line without its end takes one more.
        let records = imported.records.iter();
        let metadata = records.filter(|record| MetadataKey::of(record).is_some());
        let metadata: BTreeMap<_, _> = metadata
            .map(|record| (MetadataKey::of(record), record.clone()))
            .collect();
        (samples, metadata)
    };
    let clean = import_all(&text);
    for variant in variants {
        assert_eq!(import_all(&variant), clean, "{variant}");
    }
}

#[test]
fn what_a_spreadsheet_has_made_ambiguous_is_refused_with_its_cause() {
    let replaced = |from: &str, to: &str| saved_again(";", |cell| cell.replace(from, to));
    let times_as = |format: fn(&str) -> &str| {
        saved_again(",", |cell| {
            let is_time = cell.starts_with("2026");
            if is_time { format(cell) } else { cell }.to_owned()
        })
    };
    let cases = [
        (
            replaced("1410 MHz", "1.410"),
            "line 2, `clocks.current.sm` is `1.410`",
        ),
        (replaced("4000 MiB", "4,000"), "thousands or a fraction"),
        (replaced("80 %", "0,8"), "a percentage or a share"),
        (
            times_as(|time| &time[14..21]),
            "`00:00.0` is not a time with seconds",
        ),
        (times_as(|time| &time[..16]), "yyyy/mm/dd hh:mm:ss.000"),
        (times_as(|time| &time[..19]), "lost their milliseconds"),
    ];
    for (text, cause) in cases {
        let message = refusal(text);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn what_is_left_out_or_assumed_of_a_changed_log_gets_a_warning() {
    let rows = "timestamp, temperature.gpu\n03/09/2026 10:00:00, ###\n03/09/2026 10:00:01, 6";
    let imported = import(rows);
    assert_eq!(series(&imported, "gpu0.temp"), [(0, Event::NO_READING)]);
    assert!(imported.says("The first is `###`"));
    assert!(imported.says("its last value `6` may have been cut"));
    assert!(imported.says("can be 2026-03-09 or 2026-09-03"));

    let reworded = import("Time;GPU load\n2026/03/09 10:00:00.000;80 %\n");
    assert_eq!(series(&reworded, "gpu0.column2"), [(0, 80)]);
    assert!(reworded.says("no header"));
}
