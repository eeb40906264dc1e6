//! How long the viewer takes to open and draw a very long trace, and how much memory it needs.
//!
//! Each time is given by the clock and as CPU time, which other load on the machine changes little.
//! The traces are kept under `target/tmp`, at about 6 bytes for each GPU event.

use std::fs::{self, File};
use std::io::Result;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use harness::Screen;

use crate::traces::{self, Detail};

/// How often the screen is drawn at each zoom. Each time it moves a screen on, so that most of what
/// it shows has not been seen.
const REDRAWS: usize = 100;

/// How the list of findings begins.
pub const FIRST_FINDING: &str = "\n1. ";

/// What the viewer draws in a cell that is not computed yet.
const PENDING: char = '╌';

/// The index in `/proc/PID/stat` of a process's user time, which its system time follows.
const OWN_TIME_FIELD: usize = 13;

/// The same for the times of the process's finished children.
const CHILDREN_TIME_FIELD: usize = 15;

/// The length of a clock tick in `/proc`.
const TICK: Duration = Duration::from_millis(10);

/// A trace of some size.
#[derive(Clone, Copy)]
pub struct Case {
    /// How many millions of GPU events the trace has.
    millions: u64,
    streams: u32,
    detail: Detail,
}

pub const CASES: [Case; 4] = [
    Case {
        millions: 10,
        streams: 1,
        detail: Detail::Ranges,
    },
    Case {
        millions: 100,
        streams: 1,
        detail: Detail::Ranges,
    },
    Case {
        millions: 10,
        streams: 8,
        detail: Detail::Ranges,
    },
    Case {
        millions: 100,
        streams: 8,
        detail: Detail::Ranges,
    },
];

impl Case {
    /// The case of one stream with ranges.
    pub fn plain(millions: u64) -> Case {
        Case {
            millions,
            streams: 1,
            detail: Detail::Ranges,
        }
    }

    /// The case that an argument such as `10x8` or `10x8-bare` selects.
    pub fn parse(argument: &str) -> Option<Case> {
        Detail::ALL.into_iter().find_map(|detail| {
            let (millions, streams) = argument.strip_suffix(detail.suffix())?.split_once('x')?;
            Some(Case {
                millions: millions.parse().ok()?,
                streams: streams.parse().ok()?,
                detail,
            })
        })
    }

    /// Prints the case's figures.
    pub fn run(&self, gptui: &Path) -> Result<()> {
        let trace = self.trace()?;
        // Reading the whole file also brings it into the page cache.
        let bytes = std::io::copy(&mut File::open(&trace)?, &mut std::io::sink())?;
        println!(
            "{} million GPU events, {} streams, {} MB",
            self.millions,
            self.streams,
            bytes / 1_000_000
        );
        let one_second = ["kernels", "--from", "20s", "--to", "21s"];
        measure_report(gptui, &one_second, &trace)?.print("report on 1 s");
        measure_report(gptui, &["summary"], &trace)?.print("summary");
        measure_screen(gptui, &trace)?;
        println!(
            "  load average       {}",
            fs::read_to_string("/proc/loadavg")?
        );
        Ok(())
    }

    /// The path of the trace, which is written if it is not there.
    pub fn trace(&self) -> Result<PathBuf> {
        let suffix = self.detail.suffix();
        let name = format!("scale-{}m-{}{suffix}.bin", self.millions, self.streams);
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        if !path.exists() {
            let unfinished = path.with_extension("part");
            let gpu_events = self.millions * 1_000_000;
            traces::write(&unfinished, gpu_events, self.streams, self.detail)?;
            fs::rename(unfinished, &path)?;
        }
        Ok(path)
    }
}

/// How long something took.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub clock: Duration,
    pub cpu: Duration,
}

impl Times {
    /// The time since a process was `started`.
    fn of_process(pid: u32, started: Instant) -> Result<Times> {
        Ok(Times {
            clock: started.elapsed(),
            cpu: own_cpu_time(pid)?,
        })
    }

    /// A percentile of each kind of time by itself.
    pub fn percentile(all: &[Times], percent: usize) -> Times {
        let mut clock: Vec<Duration> = all.iter().map(|times| times.clock).collect();
        let mut cpu: Vec<Duration> = all.iter().map(|times| times.cpu).collect();
        clock.sort();
        cpu.sort();
        let rank = all.len() * percent / 100;
        Times {
            clock: clock[rank],
            cpu: cpu[rank],
        }
    }

