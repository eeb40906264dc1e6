//! Chooses the files of a folder into which several recordings are saved, one in each.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use same_file::is_same_file;

use crate::source::Source;

const EXTENSION: &str = "bin";

/// The extensions that are taken off a source's name, however many it has.
const OLD_EXTENSIONS: [&str; 9] = [
    "bin", "json", "gz", "zst", "sqlite", "nsys-rep", "csv", "log", "txt",
];

const MAX_STEM_CHARACTERS: usize = 100;

/// Makes the folder unless it is there, and names a file in it for each source.
pub fn prepare(folder: &Path, sources: &[Source]) -> Result<Vec<PathBuf>> {
    let looks_like_file =
        folder == Path::new("-") || folder.extension() == Some(EXTENSION.as_ref());
    if !folder.is_dir() && (looks_like_file || folder.exists()) {
        bail!(
            "cannot write {}: a file of our format holds one recording. Name a folder, which gets a \
             file for each",
            folder.display()
        );
    }

    let mut taken = BTreeSet::new();
    let mut paths = Vec::new();
    for source in sources {
        let stem = stem_of(source);
        let mut name = format!("{stem}.{EXTENSION}");
        // Some file systems do not tell capitals from small letters.
        while !taken.insert(name.to_lowercase()) {
            name = format!("{}-{name}", paths.len() + 1);
        }
        let path = folder.join(name);
        refuse_source(&path, sources)?;
        paths.push(path);
    }

    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    Ok(paths)
}

/// Fails if the file that is to be written at `path` is one of the sources.
pub fn refuse_source(path: &Path, sources: &[Source]) -> Result<()> {
    // Comparing files opens them, which could disturb a pipe or a port.
    let is_it = |source: &Source| {
        source.path.is_file() && is_same_file(path, &source.path).unwrap_or(false)
    };
    if path.is_file() && sources.iter().any(is_it) {
        bail!(
            "cannot write {}: it is one of the sources; name another place",
            path.display()
        );
    }
    Ok(())
}

/// The name of a source's file or address, without what a file's name should not have.
fn stem_of(source: &Source) -> String {
    let name = source.name();
    let mut stem = match name.split_once("://") {
        Some((_, address)) => address,
        None => name.rsplit(std::path::is_separator).next().unwrap_or(&name),
    };
    while let Some((before, extension)) = stem.rsplit_once('.')
        && OLD_EXTENSIONS.contains(&extension)
    {
        stem = before;
    }
    let safe = |character: char| match character {
        '.' | '_' => character,
        _ if character.is_alphanumeric() => character,
        _ => '-',
    };
    let stem: String = stem.chars().take(MAX_STEM_CHARACTERS).map(safe).collect();
    match stem.trim_matches(['.', '-']) {
        "" => "trace".to_owned(),
        stem => stem.to_owned(),
    }
}
