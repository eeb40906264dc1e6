//! How long the viewer takes to open the recordings of a large job, beside one trace of that size.

use std::fs::{self, File};
use std::io::{Result, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use wire::record::{End, Header, Name, Process, ProcessEnd, Shape};
use wire::{DefinitionId, Encoder, Event, Kind};

use crate::opening::Opening;
use crate::size;
use crate::traces::{self, FLUSH_NS, IDS_PER_RECORDING, Looper, PROCESS, Random};

pub const ARGUMENT: &str = "ranks";

const RANKS: u32 = 64;
const RANKS_PER_NODE: u32 = 8;
const MILLIONS_PER_RANK: u64 = 2;

const LATE_RANK: u32 = 43;
const LATE_NS: u64 = 2_000_000;

/// Each node's wall clock is ahead of that of the one before by this.
const SKEW_NS: u64 = 7_000_000;
const WALL_NS: u64 = 1_800_000_000_000_000_000;

const COLLECTIVE_NAME: DefinitionId = DefinitionId(IDS_PER_RECORDING);
const COLLECTIVE: DefinitionId = DefinitionId(IDS_PER_RECORDING + 1);
const LAUNCH_NAME: DefinitionId = DefinitionId(IDS_PER_RECORDING + 2);
const LAUNCH_NS: u64 = 4_000;

const MAX_FIRST_SCREEN: Duration = Duration::from_secs(2);
const MAX_MEMORY_MIB: u64 = 1024;
const MAX_RATIO: f64 = 1.5;
const MAX_SKEW_ERROR_NS: u64 = 50_000;

/// Prints the figures, and returns whether they are within their targets.
pub fn run(gptui: &Path) -> Result<bool> {
    let folder = folder()?;
    let one_trace = size::Case::plain(MILLIONS_PER_RANK * u64::from(RANKS)).trace()?;
    println!("{RANKS} ranks of {MILLIONS_PER_RANK} million GPU events, and one trace of that size");
    let of_ranks = Opening::measure(gptui, &folder, "Straggler", &[])?;
    let of_one = Opening::measure(gptui, &one_trace, size::FIRST_FINDING, &[])?;
    of_ranks.print("ranks");
    of_one.print("one trace");

    let ratio = of_ranks.print_ratio_to(&of_one);
    let is_right = check_report(gptui, &folder)?;
    println!(
        "  load average       {}",
        fs::read_to_string("/proc/loadavg")?
    );
    Ok(is_right
        && ratio <= MAX_RATIO
        && of_ranks.first_screen <= MAX_FIRST_SCREEN
        && of_ranks.peak_mib < MAX_MEMORY_MIB)
}

/// Runs `gptui ranks`, and returns whether it finds the late rank and the skews.
fn check_report(gptui: &Path, folder: &Path) -> Result<bool> {
    let started = Instant::now();
    let output = Command::new(gptui)
        .args(["ranks", "--format", "json"])
        .arg(folder)
        .output()?;
    let elapsed = started.elapsed();
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout)?;
    let latest = rows.iter().max_by_key(|row| row["late_ns"].as_u64());
    let latest = latest.and_then(|row| row["rank"].as_u64());
    let errors = rows.iter().map(|row| {
        let node = row["rank"].as_u64().unwrap_or(0) / u64::from(RANKS_PER_NODE);
        let skew_ns = row["skew_ns"].as_i64().unwrap_or(0);
        skew_ns.abs_diff((node * SKEW_NS) as i64)
    });
    let error_ns = errors.max().unwrap_or(u64::MAX);
    println!("  gptui ranks        {elapsed:.1?}; latest {latest:?}, skews within {error_ns} ns");
    Ok(latest == Some(LATE_RANK.into()) && error_ns <= MAX_SKEW_ERROR_NS)
}

