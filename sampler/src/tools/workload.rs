//! `sampler workload`: a small CUDA program that needs only the driver, for trying the sampler out.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cupti::driver::{Driver, Gpu, Launcher, Runtime};
use cupti::search::Places;

use crate::system::messages;

/// The exit status on a machine where CUDA does not start.
const NO_GPU: u8 = 3;

/// A kernel that each step launches.
struct DemoKernel {
    name: &'static str,
    launches: u32,
    /// The rounds of arithmetic in each launch.
    rounds: u32,
}

/// The kernels of one step. Like a step of inference, it has many small ones.
const STEP: [DemoKernel; 3] = [
    DemoKernel {
        name: "demo_prepare",
        launches: 1,
        rounds: 20_000,
    },
    DemoKernel {
        name: "demo_filter",
        launches: 24,
        rounds: 300,
    },
    DemoKernel {
        name: "demo_solve",
        launches: 1,
        rounds: 150_000,
    },
];

/// The message by which `sampler doctor` knows of the extra kernel.
pub const USED_RUNTIME: &str = "one more kernel was launched through CUDA's runtime";

/// The pause after each step, which stands for the host's own work and leaves a gap to look at.
const PAUSE: Duration = Duration::from_millis(2);

pub fn kernels_per_step() -> u32 {
    STEP.iter().map(|kernel| kernel.launches).sum()
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Workload {
    /// Run this many steps. Each has two copies, 26 kernels and a pause
    #[arg(long = "frames", value_name = "N", default_value_t = 400)]
    steps: u32,

    // For `sampler doctor`, this first launches one kernel through CUDA's runtime, if that is
    // installed.
    #[arg(long, hide = true)]
    through_runtime: bool,
}

impl Workload {
    pub fn run(&self) -> Result<ExitCode> {
        let cuda = match Driver::load() {
            Ok(cuda) => cuda,
            Err(error) => return Ok(report_no_gpu(&error)),
        };
        match cuda.start() {
            Ok(gpus) => self.run_on(cuda, &gpus[0])?,
            Err(error) => return Ok(report_no_gpu(&error)),
        }
        Ok(ExitCode::SUCCESS)
    }

    fn run_on(&self, cuda: Driver, gpu: &Gpu) -> Result<()> {
        let mut launcher = Launcher::new(cuda, gpu)?;
        let kernels = STEP
            .iter()
            .map(|kernel| launcher.kernel(kernel.name))
            .collect::<Result<Vec<_>, _>>()?;
        if self.through_runtime
            && let Some(runtime) = Runtime::load(cuda, &Places::from_environment())
        {
            launcher.launch_through(runtime, &launcher.kernel("demo_through_runtime")?)?;
            messages::say(USED_RUNTIME);
        }

        for _ in 0..self.steps {
            launcher.copy_in()?;
            for (kernel, demo) in kernels.iter().zip(&STEP) {
                for _ in 0..demo.launches {
                    launcher.launch(kernel, demo.rounds)?;
                }
            }
            launcher.copy_out()?;
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }
}

fn report_no_gpu(error: &dyn std::fmt::Display) -> ExitCode {
    messages::say(&format!(
        "the workload has no GPU to run on: {error:#}. See `sampler doctor`"
    ));
    ExitCode::from(NO_GPU)
}
