//! `--rotate`, `--keep` and the placeholders in `--out`.

use harness::{Finished, Machine, Running, assert_has, assert_has_all, wait_for, wait_until};
use serde_json::{Value, json};
use wire::record::{End, Header};
use wire::{Event, Kind, ProcessId};

use crate::{files, recorded_kernels, status};

/// Adds to the trace until it has been rotated this often, and returns how many kernels that took.
fn rotate(machine: &Machine, options: &str, times: u64) -> u64 {
    let recorder = machine.start_sampler(&format!(
        "--rotate 16kB {options} -- stand-in-program launch-until=end"
    ));
    wait_until("enough files", || {
        files_so_far(machine).is_some_and(|files| files > times)
    });
    machine.touch("end");
    let said = recorder.succeed();
    std::fs::remove_file(machine.path("end")).unwrap();
    recorded_kernels(&said)
}

/// The number of files that `sampler status` reports.
fn files_so_far(machine: &Machine) -> Option<u64> {
    status(machine)
        .split_once(" files")?
        .0
        .rsplit_once(' ')?
        .1
        .parse()
        .ok()
}

#[test]
fn each_rotated_file_opens_alone_as_a_part_and_together_they_are_one_recording() {
    let machine = Machine::default();
    let kernels = rotate(&machine, "", 2);
    let parts = files(&machine, "", ".part");
    let mut in_parts = 0;
    for part in &parts {
        let trace = machine.trace_in(part);
        let report = machine.summary_of(part);
        assert_eq!(report["complete"], false, "{report}");
        assert_eq!(report["lost_events"], 0, "{report}");
        assert_has_all(
            &report["notes"].to_string(),
            &[
                "only part of a rotated recording",
                "the files with all after",
            ],
        );
        assert!(
            trace
                .names(Kind::Kernel)
                .iter()
                .all(|name| *name == "_Z4tinyPf")
        );
        assert_eq!(report["kernels"], trace.count(Kind::Kernel));
        in_parts += report["kernels"].as_u64().unwrap();
    }
    assert_eq!(
        in_parts + machine.trace().count(Kind::Kernel) as u64,
        kernels
    );
    let whole = machine.summary();
    assert_eq!(whole["kernels"], kernels, "{whole}");
    assert_eq!(whole["complete"], true, "{whole}");
    assert_eq!(whole["notes"], json!([]), "there is no seam");

    // A later run adds to the series, and opens without the earlier one.
    let later = rotate(&machine, "", 1);
    assert_eq!(machine.summary()["kernels"], later);
    assert_whole(
        &machine.summary_of(&format!("trace.part{}.bin", parts.len() + 1)),
        kernels,
    );
}

#[track_caller]
fn assert_whole(report: &Value, kernels: u64) {
    assert_eq!(report["kernels"], kernels, "{report}");
    assert_eq!(report["complete"], true, "{report}");
}

#[test]
fn a_rotated_recording_moves_aside_as_a_whole() {
    let machine = Machine::default();
    let kernels = rotate(&machine, "", 2);
    machine.record("launch=1");
    assert_whole(&machine.summary_of("trace.1.bin"), kernels);
    assert!(files(&machine, "", "trace.part").is_empty());

    machine.gptui_output("save trace.bin trace.1.bin");
    assert_whole(&machine.summary_of("trace.1.1.bin"), kernels);
}

#[test]
fn missing_files_are_named_also_in_a_copy_and_a_cut() {
    let machine = Machine::default();
    rotate(&machine, "", 3);
    std::fs::copy(machine.path("trace.bin"), machine.path("alone.bin")).unwrap();
    std::fs::remove_file(machine.path("trace.part2.bin")).unwrap();
    machine.gptui_output("save alone.bin copy.bin");
    machine.gptui_output("save alone.bin cut.bin --to 1h");
    let earlier = "earlier files with all before";
    for (file, words) in [
        ("alone", earlier),
        ("copy", earlier),
        ("cut", earlier),
        ("trace", "1 file in between"),
    ] {
        let report = machine.summary_of(&format!("{file}.bin"));
        assert_eq!(report["complete"], false, "{file}");
        assert_has(&report["notes"].to_string(), words);
    }
}

#[test]
fn more_files_than_may_be_open_are_all_read() {
    let machine = Machine::default();
    for part in 1..=100 {
        let begin_ns = u64::from(part) * 1000;
        let mut encoder = wire::Encoder::new(7, wire::EncoderOptions::default());
        encoder.push_record(
            &Header {
                begin_ns,
                part,
                ..Header::new()
            }
            .into(),
        );
        let kernel = Event {
            start: begin_ns,
            end: begin_ns + 10,
            ..Event::default()
        };
        encoder.push_batch(&wire::Batch {
            events: vec![kernel],
            ..wire::Batch::new(ProcessId(1))
        });
        encoder.push_record(
            &End {
                time_ns: begin_ns + 1000,
                continues: part < 100,
            }
            .into(),
        );
        std::fs::write(
            machine.path(format!("trace.part{part}.bin")),
            encoder.output(),
        )
        .unwrap();
    }
    std::fs::rename(machine.path("trace.part100.bin"), machine.path("trace.bin")).unwrap();
    let script =
        "ulimit -n 24; gptui save trace.bin all.bin && gptui summary trace.bin --format json";
    let finished = Finished::of(&mut machine.shell(script));
    assert_whole(&finished.json(), 100);
    assert_whole(&machine.summary_of("all.bin"), 100);
}

