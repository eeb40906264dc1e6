//! Why kernels are slow, from a real recording of `tests/gpu/workloads/slow_kernels.cu` and from
//! made-up ones.

use insta::assert_snapshot;
use serde_json::{Value, json};
use wire::counters::{Counter, Counts, OF_PEAK, name_hash};
use wire::stalls::{Code, Instructions, Operation, Place, Spot, StallReason, Stalls};
use wire::{CounterId, ProcessId};

use crate::runs::{MS, Run, US};
use crate::{TraceFile, press};

const SOURCE: &str = include_str!("../../../tests/gpu/workloads/slow_kernels.cu");

fn recording() -> TraceFile {
    TraceFile::new(include_bytes!(
        "../../../tests/recordings/data/slow-kernels.bin"
    ))
}

fn row<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["name"] == name).expect(name)
}

fn slow_kernels(trace: &TraceFile) -> Vec<Value> {
    let mut findings = trace.json("summary")["findings"]
        .as_array()
        .unwrap()
        .clone();
    findings.retain(|finding| finding["kind"] == "slow_kernel");
    findings
}

#[test]
fn each_fault_is_named_with_its_figure_on_its_marked_line() {
    let trace = recording();
    let rows = trace.rows("kernels");
    let findings = slow_kernels(&trace);
    let expected = [
        ("private_histogram", "96% of its memory traffic"),
        (
            "transpose_direct",
            "stores: 32 sectors a request, where 4 would do",
        ),
        ("sum_in_one_place", "100% of them queue in one slice"),
        ("decay", "compute in doubles"),
        ("uneven_loop", "1.8 of a warp's 32 threads"),
        ("transpose_square_tile", "takes 32 turns, where 1 would do"),
    ];
    assert_eq!(findings.len(), expected.len());
    for (finding, (name, figure)) in findings.iter().zip(expected) {
        let text = finding["text"].as_str().unwrap();
        assert!(text.contains(name) && text.contains(figure), "{text}");
        let row = row(&rows, name);
        let [fault] = &row["faults"].as_array().unwrap()[..] else {
            panic!("{}", row["faults"])
        };
        assert_eq!(fault["location"], finding["location"]);
        let number = fault["location"]["line"].as_u64().unwrap() as usize;
        let line = SOURCE.lines().nth(number - 1).unwrap();
        assert!(
            line.ends_with(&format!("FAULT: {}", fault["kind"].as_str().unwrap())),
            "{line}"
        );
        assert!(!row["verdict"].to_string().contains("near the limit"));
    }
    for name in ["transpose_tuned", "copy_in_fours", "decay_of_doubles"] {
        assert_eq!(row(&rows, name)["faults"], json!([]));
    }
}

#[test]
fn the_tuned_transpose_gains_no_more_than_was_promised_and_not_much_less() {
    let rows = recording().rows("kernels");
    let median = |name| row(&rows, name)["median_ns"].as_f64().unwrap();
    for name in ["transpose_direct", "transpose_square_tile"] {
        let promised = row(&rows, name)["faults"][0]["gain_percent"]
            .as_f64()
            .unwrap();
        let gained = 100.0 * (1.0 - median("transpose_tuned") / median(name));
        assert!(
            (gained..gained + 15.0).contains(&promised),
            "{name}: {promised} for {gained}"
        );
    }
}

#[test]
fn the_busier_side_and_its_load_are_those_of_nsight_compute() {
    let rows = recording().rows("kernels");
    let truths = recordings::table("slow-kernels.ncu");
    assert_eq!(truths.len(), 1 + rows.len());
    for truth in &truths[1..] {
        let row = rows
            .iter()
            .find(|row| row["raw_name"] == truth[0].as_str())
            .unwrap();
        let counters = row["counters"].as_array().unwrap();
        let ours = ["sm.throughput", "memory.throughput"]
            .map(|name| self::row(counters, name)["value"].as_f64().unwrap());
        let theirs = [1, 2].map(|column| truth[column].parse::<f64>().unwrap());
        let side = usize::from(theirs[1] > theirs[0]);
        assert!(
            ours[side] > ours[1 - side] && (ours[side] - theirs[side]).abs() < 4.0,
            "{ours:?} {truth:?}"
        );
    }
}

