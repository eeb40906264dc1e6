//! A process's folder in `/proc`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use crate::Error;

/// A process, held by its open folder. That folder goes empty when the process ends, so a later
/// process with the same pid is never taken for it.
pub struct Process {
    pub pid: u32,
    folder: File,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self, Error> {
        let process = Process {
            pid,
            folder: File::open(format!("/proc/{pid}"))?,
        };
        if process.has_ended() {
            return Err(Error::Gone);
        }
        match process.status().number("Tgid") as u32 {
            leader if leader == pid => Ok(process),
            leader => Err(Error::IsThread(leader)),
        }
    }

    /// The path of a file in the process's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    /// Reads a file in the process's folder. It is empty if it cannot be read.
    pub fn read_text(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn status(&self) -> Status {
        Status(self.read_text("status"))
    }

    /// Whether it has ended, even if its parent has not collected it yet.
    pub fn has_ended(&self) -> bool {
        let status = self.status();
        let is_zombie =
            status.field("State").starts_with(['Z', 'X']) && status.number("Threads") <= 1;
        is_zombie || !self.path("status").exists()
    }

    pub(crate) fn threads(&self) -> Vec<u32> {
        let entries = self.path("task").read_dir().into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    pub(crate) fn thread_status(&self, tid: u32) -> Status {
        Status(self.read_text(&format!("task/{tid}/status")))
    }
}

/// The `status` file of a process or a thread. A field that is missing is empty, or 0.
pub struct Status(String);

impl Status {
    /// The status of the calling process.
    pub fn own() -> Self {
        Status(
            String::from_utf8_lossy(&std::fs::read("/proc/self/status").unwrap_or_default())
                .into_owned(),
        )
    }

    pub fn field(&self, name: &str) -> &str {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    /// A field that is a row of decimal numbers.
    pub fn numbers(&self, name: &str) -> Vec<u64> {
        self.field(name)
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect()
    }

    pub fn number(&self, name: &str) -> u64 {
        self.field(name).parse().unwrap_or(0)
    }

    /// A field that is a set of signals or capabilities.
    pub fn bits(&self, name: &str) -> u64 {
        u64::from_str_radix(self.field(name), 16).unwrap_or(0)
    }
}
