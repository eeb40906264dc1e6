//! A board's sensors all the way through `sampler --sysroot` and `gptui`.

use std::collections::BTreeSet;

use harness::{Board, Machine, Running};
use recordings::records_of;
use wire::{DeviceId, Kind};

#[test]
fn a_jetsons_sensors_and_kernels_meet_on_one_gpu() {
    for (name, cupti, compute_capability) in [
        ("nano-jp4", "10.2", "5.3"),
        ("agx-orin-jp5", "11.4", "8.7"),
        ("orin-nano-jp6", "12", "8.7"),
        ("thor-jp7.1", "13.0", "11.0"),
    ] {
        let machine = Machine::with_cupti(cupti);
        let board = Board::new(name);
        let mut sampler = machine.sampler("--sysroot");
        sampler
            .arg(board.root())
            .args(["--", "stand-in-program", "launch=3", "wait=done"]);
        sampler.env("STAND_IN_NVML_CC", compute_capability);
        let sampler = Running::start(sampler.envs([board.nvml_settings()]));
        let names = ["gpu0.load", "gpu0.clock", "power.total", "emc.clock"];
        machine.wait_for_samples(&names);
        machine.touch("done");
        sampler.succeed();

        let trace = machine.trace();
        assert_eq!(records_of!(trace, Header)[0].board, board.is["board"]);
        let gpus: BTreeSet<DeviceId> = records_of!(trace, Device)
            .iter()
            .map(|gpu| gpu.id)
            .collect();
        assert_eq!(gpus, [DeviceId(0)].into(), "{name}");
        assert_eq!(trace.count(Kind::Kernel), 3, "{name}");
        let rows = machine.rows("metrics trace.bin");
        for metric in names {
            let row = rows.iter().find(|row| row["name"] == metric).unwrap();
            let shown = format!(
                "{} {}",
                row["value"].as_f64().unwrap(),
                row["unit"].as_str().unwrap()
            );
            assert_eq!(shown, board.expect[metric], "{metric} of {name}");
        }
    }
}
