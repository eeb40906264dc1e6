//! `gptui save`.
//!
//! A whole trace in our format is copied as it is read, so a link is on disk as it arrives. A span
//! or an export is written once the source has been read.

mod data_set;
mod several;

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use analysis::units;
use anyhow::{Context, Result, anyhow, bail};
use formats::Progress;
use trace::View;
use wire::codes::HoleCause;

use crate::destination::Destination;
use crate::links::{self, SourceHandle};
use crate::messages::{say, warn_about};
use crate::progress::Meter;
use crate::source::{self, Loading, Source};
use crate::sources::Sources;
use crate::window::Bounds;

/// How long a live source is still read after Ctrl-C. That also reaches a program that is piped to
/// us, whose last bytes are then on their way.
const GRACE_PERIOD: Duration = Duration::from_millis(300);

/// The error of a file that the user has stopped.
#[derive(Debug)]
struct Stopped;

impl fmt::Display for Stopped {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("stopped; nothing was saved")
    }
}

impl std::error::Error for Stopped {}

const ARGUMENTS_HELP: &str = "One or more sources, as for the viewer, and then the FILE to write, \
    or - for standard output. Its ending chooses the format: .pftrace, .perfetto-trace, .perfetto, \
    .pb or .protobuf is for Perfetto, .pprof or .folded has the time by stack, and .parquet is a \
    data set to add to. Any other is a trace, or of several sources a folder of traces";

// FILE is taken off the sources by hand. Clap would take a source for it whenever an option follows.
#[derive(clap::Args)]
#[command(override_usage = "gptui save [OPTIONS] <SOURCE>... <FILE>")]
#[command(mut_arg("paths", |paths| paths.help(ARGUMENTS_HELP).long_help(None)))]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    bounds: Bounds,
    /// Replace an existing file. Without this it moves aside to the first free NAME.N.EXT
    #[arg(long)]
    force: bool,
}

/// What to save, and where.
#[derive(Clone)]
struct Options {
    sources: Sources,
    file: PathBuf,
    bounds: Bounds,
    force: bool,
}

impl Options {
    fn new(mut arguments: Arguments) -> Result<Self> {
        let file = arguments.sources.paths.pop().unwrap_or_default();
        if arguments.sources.paths.is_empty() {
            bail!("name a source and then the file to write, as in: gptui save SOURCE FILE");
        }
        Ok(Options {
            sources: arguments.sources,
            file,
            bounds: arguments.bounds,
            force: arguments.force,
        })
    }
}

/// The format of the file that is saved.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileFormat {
    Ours,
    Perfetto,
    Pprof,
    Folded,
}

impl FileFormat {
    /// Picks the format by a file's extension, and refuses one that promises another format.
    fn of(path: &Path) -> Result<Self> {
        let extension = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_ascii_lowercase();
        match extension.as_str() {
            known if formats::PERFETTO_EXTENSIONS.contains(&known) => Ok(FileFormat::Perfetto),
            // A file to be read could be anyone's protobuf, but we write only one.
            "pb" | "protobuf" => Ok(FileFormat::Perfetto),
            "pprof" => Ok(FileFormat::Pprof),
            "folded" => Ok(FileFormat::Folded),
            "json" | "csv" | "tsv" | "txt" | "sqlite" | "db" | "nsys-rep" | "gz" | "zst" | "xz"
            | "zip" => bail!(
                "cannot write a .{extension} file. Name a .bin file for our format, which is \
                 compressed, or a .pftrace file for Perfetto. For JSON or CSV, run: \
                 gptui events SOURCE --format csv"
            ),
            _ => Ok(FileFormat::Ours),
        }
    }
}

/// Saves the sources, or a window of them.
pub fn run(arguments: Arguments) -> Result<()> {
    let options = &Options::new(arguments)?;
    if data_set::is_named_by(&options.file) {
        return data_set::run(options);
    }
    let format = FileFormat::of(&options.file)?;
    source::survive_size_limit()?;
    match options.sources.only() {
        Some(source) => save_one(options, &source, format, stop_flag()?),
        None => several::run(options, format),
    }
}

fn save_one(
    options: &Options,
    source: &Source,
    format: FileFormat,
    stop_requested: Arc<AtomicBool>,
) -> Result<()> {
    let mut save = Save {
        options,
        source,
        destination: Destination::create(&options.file, &source.path, options.force)?,
        stop_requested,
        is_copy: format == FileFormat::Ours
            && options.bounds.from.is_none()
            && options.bounds.to.is_none(),
        is_live: !source.path.is_file(),
    };

    let view = save.read()?;
    if !save.is_copy {
        save.write(&view, format)?;
    }
    save.publish()?;

    warn_about(&view);
    say_saved(&save.destination, &options.file);
    Ok(())
}

fn say_saved(destination: &Destination, file: &Path) {
    let size = units::bytes(destination.bytes());
    say(&format!("saved {size} to {}", file.display()));
}

fn cannot_write(file: &Path) -> String {
    format!("cannot write {}", file.display())
}

/// Has another thread write the `contents` of a file, and shows its progress meanwhile.
fn write_in_background(
    destination: &Destination,
    file: &Path,
    stop_requested: &AtomicBool,
    contents: impl FnOnce(&mut dyn Write, &Progress) -> Result<(), formats::Error> + Send + 'static,
) -> Result<()> {
    let progress = Progress::default();
    let writer = thread::spawn({
        let progress = progress.clone();
        let mut out = destination.writer();
        move || contents(&mut out, &progress)
    });

    let mut meter = Meter::new(format!("writing {}", file.display()));
    while !writer.is_finished() {
        if stop_requested.load(Relaxed) {
            bail!(Stopped);
        }
        meter.pause(&progress, || None);
    }
    match writer.join().map_err(|_| anyhow!("the writer failed"))? {
        Err(formats::Error::Write(cause)) => bail!("{}: {cause}", cannot_write(file)),
        result => Ok(result?),
    }
}

