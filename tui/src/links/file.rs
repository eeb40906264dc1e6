//! A file that grows, or is rotated.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use trace::Feed;

use super::connection::READ_TIMEOUT;
use super::handle::SourceHandle;
use crate::parts::{self, Next};

/// A file that nobody has locked is taken to be growing for this long after its last change.
const GROWTH_TIMEOUT: Duration = Duration::from_secs(3);

/// Goes on reading a file that has been read to its end, and those that take its place at `path`,
/// for as long as the recording goes on.
pub fn follow_file(
    path: &Path,
    mut file: File,
    handle: &SourceHandle,
    feed: &mut Feed,
) -> Result<()> {
    let mut begin_ns = 0;
    while handle.has_screen() && !handle.stop_requested() {
        follow_part(&file, handle, feed)?;
        let view = feed.view();
        begin_ns = view.facts().header.begin_ns.max(begin_ns);
        match view.recording().map_or(Next::None, |recording| {
            parts::after(path, recording, begin_ns)
        }) {
            Next::Part(next, next_ns) => {
                parts::done_with(feed, || parts::rotated_name(path, &file));
                feed.open(next.try_clone()?)?;
                file = next;
                begin_ns = next_ns;
            }
            Next::Soon => std::thread::sleep(READ_TIMEOUT),
            Next::None => break,
        }
    }
    Ok(())
}

/// Reads one file for as long as it grows. A sampler keeps a file locked past its end, until the
/// next one is there.
fn follow_part(file: &File, handle: &SourceHandle, feed: &mut Feed) -> Result<()> {
    let age = file
        .metadata()?
        .modified()
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or(GROWTH_TIMEOUT);
    let mut deadline = Instant::now() + GROWTH_TIMEOUT.saturating_sub(age);
    while !handle.stop_requested() {
        // Asking before reading means that its last bytes are not missed.
        let is_locked = parts::is_being_written(file);
        if feed.read()? > 0 {
            deadline = Instant::now() + GROWTH_TIMEOUT;
        } else if is_locked || (!feed.view().facts().closed && Instant::now() < deadline) {
            std::thread::sleep(READ_TIMEOUT);
        } else {
            break;
        }
        handle.set_live(true);
    }
    Ok(())
}
