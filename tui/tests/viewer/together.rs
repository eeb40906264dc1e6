//! Tests of several sources in the reports, in the viewer and in `save`.

use harness::{Screen, assert_has};
use insta::assert_snapshot;
use serde_json::{Value, json};
use wire::record::Header;

use crate::jobs::{ALL_REDUCE, Exchange, JobFolder, Plan, STAGGER_NS};
use crate::runs::{MS, Run, US};
use crate::{is_busy, press};

/// Four ranks on two nodes, whose wall clocks differ.
fn two_nodes() -> JobFolder {
    let plan = Plan {
        ranks_per_node: 2,
        skew_ns: |node| i64::from(node) * 30_000_000,
        delay_ns: |rank, _| if rank == 3 { 10 * MS } else { 0 },
        has_stacks: true,
        clock_mhz: Some(|_| 1980),
        ..Plan::new(4, Exchange::Nccl)
    };
    plan.in_files()
}

/// A row of several recordings as the recording alone gives it.
fn as_alone(row: &Value, offset_ns: u64) -> Value {
    let mut fields = row.as_object().unwrap().clone();
    for added in ["host", "rank", "source"] {
        fields.remove(added).unwrap();
    }
    for time in ["start_ns", "end_ns", "time_ns"] {
        if let Some(ns) = fields.get_mut(time) {
            *ns = json!(ns.as_u64().unwrap() - offset_ns);
        }
    }
    fields.into()
}

#[test]
fn every_report_has_each_recordings_own_rows_on_one_axis_in_order_of_host_and_rank() {
    let folder = two_nodes();
    let offset_ns = folder.rows("ranks .")[3]["offset_ns"].as_u64().unwrap();
    for report in ["kernels", "gaps", "lines", "metrics", "events"] {
        let rows = folder.rows(&format!("{report} a.bin d.bin c.bin b.bin"));
        let mut origins: Vec<_> = rows
            .iter()
            .map(|row| json!([row["host"], row["rank"]]))
            .collect();
        origins.dedup();
        assert_eq!(
            Value::from(origins),
            json!([["node0", 0], ["node0", 1], ["node1", 2], ["node1", 3]]),
            "{report}"
        );

        let of_last = rows.iter().filter(|row| row["source"] == "d.bin");
        let of_last: Vec<_> = of_last.map(|row| as_alone(row, offset_ns)).collect();
        assert_eq!(of_last, folder.rows(&format!("{report} d.bin")), "{report}");

        let csv = folder.run(&format!("{report} . --format csv")).stdout;
        assert!(
            csv.lines().next().unwrap().ends_with(",host,rank,source"),
            "{report}"
        );
        assert_eq!(csv.lines().count(), rows.len() + 1, "{report}");
        assert!(
            folder
                .run(&format!("{report} ."))
                .stdout
                .starts_with("host "),
            "{report}"
        );
    }
}

#[test]
fn a_collective_ends_at_one_time_on_all_nodes_and_a_window_is_on_that_axis() {
    let folder = two_nodes();
    let events = folder.rows("events . --from 500ms --to 600ms");
    let kernel = ALL_REDUCE.split('(').next().unwrap();
    let collectives = events.iter().filter(|row| row["name"] == kernel);
    let mut ends: Vec<u64> = collectives
        .map(|row| row["end_ns"].as_u64().unwrap())
        .collect();
    ends.retain(|end| (520 * MS..600 * MS).contains(end));
    ends.sort();
    assert!(ends.len() >= 16, "{ends:?}");
    for meeting in ends.chunks(4) {
        assert!(meeting[3] - meeting[0] < 50 * US, "{meeting:?}");
    }
}

#[test]
fn one_nodes_recordings_are_placed_by_its_monotonic_clock_even_if_its_wall_clock_was_set() {
    let folder = JobFolder(tempfile::tempdir().unwrap());
    let write = |name: &str, clock_id, wall_s: u64, monotonic_ns| {
        let mut run = Run::steps(3, |_, _| MS);
        run.record(Header {
            host: "localhost".to_owned(),
            wall_ns: wall_s * 1_000_000_000,
            clock_id,
            monotonic_ns,
            ..Header::new()
        });
        std::fs::copy(run.finish().path(), folder.path(name)).unwrap();
    };
    write("a.bin", 5, 1000, 40 * MS);
    write("b.bin", 5, 4600, 43 * MS);
    write("c.bin", 6, 1002, 0);

    let summary = folder.json("summary .");
    let recordings = summary["recordings"].as_array().unwrap().iter();
    let clocks = recordings.map(|own| json!([own["offset_ns"], own["clock"], own["doubt_ns"]]));
    assert_eq!(
        clocks.collect::<Value>(),
        json!([
            [0, "node", 0],
            [3 * MS, "node", 0],
            [2000 * MS, "wall clock", null]
        ])
    );
    assert_eq!(summary["kernels"], 27);
}

