//! From a program that leaks, runs out or faults, to the finding with its line.

use harness::{Finished, Machine, assert_has};
use serde_json::Value;
use wire::Kind;

use crate::{has_tables_for, line, machine, record, row};

fn findings(machine: &Machine, file: &str) -> Vec<Value> {
    machine.summary_of(file)["findings"]
        .as_array()
        .unwrap()
        .clone()
}

fn text(finding: &Value) -> String {
    format!("{} {}", finding["text"], finding["next_step"])
}

fn kinds(machine: &Machine) -> Vec<Value> {
    let all = findings(machine, "trace.bin");
    all.iter().map(|finding| finding["kind"].clone()).collect()
}

#[test]
fn a_leak_leads_to_its_line() {
    let Some(machine) = machine() else { return };
    let sampler = machine.start_sampler("-- ./program weights leak-until=end");
    machine.wait_for_trace("trace.bin", |trace| has_tables_for(trace, 3000));
    machine.touch("end");
    sampler.succeed();

    // Whether the growth is steady enough for a finding would depend on the machine's load.
    let grown = machine.rows("memory trace.bin --sort growth");
    assert_eq!(grown[0]["line"], line("LEAK"));
    assert!(grown[0]["growth_bytes"].as_i64() > Some(0));
    assert_eq!(row(&grown, "line", line("SCRATCH"))["growth_bytes"], 0);
}

#[test]
fn a_request_that_the_allocator_meets_at_its_second_attempt_is_no_failure() {
    let Some(machine) = machine() else { return };
    record(&machine, "", "steps=1 fill-cache large steps=1");
    let failed_calls = machine.rows("events trace.bin");
    assert_eq!(row(&failed_calls, "status", 2)["name"], "cuMemAlloc_v2");
    assert!(!kinds(&machine).contains(&"out_of_memory".into()));
}

#[test]
fn a_fatal_request_comes_first_with_its_size_its_line_and_the_holders() {
    let Some(machine) = machine() else { return };
    let finished = machine.run_sampler("-- ./program weights steps=1 large large say exit=1");
    assert_eq!(finished.stdout, "hooked, 4 reports, 1 refusals\n");

    let all = findings(&machine, "trace.bin");
    assert_eq!(
        [&all[0]["kind"], &all[1]["kind"]],
        ["out_of_memory", "failure"]
    );
    assert_eq!(all[0]["location"]["line"], line("LARGE"));
    assert_eq!(all[0]["next_step"], all[1]["next_step"]);
    let holder = format!("of 80.0 GiB: 50.0 GiB at program.cpp:{}", line("LARGE"));
    for part in [
        "for 50.0 GiB failed",
        &holder,
        "Another 0 B were reserved but unused",
    ] {
        assert_has(&text(&all[0]), part);
    }
    assert!(
        !text(&all[0]).contains("earlier one"),
        "the driver's refusals count too"
    );
}

#[test]
fn a_failure_that_the_program_catches_sets_a_snapshot_off() {
    for (steps, word, names_gpu) in [
        ("large large", "LARGE", true),
        ("too-much", "TOO_MUCH", false),
    ] {
        let Some(machine) = machine() else { return };
        let arguments =
            format!("--ring 30s --after 100ms -- ./program steps=2 {steps} faults-until=end");
        let sampler = machine.start_sampler(&arguments);
        machine.wait_for_file("trace.snapshot1.bin");
        machine.touch("end");
        sampler.succeed();

        let all = findings(&machine, "trace.snapshot1.bin");
        let trigger = text(row(&all, "kind", "trigger"));
        assert_has(&trigger, "ran out of memory");
        assert_eq!(trigger.contains("memory on GPU 0"), names_gpu);
        assert_eq!(
            row(&all, "kind", "out_of_memory")["location"]["line"],
            line(word)
        );
    }
}

#[test]
fn page_faults_are_charged_to_their_kernel_and_its_line() {
    let Some(machine) = machine() else { return };
    let sampler = machine.start_sampler("-- ./program faults-until=end");
    machine.wait_for_events(Kind::PageFaults, 900);
    machine.touch("end");
    sampler.succeed();

    let trace = machine.trace();
    let sum = |kind| -> i64 { trace.of_kind(kind).iter().map(|own| own.event.value).sum() };
    assert_eq!(sum(Kind::Migration), sum(Kind::PageFaults) * 2 * 4096);
    assert!(
        trace.count(Kind::PageFaults) * 5 < sum(Kind::PageFaults) as usize,
        "none were joined"
    );
    let all = findings(&machine, "trace.bin");
    let finding = row(&all, "kind", "page_faults");
    assert_eq!(finding["location"]["line"], line("FAULTS"));
    assert_has(&text(finding), "update");
    assert_has(&text(finding), "back and forth");
}

#[test]
fn a_machine_without_page_faults_says_so() {
    let Some(machine) = machine() else { return };
    let mut sampler = machine.sampler("-- ./program faults-until=end");
    let sampler = harness::Running::start(sampler.env("STAND_IN_CUPTI_NO_PAGING", "1"));
    machine.wait_for_note("CUPTI has no page faults or migrations on this machine");
    machine.touch("end");
    sampler.succeed();
    assert_eq!(machine.trace().count(Kind::PageFaults), 0);
}

#[test]
fn a_kill_is_put_down_to_ram_only_if_the_kernel_has_counted_it() {
    for (count_after, is_named) in [(4, true), (3, false)] {
        let machine = Machine::default();
        std::fs::create_dir_all(machine.path("root/proc")).unwrap();
        machine.write("root/proc/vmstat", "pgfault 99\noom_kill 3\n");
        machine.write(
            "job",
            format!("echo oom_kill {count_after} >root/proc/vmstat; kill -9 $$"),
        );
        Finished::of(&mut machine.sampler("--sysroot root -- sh job"));

        let first = &findings(&machine, "trace.bin")[0];
        assert_eq!(first["kind"] == "out_of_memory", is_named, "{first}");
        assert_eq!(
            text(first).contains("the kernel killed the program"),
            is_named
        );
    }
}
