//! What very many launch shapes or range names cost, as ratios to the same events with a thousand.
//!
//! Peak memory is measured by GNU `time`.

use std::fs::File;
use std::io::{BufWriter, Error, Result, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use recordings::DynamicRun;

/// The number of shapes or names that a case is compared with.
const FEW: u64 = 1000;

const MAX_MEMORY_RATIO: f64 = 3.0;
const MAX_SHAPES_SIZE_RATIO: f64 = 2.0;

/// The commands that are measured. `TRACE` stands for the trace, and `OUT` for a file name without
/// its extension.
const COMMANDS: [&str; 16] = [
    "summary TRACE",
    "summary TRACE --format json",
    "kernels TRACE",
    "kernels TRACE --by shape",
    "kernels TRACE --by range",
    "ranges TRACE",
    "ranges TRACE --slowest",
    "gaps TRACE",
    "events TRACE --format csv",
    "diff TRACE TRACE",
    "save TRACE OUT.bin --force",
    "save TRACE OUT.bin --force --from 1ms",
    "save TRACE OUT.pftrace --force",
    "show TRACE",
    "show TRACE --screen kernels",
    "show TRACE --screen ranges",
];

/// What a case has many of.
#[derive(Clone, Copy)]
pub enum Variety {
    Shapes,
    RangeNames,
}

/// A trace with `many` shapes or names.
#[derive(Clone, Copy)]
pub struct Case {
    variety: Variety,
    launches: u64,
    many: u64,
}

pub const CASES: [Case; 4] = [
    Case {
        variety: Variety::Shapes,
        launches: 1_000_000,
        many: 100_000,
    },
    Case {
        variety: Variety::Shapes,
        launches: 10_000_000,
        many: 1_000_000,
    },
    Case {
        variety: Variety::RangeNames,
        launches: 200_000,
        many: 200_000,
    },
    Case {
        variety: Variety::RangeNames,
        launches: 2_000_000,
        many: 2_000_000,
    },
];

/// What one command took.
struct Cost {
    peak_kib: u64,
    time: Duration,
}

impl Case {
    /// The argument that selects the case.
    pub fn argument(&self) -> &'static str {
        match self.variety {
            Variety::Shapes => "shapes",
            Variety::RangeNames => "names",
        }
    }

    /// Prints the case's figures, and returns whether all are within their targets.
    pub fn run(&self, gptui: &Path) -> Result<bool> {
        println!(
            "{} launches: {} {} against {FEW}",
            self.launches,
            self.many,
            self.argument()
        );
        let few = self.write_trace(FEW)?;
        let many = self.write_trace(self.many)?;
        let few_bytes = few.metadata()?.len();
        let many_bytes = many.metadata()?.len();
        let size_ratio = many_bytes as f64 / few_bytes as f64;
        let mut is_within_targets = match self.variety {
            Variety::Shapes => size_ratio <= MAX_SHAPES_SIZE_RATIO,
            Variety::RangeNames => true,
        };
        println!(
            "  {:<40} {size_ratio:.2}x  {} kB against {} kB",
            "file",
            many_bytes / 1000,
            few_bytes / 1000
        );
        for command in COMMANDS {
            let base = measure(gptui, command, &few)?;
            let cost = measure(gptui, command, &many)?;
            let ratio = cost.peak_kib as f64 / base.peak_kib as f64;
            is_within_targets &= ratio <= MAX_MEMORY_RATIO;
            println!(
                "  {command:<40} {ratio:.2}x  {} MiB against {} MiB, {:.1?} against {:.1?}",
                cost.peak_kib >> 10,
                base.peak_kib >> 10,
                cost.time,
                base.time,
            );
        }
        Ok(is_within_targets)
    }

    /// Writes a trace with `count` shapes or names. Its size is measured too, so it is written anew
    /// each time.
    fn write_trace(&self, count: u64) -> Result<PathBuf> {
        let run = match self.variety {
            Variety::Shapes => DynamicRun::with_shapes(self.launches, count),
            Variety::RangeNames => DynamicRun::with_range_names(self.launches, count),
        };
        let name = format!("scale-{}-{count}-{}.bin", self.launches, self.argument());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let mut file = BufWriter::new(File::create(&path)?);
        run.write(&mut file)?;
        file.flush()?;
        Ok(path)
    }
}

fn measure(gptui: &Path, command: &str, trace: &Path) -> Result<Cost> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let peak_file = folder.path().join("peak");
    let arguments = command.split(' ').map(|word| match word {
        "TRACE" => trace.to_owned(),
        _ if word.starts_with("OUT") => folder.path().join(word),
        _ => PathBuf::from(word),
    });
    let mut timed = Command::new("time");
    timed
        .args(["--format", "%M", "--output"])
        .arg(&peak_file)
        .arg(gptui)
        .args(arguments);
    let started = Instant::now();
    let output = timed.stdout(Stdio::null()).output();
    let time = started.elapsed();
    let output = output.map_err(|error| Error::other(format!("cannot run GNU time: {error}")))?;
    assert!(
        output.status.success(),
        "gptui {command}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let peak_kib = std::fs::read_to_string(peak_file)?
        .trim()
        .parse()
        .map_err(Error::other)?;
    Ok(Cost { peak_kib, time })
}
