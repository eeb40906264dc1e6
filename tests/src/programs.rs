//! Other programs that tests need, and waiting for them.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub(crate) fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    folders.map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Whether `program` is installed. If not, the test should return: this says that it skipped, or fails under CI.
pub fn have(program: &str) -> bool {
    can(&format!("find {program}"), installed(program).is_some())
}

/// Returns `is_possible`. If that is false the test should return: this says that it skipped, or fails under CI.
pub fn can(what: &str, is_possible: bool) -> bool {
    if !is_possible {
        assert!(std::env::var_os("CI").is_none(), "CI may skip nothing, but cannot {what}");
        // Written directly, because the test runner hides what a passing test prints.
        let test = std::thread::current();
        let _ = writeln!(std::io::stderr(), "skipped {}: cannot {what}", test.name().unwrap_or("a test"));
    }
    is_possible
}

/// Polls until `ready` gives a value. The limit only ends a test that hangs; it is no speed target.
pub fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A field of `/proc/PID/status` that is an amount of memory, such as `VmRSS`.
pub fn mebibytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("the process exists");
    let kibibytes = status.split(field).nth(1).and_then(|rest| rest.split_whitespace().nth(1)?.parse::<f64>().ok());
    kibibytes.expect("the field exists") / 1024.0
}

/// The time that the process's threads have run. `stat` has it too, but only in steps of 10 ms.
pub fn cpu_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).expect("the process exists").flatten();
    let ran = |stats: String| stats.split(' ').next()?.parse::<u64>().ok();
    Duration::from_nanos(
        threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("schedstat"))).filter_map(ran).sum(),
    )
}
