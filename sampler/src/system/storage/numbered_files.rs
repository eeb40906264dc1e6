//! Numbered files beside the output, such as `trace.part7.bin`, of which the oldest may be removed.

use std::path::{Path, PathBuf};

use trace_files::Head;
use wire::record::Header;

#[derive(Clone)]
pub struct NumberedFiles {
    /// The path that the files are named after. For a symbolic link, this is the file behind it.
    pub base: PathBuf,
    /// The word before each number.
    tag: &'static str,
    /// How many numbered files are kept, if not all.
    pub keep: Option<usize>,
}

impl NumberedFiles {
    pub fn new(out: &Path, tag: &'static str, keep: Option<usize>) -> Self {
        let mut base = out.to_owned();
        if out.is_symlink()
            && let Ok(target) = out.canonicalize()
        {
            base = target;
        }
        NumberedFiles { base, tag, keep }
    }

    /// The same files, by a path that still leads there if the working folder is removed and made
    /// again.
    pub fn absolute(&self) -> Self {
        NumberedFiles {
            base: std::path::absolute(&self.base).unwrap_or_else(|_| self.base.clone()),
            ..*self
        }
    }

    /// The path of the next file. Numbers only rise, also across restarts, so that they give the
    /// order.
    pub fn next_path(&self) -> PathBuf {
        let last = trace_files::existing(&self.base, self.tag)
            .pop()
            .map_or(0, |(number, _)| number);
        trace_files::name(&self.base, self.tag, last.saturating_add(1))
    }

    /// Removes all but the newest files. One that no sampler wrote is neither removed nor counted.
    pub fn remove_oldest(&self) -> std::io::Result<()> {
        let Some(keep) = self.keep else { return Ok(()) };
        let mut existing = trace_files::existing(&self.base, self.tag);
        existing.retain(|(_, path)| !path.is_symlink() && sampler_header(path).is_some());
        let surplus = existing.len().saturating_sub(keep);
        for (_, path) in &existing[..surplus] {
            std::fs::remove_file(path)?;
        }
        Ok(())
    }

    /// Moves the file at the base path out of the way of a new recording, and returns its new path.
    /// Only the newest file of an earlier rotated recording gets a number, so that `--keep` will
    /// remove it in time.
    pub fn make_way(&self) -> std::io::Result<PathBuf> {
        let is_rotated = sampler_header(&self.base)
            .is_some_and(|header| header.part > 0 || !trace_files::parts_of(&self.base).is_empty());
        if is_rotated {
            self.number_base()
        } else {
            trace_files::move_aside(&self.base)
        }
    }

    /// Gives the file at the base path the next number, and returns its new path.
    pub fn number_base(&self) -> std::io::Result<PathBuf> {
        let path = self.next_path();
        std::fs::rename(&self.base, &path)?;
        Ok(path)
    }
}

/// The header of a trace that a sampler recorded.
fn sampler_header(path: &Path) -> Option<Header<String>> {
    Head::at(path)
        .ok()??
        .header
        .filter(|header| header.producer.starts_with("sampler "))
}
