//! A board's sensors all the way through `sampler --sysroot` and `gptui`.

use harness::{Board, Finished, Machine};
use recordings::{Decoded, records_of};

#[test]
fn a_jetsons_sensors_and_kernels_meet_on_one_gpu() {
    for name in ["nano-jp4", "agx-orin-jp5", "orin-nano-jp6", "thor-jp7.1"] {
        let (machine, board) = (Machine::default(), Board::new(name));
        let mut sampler = machine.sampler("--sysroot");
        sampler.arg(board.root()).args(["--", "stand-in-program", "launch=3", "wait=done"]);
        let mut sampler = sampler.envs([board.nvml_settings()]).stderr(std::process::Stdio::null()).spawn().unwrap();
        let names = ["gpu0.load", "gpu0.clock", "power.total", "emc.clock"];
        harness::wait_for("the samples", || {
            let trace = Decoded::read(machine.path("trace.bin"));
            names.iter().all(|&name| trace.events.iter().any(|sample| sample.name == name)).then_some(())
        });
        machine.touch("done");
        assert!(sampler.wait().unwrap().success());

        let trace = Decoded::read(machine.path("trace.bin"));
        assert_eq!(records_of!(trace, Header)[0].board, board.is["board"]);
        assert!(records_of!(trace, Device).iter().all(|gpu| gpu.id == wire::DeviceId(0)), "{name}");
        let report = Finished::of(machine.command("gptui").args(["metrics", "trace.bin", "--format", "json"]));
        let rows: Vec<serde_json::Value> = serde_json::from_str(&report.stdout).unwrap();
        for metric in names {
            let row = rows.iter().find(|row| row["name"] == metric).unwrap();
            let shown = format!("{} {}", row["value"].as_f64().unwrap(), row["unit"].as_str().unwrap());
            assert_eq!(shown, board.expect[metric], "{metric} of {name}");
        }
    }
}
