//! A program that never launches the same grid twice, through the probe and the sampler into each
//! kind of file.

use std::collections::HashSet;

use harness::{Machine, wait_until};
use recordings::records_of;
use wire::Kind;

use crate::{files, recorded_kernels};

const LAUNCHES: usize = 40_000;

/// Checks the grid of every kernel in `file`, and returns how many there are.
fn count_kernels_with_own_grids(machine: &Machine, file: &str) -> usize {
    let trace = machine.trace_in(file);
    let kernels = trace.of_kind(Kind::Kernel);
    for kernel in &kernels {
        let shape = kernel.shape.unwrap();
        assert_eq!(kernel.name, "_Z4tinyPf");
        assert_eq!(shape.block, [32, 1, 1]);
        assert_eq!(shape.grid, [kernel.event.correlation + 1, 1, 1]);
    }
    let ids: HashSet<_> = records_of!(trace, Shape)
        .iter()
        .map(|shape| shape.id)
        .collect();
    assert!(
        ids.len() <= 4097,
        "{} shapes are defined in {file}",
        ids.len()
    );
    kernels.len()
}

#[test]
fn a_file_holds_every_grid_of_several_processes_with_few_definitions() {
    let machine = Machine::default();
    machine.record(&format!(
        "vary-grid fork launch={LAUNCHES} join correlation={LAUNCHES} launch={LAUNCHES}"
    ));
    assert_eq!(
        count_kernels_with_own_grids(&machine, "trace.bin"),
        2 * LAUNCHES
    );
}

#[test]
fn each_rotated_file_holds_the_grids_of_its_kernels() {
    let machine = Machine::default();
    let steps = format!("vary-grid launch={LAUNCHES} launch=1 launch-until=end");
    let recorder = machine.start_sampler(&format!("--rotate 16kB -- stand-in-program {steps}"));
    wait_until("a second part", || files(&machine, "", ".part").len() >= 2);
    machine.touch("end");
    let launched = recorded_kernels(&recorder.succeed());
    let counts = files(&machine, "", "trace")
        .into_iter()
        .map(|file| count_kernels_with_own_grids(&machine, &file));
    assert_eq!(counts.sum::<usize>() as u64, launched);
    assert!(launched > LAUNCHES as u64);
}

#[test]
fn a_snapshot_of_the_ring_holds_every_grid() {
    let machine = Machine::default();
    machine
        .start_sampler(&format!(
            "--ring 1h -- stand-in-program vary-grid launch={LAUNCHES} exit=1"
        ))
        .finish();
    assert_eq!(
        count_kernels_with_own_grids(&machine, "trace.snapshot1.bin"),
        LAUNCHES
    );
}
