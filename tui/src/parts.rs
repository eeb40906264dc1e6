//! The files of a rotated recording.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use trace::Feed;
use trace_files::Head;

/// A file that is shorter, and has no whole frame, may be one whose header is still being written.
const HEADER_BYTES: u64 = 64 << 10;

/// Whether a sampler is writing it. Elsewhere a lock would keep the writer out.
pub fn is_being_written(file: &File) -> bool {
    let is_locked = cfg!(unix) && matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let _ = cfg!(unix).then(|| file.unlock());
    is_locked
}

/// The files that were rotated out before `named`, which was opened at `path`, oldest first. Those of other
/// recordings are passed over.
///
/// Only a recording's newest file has any, so another part opens alone. After a restart the newest is a part too.
pub fn before(path: &Path, named: &File) -> Result<Vec<PathBuf>> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let base = trace_files::base_of_part(&path);
    let mut files = Vec::new();
    for part in existing(base.as_ref().unwrap_or(&path)).chain(base.clone()) {
        match Head::at(&part) {
            Ok(head) => files.extend(head.map(|head| (head, part))),
            // A sampler that is still running may have removed it. Another user's file is of another recording.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot open {}", part.display())),
        }
    }
    // The newest file is empty for a moment after each turn, and for good if the power failed just then.
    let is_starting = base.is_none() && named.metadata()?.len() < HEADER_BYTES;
    let latest = files.last().filter(|_| is_starting).map(|(head, _)| Head { header: None, ..*head });
    let Some(own) = Head::of(named).or(latest) else { return Ok(Vec::new()) };
    files.retain(|(head, part)| head.recording == own.recording && *part != path);
    let is_earlier = |head: &Head| own.begin_ns().is_none_or(|own_ns| head.begin_ns() < Some(own_ns));
    if base.is_some() && (own.header.is_none() || !files.iter().all(|(head, _)| is_earlier(head))) {
        return Ok(Vec::new());
    }
    Ok(files.into_iter().filter(|(head, _)| is_earlier(head)).map(|(_, part)| part).collect())
}

/// Call it when the feed has read all of a rotated file, which `find` gives the path of.
///
/// A file that stays open can still be read after `--keep` has removed it, so as many stay open as safely can.
pub fn done_with(feed: &mut Feed, find: impl FnOnce() -> Option<PathBuf>) {
    static OPEN_PARTS: AtomicU64 = AtomicU64::new(0);
    if OPEN_PARTS.fetch_add(1, Relaxed) >= open_file_limit() / 4
        && let Some(path) = find()
    {
        feed.close_file(path);
    }
}

#[cfg(unix)]
fn open_file_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
fn open_file_limit() -> u64 {
    u64::MAX
}

pub enum Next {
    /// With where it begins.
    Part(File, u64),
    /// The sampler has made a file and not written to it yet.
    Soon,
    None,
}

/// What follows the part of `recording` that begins at `begin_ns`. The sampler may be several files ahead.
pub fn after(path: &Path, recording: u32, begin_ns: u64) -> Next {
    // Opened before the others are listed, so that a turn in between hides none.
    let newest = File::open(path).ok().map(|file| (Head::of(&file), file));
    let is_starting = newest.as_ref().is_some_and(|(head, file)| head.is_none() && is_being_written(file));
    let older = existing(path).rev().filter_map(|part| File::open(part).ok()).map(|file| (Head::of(&file), file));
    let own =
        |(head, file): (Option<Head>, File)| Some((head.filter(|it| it.recording == recording)?.begin_ns()?, file));
    let is_later = |(ns, _): &(u64, File)| *ns > begin_ns;
    match older.filter_map(own).take_while(is_later).last().or_else(|| newest.and_then(own).filter(is_later)) {
        Some((begin_ns, file)) => Next::Part(file, begin_ns),
        None if is_starting => Next::Soon,
        None => Next::None,
    }
}

/// The name that `file` has been given since it was the newest at `path`.
pub fn rotated_name(path: &Path, file: &File) -> Option<PathBuf> {
    let own = same_file::Handle::from_file(file.try_clone().ok()?).ok()?;
    existing(path).rev().find(|part| same_file::Handle::from_path(part).is_ok_and(|part| part == own))
}

fn existing(path: &Path) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    trace_files::existing(&path, trace_files::PART).into_iter().map(|(_, part)| part)
}
