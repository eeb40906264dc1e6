//! Gives the terminal its last row back when the sampler cannot, as after SIGKILL.
//!
//! The guard is a helper in a session of its own, so that it also outlives a kill of the whole job.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{self, BufReader, Read};
use std::os::unix::process::CommandExt;

use crate::helper::{self, Helper};

const NAME: &CStr = c"terminal-guard";

pub struct Guard(Helper);

impl Guard {
    pub fn start() -> io::Result<Self> {
        let leave_session = || Ok(rustix::process::setsid().map(drop)?);
        // SAFETY: between fork and exec the closure makes one system call.
        Helper::start(NAME, |command| unsafe { command.pre_exec(leave_session) }).map(Guard)
    }

    /// Tells the guard whether the row is taken, and says whether it is still there to hear that.
    pub fn set_row_taken(&self, is_taken: bool) -> bool {
        self.0.tell(is_taken.into())
    }
}

/// Does the guard's work if this process was started as one, and says whether it was.
pub fn run_if_asked() -> bool {
    let Some((socket, _)) = helper::started_as(NAME) else { return false };
    let last_message = BufReader::new(socket).bytes().map_while(Result::ok).last();
    if last_message == Some(true.into()) {
        super::give_row_back();
    }
    true
}
