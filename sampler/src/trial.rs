//! Finds out whether CUPTI works here by tracing one kernel in a throwaway child, since it can crash if it does not.
//!
//! The child prints a line for each step that it has passed, so a crash still tells how far it came.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use cupti::driver::Driver;
use cupti::records::{Record, Records};
use cupti::search::Places;
use cupti::{Cupti, Needs, Receiver, Release, Tracing};

use crate::throwaway;

/// How far the child came. Each field is set only if those before it are.
#[derive(Default)]
pub struct Trial {
    /// The newest CUDA that the driver supports.
    pub driver: Option<Release>,
    pub gpus: Vec<String>,
    /// Release and path.
    pub cupti: Option<String>,
    pub has_traced: bool,
    /// Why it came no further.
    pub failure: String,
    /// Whether the failure is one that a lack of permission causes: a refusal, a crash in CUPTI, or silence.
    pub may_be_denial: bool,
}

impl Trial {
    /// `program` is the command to be recorded, whose installation may hold a CUPTI.
    pub fn run(cupti: Option<&Path>, program: Option<&OsStr>) -> Trial {
        let remains = throwaway::run(|child| throwaway::in_place_of(child, program).arg("try-cupti").args(cupti));
        let mut trial = Trial::default();
        let remains = match remains {
            Ok(remains) => remains,
            Err(error) => return Trial { failure: format!("the sampler cannot start a child: {error}"), ..trial },
        };
        for (step, text) in String::from_utf8_lossy(&remains.stdout).lines().filter_map(|line| line.split_once(' ')) {
            match step {
                "driver" => trial.driver = text.parse().ok(),
                "gpu" => trial.gpus.push(text.to_owned()),
                "cupti" => trial.cupti = Some(text.to_owned()),
                "traced" => trial.has_traced = true,
                "failed" | "denied" => (trial.failure, trial.may_be_denial) = (text.to_owned(), step == "denied"),
                _ => {}
            }
        }
        if let Some(failure) = remains.failure.filter(|_| !trial.has_traced && trial.failure.is_empty()) {
            (trial.failure, trial.may_be_denial) = (format!("a test process {failure}"), trial.cupti.is_some());
        }
        trial
    }
}

/// The child's side.
#[derive(clap::Args)]
pub struct TryCupti {
    cupti: Option<PathBuf>,
}

struct KernelSeen(AtomicBool);

impl Receiver for KernelSeen {
    fn receive(&self, mut records: Records<'_>) {
        if records.any(|record| matches!(record, Record::Kernel(work, _) if work.is_timed())) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
}

impl TryCupti {
    pub fn run(&self) -> ExitCode {
        throwaway::leave_no_core();
        let is_refusal = |error: &cupti::Error| error.code == cupti::Error::INSUFFICIENT_PRIVILEGES;
        match self.trace_a_kernel() {
            Ok(true) => println!("traced a kernel"),
            Ok(false) => println!("denied CUPTI started but recorded nothing"),
            Err(error) => match error.downcast_ref().filter(|error| is_refusal(error)) {
                Some(cupti::Error { call, .. }) => println!("denied {call} was refused for lack of permission"),
                None => println!("failed {error:#}"),
            },
        }
        ExitCode::SUCCESS
    }

    fn trace_a_kernel(&self) -> anyhow::Result<bool> {
        static SEEN: KernelSeen = KernelSeen(AtomicBool::new(false));
        let cuda = Driver::load()?;
        let driver = cuda.release();
        println!("driver {}", driver.context("the CUDA driver does not tell its version")?);
        let gpus = cuda.start()?;
        for gpu in &gpus {
            println!(
                "gpu {}, compute capability {}.{}",
                gpu.name, gpu.compute_capability[0], gpu.compute_capability[1]
            );
        }
        let needs = Needs { compute_capabilities: gpus.iter().map(|gpu| gpu.compute_capability).collect(), driver };
        let tracing = Cupti::start_best(self.cupti.as_deref(), &Places::from_environment(), &needs, |cupti| {
            println!("cupti {}, {}", cupti.describe_release(), cupti.path.display());
            Tracing::install(cupti, false, &SEEN, |tracing| {
                tracing.check_alone().and_then(|()| tracing.start(|_| false, false))
            })
        })??;
        let mut bench = cuda.bench(&gpus[0])?;
        bench.launch(&bench.kernel("trial")?, 1)?;
        bench.copy_out()?;
        tracing.flush(true)?;
        Ok(SEEN.0.load(Ordering::Relaxed))
    }
}
