//! Numbered files beside the output, such as `trace.part7.bin`, of which the oldest may be removed.

use std::path::{Path, PathBuf};

use trace_files::Head;
use wire::record::Header;

#[derive(Clone)]
pub struct Series {
    /// Behind a link it is the file that counts.
    pub base: PathBuf,
    tag: &'static str,
    pub keep: Option<usize>,
}

impl Series {
    pub fn new(out: &Path, tag: &'static str, keep: Option<usize>) -> Self {
        let base = out.is_symlink().then(|| out.canonicalize().ok()).flatten().unwrap_or_else(|| out.to_owned());
        Series { base, tag, keep }
    }

    /// The same series by a path that still leads there if the working folder is removed and made again.
    pub fn absolute(&self) -> Self {
        Series { base: std::path::absolute(&self.base).unwrap_or_else(|_| self.base.clone()), ..*self }
    }

    /// Numbers only rise, also across restarts, so that they give the order.
    pub fn next_path(&self) -> PathBuf {
        let last = trace_files::existing(&self.base, self.tag).pop().map_or(0, |(number, _)| number);
        trace_files::name(&self.base, self.tag, last.saturating_add(1))
    }

    /// A file that only has such a name is neither removed nor counted.
    pub fn remove_oldest(&self) -> std::io::Result<()> {
        let Some(keep) = self.keep else { return Ok(()) };
        let mut existing = trace_files::existing(&self.base, self.tag);
        existing.retain(|(_, path)| !path.is_symlink() && sampler_header(path).is_some());
        let surplus = existing.len().saturating_sub(keep);
        existing.into_iter().take(surplus).try_for_each(|(_, path)| std::fs::remove_file(path))
    }

    /// Moves the file at the base path out of the way of a new recording, and returns its new path. Only the newest
    /// file of an earlier rotated recording joins the series, where `--keep` will remove it in time.
    pub fn make_way(&self) -> std::io::Result<PathBuf> {
        let is_rotated = sampler_header(&self.base)
            .is_some_and(|header| header.part > 0 || !trace_files::parts_of(&self.base).is_empty());
        if is_rotated { self.retire_base() } else { trace_files::move_aside(&self.base) }
    }

    /// Gives the file at the base path the next number, and returns its new path.
    pub fn retire_base(&self) -> std::io::Result<PathBuf> {
        let path = self.next_path();
        std::fs::rename(&self.base, &path).map(|()| path)
    }
}

/// The header of a trace that a sampler recorded.
fn sampler_header(path: &Path) -> Option<Header<String>> {
    Head::at(path).ok()??.header.filter(|header| header.producer.starts_with("sampler "))
}
