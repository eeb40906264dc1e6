//! What tests need of the machine, and how they skip without it.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

/// Where `program` is installed.
pub(crate) fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    folders
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// Whether `program` is installed. If not, the test should return: this says that it skipped, or
/// fails under CI.
pub fn have(program: &str) -> bool {
    can(&format!("find {program}"), installed(program).is_some())
}

/// Returns `is_possible`. If that is false the test should return: this says that it skipped, or
/// fails under CI.
pub fn can(what: &str, is_possible: bool) -> bool {
    if !is_possible {
        assert!(
            std::env::var_os("CI").is_none(),
            "CI may skip nothing, but cannot {what}"
        );
        say_skipped(what);
    }
    is_possible
}

/// Says that the current test skipped because it cannot do `what`.
pub fn say_skipped(what: &str) {
    // This is written directly, because the test runner hides what a passing test prints.
    let test = std::thread::current();
    let _ = writeln!(
        std::io::stderr(),
        "skipped {}: cannot {what}",
        test.name().unwrap_or("a test")
    );
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The start of a command line that runs the rest with mounts of its own. `None` if the test should
/// return.
pub fn unshare() -> Option<&'static str> {
    let line = ["unshare --mount", "unshare --map-root-user --mount"]
        .into_iter()
        .find(|line| {
            let trial = format!("{line} mount -t tmpfs none /tmp");
            Command::new("sh")
                .args(["-c", &trial])
                .output()
                .expect("sh runs")
                .status
                .success()
        });
    can("make a mount namespace", line.is_some());
    line
}
