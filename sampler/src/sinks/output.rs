//! Takes possession of the output file without harming an earlier trace or another sampler's.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

const DEFAULT_MIN_FREE: u64 = 200_000_000;

/// A trace shows what the program did, so it is its owner's to share.
const OWNER_ONLY: u32 = 0o600;

type MakeWay<'a> = &'a dyn Fn(&Path) -> std::io::Result<PathBuf>;

/// An empty file that stays locked while it is open, or a pipe or device.
pub struct Output {
    pub file: File,
    pub path: PathBuf,
    /// Where the file that had this name went.
    pub moved_aside: Option<PathBuf>,
    /// `None` for a pipe or device.
    pub min_free: Option<u64>,
}

impl Output {
    pub fn claim(path: &Path, force: bool, min_free: Option<u64>) -> Result<Self> {
        Self::claim_with(path, force, min_free, &trace_files::move_aside)
    }

    /// `make_way` moves an earlier trace, and says where to.
    pub fn claim_with(path: &Path, force: bool, min_free: Option<u64>, make_way: MakeWay<'_>) -> Result<Self> {
        let claimed = Self::try_claim(path, force, min_free, make_way);
        claimed.map_err(|error| anyhow!("cannot write {}: {error:#}. Choose another place with --out", path.display()))
    }

    fn try_claim(path: &Path, force: bool, min_free: Option<u64>, make_way: MakeWay<'_>) -> Result<Self> {
        // Behind a link it is the file that must move aside, not the link.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut moved_aside = None;
        loop {
            let file = File::options().write(true).create(true).truncate(false).mode(OWNER_ONLY).open(&target)?;
            let opened = file.metadata()?;
            if !opened.is_file() {
                return Ok(Output { file, path: path.to_owned(), moved_aside, min_free: None });
            }
            // A file system without locks is no reason to refuse.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                bail!("another sampler is writing it");
            }
            if !is_at(&target, &file) {
                continue;
            }
            let min_free = Some(check_space(&file, min_free, if force { opened.len() } else { 0 })?);
            if force || file.metadata()?.len() == 0 {
                file.set_len(0)?;
                let _ = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
                crate::permission::give_to_caller(&file);
                sync_folder_of(&target);
                return Ok(Output { file, path: path.to_owned(), moved_aside, min_free });
            }
            moved_aside = Some(make_way(&target).context("the file there cannot be moved aside")?);
        }
    }
}

/// Whether `path` names this very file.
pub fn is_at(path: &Path, file: &File) -> bool {
    let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
    path.metadata().is_ok_and(|named| file.metadata().is_ok_and(|opened| identity(named) == identity(opened)))
}

/// Makes the folder of `path` again if it has been removed.
pub fn restore_folder_of(path: &Path) -> std::io::Result<()> {
    if let Some(folder) = std::path::absolute(path)?.parent().filter(|folder| !folder.exists()) {
        std::fs::create_dir_all(folder)?;
        crate::permission::give_to_caller(&File::open(folder)?);
    }
    Ok(())
}

/// The next file of a rotated recording, locked as the one before it was.
pub fn successor(path: &Path) -> std::io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(OWNER_ONLY).open(path)?;
    let _ = file.try_lock();
    crate::permission::give_to_caller(&file);
    sync_folder_of(path);
    Ok(file)
}

/// The bytes that an ordinary user can still write on the disk of `file`, and its size. `None` if it does not say.
pub fn free_and_total(file: &File) -> Option<(u64, u64)> {
    let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0)?;
    Some((disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize)))
}

/// Returns the limit that applies.
fn check_space(file: &File, asked: Option<u64>, to_be_freed: u64) -> Result<u64> {
    let Some((free, total)) = free_and_total(file) else { return Ok(0) };
    let min_free = asked.unwrap_or(DEFAULT_MIN_FREE.min(total / 50));
    if free + to_be_freed <= min_free {
        let [free, min_free] = [free, min_free].map(crate::report::size);
        bail!("its disk has {free} free, and --min-free is {min_free}");
    }
    Ok(min_free)
}

/// A new file's name survives a loss of power only once its folder has been synced. That must not delay the start.
fn sync_folder_of(path: &Path) {
    let folder = std::path::absolute(path).ok().and_then(|path| File::open(path.parent()?).ok());
    let _ = std::thread::Builder::new().spawn(move || folder.map(|folder| folder.sync_all()));
}
