//! The memory and the CPU time that a process uses.

use std::time::{Duration, Instant};

/// A field of `/proc/PID/status` that is an amount of memory, such as `VmRSS`.
pub fn mebibytes(pid: u32, field: &str) -> f64 {
    let status =
        std::fs::read_to_string(format!("/proc/{pid}/status")).expect("the process exists");
    let line = status
        .lines()
        .find(|line| line.starts_with(field))
        .expect("the field exists");
    let kibibytes: f64 = line
        .split_whitespace()
        .nth(1)
        .expect("a value")
        .parse()
        .expect("a number");
    kibibytes / 1024.0
}

/// The time that the process's threads have run. `stat` has it too, but only in steps of 10 ms.
pub fn cpu_time(pid: u32) -> Duration {
    let mut total = Duration::ZERO;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))
        .expect("the process exists")
        .flatten()
    {
        // A thread may have ended since it was listed.
        if let Ok(statistics) = std::fs::read_to_string(thread.path().join("schedstat"))
            && let Some((run_ns, _)) = statistics.split_once(' ')
        {
            total += Duration::from_nanos(run_ns.parse().expect("a number"));
        }
    }
    total
}

/// Waits for `duration`, and returns the percentage of one core that the process used meanwhile.
pub fn cpu_percent(pid: u32, duration: Duration) -> f64 {
    let before = cpu_time(pid);
    let began = Instant::now();
    std::thread::sleep(duration);
    100.0 * (cpu_time(pid) - before).div_duration_f64(began.elapsed())
}
