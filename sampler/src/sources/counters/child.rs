//! The sampler's child that loads CUDA: it checks names, tries counters out, or samples until its
//! stdin ends. If a schedule comes on stdin, it samples only in those turns.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cupti::counters::{Library, Profiler, Sampler, open_host};
use cupti::driver::{Gpu, Launcher};
use serde::{Deserialize, Serialize};
use wire::counters::CounterRequest;
use wire::frame::{self, Body};

use super::cuda::{self, Cuda};
use super::options::Mode;
use super::orders::Orders;
use super::sets;
use crate::system::{isolated_child, program};

/// The usual times between samples. One costs about 50 µs of a server's CPU, and several times that
/// on a board.
const INTERVAL: Duration = Duration::from_micros(200);
const INTERVAL_ON_BOARDS: Duration = Duration::from_millis(2);

const READ_PERIOD: Duration = Duration::from_millis(100);

/// After this many reads in a row that came too late, the interval is doubled.
const MAX_LATE_READS: u32 = 2;

const SAMPLES_LOST: &str = "some counter samples were read too late, so their rows have no \
    readings there. Raise --counter-interval";

#[derive(clap::Args)]
#[group(skip)]
pub struct CountersChild {
    task: Task,
    #[arg(long)]
    mode: Mode,
    #[arg(long, value_delimiter = ',')]
    counters: Vec<String>,
    #[arg(long)]
    cupti: Option<PathBuf>,
    #[arg(long, value_parser = quantity::duration)]
    interval: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Task {
    Names,
    Try,
    Sample,
}

/// Makes `command` a child that does `task`, with the CUPTI that the user chose or that `program`
/// has.
pub fn configure<'a>(
    command: &'a mut Command,
    task: Task,
    mode: Mode,
    cupti: Option<&Path>,
    program: Option<&OsStr>,
) -> &'a mut Command {
    let task = match task {
        Task::Names => "names",
        Task::Try => "try",
        Task::Sample => "sample",
    };
    isolated_child::in_place_of(command, program).args([
        "counters-child",
        task,
        "--mode",
        mode.name(),
    ]);
    if let Some(cupti) = cupti {
        command.arg("--cupti").arg(cupti);
    }
    command
}

/// What a sampling child writes to stdout. Both ends are the same program, so it need not be able
/// to grow.
#[derive(Serialize, Deserialize)]
pub enum ChildMessage {
    /// Sampling has started on a GPU, or has started again with another interval.
    Gpu(SampledGpu),
    /// Every GPU is being sampled that can be.
    Ready,
    Samples {
        ordinal: usize,
        samples: Vec<CounterSample>,
    },
    Warning(String),
}

#[derive(Serialize, Deserialize)]
pub struct SampledGpu {
    /// CUDA's number for the GPU.
    pub ordinal: usize,
    pub uuid: [u8; 16],
    pub name: String,
    pub compute_capability: [u32; 2],
    pub interval_ns: u64,
    /// The counter's id for each of a sample's values.
    pub counter_ids: Vec<usize>,
}

/// The values of all counters over one span of the monotonic clock.
#[derive(Serialize, Deserialize)]
pub struct CounterSample {
    pub start_ns: u64,
    pub end_ns: u64,
    pub values: Vec<f64>,
}

impl Body for ChildMessage {
    fn kind(&self) -> u32 {
        112
    }
}

impl ChildMessage {
    fn send(&self) -> Result<()> {
        let mut bytes = Vec::new();
        frame::append(0, 0, self, &mut bytes)?;
        let mut stdout = std::io::stdout();
        stdout.write_all(&bytes)?;
        Ok(stdout.flush()?)
    }
}

impl CountersChild {
    pub fn run(&self) -> ExitCode {
        // A crash is an answer, and not worth a core file.
        program::disable_core_file();
        if let Err(error) = self.do_task() {
            if self.task == Task::Sample {
                let _ =
                    ChildMessage::Warning(format!("counters cannot be sampled: {error}")).send();
            } else {
                println!("refused {error}");
            }
        }
        ExitCode::SUCCESS
    }

    fn do_task(&self) -> Result<()> {
        let cuda = Cuda::open(self.cupti.as_deref())?;
        let requests = sets::wanted(&self.counters, self.mode)?.requests;
        match self.task {
            Task::Names => self.check_names(&cuda),
            Task::Try if self.mode == Mode::Exact => try_exact(&cuda, &requests),
            Task::Try => self.try_sampled(&cuda, &requests),
            Task::Sample => self.sample(&cuda, &requests),
        }
    }

    fn check_names(&self, cuda: &Cuda) -> Result<()> {
        let chip = cuda.library.chip_of(&cuda.gpus[0])?;
        let host = open_host(cuda.library, &chip, self.mode.into())?;
        match cuda::find_mistake(&*host, &chip, &self.counters, self.mode)? {
            Some(mistake) => println!("mistake {mistake}"),
            None => println!("works on {chip}"),
        }
        Ok(())
    }

    fn interval(&self, gpu: &Gpu) -> Duration {
        let usual = if gpu.is_integrated {
            INTERVAL_ON_BOARDS
        } else {
            INTERVAL
        };
        self.interval.unwrap_or(usual)
    }

    fn try_sampled(&self, cuda: &Cuda, requests: &[CounterRequest]) -> Result<()> {
        let gpu = &cuda.gpus[0];
        let interval = self.interval(gpu);
        let mut sampler = Sampler::start(cuda.library, gpu, requests, interval)?;
        let mut samples = Vec::new();
        for _ in 0..20 {
            std::thread::sleep(READ_PERIOD);
            sampler.read(&mut samples)?;
            if !samples.is_empty() {
                println!(
                    "works {} metrics every {interval:?}",
                    sampler.group.requests.len()
                );
                return Ok(());
            }
        }
        bail!("sampling started but gave no samples. Use --counter-mode exact")
    }

