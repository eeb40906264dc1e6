//! Opens files as another process would: under its root, and with no more rights than its user.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::thread::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use super::procfs::{self, FileId};
use super::{in_root, sudo};

/// The group that has no rights, for a process that has gone before its own could be read.
const NO_GROUP: u32 = 65534;

/// The types of `/proc` and `/sys`, where reading a file can have effects.
const KERNEL_FILE_SYSTEMS: [u32; 2] = [0x9fa0, 0x6265_6572];

/// What it takes to open a process's files, also after the process has ended.
pub struct FileView {
    root: Root,
    pub user: User,
}

enum Root {
    Ours,
    Other {
        folder: File,
        /// Once nothing holds a mount namespace, all that is mounted in it is taken off.
        _namespace: Option<File>,
    },
    /// The process has gone already, or is not ours to look at.
    Unknown,
}

impl FileView {
    pub fn of(pid: u32, uid: u32) -> Self {
        let process = PathBuf::from(format!("/proc/{pid}"));
        match User::of(&process).filter(|user| user.uid == uid) {
            Some(user) => FileView {
                root: Root::of(&process).unwrap_or(Root::Unknown),
                user,
            },
            None => FileView {
                root: Root::Unknown,
                user: User {
                    uid,
                    gid: NO_GROUP,
                    groups: Vec::new(),
                },
            },
        }
    }

    /// If this is `false`, [`root`](Self::root) gives ours, where a path may name another file.
    pub fn is_root_known(&self) -> bool {
        !matches!(self.root, Root::Unknown)
    }

    pub fn root(&self) -> io::Result<File> {
        match &self.root {
            Root::Other { folder, .. } => folder.try_clone(),
            Root::Ours | Root::Unknown => File::open("/"),
        }
    }
}

impl Root {
    fn of(process: &Path) -> io::Result<Self> {
        let folder = File::open(process.join("root"))?;
        let namespace = File::open(process.join("ns/mnt")).ok();
        let is_same = |theirs: &File, ours| match (theirs.metadata(), std::fs::metadata(ours)) {
            (Ok(theirs), Ok(ours)) => FileId::of(&theirs) == FileId::of(&ours),
            _ => false,
        };
        let has_our_mounts =
            (namespace.as_ref()).is_some_and(|theirs| is_same(theirs, "/proc/self/ns/mnt"));
        if has_our_mounts && is_same(&folder, "/") {
            return Ok(Root::Ours);
        }
        Ok(Root::Other {
            folder,
            _namespace: namespace,
        })
    }
}

/// The ids by which a process's access to files is decided.
#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl User {
    fn of(process: &Path) -> Option<Self> {
        const EFFECTIVE: usize = 1;
        const MAX_GROUPS: usize = 1024;
        let status = procfs::read_text(&process.join("status"));
        let numbers = |field| {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let words = line.unwrap_or_default().split_whitespace();
            words.filter_map(|word| word.parse().ok())
        };
        Some(User {
            uid: numbers("Uid:").nth(EFFECTIVE)?,
            gid: numbers("Gid:").nth(EFFECTIVE)?,
            groups: numbers("Groups:").take(MAX_GROUPS).collect(),
        })
    }

    /// Gives up root's rights for this user's, for good. The process must have only one thread.
    pub fn take_on(&self) -> io::Result<()> {
        if !sudo::is_root() || self.uid == 0 {
            return Ok(());
        }
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        let gid = Gid::from_raw(self.gid);
        let uid = Uid::from_raw(self.uid);
        thread::set_thread_groups(&groups)?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(thread::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Opens a regular file under `root` for reading. Nothing else is ever opened, since even that can
/// block on a pipe or set a device off.
pub fn open_regular(root: impl AsFd, path: &Path) -> Option<File> {
    let found = in_root::find_under(root, path).ok()?;
    let file_system = rustix::fs::fstatfs(&found).ok()?.f_type as u32;
    if !found.metadata().ok()?.is_file() || KERNEL_FILE_SYSTEMS.contains(&file_system) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let link = format!("/proc/self/fd/{}", found.as_raw_fd());
    Some(rustix::fs::open(link, flags, Mode::empty()).ok()?.into())
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, FileType};

    use super::*;

    #[test]
    fn only_regular_files_are_opened() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), "text").unwrap();
        let pipe = folder.path().join("pipe");
        rustix::fs::mknodat(CWD, pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
        let root = File::open(folder.path()).unwrap();

        let file = open_regular(&root, "/file".as_ref()).unwrap();
        assert_eq!(io::read_to_string(file).unwrap(), "text");
        assert!(open_regular(&root, "/pipe".as_ref()).is_none());
        assert!(open_regular(&root, "/".as_ref()).is_none());
        assert!(open_regular(File::open("/").unwrap(), "/proc/version".as_ref()).is_none());
    }
}
