//! Finds the text of the lines that stacks name. A trace holds none, so it comes from this machine's
//! files.
//!
//! The paths are a trace's, and so anyone's. Only regular files that are named like source code are
//! read, so a trace can neither put a key on the screen nor make the viewer wait on a device.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use trace::StackEntry;

use crate::code::words;
use crate::text;

/// A larger file is not read.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The cache is emptied when it has this many paths, or this much text.
const MAX_CACHED_PATHS: usize = 256;
const MAX_CACHED_BYTES: usize = 32 << 20;

/// A line is cut to this many columns.
const MAX_LINE_COLUMNS: usize = 500;

/// A path is matched by at most this many of its last names.
const MAX_SUFFIX_NAMES: usize = 32;

/// A trace and its sources that are copied or checked out together get times this close.
const COPYING_TIME: Duration = Duration::from_secs(30);

/// What is said beside the text of a file that may have been edited since the recording.
pub const NEWER_REMARK: &str = "(this file is newer than the trace)";

const EXTENSIONS: [&str; 20] = [
    "py", "pyw", "pyx", "pxd", "c", "cc", "cpp", "cxx", "c++", "cu", "cuh", "h", "hh", "hpp",
    "hxx", "inl", "ipp", "rs", "f90", "go",
];

/// The source files on this machine, of which the latest few are kept.
#[derive(Default)]
pub struct SourceFiles {
    /// The folder that `--source-root` names.
    root: Option<PathBuf>,
    /// When the trace's file was last written, if it is a file.
    trace_time: Option<SystemTime>,
    /// What was found for each path of the trace.
    cache: Mutex<HashMap<String, Option<Arc<SourceFile>>>>,
}

/// The text of one file.
pub struct SourceFile {
    /// Its lines end in `\n` alone.
    text: String,
    /// Whether it was written after the trace, so that its lines may have moved.
    pub is_newer: bool,
}

impl SourceFiles {
    /// Looks for files under `root` first, and then at their own paths.
    pub fn new(root: Option<PathBuf>) -> Self {
        SourceFiles {
            root,
            ..Self::default()
        }
    }

    /// Has the files that were written after `trace_time` marked as newer.
    pub fn for_trace_of(self, trace_time: Option<SystemTime>) -> Self {
        SourceFiles { trace_time, ..self }
    }

    /// Finds the file of an entry, if it has the entry's line.
    pub fn file_of(&self, entry: &StackEntry) -> Option<Arc<SourceFile>> {
        let line = words::line(entry)?;
        let file = self.find(&entry.file, !entry.is_own)?;
        file.line(line).map(|_| file)
    }

    /// Gives the inert text of an entry's line without its indent, unless that is empty. The text
    /// of a newer file comes after a remark.
    pub fn line_of(&self, entry: &StackEntry) -> Option<String> {
        let line = words::line(entry)?;
        let file = self.find(&entry.file, !entry.is_own)?;
        let text = file.line(line).filter(|text| !text.is_empty())?;
        Some(if file.is_newer {
            format!("{NEWER_REMARK} {text}")
        } else {
            text
        })
    }

    /// Finds the file that a trace calls `path`. That of a library is never matched by its name
    /// alone, since the user's `utils.py` is not a package's.
    fn find(&self, path: &str, is_library: bool) -> Option<Arc<SourceFile>> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache.get(path) {
            return known.clone();
        }
        let cached_bytes: usize = cache.values().flatten().map(|file| file.text.len()).sum();
        if cache.len() == MAX_CACHED_PATHS || cached_bytes > MAX_CACHED_BYTES {
            cache.clear();
        }
        let candidates = self.candidates(path, if is_library { 2 } else { 1 });
        let found = candidates
            .iter()
            .find_map(|path| SourceFile::read(path, self.trace_time));
        let found = found.map(Arc::new);
        cache.insert(path.to_owned(), found.clone());
        found
    }

    /// Lists where a file may be: under the root by ever shorter ends of its path, down to
    /// `min_names`, and then at the path itself.
    fn candidates(&self, path: &str, min_names: usize) -> Vec<PathBuf> {
        // On Windows, a path that begins with two slashes is another host's.
        let is_remote = path.bytes().take(2).all(|byte| b"/\\".contains(&byte));
        let mut candidates = Vec::new();
        if let Some(root) = &self.root {
            let mut names: Vec<&str> = path
                .rsplit(['/', '\\'])
                .filter(|name| !matches!(*name, "" | "."))
                .take_while(|name| is_plain_name(name))
                .take(MAX_SUFFIX_NAMES)
                .collect();
            names.reverse();
            for length in (min_names..=names.len()).rev() {
                candidates.push(root.join(PathBuf::from_iter(&names[names.len() - length..])));
            }
        }
        if !is_remote {
            candidates.push(path.into());
        }
        candidates
    }
}

