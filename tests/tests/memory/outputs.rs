//! Every kind of output knows who holds memory, although it lacks the allocation itself.

use harness::{Machine, Running};

use crate::{MIB, has_tables_for, line, machine, row};

const PROGRAM: &str = "-- ./program weights steps-until=end";

#[track_caller]
fn assert_has_weights(machine: &Machine, file: &str) {
    let lines = machine.rows(&format!("memory {file}"));
    assert_eq!(
        row(&lines, "line", line("WEIGHTS"))["live_bytes"],
        100 * MIB,
        "{file}"
    );
    assert_eq!(
        row(&lines, "line", line("SCRATCH"))["peak_bytes"],
        300 * MIB,
        "{file}"
    );
}

#[test]
fn a_late_viewer_a_slow_link_and_a_cut_have_the_holders() {
    let Some(machine) = machine() else { return };
    let slow = format!("exec sampler --name slow --out - --budget 2kB {PROGRAM} >slow.bin");
    let slow_sampler = Running::start(&mut machine.shell(&slow));
    let sampler = machine.start_sampler(&format!("--name fast {PROGRAM}"));
    machine.wait_for_trace("trace.bin", |trace| has_tables_for(trace, 1500));
    let viewer = Running::start(&mut machine.shell("exec sampler attach --name fast >late.bin"));
    machine.wait_for_trace("late.bin", |trace| has_tables_for(trace, 300));
    machine.wait_for_trace("slow.bin", |trace| has_tables_for(trace, 1500));
    machine.touch("end");
    for program in [sampler, slow_sampler, viewer] {
        program.succeed();
    }

    machine.gptui_output("save trace.bin cut.bin --from -900ms --to -100ms");
    for file in ["late.bin", "slow.bin", "cut.bin"] {
        assert_has_weights(&machine, file);
    }
    // A link joins the tables that it has no room for.
    let slow_lines = machine.rows("memory slow.bin");
    let kernels = machine.summary_of("slow.bin")["kernels"].clone();
    assert_eq!(
        row(&slow_lines, "line", line("SCRATCH"))["allocations"],
        kernels
    );
}

#[test]
fn a_snapshot_and_a_rotated_file_have_the_holders() {
    let Some(machine) = machine() else { return };
    let sampler = machine.start_sampler(&format!("--rotate 16kB {PROGRAM}"));
    machine.wait_for_trace("trace.part2.bin", |trace| has_tables_for(trace, 200));
    machine.touch("end");
    sampler.succeed();
    assert_has_weights(&machine, "trace.part2.bin");

    let steps = "weights steps=800 touch=ready steps-until=stop";
    let sampler =
        machine.start_sampler(&format!("--out ring.bin --ring 500ms -- ./program {steps}"));
    machine.wait_for_file("ready");
    machine.start_sampler("snapshot").succeed();
    machine.touch("stop");
    sampler.succeed();
    assert_has_weights(&machine, "ring.snapshot1.bin");
}
