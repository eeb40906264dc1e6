//! The figures of each line and layer, and the hook that gives those of the tensors.

use harness::{Machine, assert_has, have};
use serde_json::{Value, json};
use wire::Kind;
use wire::memory::{Holdings, Owner};

use crate::{MIB, build, has_tables_for, line, machine, machine_with_cupti, record, row, tables};

fn figures(row: &Value) -> [Option<u64>; 3] {
    ["live_bytes", "peak_bytes", "allocations"].map(|field| row[field].as_u64())
}

#[test]
fn each_line_and_each_layer_has_its_bytes_and_no_byte_counts_twice() {
    let Some(machine) = machine() else { return };
    let finished = record(&machine, "", "weights buffers steps=3 say");
    assert_eq!(finished.stdout, "hooked, 7 reports, 0 refusals\n");

    let lines = machine.rows("memory trace.bin");
    for (word, heap, live, peak, allocations) in [
        ("SCRATCH", "tensors", 0, 300, 3),
        ("WEIGHTS", "tensors", 100, 100, 1),
        ("DEVICE", "device", 7, 7, 1),
        ("PINNED", "pinned", 3, 3, 1),
        ("BRIEF", "device", 0, 0, 1),
    ] {
        let own = row(&lines, "line", line(word));
        assert_eq!(
            figures(own),
            [live * MIB, peak * MIB, allocations].map(Some),
            "{word}"
        );
        assert_eq!(own["heap"], heap, "{word}");
    }
    let reserve = row(&lines, "holder", "reserved but unused");
    assert_eq!(figures(reserve), [Some(300 * MIB), Some(0), None]);
    assert_eq!(lines.len(), 6, "{lines:#?}");
    assert_eq!(lines[0]["line"], line("SCRATCH"));

    let layers = machine.rows("memory trace.bin --by layer");
    for (layer, live, peak) in [
        ("driver", 407, 407),
        ("reserved", 400, 400),
        ("tensors", 100, 400),
        ("device", 7, 27),
    ] {
        let own = figures(row(&layers, "layer", layer));
        assert_eq!(own[..2], [live * MIB, peak * MIB].map(Some), "{layer}");
    }
    // The stand-in's NVML does not know the process.
    assert_eq!(figures(row(&layers, "layer", "unexplained")), [None; 3]);
}

#[test]
fn small_tensors_that_come_and_go_are_counted_without_their_lines() {
    let Some(machine) = machine() else { return };
    record(&machine, "", "weights churn=5000");
    let lines = machine.rows("memory trace.bin");
    assert_eq!(row(&lines, "line", line("CHURN"))["allocations"], 1000);
    assert_eq!(row(&lines, "holder", "small tensors")["allocations"], 4000);

    record(
        &machine,
        "--force --memory allocations",
        "weights churn=5000",
    );
    let lines = machine.rows("memory trace.bin");
    assert_eq!(row(&lines, "line", line("CHURN"))["allocations"], 5000);
}

#[test]
fn small_tensors_that_pile_up_have_their_line() {
    let Some(machine) = machine() else { return };
    record(&machine, "", "weights churn=2000 churn-and-keep=500");
    let lines = machine.rows("memory trace.bin");
    assert!(row(&lines, "line", line("KEPT"))["live_bytes"].as_u64() >= Some(468 * 4096));

    // Here the hook's own guess is wrong each time, until the books tell it.
    let sampler =
        machine.start_sampler("--out drip.bin -- ./program weights churn=2000 drip-until=end");
    machine.wait_for_trace("drip.bin", |trace| {
        let kept =
            |table: &Holdings| table.total(|own| own.owner == Owner::STACK, |own| own.blocks);
        tables(trace).iter().any(|table| kept(table) > 100)
    });
    machine.touch("end");
    sampler.succeed();
    let lines = machine.rows("memory drip.bin");
    assert!(row(&lines, "line", line("DRIP"))["live_bytes"].as_u64() > Some(0));
}

#[test]
fn an_allocation_through_the_runtime_keeps_its_call_and_its_line() {
    let Some(machine) = machine() else { return };
    let mut sampler = machine.sampler("-- ./program buffers");
    harness::Finished::successfully(sampler.env("STAND_IN_RUNTIME", "early"));
    let calls = machine.trace().names(Kind::Call);
    assert!(calls.contains(&"cuMemAlloc_v2".to_owned()), "{calls:?}");
    let lines = machine.rows("memory trace.bin");
    assert_eq!(row(&lines, "line", line("DEVICE"))["live_bytes"], 7 * MIB);
}

#[test]
fn an_emptied_cache_is_no_longer_reserved_although_pytorch_does_not_say_so() {
    let Some(machine) = machine() else { return };
    record(
        &machine,
        "",
        "weights steps=1 empty-cache steps=1 empty-cache",
    );
    let layers = machine.rows("memory trace.bin --by layer");
    assert_eq!(row(&layers, "layer", "reserved")["live_bytes"], 100 * MIB);
    assert_eq!(row(&layers, "layer", "driver")["peak_bytes"], 400 * MIB);
}

#[test]
fn the_blocks_of_a_context_that_has_ended_are_not_held() {
    let Some(machine) = machine() else { return };
    record(&machine, "", "buffers reset");
    assert_eq!(tables(&machine.trace()).last().unwrap().live_bytes(), 0);
    let lines = machine.rows("memory trace.bin");
    assert_eq!(row(&lines, "line", line("DEVICE"))["peak_bytes"], 7 * MIB);
}

