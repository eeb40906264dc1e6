//! Takes possession of the output file without harming an earlier trace or another sampler's.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::system::procfs::FileId;
use crate::system::{messages, sudo};

const DEFAULT_MIN_FREE: u64 = 200_000_000;

/// The mode of a trace. A trace shows what the program did, so it is its owner's to share.
const OWNER_ONLY: u32 = 0o600;

/// A function that moves an earlier trace out of the way, and says where to.
type MakeWay<'a> = &'a dyn Fn(&Path) -> std::io::Result<PathBuf>;

/// An empty file that stays locked while it is open, or a pipe or device.
pub struct OutputFile {
    pub file: File,
    pub path: PathBuf,
    /// Where the file that had this name went.
    pub moved_aside: Option<PathBuf>,
    /// The free space below which writing must pause. It is `None` for a pipe or a device.
    pub min_free: Option<u64>,
}

impl OutputFile {
    /// Opens `path` for writing. An earlier file there moves aside, or with `force` is overwritten.
    pub fn claim(path: &Path, force: bool, min_free: Option<u64>) -> Result<Self> {
        Self::claim_with(path, force, min_free, &trace_files::move_aside)
    }

    /// Works like [`claim`](Self::claim), with another way to move an earlier file.
    pub fn claim_with(
        path: &Path,
        force: bool,
        min_free: Option<u64>,
        make_way: MakeWay<'_>,
    ) -> Result<Self> {
        let claimed = Self::try_claim(path, force, min_free, make_way);
        claimed.map_err(|error| {
            anyhow!(
                "cannot write {}: {error:#}. Choose another place with --out",
                path.display()
            )
        })
    }

    pub fn is_ordinary_file(&self) -> bool {
        self.min_free.is_some()
    }

    fn try_claim(
        path: &Path,
        force: bool,
        min_free: Option<u64>,
        make_way: MakeWay<'_>,
    ) -> Result<Self> {
        // Behind a link it is the file that must move aside, not the link.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut moved_aside = None;
        loop {
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(OWNER_ONLY)
                .open(&target)?;
            let opened = file.metadata()?;
            if !opened.is_file() {
                return Ok(OutputFile {
                    file,
                    path: path.to_owned(),
                    moved_aside,
                    min_free: None,
                });
            }

            // A file system without locks is no reason to refuse.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                bail!("another sampler is writing it");
            }
            if !is_at(&target, &file) {
                continue;
            }

            let to_be_freed = if force { opened.len() } else { 0 };
            let min_free = Some(check_space(&file, min_free, to_be_freed)?);
            if force || file.metadata()?.len() == 0 {
                file.set_len(0)?;
                let _ = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
                sudo::give_to_caller(&file);
                sync_folder_of(&target);
                return Ok(OutputFile {
                    file,
                    path: path.to_owned(),
                    moved_aside,
                    min_free,
                });
            }
            moved_aside = Some(make_way(&target).context("the file there cannot be moved aside")?);
        }
    }
}

/// Whether `path` names this very file.
pub fn is_at(path: &Path, file: &File) -> bool {
    let Ok(named) = path.metadata() else {
        return false;
    };
    file.metadata()
        .is_ok_and(|opened| FileId::of(&opened) == FileId::of(&named))
}

/// Makes the folder of `path` again if it has been removed.
pub fn restore_folder_of(path: &Path) -> std::io::Result<()> {
    if let Some(folder) = std::path::absolute(path)?
        .parent()
        .filter(|folder| !folder.exists())
    {
        std::fs::create_dir_all(folder)?;
        sudo::give_to_caller(&File::open(folder)?);
    }
    Ok(())
}

/// Makes the next file of a rotated recording, locked as the one before it was.
pub fn create_next_part(path: &Path) -> std::io::Result<File> {
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(OWNER_ONLY)
        .open(path)?;
    let _ = file.try_lock();
    sudo::give_to_caller(&file);
    sync_folder_of(path);
    Ok(file)
}

/// The room on a disk, in bytes.
pub struct DiskSpace {
    /// What an ordinary user can still write.
    pub free: u64,
    total: u64,
}

impl DiskSpace {
    /// Asks the disk that holds `file`. Returns `None` if it does not say.
    pub fn of(file: &File) -> Option<Self> {
        let disk = rustix::fs::fstatvfs(file)
            .ok()
            .filter(|disk| disk.f_blocks > 0)?;
        Some(DiskSpace {
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
            total: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }
}

/// Fails if the disk is too full already, and otherwise returns the free space that must be left.
fn check_space(file: &File, chosen_min_free: Option<u64>, to_be_freed: u64) -> Result<u64> {
    let Some(space) = DiskSpace::of(file) else {
        return Ok(0);
    };
    let min_free = chosen_min_free.unwrap_or(DEFAULT_MIN_FREE.min(space.total / 50));
    if space.free + to_be_freed <= min_free {
        bail!(
            "its disk has {} free, and --min-free is {}",
            messages::size(space.free),
            messages::size(min_free)
        );
    }
    Ok(min_free)
}

/// Makes a new file's name survive a loss of power, on another thread so that the start is not
/// delayed.
fn sync_folder_of(path: &Path) {
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| File::open(path.parent()?).ok());
    if let Some(folder) = folder {
        let _ = std::thread::Builder::new().spawn(move || folder.sync_all());
    }
}