#[test]
fn a_rotated_recording_whose_folder_is_removed_is_written_again() {
    let machine = Machine::default();
    std::fs::create_dir(machine.path("out")).unwrap();
    let recorder = machine
        .start_sampler("--rotate 16kB --out out/trace.bin -- stand-in-program launch-until=end");
    machine.wait_for_file("out/trace.part2.bin");
    wait_for("the folder's removal", || {
        std::fs::remove_dir_all(machine.path("out")).ok()
    });
    machine.touch("end");
    let said = recorder.succeed();
    assert_has_all(&said, &["has been written again", "nothing lost"]);
    assert_whole(
        &machine.summary_of("out/trace.bin"),
        recorded_kernels(&said),
    );
}

#[test]
fn parts_that_another_job_takes_away_are_counted() {
    let machine = Machine::default();
    let recorder = machine.start_sampler("--rotate 16kB -- stand-in-program launch-until=end");
    machine.wait_for_file("trace.part2.bin");
    std::fs::remove_file(machine.path("trace.part1.bin")).unwrap();
    machine.touch("end");
    let said = recorder.succeed();
    assert!(
        said.contains("1 earlier file has been removed or moved away")
            && !said.contains("nothing lost"),
        "{said}"
    );
}

#[test]
fn keep_never_removes_what_is_not_a_file_of_the_series() {
    let machine = Machine::default();
    machine.record("launch=5");
    for theirs in ["model.bin", "model.part1.bin", "model.snapshot1.bin"] {
        machine.write(theirs, "weights");
    }
    machine
        .start_sampler("--rotate 1MB --keep 1 --out model.bin -- stand-in-program launch=1")
        .succeed();
    machine
        .start_sampler("--ring 1s --keep 1 --out model.bin -- stand-in-program launch=1 exit=1")
        .finish();
    for name in ["model.1.bin", "model.part1.bin", "model.snapshot1.bin"] {
        assert_eq!(machine.read(name), b"weights", "{name}");
    }
    machine
        .start_sampler("--rotate 1MB --keep 1 -- stand-in-program launch=1")
        .succeed();
    assert_whole(&machine.summary_of("trace.1.bin"), 5);
}

#[test]
fn keep_removes_only_the_oldest_of_the_series() {
    let machine = Machine::default();
    for name in ["trace.part01.bin", "trace.part1.txt", "trace.1.bin"] {
        machine.touch(name);
    }
    let kernels = rotate(&machine, "--keep 2", 3);
    let left = files(&machine, "", "trace");
    assert!(
        left.len() == 5 && !left.contains(&"trace.part2.bin".to_owned()),
        "{left:?}"
    );
    let report = machine.summary();
    assert!(
        (1..kernels).contains(&report["kernels"].as_u64().unwrap()),
        "{report}"
    );
}

#[test]
fn keep_also_holds_for_runs_that_are_too_short_to_rotate() {
    let machine = Machine::default();
    for _ in 0..4 {
        machine
            .start_sampler("--rotate 1MB --keep 2 -- stand-in-program launch=1")
            .succeed();
    }
    assert_eq!(
        files(&machine, "", "trace"),
        ["trace.bin", "trace.part3.bin"]
    );
}

#[test]
fn eight_ranks_that_start_at_once_each_get_a_file() {
    let machine = Machine::default();
    let mut samplers = Vec::new();
    for rank in 0..8 {
        let mut command = machine.sampler(&format!("-- stand-in-program launch={}", 10 + rank));
        command
            .env("SLURM_JOB_ID", "4711")
            .env("SLURM_PROCID", rank.to_string())
            .env_remove("HOME");
        samplers.push(Running::start(&mut command));
    }
    for sampler in samplers {
        sampler.succeed();
    }

    for rank in 0..8 {
        let [file] = &files(&machine, "", &format!("Z-job4711-rank{rank}.bin"))[..] else {
            panic!("rank {rank}")
        };
        assert_eq!(machine.trace_in(file).count(Kind::Kernel), 10 + rank);
    }

    let rows = machine.rows("ranks .");
    assert_eq!(rows.len(), 8);
    for row in rows {
        assert_eq!(row["job"], "4711");
        assert_eq!(row["clock"], "node");
    }
}

#[test]
fn a_process_has_the_rank_of_its_innermost_launcher() {
    let machine = Machine::default();
    let rank_with = |variables: &str| {
        let arguments = format!("--force --out t.bin -- env {variables} stand-in-program launch=1");
        Running::start(&mut machine.sampler(&arguments)).succeed();
        machine.summary_of("t.bin")["processes"][0]["rank"].as_u64()
    };
    assert_eq!(rank_with("SLURM_PROCID=1 RANK=13 WORLD_SIZE=16"), Some(13));
    assert_eq!(rank_with("SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=5"), Some(5));
    assert_eq!(rank_with("RANK=13"), None);
}

#[test]
fn placeholders_are_filled_in_and_cannot_leave_the_folder() {
    let machine = Machine::default();
    let mut command = machine.sampler("--duration 1ms --out %q{RUN}-%r-100%%-5%.bin");
    Running::start(
        command
            .env("RUN", "a/b")
            .env("OMPI_COMM_WORLD_RANK", "3")
            .env("SLURM_PROCID", "0"),
    )
    .succeed();
    assert_eq!(files(&machine, "", ".bin"), ["a_b-3-100%-5%.bin"]);
    assert_has(
        &machine.run_sampler("--out %q{NOT_SET}").stderr,
        "the variable NOT_SET is not set",
    );
}
