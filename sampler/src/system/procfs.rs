//! Reads the kernel's files and folders. A process's `stat` is read by [`local::Stat`].

use std::collections::HashSet;
use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Lists the entries of a folder, leaving out what cannot be read. A missing folder has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// Lists the pids in a folder such as `/proc`.
pub fn pids(proc_folder: &Path) -> HashSet<u32> {
    entries(proc_folder)
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Reads a file as text, which is empty if the file cannot be read. Programs choose their own names
/// and arguments, so the bytes need not be UTF-8.
pub fn read_text(path: &Path) -> String {
    let bytes = std::fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Whether the sampler's process group is in the foreground of its terminal.
pub fn is_in_foreground() -> bool {
    local::Stat::own().is_some_and(|sampler| sampler.foreground_group == sampler.group)
}

/// What tells a file or folder from all others, whichever path leads to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(file: &std::fs::Metadata) -> Self {
        FileId {
            device: file.dev(),
            inode: file.ino(),
        }
    }
}
