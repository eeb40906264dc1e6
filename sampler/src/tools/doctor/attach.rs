//! Checks whether `sampler --pid` may attach to running processes.

use std::path::Path;

use super::checklist::Checklist;
use crate::system::ptrace_policy::Reach;

pub fn check(sysroot: &Path, checklist: &mut Checklist) {
    let reach = Reach::find(sysroot);
    match reach.obstacle() {
        Some(obstacle) => {
            let text = format!("only processes on standby can be named: {obstacle}");
            checklist.limit(
                "--pid",
                &text,
                &reach.remedy(vec!["--pid".into(), "PID".into()]),
            );
        }
        None if reach == Reach::All => checklist.ok("--pid", "may attach to any user's processes"),
        None => checklist.ok("--pid", "may attach to this user's processes"),
    }
}
