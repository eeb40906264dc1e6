//! `sampler workload`: a small CUDA program that needs only the driver, for trying the sampler out.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cupti::driver::Driver;
use cupti::search::Places;

use crate::report;

/// The exit status on a machine where CUDA does not start.
const NO_GPU: u8 = 3;

/// A frame's kernels: name, launches, and rounds of arithmetic. Like an inference step, it has many small ones.
const FRAME: [(&str, u32, u32); 3] =
    [("demo_prepare", 1, 20_000), ("demo_filter", 24, 300), ("demo_solve", 1, 150_000)];

pub const KERNELS_PER_FRAME: u32 = FRAME[0].1 + FRAME[1].1 + FRAME[2].1;

pub const USED_RUNTIME: &str = "one more kernel was launched through CUDA's runtime";

/// Stands for the host's own work, and leaves a gap to look at.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Workload {
    /// How many frames to run. Each has a copy in, 26 kernels, a copy out and a pause
    #[arg(long, value_name = "N", default_value_t = 400)]
    frames: u32,

    /// First launch one kernel through CUDA's runtime, if that is installed. It is for `sampler doctor`
    #[arg(long, hide = true)]
    through_runtime: bool,
}

impl Workload {
    pub fn run(&self) -> Result<ExitCode> {
        let (cuda, gpus) = match Driver::load().and_then(|cuda| Ok((cuda, cuda.start()?))) {
            Ok(found) => found,
            Err(error) => {
                report::say(&format!("the workload has no GPU to run on: {error:#}. See `sampler doctor`"));
                return Ok(ExitCode::from(NO_GPU));
            }
        };
        let mut bench = cuda.bench(&gpus[0])?;
        let kernels = FRAME.iter().map(|(name, ..)| bench.kernel(name)).collect::<Result<Vec<_>, _>>()?;
        if let Some(runtime) = self.through_runtime.then(|| cuda.load_runtime(&Places::from_environment())).flatten() {
            bench.launch_through(runtime, &bench.kernel("demo_through_runtime")?)?;
            report::say(USED_RUNTIME);
        }
        for _ in 0..self.frames {
            bench.copy_in()?;
            for (kernel, (_, launches, rounds)) in kernels.iter().zip(FRAME) {
                (0..launches).try_for_each(|_| bench.launch(kernel, rounds))?;
            }
            bench.copy_out()?;
            std::thread::sleep(PAUSE);
        }
        Ok(ExitCode::SUCCESS)
    }
}
