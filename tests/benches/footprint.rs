//! What the release `sampler` itself costs, with real recordings played through the real probe:
//!
//!     cargo bench -p gptui-tests --bench footprint
//!
//! `GPTUI_BENCH_PROGRAM` names another `sampler` to measure, such as an earlier build.
//!
//! NVIDIA's libraries are stand-ins, so their time and memory are left out.
//! `tests/gpu/benchmark.py` has them in.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use harness::{Finished, Machine, mebibytes, wait_until};

const KERNELS_A_SECOND: u64 = 50_000;
const MEASURED: Duration = Duration::from_secs(10);
const ROUNDS: usize = 21;

/// Prints the figure, and says whether it is within its limit.
fn report(what: &str, value: f64, unit: &str, limit: f64) -> bool {
    println!("{what:<44}{value:7.2} {unit:<18}at most {limit}");
    value <= limit
}

fn recording(machine: &Machine, sampler: &Path, steps: &str) -> Command {
    let mut command = machine.command(sampler);
    command
        .args(["--force", "--", "stand-in-program"])
        .args(steps.split(' '))
        .stderr(Stdio::piped());
    command
}

fn gpu_events(machine: &Machine) -> usize {
    machine
        .trace()
        .events
        .iter()
        .filter(|resolved| resolved.event.kind.is_gpu_work())
        .count()
}

/// Measures CPU time and memory at a steady rate of kernels.
fn under_load(sampler: &Path, name: &str) -> bool {
    let machine = Machine::default();
    let seconds = MEASURED.as_secs() + 3;
    let child = recording(
        &machine,
        sampler,
        &format!("loop={name},{KERNELS_A_SECOND},{seconds}"),
    )
    .spawn()
    .unwrap();
    wait_until("kernels", || {
        machine
            .path("trace.bin")
            .metadata()
            .is_ok_and(|file| file.len() > 50_000)
    });
    let began = Instant::now();
    let percent = harness::cpu_percent(child.id(), MEASURED);
    let peak = mebibytes(child.id(), "VmHWM");
    let said = Finished::from(child.wait_with_output().unwrap()).stderr;
    assert!(
        began.elapsed().as_secs() <= seconds,
        "the machine is too busy to keep up the rate"
    );
    assert!(
        said.contains("nothing lost") && gpu_events(&machine) as u64 >= KERNELS_A_SECOND * seconds,
        "{said}"
    );
    let what = format!("{name} at {KERNELS_A_SECOND} kernels a second");
    let is_cpu_within = report(&what, percent, "% of a core", 3.0);
    let is_memory_within = report("", peak, "MiB", 24.0);
    is_cpu_within && is_memory_within
}

/// Measures the bytes that a GPU event takes in the file.
fn size(sampler: &Path, name: &str) -> bool {
    let machine = Machine::default();
    let said = Finished::of(&mut recording(&machine, sampler, &format!("replay={name}"))).stderr;
    assert!(said.contains("nothing lost"), "{said}");
    let bytes = machine.path("trace.bin").metadata().unwrap().len() as f64;
    report(
        &format!("{name} at its own pace"),
        bytes / gpu_events(&machine) as f64,
        "bytes a GPU event",
        6.5,
    )
}

/// How long the two ends of a short program take.
struct Timing {
    /// The time until it has launched a kernel.
    start_ms: f64,
    /// The time from then until its last process has gone.
    exit_ms: f64,
}

impl Timing {
    fn of(command: &mut Command) -> Self {
        let began = Instant::now();
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let launched = Instant::now();
        assert!(child.wait().unwrap().success());
        Timing {
            start_ms: (launched - began).as_secs_f64() * 1e3,
            exit_ms: launched.elapsed().as_secs_f64() * 1e3,
        }
    }
}

/// The ms that `sampler stop` takes while the program runs on.
fn stop(sampler: &Path) -> f64 {
    let machine = Machine::default();
    let mut child = recording(&machine, sampler, "launch=1 touch=up launch-until=end")
        .spawn()
        .unwrap();
    machine.wait_for_touch("up");
    let began = Instant::now();
    assert!(
        Finished::of(machine.command(sampler).arg("stop"))
            .status
            .success()
    );
    let took = began.elapsed();
    machine.touch("end");
    assert!(child.wait().unwrap().success() && gpu_events(&machine) > 0);
    took.as_secs_f64() * 1e3
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn start_and_stop(sampler: &Path) -> bool {
    let machine = Machine::default();
    let steps = "launch=1 say=launched";
    let mut added_to_start = Vec::new();
    let mut added_to_exit = Vec::new();
    for _ in 0..ROUNDS {
        let plain = Timing::of(machine.command("stand-in-program").args(steps.split(' ')));
        let traced = Timing::of(&mut recording(&machine, sampler, steps));
        added_to_start.push(traced.start_ms - plain.start_ms);
        added_to_exit.push(traced.exit_ms - plain.exit_ms);
    }
    let stops = (0..ROUNDS).map(|_| stop(sampler)).collect();

    let mut is_within = report("added to the start", median(added_to_start), "ms", 100.0);
    is_within &= report("added to the exit", median(added_to_exit), "ms", 200.0);
    is_within &= report("sampler stop", median(stops), "ms", 200.0);
    is_within
}

fn main() -> ExitCode {
    let chosen = std::env::var_os("GPTUI_BENCH_PROGRAM");
    let sampler = chosen.map_or_else(harness::release_sampler, PathBuf::from);
    let mut is_within = start_and_stop(&sampler);
    for name in ["resnet", "decode"] {
        is_within &= size(&sampler, name);
        is_within &= under_load(&sampler, name);
    }
    if is_within {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