    fn max(self, other: Times) -> Times {
        Times {
            clock: self.clock.max(other.clock),
            cpu: self.cpu.max(other.cpu),
        }
    }

    pub fn print(self, what: &str) {
        println!("  {what:<18} {:.1?} ({:.1?} of CPU)", self.clock, self.cpu);
    }
}

fn measure_report(gptui: &Path, arguments: &[&str], trace: &Path) -> Result<Times> {
    let mut command = Command::new(gptui);
    command.args(arguments).arg(trace).stdout(Stdio::null());
    measure_command(&mut command)
}

/// Runs a command that must succeed.
pub fn measure_command(command: &mut Command) -> Result<Times> {
    let cpu_before = cpu_time(std::process::id(), CHILDREN_TIME_FIELD)?;
    let started = Instant::now();
    assert!(command.status()?.success());
    let clock = started.elapsed();
    let cpu = cpu_time(std::process::id(), CHILDREN_TIME_FIELD)? - cpu_before;
    Ok(Times { clock, cpu })
}

fn measure_screen(gptui: &Path, trace: &Path) -> Result<()> {
    let started = Instant::now();
    let mut screen = Screen::start(&[gptui.as_ref(), trace.as_ref()], (200, 50), &[]);
    let pid = screen.pid();
    screen.until_shown("whole run");
    screen.type_keys("?").until_shown("Everywhere");
    Times::of_process(pid, started)?.print("first frame and key");

    screen.type_keys("?").until("findings", |text| {
        text.contains(FIRST_FINDING) || text.contains("No findings")
    });
    screen.until("exact cells", is_exact);
    Times::of_process(pid, started)?.print("all exact");

    let mut worst_median = Times::default();
    let mut worst_p99 = Times::default();
    while !screen.text().contains(" ns wide") {
        let times = zoom_in_and_pan(&mut screen)?;
        worst_median = worst_median.max(Times::percentile(&times, 50));
        worst_p99 = worst_p99.max(Times::percentile(&times, 99));
    }
    worst_median.print("worst zoom, median");
    worst_p99.print("worst zoom, p99");
    println!("  peak memory        {} MiB", peak_kib(pid)? >> 10);
    Ok(())
}

pub fn is_exact(screen_text: &str) -> bool {
    !screen_text.contains(PENDING)
        && !screen_text.contains("indexing")
        && !screen_text.contains("reading")
}

/// Zooms in once, pans right and back left, and returns the time of each redraw.
fn zoom_in_and_pan(screen: &mut Screen) -> Result<Vec<Times>> {
    let mut times = vec![redraw(screen, "w")?];
    for keys in ["dddddd", "aaaaaa"] {
        for _ in 0..REDRAWS / 2 {
            times.push(redraw(screen, keys)?);
        }
    }
    Ok(times)
}

/// The time from typing `keys` to a screen with no pending cell.
fn redraw(screen: &mut Screen, keys: &str) -> Result<Times> {
    let cpu_before = drawing_cpu_time(screen.pid())?;
    let started = Instant::now();
    screen.type_keys(keys);
    while screen.next_frame().contains(PENDING) {}
    let clock = started.elapsed();
    Ok(Times {
        clock,
        cpu: drawing_cpu_time(screen.pid())? - cpu_before,
    })
}

/// The CPU time of a process's first thread, on which the viewer draws.
fn drawing_cpu_time(pid: u32) -> Result<Duration> {
    let schedstat = fs::read_to_string(format!("/proc/{pid}/schedstat"))?;
    let ns = schedstat.split(' ').find_map(|field| field.parse().ok());
    Ok(Duration::from_nanos(ns.unwrap_or(0)))
}

/// The user and system time of all of a process's threads.
pub fn own_cpu_time(pid: u32) -> Result<Duration> {
    cpu_time(pid, OWN_TIME_FIELD)
}

/// The user and system time that stand at `field` in a process's `stat`.
fn cpu_time(pid: u32, field: usize) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let ticks: u32 = stat
        .split(' ')
        .skip(field)
        .take(2)
        .filter_map(|ticks| ticks.parse::<u32>().ok())
        .sum();
    Ok(TICK * ticks)
}

pub fn peak_kib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim()
            .strip_suffix(" kB")?
            .parse()
            .ok()
    });
    Ok(peak.expect("Linux tells the peak"))
}
