//! `gptui save SOURCE... NAME.parquet`.
//!
//! Each recording is saved by itself and on its own time axis, so its rows do not depend on which
//! others are named with it, and only one file is open at a time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use analysis::session::Recording;
use analysis::units;
use anyhow::{Context, Result, anyhow, bail, ensure};
use formats::{Addition, DataSet, Progress};
use printable::counted;
use trace::{Job, View, Window};

use super::{GRACE_PERIOD, Options, has_passed_its_end, stop_flag};
use crate::links::SourceHandle;
use crate::loading::{self, Opening};
use crate::messages::{Warnings, say, say_error};
use crate::progress::Meter;
use crate::source::{self, Source};

/// Whether a path is that of a data set.
pub fn is_named_by(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("parquet")
}

/// Adds each source to the data set. One that cannot be read does not keep the others out.
pub fn run(options: &Options) -> Result<()> {
    let cannot_write = || format!("cannot write {}", options.file.display());
    source::survive_size_limit()?;
    let mut save = Save {
        options,
        data_set: DataSet::at(&options.file)
            .map_err(cause_of)
            .with_context(cannot_write)?,
        stop_requested: stop_flag()?,
        added: 0,
        bytes: 0,
        known: 0,
        warnings: Warnings::default(),
        failures: Vec::new(),
    };

    let sources = options.sources.list()?.into_iter();
    let (files, links): (Vec<Source>, _) = sources.partition(|source| source.path.is_file());
    let outcome = save.add_links(links).and_then(|()| save.add_files(files));
    save.warnings.say(true);
    save.tell_result();
    outcome?;
    let last_failure = save.failures.pop();
    save.failures.iter().for_each(say_error);
    last_failure.map_or(Ok(()), Err)?;
    ensure!(save.added + save.known > 0, loading::NO_TRACE);
    Ok(())
}

/// Takes the system's own words out of a failure to write.
fn cause_of(error: formats::Error) -> anyhow::Error {
    match error {
        formats::Error::Write(cause) => cause.into(),
        other => other.into(),
    }
}

/// One run of the command.
struct Save<'a> {
    options: &'a Options,
    data_set: DataSet,
    stop_requested: Arc<AtomicBool>,
    /// How many recordings have been added, and their size.
    added: u64,
    bytes: u64,
    /// How many recordings the data set had already.
    known: u64,
    warnings: Warnings,
    /// Why sources that the user has named could not be read.
    failures: Vec<anyhow::Error>,
}

