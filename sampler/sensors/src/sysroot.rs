//! Reading the kernel's small text files, under a root that may be a copy of another machine's.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::FileLog;
use crate::sensor::{Missing, Reading};

/// More than `/proc/stat` takes with thousands of cores. What follows is not read.
const MAX_BYTES: usize = 1 << 20;

/// A file or folder, which knows both where it is and what the machine itself calls it.
#[derive(Clone)]
pub struct Sysroot {
    root: PathBuf,
    inside: PathBuf,
    log: Option<FileLog>,
}

impl Sysroot {
    pub fn new(root: &Path) -> Self {
        Sysroot { root: root.to_owned(), inside: PathBuf::new(), log: None }
    }

    /// Like [`new`](Self::new), and tells `log` of everything that is looked at.
    pub fn logged(root: &Path, log: &FileLog) -> Self {
        Sysroot { log: Some(log.clone()), ..Sysroot::new(root) }
    }

    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        Sysroot { root: self.root.clone(), inside: self.inside.join(path), log: self.log.clone() }
    }

    pub fn path(&self) -> PathBuf {
        self.root.join(&self.inside)
    }

    /// The path as the machine sees it.
    pub fn shown(&self) -> String {
        format!("/{}", self.inside.display())
    }

    pub fn name(&self) -> &str {
        self.inside.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Also true if a folder on the way is closed to us, since only a read can then say that root is needed.
    pub fn may_exist(&self) -> bool {
        let exists = self.path().exists();
        if exists {
            self.log_existence();
        }
        exists || self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        let is_closed = self.path().try_exists().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if is_closed && let Some(log) = &self.log {
            log.was_refused(&self.root, &self.inside);
        }
        is_closed
    }

    fn log_existence(&self) {
        if let Some(log) = &self.log {
            log.exists(&self.inside);
        }
    }

    /// Tells the log, if there is one, what reading this file gave.
    pub fn log_reading(&self, text: Result<&str, Missing>) {
        if let Some(log) = &self.log {
            log.has_read(&self.root, &self.inside, text);
        }
    }

    /// The first of `paths` that may exist.
    pub fn first_of(&self, paths: &[&str]) -> Option<Sysroot> {
        paths.iter().map(|path| self.join(path)).find(Sysroot::may_exist)
    }

    /// The content, without the white space and NULs at its ends.
    pub fn text(&self) -> Option<String> {
        self.attribute().text().ok().map(str::to_owned)
    }

    /// What the folder holds, with `zone2` before `zone10`.
    pub fn children(&self) -> Vec<Sysroot> {
        let entries = std::fs::read_dir(self.path()).into_iter().flatten().flatten();
        let mut children: Vec<_> = entries.map(|entry| self.join(entry.file_name())).collect();
        children.iter().for_each(Sysroot::log_existence);
        children.sort_by_cached_key(|child| {
            let stem = child.name().trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), child.name()[stem.len()..].parse::<u64>().ok())
        });
        children
    }

    /// The children named `prefix`, a number and `suffix`, with their numbers.
    pub fn numbered(&self, prefix: &str, suffix: &str) -> Vec<(u32, Sysroot)> {
        let number = |child: &Sysroot| child.name().strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok();
        self.children().into_iter().filter_map(|child| Some((number(&child)?, child))).collect()
    }

    pub fn attribute(&self) -> Attribute {
        Attribute { file: self.clone(), open: None, keep_open: true, buffer: Vec::new() }
    }
}

/// A file that is read again and again. It stays open, which makes a reading one system call.
pub struct Attribute {
    file: Sysroot,
    open: Option<File>,
    keep_open: bool,
    buffer: Vec<u8>,
}

impl Attribute {
    /// For a file that its owner replaces, or that is read too seldom to deserve a descriptor.
    pub fn reopened(self) -> Self {
        Attribute { keep_open: false, ..self }
    }

    pub fn text(&mut self) -> Result<&str, Missing> {
        if let Some(log) = &self.file.log {
            log.starts_reading(&self.file.inside);
        }
        let text = match self.fill() {
            Ok(length) => trimmed_text(&mut self.buffer[..length]),
            Err(error) => Err(error.into()),
        };
        self.file.log_reading(text);
        text
    }

    /// The integer that the file starts with. Some have a unit or another field after it.
    pub fn integer(&mut self) -> Reading {
        leading_integer(self.text()?)
    }

    fn fill(&mut self) -> io::Result<usize> {
        if let Some(file) = self.open.take() {
            match file.read_at(&mut self.buffer, 0) {
                Ok(length) if length < self.buffer.len() => {
                    self.open = Some(file);
                    return Ok(length);
                }
                // Much of debugfs cannot seek.
                Err(error) if error.kind() == io::ErrorKind::NotSeekable => self.keep_open = false,
                Err(error) => return Err(error),
                Ok(_) => {}
            }
        }
        let file = File::open(self.file.path())?;
        self.buffer.clear();
        let length = (&file).take(MAX_BYTES as u64).read_to_end(&mut self.buffer)?;
        self.buffer.resize(length + length / 4 + 32, 0);
        self.open = self.keep_open.then_some(file);
        Ok(length)
    }
}

fn trimmed_text(bytes: &mut [u8]) -> Result<&str, Missing> {
    // One process with an odd name must not spoil a whole table.
    if std::str::from_utf8(bytes).is_err() {
        bytes.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
    }
    let text = std::str::from_utf8(bytes).map_err(|_| Missing::Failed)?;
    Ok(text.trim_matches(|c: char| c.is_whitespace() || c == '\0'))
}

pub fn leading_integer(text: &str) -> Reading {
    let end = text.char_indices().find(|&(at, c)| !(c.is_ascii_digit() || at == 0 && c == '-'));
    text[..end.map_or(text.len(), |(at, _)| at)].parse().map_err(|_| Missing::Failed)
}
