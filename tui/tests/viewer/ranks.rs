//! Tests of who is found to be late among the ranks of a job, and of the matching of clocks.

use harness::assert_has;
use serde_json::Value;

use crate::jobs::{Exchange, JobFolder, KERNEL_NS, LATE_LINE, Plan, STAGGER_NS};
use crate::planted::MODEL_LINE;
use crate::runs::{MS, Run, US};

fn late_rank_1(ranks: u32, exchange: Exchange) -> Plan {
    Plan {
        delay_ns: |rank, _| if rank == 1 { 20 * MS } else { 0 },
        ..Plan::new(ranks, exchange)
    }
}

fn stragglers(summary: &Value) -> Vec<&Value> {
    let findings = summary["findings"].as_array().unwrap().iter();
    findings.filter(|own| own["kind"] == "straggler").collect()
}

fn text_of(finding: &Value) -> &str {
    finding["text"].as_str().unwrap()
}

#[track_caller]
fn assert_near(value: &Value, expected_ns: u64, tolerance_ns: u64) {
    let ns = value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no time"));
    assert!(
        ns.abs_diff(expected_ns) <= tolerance_ns,
        "{ns} for {expected_ns}"
    );
}

/// Asserts that rank 1 is 20 ms late in all steps, and that all others wait for it.
#[track_caller]
fn assert_rank_1_is_late(rows: &[Value], tolerance_ns: u64) {
    for (rank, row) in rows.iter().enumerate() {
        assert_eq!(row["rank"], rank, "{row}");
        if rank == 1 {
            assert_near(&row["median_late_ns"], 20 * MS, tolerance_ns);
            assert_eq!(row["late_steps"], row["steps"], "{row}");
            assert!(row["steps"].as_u64() >= Some(38), "{row}");
            assert_eq!(row["cause"], "host", "{row}");
        } else {
            assert_eq!(row["late_steps"], 0, "{row}");
            assert_eq!(row["waiting_for_rank"], 1, "{row}");
            assert!(row["waiting_percent"].as_f64() > Some(65.0), "{row}");
        }
    }
}

#[test]
fn the_late_rank_and_its_line_are_named_for_every_kind_of_meeting_in_one_trace_or_many() {
    // Only samples show the barrier, and they miss the millisecond that the late rank spends in it.
    let tolerances = [
        (Exchange::Nccl, 100 * US),
        (Exchange::Gloo, 100 * US),
        (Exchange::Barrier, 1500 * US),
    ];
    for (exchange, tolerance_ns) in tolerances {
        let plan = Plan {
            has_stacks: true,
            ..late_rank_1(3, exchange)
        };
        let folder = plan.in_files();
        let trace = plan.in_one_trace();
        for (rows, summary) in [
            (folder.rows("ranks ."), folder.json("summary .")),
            (trace.rows("ranks"), trace.json("summary")),
        ] {
            assert_rank_1_is_late(&rows, tolerance_ns);
            assert_eq!(rows[1]["location"]["line"], LATE_LINE);
            let first = &summary["findings"][0];
            assert_eq!(first["kind"], "straggler");
            assert_has(text_of(first), "waiting for rank 1");
            assert_eq!(first["location"]["line"], LATE_LINE);
            assert_near(&first["gain_ns"], 39 * 20 * MS, 20 * MS + 40 * tolerance_ns);
        }
    }
}

#[test]
fn samples_show_a_wait_that_own_code_follows_even_between_nodes_whose_clocks_are_not_matched() {
    let plan = Plan {
        has_stacks: true,
        kernel_ns: |_| 15 * MS,
        ranks_per_node: 1,
        skew_ns: |node| i64::from(node) * 4_000_000,
        ..late_rank_1(2, Exchange::Mpi)
    };
    let rows = plan.in_files().rows("ranks .");
    assert_eq!(rows[1]["clock"], "wall clock");
    assert_near(&rows[1]["median_late_ns"], 20 * MS, 2 * MS);
    assert_eq!(rows[1]["location"]["line"], LATE_LINE);
    assert_eq!(rows[0]["waiting_for_rank"], 1);
}

#[test]
fn the_chance_of_samples_makes_no_straggler() {
    let plan = Plan {
        has_stacks: true,
        transfer_ns: 5 * MS,
        delay_ns: |_, _| 9 * MS,
        ..Plan::new(4, Exchange::Mpi)
    };
    let summary = plan.in_files().json("summary .");
    assert!(summary["ranks"][0]["meetings"].as_u64() > Some(30));
    assert!(stragglers(&summary).is_empty(), "{}", summary["findings"]);
}

