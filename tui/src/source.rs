//! Opens a SOURCE. Each kind of source only has to get its bytes into a [`Feed`].

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use formats::{ImportOptions, Input, Progress};
use trace::{Feed, TileSize, Trace, View};
use wire::record::End;

use crate::links::{self, LinkGuard, LinkOptions, SourceHandle};
use crate::progress::Meter;
use crate::window::Bounds;

#[derive(Args, Clone)]
#[group(arg = "path")]
pub struct Source {
    /// A trace (ours, a Nsight Systems SQLite export, PyTorch's JSON or a tegrastats log), - for standard input,
    /// tcp://HOST:PORT, ssh://[USER@]HOST[:PORT][/PATH] or a serial port
    #[arg(value_name = "SOURCE")]
    pub path: PathBuf,
    /// The time between the lines of a tegrastats log that has no times [default: 1s]
    #[arg(long, value_name = "T", value_parser = interval)]
    pub interval: Option<Duration>,
    #[command(flatten)]
    pub links: LinkOptions,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let ns = quantity::nanoseconds(text).filter(|&ns| ns > 0);
    ns.map(Duration::from_nanos).ok_or("write a time with a unit: tegrastats' --interval 100 is 100ms")
}

/// A trace that a thread is filling.
pub struct Loading {
    pub trace: Trace,
    /// Ends when the source does, with the reason if it was no trace.
    pub reader: JoinHandle<Result<()>>,
    /// How much of a file has been read.
    pub progress: Progress,
    pub guard: LinkGuard,
}

impl Source {
    /// What messages call it.
    pub fn name(&self) -> String {
        match self.path.to_string_lossy() {
            name if name == "-" => "standard input".into(),
            name if name.contains("://") => secrets::hide(&name),
            name => name.into_owned(),
        }
    }

    /// Starts reading, and returns once a link has answered. Every byte also goes to `copy`, and `prepare` gets
    /// at the feed before any.
    pub fn open_with(
        &self,
        handle: SourceHandle,
        copy: Option<Sink>,
        prepare: impl FnOnce(&mut Feed),
    ) -> Result<Loading> {
        let ((trace, mut feed), progress) = (Trace::new(TileSize::default()), Progress::default());
        prepare(&mut feed);
        let link = links::connect(&self.path, &self.links, &handle)?;
        // A report is about all that came.
        if (handle.is_live() || self.path == Path::new("-")) && (handle.has_screen() || copy.is_some()) {
            feed.keep_newest(self.links.history_bytes());
        }
        copy.into_iter().for_each(|copy| feed.copy_to(copy));
        let options = ImportOptions { interval: self.interval, progress: progress.clone() };
        let (name, guard) = (self.name(), LinkGuard { handle: handle.clone() });
        let fill: Fill = match link {
            Some(link) => Box::new(move |feed| links::follow(link, &handle, feed)),
            None => self.connect(options, handle)?,
        };
        let read = move || {
            let (filled, finished) = (fill(&mut feed), feed.finish());
            filled.and_then(|()| Ok(finished?)).with_context(|| format!("cannot read {name}"))
        };
        Ok(Loading { trace, reader: std::thread::spawn(read), progress, guard })
    }

    /// What closes a copy that the user stops now. Only a recording that is still arriving is closed on purpose by
    /// that: one that has died, or a file that is copied in part, must not pass for complete.
    pub fn end_for_copy(&self, handle: &SourceHandle, view: &View) -> Option<End> {
        let is_file = match links::Scheme::of(&self.path, &self.links) {
            Some(_) => !handle.is_live(),
            None if self.path == Path::new("-") => {
                same_file::Handle::stdin().and_then(|input| input.as_file().metadata()).is_ok_and(|it| it.is_file())
            }
            None => self.path.is_file(),
        };
        let is_arriving = !is_file && !view.is_finished() && !view.facts().closed && handle.trouble().is_none();
        is_arriving.then(|| End::at(view.span().end))
    }

    /// Reads it to its end, but seeks past what lies far outside `bounds`.
    pub fn load_for(&self, bounds: &Bounds) -> Result<View> {
        let prepare = |feed: &mut Feed| bounds.plain().into_iter().for_each(|window| feed.read_only(window));
        let Loading { trace, reader, progress, guard } = self.open_with(SourceHandle::default(), None, prepare)?;
        guard.handle.stop_on_signal()?;
        Meter::new(format!("reading {}", self.name())).wait_for(&reader, &progress);
        guard.handle.die_if_signalled();
        if guard.handle.is_live() {
            trace.view().output().lines().for_each(|line| _ = writeln!(io::stderr(), "{}", crate::text::inert(line)));
        }
        finish(reader).map(|()| trace.view())
    }

    fn connect(&self, options: ImportOptions, handle: SourceHandle) -> Result<Fill> {
        if self.path == Path::new("-") {
            return Ok(Box::new(move |feed| {
                let input = Input::open(io::stdin(), None)?;
                handle.set_live(input.is_plain_trace() && handle.has_screen());
                pour(input, &options, feed)
            }));
        }
        let file = File::open(&self.path).with_context(|| format!("cannot open {}", self.name()))?;
        let kind = file.metadata()?.file_type();
        if kind.is_dir() {
            bail!("cannot open {}: it is a folder; name a trace file in it", self.name());
        }
        let path = self.path.clone();
        let parts = if kind.is_file() { crate::parts::before(&path, &file)? } else { Vec::new() };
        if !parts.is_empty() {
            return Ok(Box::new(move |feed| {
                for part in parts {
                    match File::open(&part) {
                        Ok(earlier) => read_in_place(earlier, &options.progress, feed)?,
                        // A sampler that is still running may have removed the oldest meanwhile.
                        Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                        Err(error) => return Err(error).with_context(|| format!("cannot open {}", part.display())),
                    }
                    crate::parts::done_with(feed, || Some(part));
                }
                read_in_place(file.try_clone()?, &options.progress, feed)?;
                links::follow_file(&path, file, &handle, feed)
            }));
        }
        Ok(Box::new(move |feed| match Input::open(file.try_clone()?, Some(&path))? {
            input if input.is_plain_trace() && kind.is_file() => {
                read_in_place(file.try_clone()?, &options.progress, feed)?;
                links::follow_file(&path, file, &handle, feed)
            }
            input => pour(input, &options, feed),
        }))
    }
}

pub type Sink = Box<dyn Write + Send>;

type Fill = Box<dyn FnOnce(&mut Feed) -> Result<()> + Send>;

/// Past a limit on file size a write then fails, instead of ending the program.
pub fn survive_size_limit() -> io::Result<()> {
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default())?;
    Ok(())
}

/// Waits for a [`Loading`]'s reader.
pub fn finish(reader: JoinHandle<Result<()>>) -> Result<()> {
    reader.join().map_err(|_| anyhow!("the trace's reader failed"))?
}

fn read_in_place(file: File, progress: &Progress, feed: &mut Feed) -> Result<()> {
    let (size, mut done) = (file.metadata()?.len(), 0);
    feed.open(file)?;
    while let length @ 1.. = feed.read()? {
        done += length as u64;
        progress.set(done, size);
    }
    Ok(())
}

/// For bytes that can be read only once, or that another tool wrote.
fn pour(input: Input, options: &ImportOptions, feed: &mut Feed) -> Result<()> {
    match input.import(options, &mut Pushing(feed)) {
        Err(formats::Error::Write(refusal)) => Err(refusal.downcast::<trace::Error>()?.into()),
        result => Ok(result?),
    }
}

struct Pushing<'a>(&'a mut Feed);

impl Write for Pushing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
