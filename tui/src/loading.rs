//! Reads several sources at once, and puts their recordings on one axis.

use analysis::ranks;
use analysis::session::{NamedTrace, Recording, Session};
use anyhow::{Context, Result, bail, ensure};
use formats::Progress;
use trace::Job;

use crate::links::SourceHandle;
use crate::messages::{relay, say};
use crate::progress::Meter;
use crate::source::{self, Loading, Source};
use crate::sources::Sources;
use crate::window::Bounds;

/// The most recordings on one axis. Each takes a thread while it is read, and two open files.
const MAX_RECORDINGS: usize = 4096;

/// A source that is being read.
pub struct Opening {
    pub source: Source,
    pub loading: Loading,
}

impl Opening {
    /// Starts to read a source for a report.
    pub fn new(source: &Source) -> Result<Self> {
        Ok(Opening {
            source: source.clone(),
            loading: source.open_with(SourceHandle::default(), None, |_| {})?,
        })
    }
}

/// Reads every source to its end, and lists the recordings in order of host and rank.
pub fn read_all(sources: &Sources, bounds: &Bounds) -> Result<Vec<Recording>> {
    if let Some(source) = sources.only() {
        let view = source.load_for(bounds)?;
        return Ok(vec![Recording::alone(source.name(), view)]);
    }

    let openings = open_all(sources.list()?, Opening::new)?;
    for opening in &openings {
        opening.loading.guard.handle.stop_on_signal()?;
    }
    wait_for(&openings);
    for opening in &openings {
        opening.loading.guard.handle.die_if_signalled();
    }

    let mut traces = Vec::new();
    for Opening { source, loading } in openings {
        if loading.guard.handle.is_live() {
            loading.trace.view().output().lines().for_each(relay);
        }
        match source::finish(loading.reader) {
            Ok(()) => traces.push(NamedTrace {
                name: source.name(),
                trace: loading.trace,
            }),
            Err(error) => say(&leave_out(&source, error)?),
        }
    }
    ensure!(!traces.is_empty(), NO_TRACE);
    let session = ranks::align(&Session::new(traces), &Job::default());
    Ok(session
        .context("the matching of clocks was cancelled")?
        .recordings())
}

pub const NO_TRACE: &str = "none of the files is a trace that can be read";

/// Starts to read each of the sources with `open`. At least one of them is then being read.
pub fn open_all<T>(
    sources: Vec<Source>,
    mut open: impl FnMut(&Source) -> Result<T>,
) -> Result<Vec<T>> {
    if sources.len() > MAX_RECORDINGS {
        bail!(
            "{} recordings are named, and one axis takes up to {MAX_RECORDINGS}; name fewer",
            sources.len()
        );
    }
    if sources.len() > 1 {
        allow_more_open_files();
    }

    let mut openings = Vec::new();
    for source in sources {
        match open(&source) {
            Ok(opening) => openings.push(opening),
            Err(error) => say(&leave_out(&source, error)?),
        }
    }
    ensure!(!openings.is_empty(), NO_TRACE);
    Ok(openings)
}

/// Gives the warning about a file in a folder that cannot be read. For a source that the user has
/// named, that is an error.
pub fn leave_out(source: &Source, error: anyhow::Error) -> Result<String> {
    if source.is_found_in_folder {
        Ok(format!("warning: a file is left out: {error:#}"))
    } else {
        Err(error)
    }
}

/// Shows the progress until all readers have ended.
fn wait_for(openings: &[Opening]) {
    let mut meter = Meter::new(format!("reading {} sources", openings.len()));
    let progress = Progress::default();
    loop {
        let readers = openings.iter().map(|opening| &opening.loading.reader);
        let finished = readers.filter(|reader| reader.is_finished()).count();
        if finished == openings.len() {
            return;
        }
        progress.set(finished as u64, openings.len() as u64);
        meter.pause(&progress, || None);
    }
}

/// Raises our limit on open files as far as anyone may. The usual one is less than a large job needs.
#[cfg(unix)]
fn allow_more_open_files() {
    use rustix::process::{Resource, getrlimit, setrlimit};

    let mut limit = getrlimit(Resource::Nofile);
    let wanted = 4 * MAX_RECORDINGS as u64;
    let allowed = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    limit.current = limit.current.map(|current| current.max(allowed));
    // If that is refused, a file that cannot be opened says so.
    let _ = setrlimit(Resource::Nofile, limit);
}

#[cfg(not(unix))]
fn allow_more_open_files() {}
