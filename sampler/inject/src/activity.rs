//! Looks at a thread from outside.

use crate::wait::{Syscall, Wait};
use crate::{Process, maps};

/// What a thread is doing, as `/proc` tells without stopping it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Running,
    Waiting(Wait),
    Unsuitable,
}

impl Activity {
    pub fn of(process: &Process, tid: u32) -> Self {
        let line = process.read_text(&format!("task/{tid}/syscall"));
        if line.starts_with("running") {
            return Activity::Running;
        }
        let wait = parse_syscall(&line).and_then(|call| Wait::of(call, process));
        wait.map_or(Activity::Unsuitable, Activity::Waiting)
    }
}

fn parse_syscall(line: &str) -> Option<Syscall> {
    let mut words = line.split_whitespace();
    let mut call = Syscall {
        number: words.next()?.parse().ok()?,
        arguments: [0; 6],
    };
    for argument in &mut call.arguments {
        *argument = maps::hexadecimal(words.next()?)?;
    }
    Some(call)
}