impl Save<'_> {
    /// Reads all links and pipes at once, until each has ended or passed `--to`, or the user stops
    /// them. What has arrived by then is added.
    fn add_links(&mut self, links: Vec<Source>) -> Result<()> {
        if links.is_empty() {
            return Ok(());
        }
        let openings = loading::open_all(links, Opening::new)?;
        self.wait_for_links(&openings);

        let mut arrivals = Vec::new();
        for Opening { source, loading } in openings {
            let has_ended = loading.reader.is_finished();
            let view = loading.trace.view();
            if has_ended && let Err(error) = source::finish(loading.reader) {
                self.failures.push(error);
            } else if !view.has_begun() {
                self.failures
                    .push(anyhow!("nothing came from {}", source.name()));
            }
            if view.has_begun() {
                arrivals.push((source, view));
            }
        }
        for (source, view) in arrivals {
            self.add(&source, view)?;
        }
        Ok(())
    }

    fn wait_for_links(&self, openings: &[Opening]) {
        let is_done = |Opening { loading, .. }: &Opening| {
            loading.reader.is_finished()
                || has_passed_its_end(&loading.trace.view(), &self.options.bounds)
        };
        let mut meter = Meter::new(format!(
            "recording {}",
            counted(openings.len() as u64, "link")
        ));
        let mut stop_time = None::<Instant>;
        while !openings.iter().all(is_done)
            && stop_time.is_none_or(|time| time.elapsed() < GRACE_PERIOD)
        {
            if self.stop_requested.swap(false, Relaxed) {
                stop_time.get_or_insert_with(Instant::now);
            }
            meter.pause(&Progress::default(), || Some("Ctrl-C ends it".to_owned()));
        }
        // A request to stop has been met by the links' end, and must not stop the writing.
        self.stop_requested.store(false, Relaxed);
    }

    fn add_files(&mut self, files: Vec<Source>) -> Result<()> {
        for source in files {
            let outcome = self.read_file(&source);
            self.check_stop()?;
            match outcome {
                Ok(view) => self.add(&source, view)?,
                Err(error) => self.leave_out(&source, error),
            }
        }
        Ok(())
    }

    fn read_file(&self, source: &Source) -> Result<View> {
        let loading = source.open_with(SourceHandle::default(), None, |_| {})?;
        let mut meter = Meter::new(format!("reading {}", source.name()));
        while !loading.reader.is_finished() {
            self.check_stop()?;
            meter.pause(&loading.progress, || None);
        }
        source::finish(loading.reader)?;
        Ok(loading.trace.view())
    }

    fn check_stop(&self) -> Result<()> {
        if self.stop_requested.load(Relaxed) {
            bail!("stopped; the same command adds the rest");
        }
        Ok(())
    }

    fn leave_out(&mut self, source: &Source, error: anyhow::Error) {
        match loading::leave_out(source, error) {
            Ok(warning) => say(&warning),
            Err(error) => self.failures.push(error),
        }
    }

    fn window_in(&self, view: &View) -> Result<Window> {
        let window = self.options.bounds.resolve(view)?;
        let start = view.span().start;
        if window.to.is_some_and(|to| to <= start) {
            bail!(
                "--to is not after the trace's start at {}",
                units::time(start)
            );
        }
        Ok(window)
    }

    /// Adds one recording. Only a failure to write, or a request to stop, is an error.
    fn add(&mut self, source: &Source, view: View) -> Result<()> {
        let name = source.name();
        let window = match self.window_in(&view) {
            Ok(window) => window,
            Err(error) => {
                self.leave_out(source, error.context(name));
                return Ok(());
            }
        };

        let recording = Recording::alone(name.clone(), view);
        match self.write(&recording, window)? {
            Addition::Added {
                bytes,
                continues_from,
            } => {
                self.added += 1;
                self.bytes += bytes;
                self.warnings.add(&name, &recording.view);
                if let Some(time) = continues_from.map(units::time) {
                    say(&format!(
                        "{name}: it is added from {time} on, where the data set's part of it ends"
                    ));
                }
            }
            Addition::Known => self.known += 1,
            Addition::Cancelled => self.check_stop()?,
        }
        Ok(())
    }

    fn write(&self, recording: &Recording, window: Window) -> Result<Addition> {
        let job = Job::default();
        let progress = Progress::default();
        let mut meter = Meter::new(format!("adding {}", recording.name));
        let data_set = &self.data_set;
        let replaces = self.options.force;
        let outcome = thread::scope(|scope| {
            let writer = scope.spawn(|| data_set.add(recording, window, replaces, &job));
            while !writer.is_finished() {
                if self.stop_requested.load(Relaxed) {
                    job.cancel();
                }
                progress.set((job.progress() * 1000.0) as u64, 1000);
                meter.pause(&progress, || None);
            }
            writer.join().map_err(|_| anyhow!("the writer failed"))
        })?;
        let cannot_write = || format!("cannot write {}", self.options.file.display());
        outcome.map_err(cause_of).with_context(cannot_write)
    }

    fn tell_result(&self) {
        let folder = self.options.file.display();
        if self.added > 0 {
            let recordings = counted(self.added, "recording");
            let size = units::bytes(self.bytes);
            say(&format!("added {recordings} to {folder}, in {size}"));
        }
        if self.known > 0 {
            let recordings = counted(self.known, "recording");
            say(&format!(
                "{folder} has {recordings} of these already; --force saves anew"
            ));
        }
    }
}
