//! Puts the command's output into the recording, for viewers to show.
//!
//! The command writes to a log, which the sampler reads. With a pipe the command would wait for the
//! sampler, and die with it.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result};
use rustix::stdio;
use secrets::Secrets;
use utf8::LossyDecoder;
use wire::limits::TEXT_BYTES;
use wire::record::Output;

use crate::hub::Hub;
use crate::system::storage::kept_file::KeptFile;
use crate::system::sudo;

pub struct CommandOutput {
    path: PathBuf,
    /// The log, as the command writes it.
    writer: File,
    reader: RefCell<LogReader>,
    /// Where the sampler's own messages went before.
    stderr: OwnedFd,
    /// The secrets in the command's environment, where `gptui --env` puts them. The hub hides those
    /// in the command's words.
    secrets: Secrets,
}

impl CommandOutput {
    /// Opens the log at `path`, to which the output is appended.
    pub fn open(path: &Path) -> Result<Self> {
        Self::try_open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn try_open(path: &Path) -> io::Result<Self> {
        let writer = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        sudo::give_to_caller(&writer);
        let path = std::path::absolute(path)?;
        let reader = RefCell::new(LogReader::open(&path)?);

        let mut secrets = Secrets::default();
        for (name, value) in std::env::vars_os() {
            secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        let stderr = stdio::stderr().try_clone_to_owned()?;
        Ok(CommandOutput {
            path,
            writer,
            reader,
            stderr,
            secrets,
        })
    }

    /// Describes the log in one line for `sampler status`.
    pub fn describe(&self) -> String {
        format!("output: {}", self.path.display())
    }

    /// Points the sampler's stdout and stderr at the log, for the command to inherit.
    pub fn redirect_standard_streams(&self) {
        let _ = stdio::dup2_stdout(&self.writer);
        let _ = stdio::dup2_stderr(&self.writer);
    }

    pub fn publish_new_text(&self, hub: &Hub) {
        let mut text = self
            .reader
            .borrow_mut()
            .read_newest(&self.path)
            .unwrap_or_default();
        if !text.is_empty() {
            self.secrets.hide_in_piece(&mut text);
            hub.publish(Output {
                time_ns: hub.clock.now(),
                text,
            });
        }
    }

    /// Gives the sampler its stderr back, and returns a closing line that says where the output is.
    pub fn finish(self) -> String {
        let _ = stdio::dup2_stderr(&self.stderr);
        let mut log = KeptFile::new(self.writer, &self.path);
        match log.restore(&AtomicU64::default()) {
            Ok(_) => format!("the command's output is in {}", log.path.display()),
            Err(error) => format!(
                "{} was removed, and cannot be written again: {error:#}",
                log.path.display()
            ),
        }
    }
}

type TextCallback = Box<dyn FnMut(&str)>;

/// Reads what is appended to a log, as text.
struct LogReader {
    file: File,
    /// A decoder that keeps its state, because a write can end inside a character.
    decoder: LossyDecoder<TextCallback>,
    decoded: Receiver<String>,
}

impl LogReader {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::End(0))?;
        let (sender, decoded) = mpsc::channel();
        let on_text: TextCallback = Box::new(move |text| {
            let _ = sender.send(text.to_owned());
        });
        Ok(LogReader {
            file,
            decoder: LossyDecoder::new(on_text),
            decoded,
        })
    }

    /// Reads as much of the new text as fits one record. Only the newest matters to someone who is
    /// watching, and the log at `path` has the rest.
    fn read_newest(&mut self, path: &Path) -> io::Result<String> {
        let unread = self
            .file
            .metadata()?
            .len()
            .saturating_sub(self.file.stream_position()?);
        let skipped = unread.saturating_sub(TEXT_BYTES as u64);
        self.file.seek_relative(skipped as i64)?;
        let mut bytes = Vec::new();
        (&self.file)
            .take(TEXT_BYTES as u64)
            .read_to_end(&mut bytes)?;
        self.decoder.feed(&bytes);

        let mut text = String::new();
        if skipped > 0 {
            text = format!(
                "\n[{skipped} bytes of output are only in {}]\n",
                path.display()
            );
        }
        text.extend(self.decoded.try_iter());
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_character_that_is_written_in_two_parts_comes_whole() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        let mut reader = LogReader::open(log.path()).unwrap();

        log.write_all(b"a\xd1").unwrap();
        assert_eq!(reader.read_newest(log.path()).unwrap(), "a");
        assert_eq!(reader.read_newest(log.path()).unwrap(), "");
        log.write_all(b"\x8f \xff\n").unwrap();
        assert_eq!(reader.read_newest(log.path()).unwrap(), "я \u{fffd}\n");
    }
}
