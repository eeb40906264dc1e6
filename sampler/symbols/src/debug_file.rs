//! Finds the file into which an object's debug information has been split, where GDB would.

use std::path::Path;

use crate::Open;
use crate::elf::{Elf, until_nul};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The largest file whose checksum is worked out, which is needed only without a build id.
const MAX_CHECKED_BYTES: u64 = 256 << 20;

pub fn find(open: Open<'_>, path: &Path, object: &Elf) -> Option<Elf> {
    let build_id = object.build_id();
    by_build_id(open, &build_id).or_else(|| by_link(open, path, object, &build_id))
}

fn by_build_id(open: Open<'_>, build_id: &str) -> Option<Elf> {
    let (folder, name) = build_id.split_at_checked(2)?;
    let path = format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug");
    Elf::parse(open(path.as_ref())?).filter(|file| file.build_id() == build_id)
}

/// Follows `.gnu_debuglink`, which holds a file's name and then its checksum.
fn by_link(open: Open<'_>, path: &Path, object: &Elf, build_id: &str) -> Option<Elf> {
    let link = object.read_small(object.section_named(".gnu_debuglink")?)?;
    let name = str::from_utf8(until_nul(&link)).ok()?;
    let checksum = u32::from_le_bytes(*link.last_chunk()?);
    let folder = path.parent()?;
    let folders = [
        folder.to_owned(),
        folder.join(".debug"),
        Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?),
    ];
    let candidates = folders.iter().map(|folder| folder.join(name));
    let others = candidates.filter(|candidate| candidate != path);
    let mut files = others.filter_map(|candidate| Elf::parse(open(&candidate)?));
    files.find(|file| match build_id {
        "" => file.checksum(MAX_CHECKED_BYTES) == Some(checksum),
        _ => file.build_id() == build_id,
    })
}
