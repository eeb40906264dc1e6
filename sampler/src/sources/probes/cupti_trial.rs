//! Finds out whether CUPTI works here. One kernel is traced in a child, since CUPTI can crash if it
//! does not work.
//!
//! The child prints a line for each stage that it has passed, so a crash still tells how far it
//! came.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use cupti::driver::{Driver, Launcher};
use cupti::records::{Record, Records, Wanted};
use cupti::search::Places;
use cupti::{Cupti, Needs, Receiver, Release, Tracing};

use crate::system::{isolated_child, program};

/// How far the child came. Each field is set only if those before it are.
#[derive(Default)]
pub struct Trial {
    /// The newest CUDA that the driver supports.
    pub driver: Option<Release>,
    pub gpus: Vec<String>,
    /// The release and the path of the CUPTI that was loaded.
    pub cupti: Option<String>,
    pub has_traced: bool,
    /// Why the child came no further.
    pub failure: String,
    /// Whether the failure is one that a lack of permission causes: a refusal, a crash in CUPTI, or
    /// silence.
    pub may_be_denial: bool,
}

impl Trial {
    /// Runs the trial. `program` is the command to be recorded, whose installation may hold a
    /// CUPTI.
    pub fn run(cupti: Option<&Path>, program: Option<&OsStr>) -> Trial {
        let mut trial = Trial::default();
        let output = match isolated_child::run(|child| {
            isolated_child::in_place_of(child, program)
                .arg("try-cupti")
                .args(cupti)
        }) {
            Ok(output) => output,
            Err(error) => {
                trial.failure = format!("the sampler cannot start a child: {error}");
                return trial;
            }
        };

        for line in String::from_utf8_lossy(&output.stdout).lines() {
            trial.read_line(line);
        }
        if !trial.has_traced
            && trial.failure.is_empty()
            && let Some(failure) = output.failure
        {
            trial.failure = format!("a test process {failure}");
            trial.may_be_denial = trial.cupti.is_some();
        }
        trial
    }

    fn read_line(&mut self, line: &str) {
        let Some((stage, text)) = line.split_once(' ') else {
            return;
        };
        match stage {
            "driver" => self.driver = text.parse().ok(),
            "gpu" => self.gpus.push(text.to_owned()),
            "cupti" => self.cupti = Some(text.to_owned()),
            "traced" => self.has_traced = true,
            "failed" | "denied" => {
                self.failure = text.to_owned();
                self.may_be_denial = stage == "denied";
            }
            _ => {}
        }
    }
}

/// The child's side.
#[derive(clap::Args)]
#[group(skip)]
pub struct TryCupti {
    cupti: Option<PathBuf>,
}

const ONLY_WORK: Wanted = Wanted {
    calls: |_| false,
    whole_graphs: false,
    stream_events: false,
    memory: false,
};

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
        // A crash is an answer, and not worth a core file.
        program::disable_core_file();
        match self.trace_a_kernel() {
            Ok(true) => println!("traced a kernel"),
            Ok(false) => println!("denied CUPTI started but recorded nothing"),
            Err(error) => match error.downcast_ref::<cupti::Error>() {
                Some(refusal) if refusal.code == cupti::Error::INSUFFICIENT_PRIVILEGES => {
                    println!("denied {} was refused for lack of permission", refusal.call);
                }
                _ => println!("failed {error:#}"),
            },
        }
        ExitCode::SUCCESS
    }

    fn trace_a_kernel(&self) -> anyhow::Result<bool> {
        static SEEN: KernelSeen = KernelSeen(AtomicBool::new(false));

        let cuda = Driver::load()?;
        let driver = cuda.release();
        println!(
            "driver {}",
            driver.context("the CUDA driver does not tell its version")?
        );
        let gpus = cuda.start()?;
        for gpu in &gpus {
            let [major, minor] = gpu.compute_capability;
            println!("gpu {}, compute capability {major}.{minor}", gpu.name);
        }

        let needs = Needs {
            compute_capabilities: gpus.iter().map(|gpu| gpu.compute_capability).collect(),
            driver,
        };
        let tracing = Cupti::start_best(
            self.cupti.as_deref(),
            &Places::from_environment(),
            &needs,
            |cupti| {
                println!(
                    "cupti {}, {}",
                    cupti.describe_release(),
                    cupti.path.display()
                );
                Tracing::install(cupti, false, &SEEN, |tracing| {
                    tracing
                        .check_alone()
                        .and_then(|()| tracing.start(ONLY_WORK))
                })
            },
        )??;

        let mut launcher = Launcher::new(cuda, &gpus[0])?;
        launcher.launch(&launcher.kernel("trial")?, 1)?;
        launcher.copy_out()?;
        tracing.flush(true)?;
        Ok(SEEN.0.load(Ordering::Relaxed))
    }
}
