//! `gptui SOURCE`, without a command: the interactive viewer.

mod disk_errors;
mod reading;

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use analysis::units;
use anyhow::{Context, Result, bail};
use trace::Trace;

use self::disk_errors::DiskErrors;
use self::reading::{Reader, Reading};
use super::look::LookOptions;
use super::report::ReportOptions;
use super::summary;
use crate::destination::Destination;
use crate::links::{LinkGuard, SourceHandle, console};
use crate::messages::{ERROR_STATUS, say};
use crate::output::Format;
use crate::source::{self, Source};
use crate::sources::Sources;
use crate::ui::{self, Look, NamedHandle, Settings};
use crate::window::Bounds;
use crate::{folder, loading};

/// A source has this long to fail before the viewer takes over the terminal.
const START_TIMEOUT: Duration = Duration::from_millis(200);

/// Shows the sources, and copies them to `save`. Without a terminal, this prints the summary instead.
pub fn run(
    sources: Sources,
    bounds: Bounds,
    look: LookOptions,
    save: Option<&Path>,
) -> Result<ExitCode> {
    if !stdout().is_terminal() {
        if save.is_some() {
            bail!("--save is for the viewer; run: gptui save SOURCE FILE");
        }
        let report = ReportOptions {
            sources,
            bounds,
            format: Format::Table,
        };
        summary::run(&summary::Options {
            report,
            deadline: None,
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let sources = sources.with_cache()?;
    let list = sources.list()?;
    if sources.links.console && !sources.links.on_console {
        console::run(&list[0].path, &sources.links)?;
        return Ok(ExitCode::SUCCESS);
    }
    show_and_save(&sources, list, &bounds, look.look(), save)
}

/// What must be closed of a source when the viewer ends.
struct OpenSource {
    source: Source,
    trace: Trace,
    guard: LinkGuard,
    /// The copy for `--save`, with its path.
    copy: Option<(Destination, PathBuf)>,
    disk_errors: DiskErrors,
}

fn show_and_save(
    sources: &Sources,
    list: Vec<Source>,
    bounds: &Bounds,
    look: Look,
    save: Option<&Path>,
) -> Result<ExitCode> {
    let copy_paths = match save {
        Some(folder) if sources.only().is_none() => folder::prepare(folder, &list)?,
        _ => save.into_iter().map(Path::to_owned).collect(),
    };
    source::survive_size_limit()?;
    let mut copy_paths = copy_paths.into_iter();
    let (readers, open_sources): (Vec<_>, Vec<_>) =
        loading::open_all(list, |source| open(source, copy_paths.next()))?
            .into_iter()
            .unzip();

    let handles: Vec<NamedHandle> = open_sources
        .iter()
        .map(|open| NamedHandle {
            name: open.source.name(),
            handle: open.guard.handle.clone(),
        })
        .collect();
    let mut reading = Reading::new(readers);
    let outcome = show(sources, bounds, look, &mut reading, &handles);
    for warning in &reading.warnings {
        say(warning);
    }
    let has_failed = close(open_sources)?;
    for named in &handles {
        named.handle.die_if_signalled();
    }
    let exit_code = outcome?;
    Ok(if has_failed {
        ExitCode::from(ERROR_STATUS)
    } else {
        exit_code
    })
}

/// Starts to read a source, and to copy it to `copy_path`.
fn open(source: &Source, copy_path: Option<PathBuf>) -> Result<(Reader, OpenSource)> {
    let mut copy = match copy_path {
        Some(path) => Some((Destination::create(&path, &source.path, false)?, path)),
        None => None,
    };
    let disk_errors = DiskErrors::default();
    let writer = copy.as_ref().map(|(copy, _)| copy.writer());
    let loading = source.open_with(SourceHandle::for_screen(), writer, |feed| {
        let disk_errors = disk_errors.clone();
        feed.on_write_failure(move |error| {
            disk_errors.note_write(error);
            Ok(())
        });
    })?;
    if let Some((copy, _)) = &mut copy {
        copy.publish().context("cannot write the file for --save")?;
    }

    let reader = Reader {
        source: source.clone(),
        trace: loading.trace.clone(),
        thread: Some(loading.reader),
        progress: loading.progress,
        disk_errors: disk_errors.clone(),
    };
    let open_source = OpenSource {
        source: source.clone(),
        trace: loading.trace,
        guard: loading.guard,
        copy,
        disk_errors,
    };
    Ok((reader, open_source))
}

/// Ends the links and closes the copies. Returns whether a disk has failed any of them.
fn close(open_sources: Vec<OpenSource>) -> Result<bool> {
    // Once a link has been ended, a stopped recording looks like one that died.
    let ends: Vec<_> = open_sources
        .iter()
        .map(|open| {
            open.source
                .end_for_copy(&open.guard.handle, &open.trace.view())
        })
        .collect();
    for open in &open_sources {
        open.guard.handle.request_stop();
    }

    let mut has_failed = false;
    let mut closed = Ok(());
    for (open, end) in open_sources.into_iter().zip(ends) {
        drop(open.guard);
        if let Some((mut copy, path)) = open.copy
            && !open.disk_errors.has_lost_copy()
        {
            if !open.trace.view().facts().closed
                && let Err(error) = copy.break_off(end)
            {
                closed = Err(error);
                continue;
            }
            let size = units::bytes(copy.bytes());
            say(&format!("saved {size} to {}", path.display()));
        }
        has_failed |= open.disk_errors.say_all();
    }
    closed?;
    Ok(has_failed)
}

fn show(
    sources: &Sources,
    bounds: &Bounds,
    look: Look,
    reading: &mut Reading,
    handles: &[NamedHandle],
) -> Result<ExitCode> {
    let has_bounds = bounds.from.is_some() || bounds.to.is_some();
    let started = Instant::now();
    let recordings = loop {
        let status = reading.status()?;
        // Bounds can name a mark or the end, so files are read whole before they are resolved.
        let needs_all = has_bounds && !handles.iter().any(|named| named.handle.is_live());
        let may_still_fail = started.elapsed() < START_TIMEOUT && !reading.has_begun();
        if !status.is_reading || (!needs_all && !may_still_fail) {
            break status.recordings;
        }
        thread::sleep(Duration::from_millis(2));
    };

    let window = if has_bounds {
        Some(bounds.resolve_among(&recordings)?)
    } else {
        None
    };
    let settings = Settings {
        source_files: sources.source_files(),
        look,
        window,
        is_on_console: sources.links.on_console,
    };
    let poll_source = || {
        let mut status = reading.status()?;
        status.notice = reading.take_notice();
        Ok(status)
    };
    // The scope ends once the index is kept, which may be a moment after the viewer has.
    thread::scope(|scope| {
        ui::run(settings, recordings, handles, poll_source, |view| {
            if let Some(cache) = &sources.cache {
                // Where no thread can be started, the index is not kept.
                let _ = thread::Builder::new().spawn_scoped(scope, move || cache.keep(&view));
            }
        })
    })
}
