//! Reads the kernel's small text files, under a root that may be a copy of another machine's.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::file_log::{FileLog, is_behind_closed_folder};
use crate::reading::{ReadError, Reading, leading_integer};

/// The most that is read of a file. It is more than `/proc/stat` takes with thousands of cores.
const MAX_BYTES: usize = 1 << 20;

/// A file or folder, which knows both where it is and what the machine itself calls it.
#[derive(Clone)]
pub struct SysPath {
    root: PathBuf,
    relative: PathBuf,
    log: Option<FileLog>,
}

/// A file or folder with a number in its name, such as `thermal_zone3`.
pub struct Numbered {
    pub number: u32,
    pub path: SysPath,
}

impl SysPath {
    /// The machine's root folder. `log` is told of everything that is looked at under it.
    pub fn root(root: &Path, log: Option<FileLog>) -> Self {
        SysPath {
            root: root.to_owned(),
            relative: PathBuf::new(),
            log,
        }
    }

    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        SysPath {
            root: self.root.clone(),
            relative: self.relative.join(path),
            log: self.log.clone(),
        }
    }

    /// The path at which this process finds the file.
    pub fn path(&self) -> PathBuf {
        self.root.join(&self.relative)
    }

    /// The path as the machine sees it.
    pub fn display(&self) -> String {
        format!("/{}", self.relative.display())
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.relative
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default()
    }

    /// Whether the file exists or lies behind a closed folder. In the second case only a read can
    /// say that root is needed.
    pub fn may_exist(&self) -> bool {
        if self.path().exists() {
            self.log_existence();
            return true;
        }
        self.is_closed()
    }

    /// Whether a folder on the way is closed to this user.
    pub fn is_closed(&self) -> bool {
        let is_closed = is_behind_closed_folder(&self.path());
        if is_closed && let Some(log) = &self.log {
            log.was_refused(&self.root, &self.relative);
        }
        is_closed
    }

    fn log_existence(&self) {
        if let Some(log) = &self.log {
            log.exists(&self.relative);
        }
    }

    /// Tells the log, if there is one, what reading this file gave.
    pub fn log_reading(&self, text: Result<&str, ReadError>) {
        if let Some(log) = &self.log {
            log.has_read(&self.root, &self.relative, text);
        }
    }

    /// The first of `paths` that may exist.
    pub fn first_of(&self, paths: &[&str]) -> Option<SysPath> {
        paths
            .iter()
            .map(|path| self.join(path))
            .find(SysPath::may_exist)
    }

    /// The file's content, without the white space and NULs at its ends.
    pub fn text(&self) -> Option<String> {
        self.attribute().text().ok().map(str::to_owned)
    }

    /// The folder's entries, with `zone2` before `zone10`.
    pub fn children(&self) -> Vec<SysPath> {
        let mut children = Vec::new();
        let Ok(entries) = std::fs::read_dir(self.path()) else {
            return children;
        };
        for entry in entries.flatten() {
            let child = self.join(entry.file_name());
            child.log_existence();
            children.push(child);
        }

        children.sort_by_cached_key(|child| {
            let stem = child
                .name()
                .trim_end_matches(|character: char| character.is_ascii_digit());
            let number = child.name()[stem.len()..].parse::<u64>().ok();
            (stem.to_owned(), number)
        });
        children
    }

    /// The folder's entries whose names are `prefix`, a number and `suffix`.
    pub fn numbered(&self, prefix: &str, suffix: &str) -> Vec<Numbered> {
        let mut found = Vec::new();
        for path in self.children() {
            if let Some(rest) = path.name().strip_prefix(prefix)
                && let Some(digits) = rest.strip_suffix(suffix)
                && let Ok(number) = digits.parse()
            {
                found.push(Numbered { number, path });
            }
        }
        found
    }

    /// Prepares the file for being read again and again.
    pub fn attribute(&self) -> Attribute {
        Attribute {
            path: self.clone(),
            open: None,
            keep_open: true,
            buffer: Vec::new(),
            text: String::new(),
        }
    }
}

/// A file that is read again and again. It stays open, which makes a reading one system call.
pub struct Attribute {
    path: SysPath,
    open: Option<File>,
    keep_open: bool,
    buffer: Vec<u8>,
    text: String,
}

impl Attribute {
    /// Opens the file anew for each reading. This suits a file that its owner replaces, or that is
    /// read too seldom to deserve a descriptor.
    pub fn reopened(self) -> Self {
        Attribute {
            keep_open: false,
            ..self
        }
    }

    /// Reads the file's content, without the white space and NULs at its ends.
    pub fn text(&mut self) -> Result<&str, ReadError> {
        if let Some(log) = &self.path.log {
            log.starts_reading(&self.path.relative);
        }
        let text = match self.fill_buffer() {
            Ok(length) => {
                // One process with an odd name must not spoil a whole table.
                let decoded = String::from_utf8_lossy(&self.buffer[..length]);
                decoded.trim_matches(is_padding).clone_into(&mut self.text);
                Ok(self.text.as_str())
            }
            Err(error) => Err(error.into()),
        };
        self.path.log_reading(text);
        text
    }

    /// Reads the integer that the file starts with. Some have a unit or another field after it.
    pub fn integer(&mut self) -> Reading {
        leading_integer(self.text()?)
    }

    /// Reads the file into the buffer, and returns its length.
    fn fill_buffer(&mut self) -> io::Result<usize> {
        if let Some(file) = self.open.take() {
            match file.read_at(&mut self.buffer, 0) {
                Ok(length) if length < self.buffer.len() => {
                    self.open = Some(file);
                    return Ok(length);
                }
                // The file has outgrown the buffer.
                Ok(_) => {}
                // Much of debugfs cannot seek.
                Err(error) if error.kind() == ErrorKind::NotSeekable => self.keep_open = false,
                Err(error) => return Err(error),
            }
        }

        let file = File::open(self.path.path())?;
        self.buffer.clear();
        let length = (&file)
            .take(MAX_BYTES as u64)
            .read_to_end(&mut self.buffer)?;
        self.buffer.resize(length + length / 4 + 32, 0);
        if self.keep_open {
            self.open = Some(file);
        }
        Ok(length)
    }
}

fn is_padding(character: char) -> bool {
    character.is_whitespace() || character == '\0'
}
