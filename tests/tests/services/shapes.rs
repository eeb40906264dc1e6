//! A program that never launches the same grid twice, through the probe and the sampler into each kind of file.

use recordings::records_of;

use super::*;

const LAUNCHES: usize = 40_000;

/// Checks the grid of every kernel in `file`, and returns how many there are.
fn count_kernels_with_own_grids(machine: &Machine, file: &str) -> usize {
    let trace = read(machine, file);
    let kernels = trace.of_kind(Kind::Kernel);
    for kernel in &kernels {
        let shape = kernel.shape.unwrap();
        assert_eq!((&kernel.name[..], shape.block), ("_Z4tinyPf", [32, 1, 1]));
        assert_eq!(shape.grid, [kernel.event.correlation + 1, 1, 1]);
    }
    let ids: std::collections::HashSet<_> = records_of!(trace, Shape).iter().map(|shape| shape.id).collect();
    assert!(ids.len() <= 4097, "{} shapes are defined in {file}", ids.len());
    kernels.len()
}

#[test]
fn a_file_holds_every_grid_of_several_processes_with_few_definitions() {
    let machine = Machine::default();
    machine.record(&format!("vary-grid fork launch={LAUNCHES} join correlation={LAUNCHES} launch={LAUNCHES}"));
    assert_eq!(count_kernels_with_own_grids(&machine, "trace.bin"), 2 * LAUNCHES);
}

#[test]
fn each_rotated_file_holds_the_grids_of_its_kernels() {
    let machine = Machine::default();
    let steps = format!("vary-grid launch={LAUNCHES} launch-until=end");
    let recorder = sampler(&machine, &format!("--rotate 16kB -- stand-in-program {steps}"));
    wait_for("a second part", || Some(()).filter(|()| files(&machine, "", ".part").len() >= 2));
    machine.touch("end");
    recorder.succeed();
    let counts = files(&machine, "", "trace").into_iter().map(|file| count_kernels_with_own_grids(&machine, &file));
    assert!(counts.sum::<usize>() > LAUNCHES);
}

#[test]
fn a_snapshot_of_the_ring_holds_every_grid() {
    let machine = Machine::default();
    sampler(&machine, &format!("--ring 1h -- stand-in-program vary-grid launch={LAUNCHES} exit=1")).wait();
    assert_eq!(count_kernels_with_own_grids(&machine, "trace.snapshot1.bin"), LAUNCHES);
}
