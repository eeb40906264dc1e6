//! A private folder of bounded size, whose least recently used files make room for new ones.
//!
//! Several viewers may use it at once without a lock: a file gets its name only when it is whole, and
//! a reader keeps the file that it has opened even if that is replaced or removed.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

/// A file that has not been used for this long is removed, since it holds names from a trace that
/// may be gone.
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A file takes at most one part in this many of the disk's free space, which a recording may need.
const FREE_SPACE_PARTS: u64 = 10;

pub(super) struct Folder {
    path: PathBuf,
    max_bytes: u64,
}

impl Folder {
    /// The folder in the user's cache, which may not be there yet.
    pub fn of_user(max_bytes: u64) -> Option<Folder> {
        let variable = if cfg!(windows) {
            "LOCALAPPDATA"
        } else {
            "XDG_CACHE_HOME"
        };
        let named = std::env::var_os(variable).map(PathBuf::from);
        let in_home = std::env::home_dir().map(|home| home.join(".cache"));
        let caches = named
            .into_iter()
            .chain(in_home)
            .find(|path| path.is_absolute())?;
        Some(Folder {
            path: caches.join("gptui").join("indexes"),
            max_bytes,
        })
    }

    /// Opens a file that only the user can have written, and notes that it is in use.
    pub fn open(&self, name: &str) -> Option<File> {
        let path = self.path.join(name);
        let metadata = path.symlink_metadata().ok()?;
        if !self.is_private() || !metadata.is_file() || !is_private(&metadata) {
            return None;
        }
        let file = File::open(path).ok()?;
        // A folder that cannot be written can still be read.
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Adds or replaces a file, with what `fill` writes. After a failure nothing of it is left.
    pub fn put(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.create()?;
        let mut draft = NamedTempFile::new_in(&self.path)?;
        let mut out = BufWriter::new(Limited {
            room: self
                .max_bytes
                .min(free_bytes(&self.path)? / FREE_SPACE_PARTS),
            out: &mut draft,
        });
        fill(&mut out)?;
        out.into_inner()?;
        draft.persist(self.path.join(name))?;
        self.remove_oldest()
    }

    fn is_private(&self) -> bool {
        let metadata = self.path.symlink_metadata();
        metadata.is_ok_and(|metadata| metadata.is_dir() && is_private(&metadata))
    }

    /// Makes the folder, but only within one of the user's own. Under `sudo`, the home folder may be
    /// that of a user who could not remove what root has made.
    fn create(&self) -> io::Result<()> {
        let nearest = self.path.ancestors().find_map(|path| path.metadata().ok());
        if !nearest.as_ref().is_some_and(is_own) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        // A home folder that is missing is not ours to make.
        let levels: Vec<&Path> = self.path.ancestors().take(3).collect();
        for level in levels.into_iter().rev() {
            match builder.create(level) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        if !self.is_private() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(())
    }

    /// Removes the files that are too old, or find no room beside the newer ones. That includes the
    /// draft of a viewer that was killed.
    fn remove_oldest(&self) -> io::Result<()> {
        let entries = self.path.read_dir()?;
        let mut files: Vec<Kept> = entries.filter_map(|entry| Kept::of(entry.ok()?)).collect();
        files.sort_by_key(|file| file.age);

        let mut bytes = 0;
        for file in files {
            bytes += file.bytes;
            if bytes > self.max_bytes || file.age > MAX_AGE {
                // Another viewer may have been quicker.
                let _ = fs::remove_file(file.path);
            }
        }
        Ok(())
    }
}

/// A file in the folder.
struct Kept {
    path: PathBuf,
    bytes: u64,
    /// How far its last use is from now. That is in the future if the clock has been set back.
    age: Duration,
}

impl Kept {
    fn of(entry: fs::DirEntry) -> Option<Kept> {
        let metadata = entry.metadata().ok()?;
        let age = metadata.modified().ok()?.elapsed();
        Some(Kept {
            path: entry.path(),
            bytes: metadata.len(),
            age: age.unwrap_or_else(|ahead| ahead.duration()),
        })
    }
}

/// A writer that fails once it has no `room` left.
struct Limited<W> {
    out: W,
    room: u64,
}

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.room {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let written = self.out.write(bytes)?;
        self.room -= written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(unix)]
fn is_own(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::uid(metadata) == rustix::process::geteuid().as_raw()
}

/// Whether a file is the user's own, and closed to all others.
#[cfg(unix)]
fn is_private(metadata: &Metadata) -> bool {
    is_own(metadata) && std::os::unix::fs::MetadataExt::mode(metadata) & 0o077 == 0
}

#[cfg(unix)]
fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Windows closes a user's local data to all others.
#[cfg(not(unix))]
fn is_own(_: &Metadata) -> bool {
    true
}

#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> io::Result<u64> {
    Ok(u64::MAX)
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use tempfile::TempDir;

    use super::*;

    const HOUR: Duration = Duration::from_secs(60 * 60);

    /// A folder with room for 250 bytes, in a new home folder.
    fn folder() -> (TempDir, Folder) {
        let home = tempfile::tempdir().unwrap();
        let folder = Folder {
            path: home.path().join(".cache/gptui/indexes"),
            max_bytes: 250,
        };
        (home, folder)
    }

    fn put(folder: &Folder, name: &str, bytes: usize) -> io::Result<()> {
        folder.put(name, |out| out.write_all(&vec![1; bytes]))
    }

    fn set_age(folder: &Folder, name: &str, age: Duration) {
        let file = File::open(folder.path.join(name)).unwrap();
        file.set_modified(SystemTime::now() - age).unwrap();
    }

    fn names(folder: &Folder) -> Vec<String> {
        let entries = folder.path.read_dir().unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<String> = names.collect();
        names.sort();
        names
    }

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn the_least_recently_used_and_the_old_make_room() {
        let (_home, folder) = folder();
        for (name, hours) in [("a", 3), ("b", 2)] {
            put(&folder, name, 100).unwrap();
            set_age(&folder, name, hours * HOUR);
        }
        folder.open("a").unwrap();
        put(&folder, "c", 100).unwrap();
        assert_eq!(names(&folder), ["a", "c"]);

        set_age(&folder, "c", MAX_AGE + HOUR);
        put(&folder, "d", 1).unwrap();
        assert_eq!(names(&folder), ["a", "d"]);
    }

    #[test]
    fn a_write_that_fails_or_is_too_large_changes_nothing() {
        let (_home, folder) = folder();
        put(&folder, "a", 100).unwrap();
        assert!(put(&folder, "a", 251).is_err());
        let failed = folder.put("a", |out| {
            out.write_all(&[2; 10])?;
            out.flush()?;
            // Meanwhile, another viewer still gets the earlier file.
            assert_eq!(folder.open("a").unwrap().metadata()?.len(), 100);
            Err(io::ErrorKind::StorageFull.into())
        });
        assert!(failed.is_err());
        assert_eq!(names(&folder), ["a"]);
        assert_eq!(fs::read(folder.path.join("a")).unwrap(), [1; 100]);
    }

    #[test]
    fn nothing_is_used_that_others_could_have_read_or_written() {
        let (_home, folder) = folder();
        put(&folder, "a", 1).unwrap();
        let file = folder.path.join("a");
        for (path, private_mode) in [(&folder.path, 0o700), (&file, 0o600)] {
            let mode = path.metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o777, private_mode);
            assert!(folder.open("a").is_some());
            set_mode(path, private_mode | 0o020);
            assert!(folder.open("a").is_none());
            set_mode(path, private_mode);
        }

        symlink(&file, folder.path.join("link")).unwrap();
        assert!(folder.open("link").is_none());
        set_mode(&folder.path, 0o755);
        assert!(put(&folder, "b", 1).is_err());
    }

    #[test]
    fn a_missing_home_folder_is_not_made() {
        let (home, mut folder) = folder();
        folder.path = home.path().join("missing/.cache/gptui/indexes");
        assert!(put(&folder, "a", 1).is_err());
        assert_eq!(home.path().read_dir().unwrap().count(), 0);
    }
}
