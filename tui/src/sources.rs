//! Reads the SOURCE arguments, and finds the recordings that they name.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use analysis::source_files::SourceFiles;
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use formats::Input;
use trace_files::Head;

use crate::cache::Cache;
use crate::links::LinkOptions;
use crate::parts;
use crate::source::Source;

/// Where the traces come from, as the user wrote it.
#[derive(Args, Clone)]
#[group(arg = "paths")]
pub struct Sources {
    /// A trace, a folder of traces, or a live link. Several are put on one time axis
    ///
    /// A file can be from `sampler`, Nsight Systems, a framework's profiler, tegrastats or
    /// nvidia-smi, and - is standard input. A link is tcp://HOST:PORT,
    /// ssh://[USER@]HOST[:PORT][/PATH] or a serial port.
    #[arg(value_name = "SOURCE", required = true)]
    pub paths: Vec<PathBuf>,
    /// Take this for the time between the readings of a log that has no times [default: 1s]
    #[arg(long, value_name = "T", value_parser = parse_interval, hide_short_help = true)]
    pub interval: Option<Duration>,
    /// Look for the program's source files in this folder
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    pub source_root: Option<PathBuf>,
    #[command(flatten)]
    pub links: LinkOptions,
    /// Where the index of a single trace may have been kept. Only the screens use one.
    #[arg(skip)]
    pub cache: Option<Arc<Cache>>,
}

fn parse_folder(text: &str) -> Result<PathBuf, &'static str> {
    if Path::new(text).is_dir() {
        Ok(text.into())
    } else {
        Err("there is no such folder on this machine")
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    match quantity::duration(text) {
        Ok(interval) if !interval.is_zero() => Ok(interval),
        _ => Err("write a time with a unit: tegrastats' --interval 100 is 100ms"),
    }
}

impl Sources {
    /// Gives the files in which the text of the traces' lines is looked for.
    pub fn source_files(&self) -> SourceFiles {
        let files = self.list().unwrap_or_default();
        let trace_times = files.iter().filter_map(|source| {
            let metadata = source.path.metadata().ok().filter(|own| own.is_file())?;
            metadata.modified().ok()
        });
        SourceFiles::new(self.source_root.clone()).for_trace_of(trace_times.min())
    }

    /// Gives the same sources, which use the user's cache if they are just one. The sums of several
    /// depend on where each lies on their axis.
    pub fn with_cache(&self) -> Result<Sources> {
        Ok(Sources {
            cache: Cache::of_user()?.filter(|_| self.only().is_some()),
            ..self.clone()
        })
    }

    /// Gives the source, if the user has named just one and it is no folder. So the form of a
    /// report follows from its command, and not from what a folder happens to hold.
    pub fn only(&self) -> Option<Source> {
        match &self.paths[..] {
            [path] if !path.is_dir() => Some(self.at(path.clone(), false)),
            _ => None,
        }
    }

    /// Lists a source for each recording. There is at least one.
    ///
    /// A file is listed once, however often it is named. The earlier files of a rotated recording
    /// are left out, since its newest brings them along.
    pub fn list(&self) -> Result<Vec<Source>> {
        if let Some(source) = self.only() {
            return Ok(vec![source]);
        }
        ensure!(!self.links.console, "--console takes one serial port");

        let mut sources = Vec::new();
        for path in &self.paths {
            if path.is_dir() {
                let found = traces_in(path)?;
                sources.extend(found.into_iter().map(|path| self.at(path, true)));
            } else {
                sources.push(self.at(path.clone(), false));
            }
        }

        let mut seen = earlier_parts(&sources);
        sources.retain(|source| seen.insert(parts::resolved(&source.path)));
        Ok(sources)
    }

    fn at(&self, path: PathBuf, is_found_in_folder: bool) -> Source {
        Source {
            path,
            interval: self.interval,
            links: self.links.clone(),
            is_found_in_folder,
            cache: self.cache.clone(),
        }
    }
}

/// Lists the files directly in a folder that begin like a trace, in order of name.
fn traces_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let cannot_open = || format!("cannot open {}", folder.display());
    let mut paths = Vec::new();
    for entry in folder.read_dir().with_context(cannot_open)? {
        let entry = entry.with_context(cannot_open)?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && may_be_trace(&entry.path()) {
            paths.push(entry.path());
        }
    }
    if paths.is_empty() {
        bail!("{}: the folder holds no trace", cannot_open());
    }
    paths.sort();
    Ok(paths)
}

/// Whether a file begins like a trace. One that cannot be opened may be, so that the user hears of
/// it.
fn may_be_trace(path: &Path) -> bool {
    // Opening a pipe or a device could wait for ever.
    if !path.is_file() {
        return false;
    }
    let Ok(file) = File::open(path) else {
        return true;
    };
    Head::of(&file).is_some()
        || Input::open(file, Some(path)).is_ok_and(|input| !input.is_plain_trace())
}

/// The files that are read as the earlier parts of one of `sources`.
fn earlier_parts(sources: &[Source]) -> BTreeSet<PathBuf> {
    let mut earlier = BTreeSet::new();
    for Source { path, .. } in sources {
        if path.is_file()
            && let Ok(file) = File::open(path)
        {
            earlier.extend(parts::before(path, &file).unwrap_or_default());
        }
    }
    earlier
}
