//! `gptui SOURCE`, without a command: the interactive viewer.

mod disk_errors;

use std::io::{IsTerminal, stdout};
use std::path::Path;
use std::process::ExitCode;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use analysis::units;
use anyhow::{Context, Result, bail};
use formats::Progress;
use trace::Trace;

use self::disk_errors::DiskErrors;
use super::look::LookOptions;
use super::report::ReportOptions;
use super::summary;
use crate::destination::Destination;
use crate::links::{SourceHandle, console};
use crate::messages::{ERROR_STATUS, say};
use crate::output::Format;
use crate::source::{self, Loading, Source};
use crate::sources::Sources;
use crate::ui::{self, Look, Settings, SourceStatus};
use crate::window::Bounds;

/// A source has this long to fail before the viewer takes over the terminal.
const START_TIMEOUT: Duration = Duration::from_millis(200);

/// Shows the source, and copies it to `save`. Without a terminal, this prints the summary instead.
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
    let source = sources.only().context("name one trace")?;
    if source.links.console && !source.links.on_console {
        console::run(&source.path, &source.links)?;
        return Ok(ExitCode::SUCCESS);
    }
    show_and_save(&sources, &source, &bounds, look.look(), save)
}

fn show_and_save(
    sources: &Sources,
    source: &Source,
    bounds: &Bounds,
    look: Look,
    save: Option<&Path>,
) -> Result<ExitCode> {
    let mut copy = save
        .map(|path| Destination::create(path, &source.path, false))
        .transpose()?;
    source::survive_size_limit()?;
    let disk_errors = DiskErrors::default();
    let writer = copy.as_ref().map(Destination::writer);
    let Loading {
        trace,
        reader,
        progress,
        guard,
    } = source.open_with(SourceHandle::for_screen(), writer, |feed| {
        let disk_errors = disk_errors.clone();
        feed.on_write_failure(move |error| {
            disk_errors.note_write(error);
            Ok(())
        });
    })?;
    if let Some(copy) = &mut copy {
        copy.publish().context("cannot write the file for --save")?;
    }

    let handle = guard.handle.clone();
    let reading = Reading {
        trace: &trace,
        reader: Some(reader),
        progress,
        disk_errors: &disk_errors,
    };
    let outcome = show(sources, source, bounds, look, reading, &handle);
    // Dropping the guard ends the link, after which a stopped recording looks like one that died.
    let end = source.end_for_copy(&handle, &trace.view());
    drop(guard);

    if let Some(copy) = &mut copy
        && let Some(path) = save
        && !disk_errors.has_lost_copy()
    {
        if !trace.view().facts().closed {
            copy.break_off(end)?;
        }
        say(&format!(
            "saved {} to {}",
            units::bytes(copy.bytes()),
            path.display()
        ));
    }
    let has_failed = disk_errors.say_all();
    handle.die_if_signalled();
    let exit_code = outcome?;
    Ok(if has_failed {
        ExitCode::from(ERROR_STATUS)
    } else {
        exit_code
    })
}

fn show(
    sources: &Sources,
    source: &Source,
    bounds: &Bounds,
    look: Look,
    mut reading: Reading<'_>,
    handle: &SourceHandle,
) -> Result<ExitCode> {
    let has_bounds = bounds.from.is_some() || bounds.to.is_some();
    let started = Instant::now();
    while reading.check()? {
        // Bounds can name a mark or the end, so a file is read whole before they are resolved.
        let needs_all = has_bounds && !handle.is_live();
        let may_still_fail = started.elapsed() < START_TIMEOUT && !reading.trace.view().has_begun();
        if !needs_all && !may_still_fail {
            break;
        }
        thread::sleep(Duration::from_millis(2));
    }

    let view = reading.trace.view();
    let window = if has_bounds {
        Some(bounds.resolve(&view)?)
    } else {
        None
    };
    let settings = Settings {
        source_name: source.name(),
        source_files: sources.source_files(),
        look,
        window,
        is_on_console: source.links.on_console,
    };
    ui::run(settings, view, handle, || reading.status())
}

/// A trace, and the thread that reads the source into it.
struct Reading<'a> {
    trace: &'a Trace,
    /// The thread, until it has ended.
    reader: Option<JoinHandle<Result<()>>>,
    progress: Progress,
    disk_errors: &'a DiskErrors,
}

impl Reading<'_> {
    /// Returns whether the thread is still reading, or an error of its that must end the viewer.
    fn check(&mut self) -> Result<bool> {
        if let Some(reader) = self.reader.take_if(|reader| reader.is_finished())
            && let Err(error) = source::finish(reader)
        {
            self.disk_errors.note_read(error, &self.trace.view())?;
        }
        Ok(self.reader.is_some())
    }

    fn status(&mut self) -> Result<SourceStatus> {
        // The view is taken second, so that it is complete if the reader has ended.
        let is_reading = self.check()?;
        Ok(SourceStatus {
            view: self.trace.view(),
            is_reading,
            read_share: self.progress.fraction(),
            notice: self.disk_errors.take_unseen(),
        })
    }
}