/// Makes a flag that Ctrl-C and its like set. Ctrl-C while it is still set ends the program at
/// once.
fn stop_flag() -> Result<Arc<AtomicBool>> {
    let stop_requested = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(
        signal_hook::consts::SIGINT,
        stop_requested.clone(),
    )?;
    for signal in links::ending_signals() {
        signal_hook::flag::register(signal, stop_requested.clone())?;
    }
    Ok(stop_requested)
}

/// One run of the command.
struct Save<'a> {
    options: &'a Options,
    source: &'a Source,
    destination: Destination,
    stop_requested: Arc<AtomicBool>,
    /// Whether the bytes go to the destination as they are read.
    is_copy: bool,
    /// Whether the source is a link or a pipe. What that has sent cannot be had again, so it is
    /// kept whatever happens later.
    is_live: bool,
}

impl Save<'_> {
    /// Reads a file to its end, and anything else until it ends, passes `--to` or is stopped.
    fn read(&mut self) -> Result<View> {
        let loading = self.open_source()?;
        if let Some(view) = self.watch(&loading)? {
            return Ok(view);
        }

        // A request to stop a live source has been met by its end, and must not stop the writing.
        if self.is_live {
            self.stop_requested.store(false, Relaxed);
        }
        let result = source::finish(loading.reader);
        let view = loading.trace.view();
        let Err(error) = result else { return Ok(view) };

        if self.is_live && self.is_copy && view.has_begun() && self.destination.publish().is_ok() {
            say(&format!(
                "what arrived before this is in {}",
                self.options.file.display()
            ));
        }
        match error.downcast_ref() {
            Some(trace::Error::Copy(cause)) => bail!("{}: {cause}", self.cannot_write()),
            _ => Err(error),
        }
    }

    fn open_source(&self) -> Result<Loading> {
        let is_copy = self.is_copy;
        let copy = if is_copy {
            Some(self.destination.writer())
        } else {
            None
        };
        self.source
            .open_with(SourceHandle::default(), copy, |feed| {
                feed.on_write_failure(move |error| match error {
                    // A copy reads no block back, so it needs no room for temporary files.
                    trace::Error::Spool(_) if is_copy => Ok(()),
                    error => Err(error),
                });
            })
    }

    /// Shows the progress until the reader ends. If a live source is broken off before that, this
    /// returns what has arrived.
    fn watch(&mut self, loading: &Loading) -> Result<Option<View>> {
        let activity = if self.is_live { "recording" } else { "reading" };
        let mut meter = Meter::new(format!("{activity} {}", self.source.name()));
        let mut stop_time = None;
        while !loading.reader.is_finished() {
            if self.stop_requested.swap(false, Relaxed) {
                stop_time.get_or_insert_with(Instant::now);
            }
            let must_stop =
                stop_time.is_some_and(|time| !self.is_live || time.elapsed() > GRACE_PERIOD);

            let view = loading.trace.view();
            if self.is_live && view.has_begun() {
                if self.is_copy {
                    self.publish()?;
                }
                if must_stop || has_passed_its_end(&view, &self.options.bounds) {
                    self.break_off(&loading.guard.handle, &view)?;
                    return Ok(Some(view));
                }
            } else if must_stop {
                bail!(Stopped);
            }
            meter.pause(&loading.progress, || describe_recording(&view));
        }
        Ok(None)
    }

    /// Closes the copy, if there is one, of a source that is still arriving.
    fn break_off(&mut self, handle: &SourceHandle, view: &View) -> Result<()> {
        if !self.is_copy {
            return Ok(());
        }
        let end = self.source.end_for_copy(handle, view);
        self.destination
            .break_off(end)
            .with_context(|| self.cannot_write())
    }

    /// Writes the window of a trace that has been read.
    fn write(&self, view: &View, format: FileFormat) -> Result<()> {
        let window = self.options.bounds.resolve(view)?;
        if window.to.is_some_and(|to| to <= view.span().start) {
            bail!(
                "--to is not after the trace's start at {}",
                units::time(view.span().start)
            );
        }

        let view = view.clone();
        let contents = move |out: &mut dyn Write, progress: &Progress| match format {
            FileFormat::Ours => formats::write_cut(&view, window, out, progress),
            FileFormat::Perfetto => formats::write_perfetto(&view, window, out, progress),
            FileFormat::Pprof => formats::write_pprof(&view, window, out),
            FileFormat::Folded => formats::write_folded(&view, window, out),
        };
        write_in_background(
            &self.destination,
            &self.options.file,
            &self.stop_requested,
            contents,
        )
    }

    fn publish(&mut self) -> Result<()> {
        self.destination
            .publish()
            .with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        cannot_write(&self.options.file)
    }
}

/// Whether all before `--to` has arrived.
fn has_passed_its_end(view: &View, bounds: &Bounds) -> bool {
    let Some(to) = bounds.to.as_deref().and_then(quantity::nanoseconds) else {
        return false;
    };
    view.span().end > to
        && !view
            .holes()
            .iter()
            .any(|hole| hole.cause == HoleCause::TAIL && hole.start_ns < to)
}

/// Says how much of a live source has arrived, if anything has.
fn describe_recording(view: &View) -> Option<String> {
    if !view.has_begun() {
        return None;
    }
    Some(format!(
        "{} so far; Ctrl-C ends it",
        units::duration(view.span().duration())
    ))
}
