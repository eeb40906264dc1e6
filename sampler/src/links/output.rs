//! Passes the command's output on to viewers.
//!
//! The command writes to a file, which the sampler reads. With a pipe it would wait for us, and die with us.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result};
use rustix::stdio;
use secrets::Secrets;
use wire::limits::TEXT_BYTES;
use wire::record::Output;

use crate::hub::{Hub, Tally};
use crate::sinks::kept_file::KeptFile;
use crate::sinks::{Closing, Sink};

pub struct Relay {
    path: PathBuf,
    written: File,
    log: RefCell<File>,
    /// Where our own messages went before.
    stderr: OwnedFd,
    /// The secrets in the command's environment, where `gptui --env` puts them. The hub hides those in its words.
    variables: Secrets,
}

impl Relay {
    pub fn start(path: &Path) -> Result<Self> {
        let start = || -> std::io::Result<Relay> {
            let written = File::options().append(true).create(true).mode(0o600).open(path)?;
            crate::permission::give_to_caller(&written);
            let mut log = File::open(path)?;
            log.seek(SeekFrom::End(0))?;
            let mut variables = Secrets::default();
            for (name, value) in std::env::vars_os() {
                variables.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
            }
            let stderr = stdio::stderr().try_clone_to_owned()?;
            Ok(Relay { path: std::path::absolute(path)?, log: log.into(), stderr, written, variables })
        };
        start().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Only the newest text matters to someone who is watching, and the log has the rest.
    fn read(&self) -> std::io::Result<String> {
        let mut log = self.log.borrow_mut();
        let skipped = log.metadata()?.len().saturating_sub(log.stream_position()? + TEXT_BYTES as u64);
        log.seek_relative(skipped as i64)?;
        let mut bytes = Vec::new();
        (&mut *log).take(TEXT_BYTES as u64).read_to_end(&mut bytes)?;
        // A character that is cut off comes whole next time.
        let is_cut = |tail: &&[u8]| str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let cut = bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).filter(is_cut).map_or(0, <[u8]>::len);
        log.seek_relative(-(cut as i64))?;
        let text = String::from_utf8_lossy(&bytes[..bytes.len() - cut]);
        Ok(match skipped {
            0 => text.into_owned(),
            _ => format!("\n[{skipped} bytes of output are only in {}]\n{text}", self.path.display()),
        })
    }
}

impl Sink for Relay {
    fn describe(&self) -> String {
        format!("output: {}", self.path.display())
    }

    fn before_command(&self) {
        let _ = (stdio::dup2_stdout(&self.written), stdio::dup2_stderr(&self.written));
    }

    fn tick(&self, hub: &Hub) {
        if let Some(mut text) = self.read().ok().filter(|text| !text.is_empty()) {
            self.variables.hide_in_piece(&mut text);
            hub.publish(Output { time_ns: hub.clock.now(), text });
        }
    }

    fn finish(self: Box<Self>, _: &Tally) -> Closing {
        let _ = stdio::dup2_stderr(&self.stderr);
        let mut log = KeptFile::new(self.written, &self.path, false);
        let line = match log.put_back(&AtomicU64::default()) {
            Ok(_) => format!("the command's output is in {}", log.path.display()),
            Err(error) => format!("{} was removed, and cannot be written again: {error:#}", log.path.display()),
        };
        Closing { lines: vec![line], ..Closing::default() }
    }
}