#[test]
fn real_recordings_with_gloo_and_nccl_name_the_late_rank_and_its_line() {
    let folder = JobFolder(tempfile::tempdir().unwrap());
    let data = harness::root().join("tests/recordings/data");
    // With NCCL the host runs ahead, so the GPU's work of the step before hides part of the delay.
    for (names, expected_ms) in [
        ("ddp-both.bin", 19..21),
        ("ddp-rank1.bin ddp-rank0.bin", 19..21),
        ("nccl-rank0.bin nccl-rank1.bin", 8..20),
    ] {
        for name in names.split(' ') {
            std::fs::copy(data.join(name), folder.path(name)).unwrap();
        }
        let rows = folder.rows(&format!("ranks {names}"));
        let late_ms = rows[1]["median_late_ns"].as_u64().unwrap() / MS;
        assert!(expected_ms.contains(&late_ms), "{names}: {late_ms} ms");
        assert_eq!(rows[1]["location"]["function"], "tokenise", "{names}");
        assert_eq!(rows[0]["waiting_for"], "rank 1", "{names}");
    }
}

#[test]
fn a_rank_that_waits_gets_no_advice_of_its_own_and_the_late_one_gets_no_second_gain() {
    let folder = late_rank_1(2, Exchange::Gloo).in_files();
    assert_eq!(
        folder.json("summary a.bin")["findings"][0]["kind"],
        "pauses"
    );

    let summary = folder.json("summary a.bin b.bin");
    let waiting = summary["recordings"][0]["findings"].as_array().unwrap();
    let kinds: Vec<_> = waiting.iter().map(|finding| &finding["kind"]).collect();
    assert_eq!(kinds, ["straggler", "start_up"]);
    assert_has(text_of(&waiting[0]), "Waiting for rank 1");
    let late = &summary["recordings"][1]["findings"];
    assert_eq!(late[0]["kind"], "straggler");
    assert_eq!(late[1]["kind"], "pauses");
    assert!(late[1]["gain_ns"].is_null());
}

#[test]
fn the_steps_in_which_a_rank_is_late_are_listed() {
    let plan = Plan {
        delay_ns: |rank, step| match (rank, step) {
            (2, 9..=11 | 29) => 30 * MS,
            _ => 0,
        },
        ..Plan::new(4, Exchange::Nccl)
    };
    let folder = plan.in_files();
    assert_eq!(folder.rows("ranks .")[2]["step_numbers"], "10-12, 30");
    let steps = folder.rows("ranks . --steps");
    let numbers: Vec<_> = steps
        .iter()
        .map(|row| row["step"].as_u64().unwrap())
        .collect();
    assert_eq!(numbers, [10, 11, 12, 30]);
    for row in &steps {
        assert_eq!(row["rank"], 2);
        assert_near(&row["late_ns"], 30 * MS, 50 * US);
    }
}

#[test]
fn slow_gpu_work_is_put_down_to_a_throttled_clock_or_else_to_its_line() {
    let slow = Plan {
        kernel_ns: |rank| if rank == 2 { 4 * MS } else { KERNEL_NS },
        has_stacks: true,
        ..Plan::new(3, Exchange::Nccl)
    };
    let throttled = Plan {
        clock_mhz: Some(|rank| if rank == 2 { 1485 } else { 1980 }),
        ..slow
    };
    let summary = throttled.in_files().json("summary .");
    assert_eq!(summary["ranks"][2]["cause"], "throttled");
    assert_has(
        text_of(&summary["findings"][0]),
        "throttled to 1485 MHz (thermal limit), against their 1980 MHz, and its work takes 33% longer",
    );

    let at_full_clock = Plan {
        clock_mhz: Some(|_| 1980),
        ..slow
    };
    let rows = at_full_clock.in_files().rows("ranks .");
    assert_eq!(rows[2]["cause"], "gpu");
    assert_eq!(rows[2]["location"]["line"], MODEL_LINE);
    assert_near(&rows[2]["median_late_ns"], 2 * MS, 50 * US);
}

#[test]
fn healthy_ranks_and_processes_that_never_meet_have_no_straggler() {
    let unequal = Plan {
        delay_ns: |rank, step| u64::from(rank) * (2 * MS + step * 7919 % 13 * MS),
        ..Plan::new(3, Exchange::None)
    };
    let all_slow = Plan {
        delay_ns: |_, _| 20 * MS,
        ..Plan::new(3, Exchange::Gloo)
    };
    for plan in [Plan::new(3, Exchange::Nccl), all_slow, unequal] {
        let summary = plan.in_files().json("summary .");
        assert!(stragglers(&summary).is_empty(), "{}", summary["findings"]);
        assert!(stragglers(&plan.in_one_trace().json("summary")).is_empty());
    }
    let rows = unequal.in_files().rows("ranks .");
    assert!(
        rows.iter().all(|row| row["waiting_ns"].is_null()),
        "{rows:?}"
    );
}

#[test]
fn a_step_that_is_nearly_all_delay_is_not_blamed_on_the_rank_that_waits() {
    let plan = Plan {
        kernel_ns: |_| 200 * US,
        ..late_rank_1(2, Exchange::Gloo)
    };
    assert_rank_1_is_late(&plan.in_files().rows("ranks ."), 100 * US);
}