/// Whether a name stays inside the folder that it is joined to, as `..` and a drive do not.
fn is_plain_name(name: &str) -> bool {
    matches!(
        Path::new(name).components().next(),
        Some(Component::Normal(_))
    )
}

impl SourceFile {
    fn read(path: &Path, trace_time: Option<SystemTime>) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        if !EXTENSIONS.contains(&extension.as_str()) {
            return None;
        }
        // Opening a named pipe would wait for its writer.
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return None;
        }
        let mut bytes = Vec::new();
        let file = File::open(path).ok()?;
        file.take(metadata.len()).read_to_end(&mut bytes).ok()?;

        let text = String::from_utf8_lossy(&bytes);
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        let later_by =
            trace_time.and_then(|time| metadata.modified().ok()?.duration_since(time).ok());
        Some(SourceFile {
            is_newer: later_by.is_some_and(|later_by| later_by > COPYING_TIME),
            text: text.replace("\r\n", "\n").replace('\r', "\n"),
        })
    }

    /// Gives the inert text of up to `count` lines, from the one with the number `first`.
    pub fn lines(&self, first: u32, count: usize) -> Vec<String> {
        let Some(skipped) = first.checked_sub(1) else {
            return Vec::new();
        };
        let lines = self.text.lines().skip(skipped as usize).take(count);
        lines
            .map(|line| text::cut(line.replace('\t', "    ").trim_end(), MAX_LINE_COLUMNS))
            .collect()
    }

    /// Gives the inert text of one line without its indent, if the file has that line.
    fn line(&self, number: u32) -> Option<String> {
        Some(self.lines(number, 1).pop()?.trim_start().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Makes a folder with these files, each of which holds its own path.
    fn folder_with(paths: &[&str]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for path in paths {
            let file = folder.path().join(path);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, path).unwrap();
        }
        folder
    }

    fn first_line(root: &Path, path: &str, is_library: bool) -> Option<String> {
        let files = SourceFiles::new(Some(root.to_owned()));
        files.find(path, is_library)?.line(1)
    }

    #[test]
    fn the_longest_end_of_a_path_wins_and_stays_under_the_root() {
        let folder = folder_with(&["root/net.py", "root/models/net.py", "outside.py"]);
        let root = folder.path().join("root");
        let found = |path| first_line(&root, path, false);
        assert_eq!(found("/app/models/net.py").unwrap(), "root/models/net.py");
        assert_eq!(
            found(r"C:\app\models\net.py").unwrap(),
            "root/models/net.py"
        );
        assert_eq!(found("/app/other/net.py").unwrap(), "root/net.py");
        assert_eq!(found("/no/such/../outside.py"), None);
        assert_eq!(first_line(&root, "/site-packages/x/net.py", true), None);

        let own_path = folder.path().join("outside.py");
        assert_eq!(found(own_path.to_str().unwrap()).unwrap(), "outside.py");
    }

    #[test]
    fn only_small_regular_source_files_are_read() {
        let folder = folder_with(&["key.pem", "folder.py/inside.py", "large.py"]);
        let root = folder.path();
        assert!(first_line(root, "large.py", false).is_some());
        let large = File::options().write(true).open(root.join("large.py"));
        large.unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        for path in ["key.pem", "folder.py", "large.py", ""] {
            assert_eq!(first_line(root, path, false), None, "{path}");
        }
    }

    #[test]
    fn lines_are_numbered_as_a_compiler_does_and_are_inert() {
        let folder = folder_with(&[]);
        let bytes = b"\xef\xbb\xbfone\r\n\ttwo\r\x1b[2J\xff\n";
        std::fs::write(folder.path().join("a.py"), bytes).unwrap();
        let files = SourceFiles::new(Some(folder.path().to_owned()));
        let file = files.find("a.py", false).unwrap();
        assert_eq!(file.lines(1, 9), ["one", "    two", "\\u{1b}[2J\u{fffd}"]);
        assert_eq!(file.line(2).unwrap(), "two");
        assert_eq!([file.line(0), file.line(4)], [None, None]);
    }
}
