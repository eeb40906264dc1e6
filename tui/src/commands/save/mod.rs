//! `gptui save`.
//!
//! A whole trace in our format is copied as it is read, so a link is on disk as it arrives. A span or an export is
//! written once the source has been read.

mod destination;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use formats::Progress;
use trace::View;
use wire::codes::HoleCause;

pub use self::destination::Destination;
use crate::links::SourceHandle;
use crate::progress::Meter;
use crate::source::{self, Loading, Source};
use crate::window::Bounds;
use crate::{say, units};

/// Ctrl-C also reaches a program that is piped to us, whose last bytes are then on their way.
const LAST_BYTES: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Perfetto's format if it ends in .pftrace, .perfetto-trace, .perfetto, .pb or .protobuf, and ours otherwise; - for standard output
    file: PathBuf,
    #[command(flatten)]
    bounds: Bounds,
    /// Replace an existing file. Without this it moves aside to the first free NAME.N.EXT
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Ours,
    Perfetto,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        Ok(match &*extension {
            own if formats::PERFETTO_EXTENSIONS.contains(&own) => Format::Perfetto,
            // A file to be read could be anyone's protobuf, but we write only one.
            "pb" | "protobuf" => Format::Perfetto,
            "json" | "csv" | "tsv" | "txt" | "sqlite" | "db" | "nsys-rep" | "gz" | "zst" | "xz" | "zip" => bail!(
                "cannot write a .{extension} file. Name a .bin file for our format, which is compressed, or a .pftrace \
                 file for Perfetto. For JSON or CSV, run: gptui events SOURCE --format csv"
            ),
            _ => Format::Ours,
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let format = Format::of(&options.file)?;
    let stop = stop_flag()?;
    let destination = Destination::create(&options.file, &options.source.path, options.force)?;
    let is_copy = format == Format::Ours && options.bounds.from.is_none() && options.bounds.to.is_none();
    let mut save = Save { options, destination, stop, is_copy };
    let view = save.read()?;
    if !is_copy {
        save.write(&view, format)?;
    }
    save.destination.publish().with_context(|| save.cannot_write())?;
    super::warn(&view);
    say(&format!("saved {} to {}", units::bytes(save.destination.bytes()), options.file.display()));
    Ok(())
}

/// Set by Ctrl-C and its like. Ctrl-C while it is still set ends the program at once.
fn stop_flag() -> Result<Arc<AtomicBool>> {
    use signal_hook::{consts, flag};
    let stop = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(consts::SIGINT, stop.clone())?;
    for signal in crate::links::ending_signals() {
        flag::register(signal, stop.clone())?;
    }
    source::survive_size_limit()?;
    Ok(stop)
}

struct Save<'a> {
    options: &'a Options,
    destination: Destination,
    stop: Arc<AtomicBool>,
    is_copy: bool,
}

impl Save<'_> {
    /// Reads a file to its end, and anything else until it ends, passes `--to` or is stopped.
    fn read(&mut self) -> Result<View> {
        let (source, copy) = (&self.options.source, self.is_copy.then(|| self.destination.writer()));
        // A copy reads no block back, so it needs no room for temporary files.
        let is_copy = self.is_copy;
        let decide = move |error| if is_copy && matches!(error, trace::Error::Spool(_)) { Ok(()) } else { Err(error) };
        let Loading { trace, reader, progress, guard } =
            source.open_with(SourceHandle::default(), copy, |feed| feed.on_write_failure(decide))?;
        // What a link has sent cannot be had again, so it is kept whatever happens later.
        let is_live = !source.path.is_file();
        let mut meter = Meter::new(format!("{} {}", if is_live { "recording" } else { "reading" }, source.name()));
        let mut stopped = None;
        while !reader.is_finished() {
            if self.stop.swap(false, Relaxed) {
                stopped.get_or_insert_with(Instant::now);
            }
            let (view, is_stopped) = (trace.view(), stopped.is_some_and(|at| !is_live || at.elapsed() > LAST_BYTES));
            if is_live && view.has_begun() {
                if self.is_copy {
                    self.destination.publish().with_context(|| self.cannot_write())?;
                }
                if is_stopped || self.has_passed_its_end(&view) {
                    if self.is_copy {
                        let end = source.end_for_copy(&guard.handle, &view);
                        self.destination.break_off(end).with_context(|| self.cannot_write())?;
                    }
                    return Ok(view);
                }
            } else if is_stopped {
                bail!("stopped; nothing was saved");
            }
            let recorded = || format!("{} so far; Ctrl-C ends it", units::duration(view.span().duration()));
            meter.pause(&progress, || view.has_begun().then(recorded));
        }
        drop(meter);
        self.stop.fetch_and(!is_live, Relaxed);
        let (result, view) = (source::finish(reader), trace.view());
        let result = result.map_err(|error| match error.downcast_ref() {
            Some(trace::Error::Copy(cause)) => anyhow!("{}: {cause}", self.cannot_write()),
            _ => error,
        });
        if result.is_err() && is_live && self.is_copy && view.has_begun() && self.destination.publish().is_ok() {
            say(&format!("what arrived before this is in {}", self.options.file.display()));
        }
        result.map(|()| view)
    }

    fn has_passed_its_end(&self, view: &View) -> bool {
        let Some(to) = self.options.bounds.to.as_deref().and_then(quantity::nanoseconds) else { return false };
        view.span().end > to && !view.holes().iter().any(|hole| hole.cause == HoleCause::TAIL && hole.start_ns < to)
    }

    fn write(&self, view: &View, format: Format) -> Result<()> {
        let window = self.options.bounds.resolve(view)?;
        if window.to.is_some_and(|to| to <= view.span().start) {
            bail!("--to is not after the trace's start at {}", units::time(view.span().start));
        }
        let write = if format == Format::Perfetto { formats::write_perfetto } else { formats::write_cut };
        let (view, mut out, progress) = (view.clone(), self.destination.writer(), Progress::default());
        let shown = progress.clone();
        let writing = std::thread::spawn(move || write(&view, window, &mut out, &progress));
        let mut meter = Meter::new(format!("writing {}", self.options.file.display()));
        while !writing.is_finished() {
            if self.stop.load(Relaxed) {
                bail!("stopped; nothing was saved");
            }
            meter.pause(&shown, || None);
        }
        match writing.join().map_err(|_| anyhow!("the writer failed"))? {
            Err(formats::Error::Write(cause)) => bail!("{}: {cause}", self.cannot_write()),
            result => Ok(result?),
        }
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.options.file.display())
    }
}