    fn sample(&self, cuda: &Cuda, requests: &[CounterRequest]) -> Result<()> {
        let mut plans: Vec<GpuPlan<'_>> = cuda
            .gpus
            .iter()
            .map(|gpu| GpuPlan {
                gpu,
                interval: self.interval(gpu),
            })
            .collect();
        let mut samplers = start_all(cuda.library, &plans, requests)?;
        ChildMessage::Ready.send()?;
        if samplers.is_empty() {
            return Ok(());
        }

        let mut orders = Orders::from_stdin();
        let mut last_read = Instant::now();
        loop {
            orders.wait_in_turn(READ_PERIOD.saturating_sub(last_read.elapsed()));
            last_read = Instant::now();
            for sampler in &mut samplers {
                sampler.forward_samples()?;
            }
            if orders.have_ended {
                return Ok(());
            }
            if orders.is_in_turn() {
                let slowed = samplers
                    .into_iter()
                    .map(|sampler| sampler.slowed_down_if_late(cuda.library, requests));
                samplers = slowed.collect::<Result<_>>()?;
                continue;
            }

            // Between turns the GPUs' counters are free for others, who may still have them after.
            for sampler in samplers {
                if let Some(plan) = plans
                    .iter_mut()
                    .find(|plan| plan.gpu.ordinal == sampler.gpu.ordinal)
                {
                    plan.interval = Duration::from_nanos(sampler.sampler.interval_ns);
                }
            }
            orders.wait_for_turn();
            if orders.have_ended {
                return Ok(());
            }
            samplers = start_all(cuda.library, &plans, requests)?;
        }
    }
}

/// How one GPU is to be sampled.
struct GpuPlan<'a> {
    gpu: &'a Gpu,
    interval: Duration,
}

/// Starts sampling on each GPU, and warns of those that refuse.
fn start_all<'a>(
    library: Library,
    plans: &[GpuPlan<'a>],
    requests: &[CounterRequest],
) -> Result<Vec<GpuSampler<'a>>> {
    let mut samplers = Vec::new();
    for &GpuPlan { gpu, interval } in plans {
        match GpuSampler::start(library, gpu, requests, interval) {
            Ok(sampler) => samplers.push(sampler),
            Err(error) => ChildMessage::Warning(format!(
                "counters cannot be sampled on {}: {error}",
                gpu.name
            ))
            .send()?,
        }
    }
    Ok(samplers)
}

struct GpuSampler<'a> {
    gpu: &'a Gpu,
    sampler: Sampler,
    /// The number of reads in a row that have lost samples.
    late_reads: u32,
}

impl<'a> GpuSampler<'a> {
    /// Starts sampling, and tells the parent.
    fn start(
        library: Library,
        gpu: &'a Gpu,
        requests: &[CounterRequest],
        interval: Duration,
    ) -> Result<Self> {
        let sampler = Sampler::start(library, gpu, requests, interval)?;
        let description = SampledGpu {
            ordinal: gpu.ordinal,
            uuid: gpu.uuid,
            name: gpu.name.clone(),
            compute_capability: gpu.compute_capability,
            interval_ns: sampler.interval_ns,
            counter_ids: sampler.group.requests.clone(),
        };
        ChildMessage::Gpu(description).send()?;
        Ok(GpuSampler {
            gpu,
            sampler,
            late_reads: 0,
        })
    }

    fn forward_samples(&mut self) -> Result<()> {
        let mut read = Vec::new();
        let has_lost = self.sampler.read(&mut read)?;
        let mut samples = Vec::with_capacity(read.len());
        for sample in read {
            samples.push(CounterSample {
                start_ns: sample.start_ns,
                end_ns: sample.end_ns,
                values: sample.values,
            });
        }
        ChildMessage::Samples {
            ordinal: self.gpu.ordinal,
            samples,
        }
        .send()?;

        if has_lost {
            self.late_reads += 1;
            ChildMessage::Warning(SAMPLES_LOST.to_owned()).send()?;
        } else {
            self.late_reads = 0;
        }
        Ok(())
    }

    /// Starts again at twice the interval, if the samples cannot be read as fast as they come.
    fn slowed_down_if_late(self, library: Library, requests: &[CounterRequest]) -> Result<Self> {
        let slower = Duration::from_nanos(self.sampler.interval_ns * 2);
        if self.late_reads < MAX_LATE_READS || slower > READ_PERIOD {
            return Ok(self);
        }
        // A GPU takes only one sampler at a time.
        drop(self.sampler);
        let text = format!(
            "counter samples could not be read fast enough, so from here \
            they come every {slower:?}"
        );
        ChildMessage::Warning(text).send()?;
        GpuSampler::start(library, self.gpu, requests, slower)
    }
}

fn try_exact(cuda: &Cuda, requests: &[CounterRequest]) -> Result<()> {
    let launcher = Launcher::new(cuda.driver, &cuda.gpus[0])?;
    let kernel = launcher.kernel("trial")?;
    let mut profiler = Profiler::new(
        cuda.library,
        cuda.driver,
        cuda.driver.current_context()?,
        requests,
    )?;
    profiler.begin(0, 0, None)?;
    launcher.launch(&kernel, 1)?;
    let image = profiler.end()?;

    let values = profiler.evaluate(&profiler.plan.groups[0], &image)?;
    if !values.iter().any(|&(_, value)| value > 0.0) {
        return Err(cupti::counters::Refusal::NoValues.into());
    }
    println!(
        "works measured a kernel; the default set takes {} launches at most",
        profiler.plan.passes()
    );
    Ok(())
}