#[test]
fn a_kernel_has_a_page_that_fits_a_small_terminal() {
    let trace = recording();
    let workloads = harness::root().join("tests/gpu/workloads");
    let screen = &mut trace.view(
        (80, 24),
        &["--source-root", workloads.to_str().unwrap()],
        &[],
    );
    press(screen, "2", "─ 1 of 9");
    assert_snapshot!("page", press(screen, "jd", "transpose_direct · 200"));
    assert_snapshot!(
        "page-of-a-tuned-kernel",
        press(screen, "lllll", "decay_of_doubles · 200")
    );
    press(screen, "d", "─ 7 of 9");
    assert!(screen.type_keys("q").finish().success());
}

/// A run of one kernel that takes `kernel_ns` of each 1 ms step, with these counters.
fn counted_run(name: &str, kernel_ns: u64, counters: &[(&str, f64)]) -> Run {
    let mut run = Run::new();
    let mut values = Vec::new();
    for (id, &(name, value)) in (0..).map(CounterId).zip(counters) {
        run.record(Counter {
            id,
            name: name.replace('%', OF_PEAK),
            unit: if name.ends_with('%') { "%" } else { "count" }.to_owned(),
            ..Counter::default()
        });
        values.push((id, value));
    }
    run.record(Counts {
        process: ProcessId(1),
        kernel: name_hash(name),
        grid: [64, 2, 1],
        block: [128, 1, 1],
        measured: 1,
        values,
        ..Counts::default()
    });
    for _ in 0..100 {
        run.kernel(name, kernel_ns);
        run.call("cuMemGetInfo", MS, 0);
    }
    run
}

