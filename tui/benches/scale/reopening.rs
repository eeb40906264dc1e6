//! How long the viewer takes to open a long trace with stacks, beside release 0.1.0 on the same run
//! without them, and how long it takes the second time.
//!
//! `GPTUI_BENCH_RELEASED` must name an optimised `gptui` of that release.

use std::fs;
use std::io::Result;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::opening::Opening;
use crate::size::{Case, FIRST_FINDING};

pub const ARGUMENT: &str = "reopening";

const MAX_RATIO: f64 = 1.25;
const MAX_SECOND_TIME: Duration = Duration::from_secs(2);

const HOW_TO_BUILD: &str = "set GPTUI_BENCH_RELEASED to a gptui of release 0.1.0: check out the \
    commit in tests/released/0.1.0.commit, and run cargo build --release -p gptui";

/// Prints the figures, and returns whether they are within their targets.
pub fn run(gptui: &Path) -> Result<bool> {
    let released = PathBuf::from(std::env::var_os("GPTUI_BENCH_RELEASED").expect(HOW_TO_BUILD));
    let plain = Case::plain(100).trace()?;
    let with_stacks = Case::parse("100x1-stacks").expect("a case").trace()?;
    let caches = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let variables = [
        ("GPTUI_CACHE", "auto"),
        ("XDG_CACHE_HOME", caches.path().to_str().expect("a text")),
    ];

    println!("100 million GPU events");
    let of_release = Opening::measure(&released, &plain, FIRST_FINDING, &[])?;
    of_release.print("0.1.0, no stacks");
    let first = Opening::measure(gptui, &with_stacks, FIRST_FINDING, &variables)?;
    first.print("with stacks");
    let ratio = first.print_ratio_to(&of_release);
    let second = Opening::measure(gptui, &with_stacks, FIRST_FINDING, &variables)?;
    second.print("second time");
    assert_eq!(first.text, second.text);

    for index in caches.path().join("gptui/indexes").read_dir()? {
        println!(
            "  cache              {} MB, of a trace of {} MB",
            index?.metadata()?.len() / 1_000_000,
            with_stacks.metadata()?.len() / 1_000_000
        );
    }
    println!(
        "  load average       {}",
        fs::read_to_string("/proc/loadavg")?
    );
    Ok(ratio <= MAX_RATIO && second.all_exact <= MAX_SECOND_TIME)
}