#[test]
fn ranks_that_take_turns_are_not_blamed_singly() {
    let plan = Plan {
        delay_ns: |rank, step| {
            if step % 4 == u64::from(rank) {
                5 * MS
            } else {
                0
            }
        },
        ..Plan::new(4, Exchange::Nccl)
    };
    let summary = plan.in_files().json("summary .");
    assert_has(text_of(&summary["findings"][0]), "4 ranks take turns");
    assert!(summary["findings"][0]["location"].is_null());
}

#[test]
fn ranks_of_another_communicator_neither_wait_nor_are_late() {
    let plan = Plan {
        group_size: 2,
        ..late_rank_1(4, Exchange::Nccl)
    };
    let rows = plan.in_files().rows("ranks .");
    assert_rank_1_is_late(&rows[..2], 100 * US);
    for row in &rows[2..] {
        assert_eq!(row["late_steps"], 0, "{row}");
        assert!(row["waiting_percent"].as_f64() < Some(1.0), "{row}");
    }
}

#[test]
fn processes_without_ranks_are_named_by_file_or_pid_and_absent_ranks_are_told() {
    let plan = Plan {
        stores_ranks: false,
        ..late_rank_1(2, Exchange::Gloo)
    };
    let rows = plan.in_files().rows("ranks .");
    assert!(rows[0]["rank"].is_null());
    assert_eq!(rows[0]["waiting_for"], "b.bin");
    assert_eq!(
        plan.in_one_trace().rows("ranks")[0]["waiting_for"],
        "python 78"
    );

    let folder = late_rank_1(3, Exchange::Nccl).in_files();
    assert_has(
        &folder.run("ranks a.bin c.bin").stderr,
        "2 of the job's 3 ranks",
    );
}

fn skewed(exchange: Exchange) -> Plan {
    Plan {
        ranks_per_node: 1,
        skew_ns: |node| [0, 50_000_000, -50_000_000, 12_345_678, -300_000][node as usize],
        ..late_rank_1(5, exchange)
    }
}

#[track_caller]
fn assert_skews_are_found(plan: Plan) -> Vec<Value> {
    let rows = plan.in_files().rows("ranks .");
    for (rank, row) in (0..).zip(&rows).skip(1) {
        assert_eq!(row["clock"], "collectives", "{row}");
        let error_ns = row["skew_ns"]
            .as_i64()
            .unwrap()
            .abs_diff((plan.skew_ns)(rank));
        let doubt_ns = row["doubt_ns"].as_u64().unwrap();
        assert!(error_ns <= doubt_ns && doubt_ns <= 50 * US, "{row}");
        assert_near(&row["offset_ns"], u64::from(rank) * STAGGER_NS, 50 * US);
    }
    rows
}

#[test]
fn skews_of_up_to_50_ms_are_found_within_50_us() {
    for exchange in [Exchange::Nccl, Exchange::Gloo] {
        assert_rank_1_is_late(&assert_skews_are_found(skewed(exchange)), 100 * US);
        // The skews are several steps long here.
        assert_skews_are_found(Plan {
            delay_ns: |_, _| 0,
            ..skewed(exchange)
        });
    }
}

#[test]
fn steps_without_any_variation_are_matched_by_where_they_begin_and_end() {
    assert_skews_are_found(Plan {
        step_jitter_ns: 0,
        end_jitter_ns: 0,
        ..skewed(Exchange::Nccl)
    });
}

#[test]
fn nodes_without_collectives_keep_their_wall_clocks_and_say_so() {
    let folder = skewed(Exchange::None).in_files();
    let rows = folder.rows("ranks a.bin b.bin");
    assert_eq!(rows[1]["clock"], "wall clock");
    assert_eq!(rows[1]["offset_ns"], STAGGER_NS + 50 * MS);
    assert!(rows[1]["doubt_ns"].is_null() && rows[1]["waiting_ns"].is_null());
    assert_has(
        &folder.run("kernels a.bin b.bin").stderr,
        "the times of node1 rest on the wall clock alone",
    );
}

#[test]
fn much_time_in_kernels_that_only_send_and_receive_is_told_of() {
    for (exchange_ns, is_told) in [(3 * MS, true), (10 * US, false)] {
        let mut run = Run::new();
        for device in 0..2 {
            if device > 0 {
                run.next_process(device);
            }
            for _ in 0..30 {
                run.kernel("experts", KERNEL_NS);
                run.kernel(
                    "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage)",
                    exchange_ns,
                );
                run.wait();
            }
        }
        let said = String::from_utf8(run.finish().run("ranks").stderr).unwrap();
        assert_eq!(said.contains("in SendRecv kernels"), is_told, "{said}");
    }
}
