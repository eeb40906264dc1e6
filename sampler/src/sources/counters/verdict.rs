//! What a child of the sampler has found out about counters.

use std::path::Path;
use std::process::Command;

use super::child::{self, Task};
use super::options::Mode;
use crate::system::isolated_child;

pub enum Verdict {
    /// The counters work, and the text says how well.
    Works(String),
    /// The user has asked for something that cannot be, and the text says what.
    Mistake(String),
    /// The machine does not allow counters. The text has the cause and the remedy.
    Refused(String),
}

impl Verdict {
    /// Counts something with the default set, for `sampler doctor`.
    pub fn of_trial(mode: Mode, cupti: Option<&Path>) -> Self {
        Verdict::of_child(|command| {
            child::configure(command, Task::Try, mode, cupti, None).arg("--counters=default")
        })
    }

    /// Runs a child, whose verdict is the first word of a line.
    pub(super) fn of_child(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let output = match isolated_child::run(configure) {
            Ok(output) => output,
            Err(error) => {
                return Verdict::Refused(format!("the sampler cannot start a child: {error}"));
            }
        };
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            match line.split_once(' ') {
                Some(("works", text)) => return Verdict::Works(text.to_owned()),
                Some(("mistake", text)) => return Verdict::Mistake(text.to_owned()),
                Some(("refused", text)) => return Verdict::Refused(text.to_owned()),
                _ => {}
            }
        }
        let failure = output.failure.as_deref().unwrap_or("said nothing");
        Verdict::Refused(format!(
            "a test process {failure}. Run as root, or name another CUPTI with --cupti"
        ))
    }
}
