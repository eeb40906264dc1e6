//! Runs our programs on a case, and judges how they end.

use std::collections::BTreeSet;
use std::process::Command;

use harness::{Finished, Machine};
use recordings::variations::Dice;

use crate::campaign::{self, Verdict};

/// The exit status with which `gptui` refuses its input.
const REFUSED: i32 = 2;

/// The command line of one of our programs, which gets 2 GB of memory and 30 s.
pub fn limited(machine: &Machine, line: &str) -> Command {
    let mut command = machine.command("sh");
    command
        .args([
            "-c",
            &format!("ulimit -d 2000000; exec timeout -k 5 30 {line}"),
        ])
        .env("RUST_BACKTRACE", "0");
    command
}

/// Passes a program that did not panic, and ended with a status up to `max_status`.
pub fn judge(what: &str, finished: &Finished, max_status: i32) -> Verdict {
    match finished
        .stderr
        .lines()
        .find_map(|line| line.split_once("panicked at "))
    {
        Some((_, location)) => Err(format!("a panic at {location}")),
        None if finished
            .status
            .code()
            .is_some_and(|code| code <= max_status) =>
        {
            Ok(())
        }
        None => Err(format!("{what} ended with {}", finished.status)),
    }
}

/// Passes if `gptui summary` can read the machine's `trace.bin`.
pub fn judge_summary(machine: &Machine) -> Verdict {
    judge(
        "summary",
        &Finished::of(&mut limited(machine, "gptui summary trace.bin")),
        0,
    )
}

/// Runs `gptui` on each input with each of the command lines, in which the file `case` holds the
/// input.
pub fn fuzz_gptui(
    name: &str,
    fixed_cases: u64,
    make: impl Fn(&mut Dice) -> Vec<u8>,
    lines: &[&str],
) {
    let machine = Machine::default();
    let mut lines_that_succeeded = BTreeSet::new();
    campaign::run(name, fixed_cases, make, |input| {
        std::fs::write(machine.path("case"), input).unwrap();
        for &line in lines {
            let finished = Finished::of(&mut limited(&machine, &format!("gptui {line}")));
            if finished.status.success() {
                lines_that_succeeded.insert(line);
            }
            judge(line, &finished, REFUSED)?;
            if finished.stdout.contains('\x1b') || finished.stderr.contains('\x1b') {
                return Err(format!("{line} printed an escape"));
            }
        }
        Ok(())
    });
    assert_eq!(
        lines_that_succeeded.len(),
        lines.len(),
        "a line that refuses every case tests nothing"
    );
}
