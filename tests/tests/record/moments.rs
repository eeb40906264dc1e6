//! Each process is killed or stopped at moments that no one chose.

use std::time::Duration;

use harness::{Machine, send_signal};
use recordings::variations::Dice;
use rustix::process::Signal;
use serde_json::json;
use wire::Kind;

const BURSTS: usize = 30;
const KERNELS: usize = 1 + BURSTS * 20;
const MOMENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ProgramKilled,
    ProgramPaused,
    SamplerKilled,
    SamplerPaused,
    RecordingStopped,
}

const FAULTS: [Fault; 5] = [
    Fault::ProgramKilled,
    Fault::ProgramPaused,
    Fault::SamplerKilled,
    Fault::SamplerPaused,
    Fault::RecordingStopped,
];

fn pause(pid: u32) {
    send_signal(pid, Signal::STOP);
    std::thread::sleep(Duration::from_millis(250));
    send_signal(pid, Signal::CONT);
}

/// Records a program, brings the fault about `delay` into its work, and checks the trace.
fn record_with(fault: Fault, delay: Duration) {
    let machine = Machine::default();
    let bursts = "launch=20 sleep=10 ".repeat(BURSTS);
    let steps = format!("launch=1 touch=up wait=go {bursts} wait=struck say=unharmed");
    let sampler = machine.start_sampler(&format!("stand-in-program {steps}"));
    let program = machine.wait_for_touch("up");
    machine.wait_for_events(Kind::Kernel, 1);
    machine.touch("go");
    std::thread::sleep(delay);
    match fault {
        Fault::ProgramKilled => send_signal(program, Signal::KILL),
        Fault::ProgramPaused => pause(program),
        Fault::SamplerKilled => sampler.signal(Signal::KILL),
        Fault::SamplerPaused => pause(sampler.pid()),
        Fault::RecordingStopped => assert!(machine.run_sampler("stop").status.success()),
    }
    machine.touch("struck");
    let output = sampler.finish().stdout;
    let report = machine.summary();
    let case = format!("{fault:?} after {delay:?}: {report}");
    assert_eq!(
        output == "unharmed\n",
        fault != Fault::ProgramKilled,
        "{case}"
    );
    assert_eq!(report["damaged_frames"], 0, "{case}");
    assert_eq!(report["lost_events"], 0, "{case}");
    assert_eq!(report["complete"], fault != Fault::SamplerKilled, "{case}");
    let is_marked = report["unknown"] != json!([]);
    match fault {
        Fault::ProgramPaused | Fault::SamplerPaused => {
            assert!(report["kernels"] == KERNELS && !is_marked, "{case}")
        }
        Fault::ProgramKilled | Fault::SamplerKilled => assert!(is_marked, "{case}"),
        Fault::RecordingStopped => assert!(!is_marked, "{case}"),
    }
}

#[test]
fn the_program_is_unharmed_and_what_is_missing_is_marked() {
    let mut dice = Dice(9);
    for fault in FAULTS {
        for _ in 0..MOMENTS {
            record_with(fault, Duration::from_micros(dice.below(350_000)));
        }
    }
}
