//! Finds the files of a rotated recording. Each file is a part, and the newest has the plain name.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use same_file::Handle;
use trace::Feed;
use trace_files::Head;

/// A file that is shorter, and has no whole frame, may be one whose header is still being written.
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// Whether a sampler is writing the file.
pub fn is_being_written(file: &File) -> bool {
    // On other systems, our lock would keep the writer out.
    if !cfg!(unix) {
        return false;
    }
    let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let _ = file.unlock();
    is_locked
}

/// A file that begins with a whole frame.
struct ListedFile {
    path: PathBuf,
    head: Head,
}

/// Lists the files that were rotated out before `named`, which was opened at `path`, oldest first.
/// Those of other recordings are passed over.
///
/// Only a recording's newest file has any, so another part opens alone. After a restart, the newest
/// file has the name of a part too.
pub fn before(path: &Path, named: &File) -> Result<Vec<PathBuf>> {
    let path = resolved(path);
    let base = trace_files::base_of_part(&path);
    let has_name_of_part = base.is_some();
    let candidates = existing_parts(base.as_ref().unwrap_or(&path)).chain(base);
    let mut files = read_heads(candidates)?;

    // The newest file is empty for a moment after each rotation, and for good if the power failed
    // just then. It belongs to the recording of the last part.
    let may_be_starting = !has_name_of_part && named.metadata()?.len() < MAX_HEADER_BYTES;
    let own = match (Head::of(named), files.last()) {
        (Some(head), _) => head,
        (None, Some(last)) if may_be_starting => Head {
            header: None,
            ..last.head
        },
        (None, _) => return Ok(Vec::new()),
    };

    files.retain(|file| file.head.recording == own.recording && file.path != path);
    let is_known_to_be_newest =
        own.header.is_some() && files.iter().all(|file| is_earlier(&file.head, &own));
    if has_name_of_part && !is_known_to_be_newest {
        return Ok(Vec::new());
    }
    files.retain(|file| is_earlier(&file.head, &own));
    Ok(files.into_iter().map(|file| file.path).collect())
}

fn read_heads(paths: impl Iterator<Item = PathBuf>) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    for path in paths {
        match Head::at(&path) {
            Ok(Some(head)) => files.push(ListedFile { path, head }),
            Ok(None) => {}
            // A sampler that is still running may have removed the file. Another user's file is of
            // another recording.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::PermissionDenied
                ) => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot open {}", path.display()));
            }
        }
    }
    Ok(files)
}

/// Whether one part begins before another. A part without a header counts as the newest.
fn is_earlier(head: &Head, other: &Head) -> bool {
    other
        .begin_ns()
        .is_none_or(|other_ns| head.begin_ns() < Some(other_ns))
}

/// Lets the feed close a rotated file that it has read to its end, if too many are open.
/// `find_path` says where the feed can open it again.
///
/// A file that stays open can still be read after `--keep` has removed it, so as many stay open as
/// safely can.
pub fn done_with(feed: &mut Feed, find_path: impl FnOnce() -> Option<PathBuf>) {
    static PARTS_READ: AtomicU64 = AtomicU64::new(0);
    let earlier_parts = PARTS_READ.fetch_add(1, Relaxed);
    if earlier_parts >= open_file_limit() / 4
        && let Some(path) = find_path()
    {
        feed.close_file(path);
    }
}

#[cfg(unix)]
fn open_file_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile)
        .current
        .unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
fn open_file_limit() -> u64 {
    u64::MAX
}

/// What follows a part of a recording.
pub enum Next {
    /// The next part, and the time in ns at which it begins.
    Part(File, u64),
    /// The sampler has made a file and not written to it yet.
    Soon,
    None,
}

/// Finds what follows the part of `recording` that begins at `begin_ns`. The sampler may be several
/// files ahead.
pub fn after(path: &Path, recording: u32, begin_ns: u64) -> Next {
    // The newest file is opened before the others are listed, so that a rotation in between hides
    // none.
    let mut next = Next::None;
    if let Ok(newest) = File::open(path) {
        match Head::of(&newest) {
            None if is_being_written(&newest) => next = Next::Soon,
            None => {}
            Some(head) => {
                if let Some(part_ns) = begin_within(&head, recording)
                    && part_ns > begin_ns
                {
                    next = Next::Part(newest, part_ns);
                }
            }
        }
    }

    for older in existing_parts(path)
        .rev()
        .filter_map(|part| File::open(part).ok())
    {
        let Some(part_ns) = Head::of(&older).and_then(|head| begin_within(&head, recording)) else {
            continue;
        };
        if part_ns <= begin_ns {
            break;
        }
        next = Next::Part(older, part_ns);
    }
    next
}

/// Says when a file begins, if it is a part of this recording.
fn begin_within(head: &Head, recording: u32) -> Option<u64> {
    if head.recording == recording {
        head.begin_ns()
    } else {
        None
    }
}

/// Finds the name that `file` has been given since it was the newest at `path`.
pub fn rotated_name(path: &Path, file: &File) -> Option<PathBuf> {
    let own = Handle::from_file(file.try_clone().ok()?).ok()?;
    existing_parts(path)
        .rev()
        .find(|part| Handle::from_path(part).is_ok_and(|part| part == own))
}

/// Lists the rotated files of the recording at `path`, oldest first.
fn existing_parts(path: &Path) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
    trace_files::existing(&resolved(path), trace_files::PART)
        .into_iter()
        .map(|(_, part)| part)
}

/// Follows the symbolic links in a path, if it exists.
pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
