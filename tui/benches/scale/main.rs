//! The real viewer on a pty, on long traces: `cargo bench -p gptui --bench scale [-- CASE...]`. A case is
//! `MILLIONSxSTREAMS`, or `shapes` or `names` for what [`variety`] measures.
//!
//! Each time is given by the clock and as CPU time, which other load on the machine changes little. The traces are
//! kept under `target/tmp`, at about 6 bytes for each GPU event.

mod traces;
mod variety;

use std::io::Result;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use harness::Screen;

const GPTUI: &str = env!("CARGO_BIN_EXE_gptui");

/// Millions of GPU events, and streams.
const CASES: [(u64, u32); 4] = [(10, 1), (100, 1), (10, 8), (100, 8)];

/// Frames at each zoom. Each moves a screen on, so that most of what it shows has not been seen.
const FRAMES: usize = 100;
const PENDING: char = '╌';

fn main() -> Result<()> {
    let case =
        |text: String| text.split_once('x').and_then(|(size, streams)| size.parse().ok().zip(streams.parse().ok()));
    let mut asked: Vec<(u64, u32)> = std::env::args().skip(1).filter_map(case).collect();
    let is_asked = |case: &&variety::Case| std::env::args().any(|argument| argument == case.argument());
    let mut varieties: Vec<&variety::Case> = variety::CASES.iter().filter(is_asked).collect();
    if asked.is_empty() && varieties.is_empty() {
        asked = CASES.to_vec();
        varieties = variety::CASES.iter().collect();
    }
    for (millions, streams) in asked {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("scale-{millions}m-{streams}.bin"));
        if !path.exists() {
            traces::write(&path.with_extension("part"), millions * 1_000_000, streams)?;
            std::fs::rename(path.with_extension("part"), &path)?;
        }
        let bytes = std::io::copy(&mut std::fs::File::open(&path)?, &mut std::io::sink())?;
        println!("{millions} million GPU events, {streams} streams, {} MB", bytes / 1_000_000);
        report(&path)?;
        view(&path)?;
        println!("  load average       {}", std::fs::read_to_string("/proc/loadavg")?);
    }
    let mut is_within_targets = true;
    for case in varieties {
        is_within_targets &= case.run()?;
    }
    assert!(is_within_targets, "a ratio is over its target");
    Ok(())
}

fn tell(what: &str, [clock, cpu]: [Duration; 2]) {
    println!("  {what:<18} {clock:.1?} ({cpu:.1?} of CPU)");
}

fn view(path: &Path) -> Result<()> {
    let started = Instant::now();
    let mut screen = Screen::start(&[GPTUI.as_ref(), path.as_ref()], (200, 50), &[]);
    let process = screen.pid().to_string();
    screen.until_shown("whole run");
    screen.type_keys("?").until_shown("Everywhere");
    tell("first frame and key", [started.elapsed(), cpu_time(&process, OWN)?]);
    screen.type_keys("?").until("findings", |text| text.contains("\n1. ") || text.contains("No findings"));
    let is_exact = |text: &str| !text.contains(PENDING) && !text.contains("indexing") && !text.contains("reading");
    screen.until("exact cells", is_exact);
    tell("all exact", [started.elapsed(), cpu_time(&process, OWN)?]);

    let (mut median, mut p99) = ([Duration::ZERO; 2], [Duration::ZERO; 2]);
    while !screen.text().contains(" ns wide") {
        let moves = ["dddddd", "aaaaaa"].into_iter().flat_map(|keys| std::iter::repeat_n(keys, FRAMES / 2));
        let mut times =
            ["w"].into_iter().chain(moves).map(|keys| frame(&mut screen, keys)).collect::<Result<Vec<_>>>()?;
        for kind in 0..2 {
            times.sort_by_key(|time| time[kind]);
            median[kind] = median[kind].max(times[times.len() / 2][kind]);
            p99[kind] = p99[kind].max(times[times.len() * 99 / 100][kind]);
        }
    }
    tell("worst zoom, median", median);
    tell("worst zoom, p99", p99);
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    println!("  peak memory        {} MiB", peak.expect("Linux tells the peak") >> 10);
    Ok(())
}

/// From the keys to a frame with no pending cell. The viewer draws on its first thread, whose CPU time this is.
fn frame(screen: &mut Screen, keys: &str) -> Result<[Duration; 2]> {
    let path = format!("/proc/{}/schedstat", screen.pid());
    let on_cpu = || {
        std::fs::read_to_string(&path).map(|text| text.split(' ').find_map(|ns| ns.parse::<u64>().ok()).unwrap_or(0))
    };
    let (before, started) = (on_cpu()?, Instant::now());
    screen.type_keys(keys);
    while screen.next_frame().contains(PENDING) {}
    Ok([started.elapsed(), Duration::from_nanos(on_cpu()? - before)])
}

/// Where the user and system ticks of a process, and of its finished children, stand in its `stat`.
const OWN: usize = 13;
const CHILDREN: usize = 15;

fn cpu_time(process: &str, field: usize) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let ticks: u64 = stat.split(' ').skip(field).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
    Ok(Duration::from_millis(ticks * 10))
}

fn report(path: &Path) -> Result<()> {
    let (before, started, mut kernels) = (cpu_time("self", CHILDREN)?, Instant::now(), Command::new(GPTUI));
    kernels.arg("kernels").arg(path).args(["--from", "20s", "--to", "21s"]).stdout(Stdio::null());
    assert!(kernels.status()?.success());
    tell("report on 1 s", [started.elapsed(), cpu_time("self", CHILDREN)? - before]);
    Ok(())
}