#[test]
fn a_folder_gives_each_trace_once_and_what_is_named_must_be_a_trace() {
    let folder = Plan::new(2, Exchange::Nccl).in_files();
    std::fs::write(folder.path("slurm-7.out"), "loss 0.3\n").unwrap();
    std::fs::write(folder.path("config.json"), r#"{"rate": 3}"#).unwrap();
    std::fs::create_dir(folder.path("empty")).unwrap();

    assert_eq!(folder.rows("ranks . a.bin ./b.bin").len(), 2);
    let warnings = folder.run("kernels .").stderr;
    assert_has(&warnings, "a file is left out: cannot read ./config.json");
    assert!(!warnings.contains("slurm"), "{warnings}");
    assert_has(
        &folder.refusal("kernels a.bin config.json"),
        "cannot read config.json",
    );
    assert_has(
        &folder.refusal("kernels a.bin missing.bin"),
        "cannot open missing.bin",
    );
    assert_has(
        &folder.refusal("kernels empty"),
        "the folder holds no trace",
    );
}

#[test]
fn the_viewer_shows_all_ranks_and_each_ones_screens_on_the_same_axis() {
    let folder = two_nodes();
    let screen = &mut Screen::of(&folder.command(". --from 500ms --to 560ms"), (100, 28));
    let text = screen.until("the finding", |text| {
        text.contains("Straggler") && !is_busy(text)
    });
    assert_snapshot!("ranks", text.split_once('\n').unwrap().1);

    let timeline = press(screen, "jjj\r", "rank 3 (4 of 4)");
    assert_has(&timeline, "60.0 ms wide");
    press(screen, "", "Straggler: rank 3");
    press(screen, ">", "Waiting for rank 3: rank 0");
    press(screen, "<2", "forward");
    assert!(screen.type_keys("q").finish().success());
}

#[test]
fn ranks_in_one_trace_get_their_screen_too() {
    let plan = Plan {
        delay_ns: |rank, _| u64::from(rank) * 20 * MS,
        ..Plan::new(2, Exchange::Gloo)
    };
    let trace = plan.in_one_trace();
    assert_has(
        &trace.text("show --screen ranks --from 500ms --to 590ms"),
        "waiting for rank 1",
    );
    trace.view((160, 24), &[], &[]).until_shown("Ranks");
}

#[test]
fn several_sources_are_saved_to_a_folder_whole_or_cut_to_one_window() {
    let folder = two_nodes();
    let kernels = |sources: &str| {
        let rows = folder.rows(&format!("kernels {sources}")).into_iter();
        let cells = rows.map(|row| json!([row["rank"], row["name"], row["total_ns"]]));
        cells.collect::<Vec<_>>()
    };
    folder.run("save . whole");
    assert_eq!(kernels("whole"), kernels("."));
    folder.run("save a.bin b.bin --from 500ms c.bin d.bin --to 600ms cut");
    assert_eq!(kernels("cut"), kernels(". --from 500ms --to 600ms"));
    assert_eq!(folder.rows("ranks cut")[0]["waiting_for_rank"], 3);
    let offset_ns = folder.rows("ranks whole")[1]["offset_ns"].clone();
    assert_eq!(offset_ns, STAGGER_NS);
}

#[test]
fn saving_never_takes_a_source_for_the_file_to_write() {
    let folder = two_nodes();
    let before = std::fs::read(folder.path("c.bin")).unwrap();
    assert_has(
        &folder.refusal("save a.bin b.bin c.bin --force"),
        "Name a folder",
    );
    assert_has(
        &folder.refusal("save a.bin c.bin . --force"),
        "one of the sources",
    );
    assert_has(
        &folder.refusal("save a.bin"),
        "name a source and then the file",
    );
    assert_eq!(std::fs::read(folder.path("c.bin")).unwrap(), before);
}

#[test]
fn folded_stacks_of_several_recordings_stand_under_their_ranks() {
    let folder = two_nodes();
    folder.run("save . all.folded");
    folder.run("save d.bin one.folded");
    let all = std::fs::read_to_string(folder.path("all.folded")).unwrap();
    let of_last = all.lines().filter(|line| line.contains(";node1 rank 3;"));
    let of_last: Vec<_> = of_last
        .map(|line| line.replace(";node1 rank 3", ""))
        .collect();
    let one = std::fs::read_to_string(folder.path("one.folded")).unwrap();
    assert_eq!(of_last, one.lines().collect::<Vec<_>>());
    assert_has(&all, "GPU time;node0 rank 0;");
}
