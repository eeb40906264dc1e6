//! What the release `sampler` costs when it records only sensors, at 10 Hz:
//!
//!     cargo bench -p gptui-tests --bench sensors
//!
//! It fails above 1% of a core or 10 MiB. A fixture's files are plain ones, so it leaves out the
//! drivers' own time.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use harness::Board;

const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(20);

/// Prints the cost on one board, and says whether it is within the limits.
fn measure(sampler: &Path, name: &str, sysroot: &Path) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(sampler);
    command
        .current_dir(&folder)
        .args(["--interval", "100ms", "--sysroot"])
        .arg(sysroot);
    let mut sampler = command.stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(WARM_UP);
    let percent = harness::cpu_percent(sampler.id(), MEASURED);
    let peak = harness::mebibytes(sampler.id(), "VmHWM");
    sampler.kill().unwrap();
    sampler.wait().unwrap();
    let samples = recordings::Decoded::read(folder.path().join("trace.bin"))
        .events
        .len() as f64;
    let rate = samples / (WARM_UP + MEASURED).as_secs_f64();
    println!("{name:<16}{percent:6.2}% of a core{peak:6.1} MiB{rate:6.0} samples a second");
    percent < 1.0 && peak < 10.0 && samples > 0.0
}

fn main() -> ExitCode {
    let sampler = harness::release_sampler();
    let mut is_within = measure(&sampler, "this machine", Path::new("/"));
    for name in ["agx-xavier-jp4", "agx-orin-jp6"] {
        is_within &= measure(&sampler, name, Board::new(name).root());
    }
    if is_within {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
