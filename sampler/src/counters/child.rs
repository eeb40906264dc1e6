//! The sampler's child that loads CUDA: it checks names, tries counters out, or samples until its stdin ends.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cupti::counters::{Profiler, Sample, Sampler};
use cupti::driver::Gpu;
use serde::{Deserialize, Serialize};
use wire::counters::CounterRequest;
use wire::frame::{self, Body};

use super::machine::{self, Machine};
use super::{Mode, sets};
use crate::throwaway;

/// A sample costs about 50 µs of a server's CPU, and several times that on a board.
const INTERVAL: Duration = Duration::from_micros(200);
const INTERVAL_ON_BOARDS: Duration = Duration::from_millis(2);

const READ_PERIOD: Duration = Duration::from_millis(100);

/// After this many reads that came too late, the interval is doubled.
const LOSSES_IN_A_ROW: u32 = 2;

const SAMPLES_LOST: &str =
    "some counter samples were read too late, so their rows have no readings there. Raise --counter-interval";

#[derive(clap::Args)]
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Task {
    Names,
    Try,
    Sample,
}

/// What a sampling child writes to stdout. Both ends are the same program, so it need not be able to grow.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// `counters` are the ids of the values in each of this GPU's samples.
    Gpu {
        ordinal: usize,
        uuid: [u8; 16],
        name: String,
        compute_capability: [u32; 2],
        interval_ns: u64,
        counters: Vec<usize>,
    },
    Ready,
    /// Start, end and values.
    Samples {
        ordinal: usize,
        samples: Vec<(u64, u64, Vec<f64>)>,
    },
    Warning(String),
}

impl Body for Message {
    fn kind(&self) -> u32 {
        112
    }
}

impl Message {
    fn send(&self) -> Result<()> {
        let (mut bytes, mut out) = (Vec::new(), std::io::stdout());
        frame::append(0, 0, self, &mut bytes)?;
        Ok(out.write_all(&bytes).and_then(|()| out.flush())?)
    }
}

impl CountersChild {
    pub fn run(&self) -> ExitCode {
        throwaway::leave_no_core();
        let outcome = Machine::open(self.cupti.as_deref()).and_then(|machine| {
            let wishes = sets::wishes(&self.counters, self.mode)?;
            match (self.task, self.mode) {
                (Task::Names, _) => self.check_names(&machine),
                (Task::Try, Mode::Exact) => try_exact(&machine, &wishes),
                (Task::Try, Mode::Sampled) => self.try_sampled(&machine, &wishes),
                (Task::Sample, _) => self.sample(&machine, &wishes),
            }
        });
        match (outcome, self.task) {
            (Err(error), Task::Sample) => drop(Message::Warning(format!("counters cannot be sampled: {error}")).send()),
            (Err(error), _) => println!("refused {error}"),
            (Ok(()), _) => {}
        }
        ExitCode::SUCCESS
    }

    fn check_names(&self, Machine { library, gpus, .. }: &Machine) -> Result<()> {
        let chip = library.chip_of(&gpus[0])?;
        match machine::mistake(&*library.host(&chip, self.mode.into())?, &chip, &self.counters, self.mode)? {
            Some(mistake) => println!("mistake {mistake}"),
            None => println!("works on {chip}"),
        }
        Ok(())
    }

    fn interval(&self, gpu: &Gpu) -> Duration {
        self.interval.unwrap_or(if gpu.is_integrated { INTERVAL_ON_BOARDS } else { INTERVAL })
    }

    fn try_sampled(&self, Machine { library, gpus, .. }: &Machine, wishes: &[CounterRequest]) -> Result<()> {
        let interval = self.interval(&gpus[0]);
        let (mut sampler, mut samples) = (Sampler::start(*library, &gpus[0], wishes, interval)?, Vec::new());
        for _ in 0..20 {
            std::thread::sleep(READ_PERIOD);
            sampler.read(&mut samples)?;
            if !samples.is_empty() {
                println!("works {} metrics every {interval:?}", sampler.group.wishes.len());
                return Ok(());
            }
        }
        bail!("sampling started but gave no samples. Use --counter-mode exact")
    }

    fn sample(&self, Machine { library, gpus, .. }: &Machine, wishes: &[CounterRequest]) -> Result<()> {
        let start = |gpu: &Gpu, interval: Duration| -> Result<Sampler> {
            let (sampler, Gpu { ordinal, uuid, name, compute_capability, .. }) =
                (Sampler::start(*library, gpu, wishes, interval)?, gpu.clone());
            let (interval_ns, counters) = (sampler.interval_ns, sampler.group.wishes.clone());
            Message::Gpu { ordinal, uuid, name, compute_capability, interval_ns, counters }.send().map(|()| sampler)
        };
        let mut samplers = Vec::new();
        for gpu in gpus {
            match start(gpu, self.interval(gpu)) {
                Ok(sampler) => samplers.push((gpu, sampler, 0)),
                Err(error) => {
                    Message::Warning(format!("counters cannot be sampled on {}: {error}", gpu.name)).send()?
                }
            }
        }
        Message::Ready.send()?;
        let (running, stopped) = mpsc::channel::<()>();
        std::thread::spawn(move || drop((std::io::stdin().read(&mut [0]), running)));
        let mut last_read = Instant::now();
        while !samplers.is_empty() {
            let patience = READ_PERIOD.saturating_sub(last_read.elapsed());
            let is_last = stopped.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected);
            last_read = Instant::now();
            for (gpu, mut sampler, losses) in std::mem::take(&mut samplers) {
                let losses = if forward(gpu.ordinal, &mut sampler)? { losses + 1 } else { 0 };
                let slower = Duration::from_nanos(sampler.interval_ns * 2);
                if losses >= LOSSES_IN_A_ROW && slower <= READ_PERIOD && !is_last {
                    drop(sampler);
                    let text = format!(
                        "counter samples could not be read fast enough, so from here they come every {slower:?}"
                    );
                    Message::Warning(text).send()?;
                    samplers.push((gpu, start(gpu, slower)?, 0));
                } else if !is_last {
                    samplers.push((gpu, sampler, losses));
                }
            }
        }
        Ok(())
    }
}

/// Says whether samples were lost.
fn forward(ordinal: usize, sampler: &mut Sampler) -> Result<bool> {
    let mut samples = Vec::new();
    let has_lost = sampler.read(&mut samples)?;
    let samples = samples.into_iter().map(|Sample { start_ns, end_ns, values }| (start_ns, end_ns, values)).collect();
    Message::Samples { ordinal, samples }.send()?;
    if has_lost {
        Message::Warning(SAMPLES_LOST.to_owned()).send()?;
    }
    Ok(has_lost)
}

fn try_exact(Machine { library, cuda, gpus }: &Machine, wishes: &[CounterRequest]) -> Result<()> {
    let bench = cuda.bench(&gpus[0])?;
    let kernel = bench.kernel("trial")?;
    let mut profiler = Profiler::new(*library, *cuda, cuda.current_context()?, wishes)?;
    profiler.begin(0, 0, None)?;
    bench.launch(&kernel, 1)?;
    let image = profiler.end()?;
    if !profiler.evaluate(&profiler.plan.groups[0], &image)?.iter().any(|&(_, value)| value > 0.0) {
        return Err(cupti::counters::Refusal::NoValues.into());
    }
    println!("works measured a kernel; the default set takes {} launches", profiler.plan.passes());
    Ok(())
}