#[test]
fn a_late_start_has_the_right_totals_and_takes_its_hook_out_again() {
    let Some(machine) = machine() else { return };
    let steps =
        "weights steps=1 say touch=ready steps-until=during say touch=said steps-until=end say";
    let service = machine.start_sampler(&format!("standby ./program {steps}"));
    machine.wait_for_file("ready");
    let sampler = machine.start_sampler("");
    machine.wait_for_trace("trace.bin", |trace| has_tables_for(trace, 300));
    machine.touch("during");
    machine.wait_for_file("said");
    sampler.terminate();
    machine.touch("end");

    let said = service.finish().stdout;
    let states: Vec<_> = said
        .lines()
        .map(|line| line.split(',').next().unwrap())
        .collect();
    assert_eq!(states, ["not hooked", "hooked", "not hooked"]);
    let lines = machine.rows("memory trace.bin");
    assert_eq!(
        row(&lines, "holder", "allocated earlier")["live_bytes"],
        100 * MIB
    );
    assert_eq!(
        row(&lines, "line", line("SCRATCH"))["peak_bytes"],
        300 * MIB
    );
    let layers = machine.rows("memory trace.bin --by layer");
    assert_eq!(row(&layers, "layer", "reserved")["live_bytes"], 400 * MIB);
}

#[test]
fn an_older_pytorch_is_hooked_and_an_unknown_one_is_left_alone() {
    if !have("g++") {
        return;
    }
    for (total, state, heap) in [
        ("long", "hooked", "tensors"),
        ("int", "not hooked", "device"),
    ] {
        let machine = Machine::default();
        build(&machine, total);
        let finished = record(&machine, "", "weights say");
        assert_eq!(finished.stdout, format!("{state}, 1 reports, 0 refusals\n"));
        let lines = machine.rows("memory trace.bin");
        assert_eq!(row(&lines, "line", line("WEIGHTS"))["heap"], heap);
        let is_noted = machine
            .trace()
            .notes()
            .contains("its tensors are not recorded");
        assert_eq!(is_noted, heap == "device");
    }
}

#[test]
fn each_release_of_cupti_gives_the_blocks_that_it_knows() {
    for (release, has_blocks) in [("10.2", false), ("11.4", true), ("12", true)] {
        let Some(machine) = machine_with_cupti(release) else {
            return;
        };
        let mut sampler = machine.sampler("-- ./program weights buffers");
        harness::Finished::successfully(sampler.env("STAND_IN_NVML_CC", "7.2"));
        let lines = machine.rows("memory trace.bin");
        assert_eq!(
            row(&lines, "line", line("WEIGHTS"))["live_bytes"],
            100 * MIB
        );
        let has_block = lines.iter().any(|own| own["line"] == line("DEVICE"));
        assert_eq!(has_block, has_blocks, "{release}");
    }
}

#[test]
fn each_allocation_is_an_event_only_on_request() {
    let Some(machine) = machine() else { return };
    record(&machine, "", "buffers steps=1");
    assert_eq!(machine.trace().count(Kind::Allocation), 0);

    record(&machine, "--force --memory allocations", "buffers steps=1");
    let mut events = machine.rows("events trace.bin");
    events.retain(|event| ["allocation", "release"].contains(&event["kind"].as_str().unwrap()));
    let found: Vec<_> = events
        .iter()
        .map(|event| json!([event["name"], event["bytes"], event["location"]["line"]]))
        .collect();
    let expected = [
        ("allocation (device)", 7, "DEVICE"),
        ("allocation (pinned)", 3, "PINNED"),
        ("allocation (device)", 20, "BRIEF"),
        ("release (device)", 20, "BRIEF"),
        ("allocation (tensors)", 300, "SCRATCH"),
        ("release (tensors)", 300, "SCRATCH"),
    ];
    assert_eq!(
        found,
        expected.map(|(name, mib, word)| json!([name, mib * MIB, line(word)]))
    );
}

#[test]
fn without_memory_nothing_is_hooked_and_without_stacks_the_totals_stay() {
    let Some(machine) = machine() else { return };
    let finished = record(&machine, "--memory off", "weights buffers steps=1 say");
    assert_has(&finished.stdout, "not hooked");
    assert!(tables(&machine.trace()).is_empty());
    assert_has(
        &machine.run_gptui("memory trace.bin").stderr,
        "without --memory off",
    );

    record(&machine, "--force --stacks off", "weights steps=1");
    let lines = machine.rows("memory trace.bin");
    let all = row(&lines, "holder", "unattributed");
    assert_eq!(figures(all), [100 * MIB, 400 * MIB, 2].map(Some));
}

#[test]
fn a_comparison_has_the_change_in_the_peak() {
    let Some(machine) = machine() else { return };
    record(&machine, "--out a.bin", "weights steps=1");
    record(&machine, "--out b.bin", "weights weights steps=1");
    let changes = machine.rows("diff a.bin b.bin");
    let peak = row(&changes, "kind", "memory");
    let found = ["a_bytes", "b_bytes", "change_percent"].map(|field| peak[field].as_u64());
    assert_eq!(found, [400 * MIB, 500 * MIB, 25].map(Some));
    assert_has(
        &machine.gptui_output("diff a.bin b.bin"),
        "peak, from 400 MiB to 500 MiB",
    );
}