/// The folder of the job, which is written if it is not there.
fn folder() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scale-ranks");
    if !folder.exists() {
        let unfinished = folder.with_extension("part");
        fs::create_dir_all(&unfinished)?;
        for rank in 0..RANKS {
            write_rank(&unfinished.join(format!("rank{rank}.bin")), rank)?;
        }
        fs::rename(unfinished, &folder)?;
    }
    Ok(folder)
}

/// Writes a rank that decodes with GPT-2, and meets all others in a collective after each step.
fn write_rank(path: &Path, rank: u32) -> Result<()> {
    let mut file = File::create(path)?;
    let mut encoder = Encoder::new(rank + 1, Default::default());
    let mut steps = traces::load_steps("decode", 0, &mut encoder);
    describe_rank(rank, &mut encoder);
    steps.sort_by_key(|step| step.length_ns);
    steps.truncate(steps.len() * 3 / 4);
    let period_ns = steps[steps.len() - 1].length_ns + LATE_NS + 200_000;
    let work_in_step = steps[0].events.iter().filter(|own| own.kind.is_gpu_work());
    let step_count = MILLIONS_PER_RANK * 1_000_000 / work_in_step.count() as u64;

    let mut loopers = [Looper {
        steps: &steps,
        lane: 0,
        now: 0,
        unwritten: Vec::new(),
    }];
    let mut of_job = Random(1);
    let mut own = Random(u64::from(rank) + 2);
    let mut next_correlation = 0;
    let mut flushed_ns = 0;
    for step in 1..=step_count {
        let looper = &mut loopers[0];
        let end_ns = looper.now + period_ns + of_job.below(300_000);
        looper.now += if rank == LATE_RANK { LATE_NS } else { 0 };
        looper.add_step(&mut own, &mut next_correlation);
        looper.unwritten.push(Event {
            kind: Kind::Call,
            start: looper.now,
            end: looper.now + LAUNCH_NS,
            op: LAUNCH_NAME.0,
            correlation: next_correlation,
            ..Event::default()
        });
        looper.unwritten.push(Event {
            kind: Kind::Kernel,
            start: looper.now + LAUNCH_NS,
            end: end_ns - own.below(10_000),
            op: COLLECTIVE.0,
            correlation: next_correlation,
            ..Event::default()
        });
        next_correlation = next_correlation.wrapping_add(1);
        looper.now = end_ns + 1;

        let now = looper.now;
        if now >= flushed_ns + FLUSH_NS || step == step_count {
            flushed_ns = now;
            encoder.push_batch(&traces::take_ended(&mut loopers, now));
            encoder.push_record(&traces::checkpoint(&loopers, now).into());
            encoder.flush();
            file.write_all(&std::mem::take(encoder.output()))?;
        }
    }
    encoder.push_record(&ProcessEnd::flushed(PROCESS, flushed_ns).into());
    encoder.push_record(&End::at(flushed_ns).into());
    file.write_all(encoder.output())
}

fn describe_rank(rank: u32, encoder: &mut Encoder) {
    let node = rank / RANKS_PER_NODE;
    let header = Header {
        host: format!("node{node}"),
        wall_ns: WALL_NS + u64::from(node) * SKEW_NS,
        ..Header::new()
    };
    let process = Process {
        id: PROCESS,
        pid: 1000 + rank,
        name: "python".to_owned(),
        cuda_since_ns: Some(0),
        rank: Some(rank),
        rank_count: RANKS,
        ..Process::default()
    };
    let name = Name {
        id: COLLECTIVE_NAME,
        text: "ncclDevKernel_AllReduce_Sum_bf16_RING_LL".to_owned(),
    };
    let shape = Shape {
        id: COLLECTIVE,
        name: COLLECTIVE_NAME,
        ..Shape::default()
    };
    let launch = Name {
        id: LAUNCH_NAME,
        text: "cuLaunchKernelEx".to_owned(),
    };
    encoder.push_record(&header.into());
    for record in [process.into(), name.into(), shape.into(), launch.into()] {
        encoder.push_record(&record);
    }
}