/// The counters of a kernel whose loads take this many sectors for each request.
fn loading(sectors: f64) -> [(&'static str, f64); 9] {
    [
        ("sm__issue_active%", 5.0),
        ("dram__throughput%", 90.0),
        ("dram__bytes_read.sum", 32_000.0 * sectors),
        ("dram__bytes_write.sum", 0.0),
        ("l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", 1000.0),
        (
            "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
            1000.0 * sectors,
        ),
        ("l1tex__t_requests_pipe_lsu_mem_global_op_st.sum", 0.0),
        ("l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", 0.0),
        ("lts__t_sectors_op_red.sum", 7.0),
    ]
}

#[test]
fn without_the_code_only_what_no_width_explains_is_waste() {
    let wide = counted_run("scan", 2 * MS, &loading(16.0)).finish();
    assert_eq!(
        wide.rows("kernels")[0]["verdict"],
        "memory-bound, near the limit: DRAM at 90% of the peak"
    );
    assert_eq!(slow_kernels(&wide), [] as [Value; 0]);

    let scattered = counted_run("scan", 2 * MS, &loading(32.0)).finish();
    let table = scattered.text("kernels");
    assert!(
        table.contains("memory-bound by uncoalesced loads: DRAM at 90%"),
        "{table}"
    );
    assert!(
        table.contains("where 16 at most would do") && table.contains("up to 55%"),
        "{table}"
    );
    assert!(
        table.contains("lts__t_sectors_op_red") && !table.contains("l1tex__"),
        "{table}"
    );
    assert_eq!(slow_kernels(&scattered).len(), 1);
}

#[test]
fn cuptis_own_instructions_are_subtracted_where_they_are_known_and_else_are_the_error() {
    // The launch has 512 warps, of which 4 are in the first block.
    const PROLOGUE: f64 = 512.0 * 8.0 + 4.0 * 5.0;
    for (compute_capability, counted, value, error) in [
        ([9, 0], 30_000.0, 30_000.0 - PROLOGUE, None),
        ([8, 7], 30_000.0, 30_000.0, Some(PROLOGUE)),
        ([8, 7], 3_000_000.0, 3_000_000.0, None),
    ] {
        let mut run = counted_run("scan", 2 * MS, &[("sm__inst_executed.sum", counted)]);
        run.record(wire::record::Device {
            compute_capability,
            ..Default::default()
        });
        let trace = run.finish();
        let rows = trace.rows("kernels");
        let counter = row(
            rows[0]["counters"].as_array().unwrap(),
            "sm__inst_executed.sum",
        );
        assert_eq!(counter["value"].as_f64(), Some(value));
        assert_eq!(counter["error"].as_f64(), error);
        assert_eq!(trace.text("kernels").contains("~30,000"), error.is_some());
    }
}

#[test]
fn a_fault_is_no_finding_in_a_library_or_where_the_host_sets_the_pace() {
    for (name, kernel_ns) in [("cudnn_scan", 2 * MS), ("scan", 300 * US)] {
        let trace = counted_run(name, kernel_ns, &loading(32.0)).finish();
        assert_eq!(trace.rows("kernels")[0]["faults"][0]["kind"], "uncoalesced");
        assert_eq!(slow_kernels(&trace), [] as [Value; 0], "{name}");
    }
}

#[test]
fn the_line_of_scattered_loads_is_a_guess_if_several_lines_load() {
    for (lines, place) in [
        (1, "would do, at scan.cu:11"),
        (2, "probably at scan.cu:12"),
    ] {
        let mut run = counted_run("scan", 2 * MS, &loading(32.0));
        let places = (1..=lines).map(|number| Place {
            line: 10 + number,
            ..Place::default()
        });
        let spots = (1..=lines).map(|place| Spot {
            at: Instructions {
                place,
                operation: Operation::GLOBAL_LOAD,
            },
            reason: StallReason::LG_THROTTLE,
            awaited: None,
            samples: 1000 * u64::from(place),
        });
        run.record(Stalls {
            process: ProcessId(1),
            kernel: name_hash("scan"),
            reasons: vec![(StallReason::LG_THROTTLE, 3000)],
            files: vec!["scan.cu".to_owned()],
            places: places.collect(),
            spots: spots.collect(),
            ..Stalls::default()
        });
        let trace = run.finish();
        let table = trace.text("kernels");
        assert!(table.contains(place), "{table}");
        let fault = &trace.rows("kernels")[0]["faults"][0];
        assert_eq!(fault["location_guessed"], lines > 1);
        let advice = slow_kernels(&trace)[0]["next_step"].to_string();
        assert_eq!(advice.contains("probably this line"), lines > 1);
    }
}

#[test]
fn a_hostile_record_shows_what_it_can_and_its_paths_stay_text() {
    let mut run = counted_run("scan", 2 * MS, &[]);
    let place = |file, caller| Place {
        file,
        line: u32::MAX,
        caller,
    };
    let spot = |place| Spot {
        at: Instructions {
            place,
            operation: Operation::GLOBAL_ATOMIC,
        },
        reason: StallReason(200),
        awaited: None,
        samples: u64::MAX,
    };
    run.record(Stalls {
        process: ProcessId(1),
        kernel: name_hash("scan"),
        reasons: vec![(StallReason(200), u64::MAX); 2],
        code: Code(9),
        files: vec!["\x1b[2Jscan.cu".to_owned()],
        places: vec![place(0, 1), place(7, 0), place(0, 99)],
        spots: (0..5).map(spot).collect(),
        ..Stalls::default()
    });
    let trace = run.finish();
    assert_eq!(
        trace.rows("kernels")[0]["lines"].as_array().unwrap().len(),
        1
    );
    for report in ["kernels", "summary"] {
        let text = trace.text(report);
        assert!(text.contains("scan.cu") && !text.contains('\x1b'), "{text}");
    }
    let screen = &mut trace.view((40, 12), &[], &[]);
    press(screen, "2", "scan");
    press(screen, "dG", "scan.cu");
}
