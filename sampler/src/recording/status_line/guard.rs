//! Gives the terminal its last row back when the sampler cannot, as after SIGKILL.
//!
//! The guard is a helper in a session of its own, so that it also outlives a kill of the whole job.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::CommandExt;

use crate::system::helper::{self, Helper};

const NAME: &CStr = c"terminal-guard";

pub const SAVE_CURSOR: &str = "\x1b7";
pub const RESTORE_CURSOR: &str = "\x1b8";

/// The sampler's handle on the guard.
pub struct Guard(Helper);

impl Guard {
    pub fn start() -> io::Result<Self> {
        // SAFETY: between fork and exec the function makes one system call.
        Helper::start(NAME, |command| unsafe { command.pre_exec(leave_session) }).map(Guard)
    }

    /// Tells the guard whether the row is taken, and says whether it is still there to hear that.
    pub fn set_row_taken(&self, is_taken: bool) -> bool {
        self.0.tell(is_taken.into())
    }
}

fn leave_session() -> io::Result<()> {
    rustix::process::setsid()?;
    Ok(())
}

/// Lets the whole terminal scroll again, and clears its last row.
pub fn give_row_back() {
    // A terminal takes a row number that is too large for its last row.
    let commands = format!("{SAVE_CURSOR}\x1b[r\x1b[9999;1H\x1b[2K{RESTORE_CURSOR}");
    let _ = io::stderr().write_all(commands.as_bytes());
}

/// Does the guard's work if this process was started as one, and says whether it was.
pub fn run_if_asked() -> bool {
    let Some(socket) = helper::started_as(NAME) else {
        return false;
    };
    let last_message = BufReader::new(socket).bytes().map_while(Result::ok).last();
    if last_message == Some(true.into()) {
        give_row_back();
    }
    true
}
