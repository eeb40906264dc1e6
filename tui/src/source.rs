//! Opens a SOURCE. Each kind of source only has to get its bytes into a [`Feed`].

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use formats::{ImportOptions, Input, Progress};
use trace::{Feed, TileSize, Trace, View};
use wire::record::End;

use crate::cache::Cache;
use crate::links::{self, LinkGuard, LinkOptions, SourceHandle};
use crate::progress::Meter;
use crate::window::Bounds;
use crate::{messages, parts};

/// Where one trace comes from.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    /// The time between the readings of a log that has no times.
    pub interval: Option<Duration>,
    pub links: LinkOptions,
    /// Whether the user has named only its folder. Such a file may turn out to be no trace.
    pub is_found_in_folder: bool,
    /// Where the trace's index may have been kept.
    pub cache: Option<Arc<Cache>>,
}

/// A trace that a thread is filling.
pub struct Loading {
    pub trace: Trace,
    /// The thread. It ends when the source does, with the reason if that was no trace.
    pub reader: JoinHandle<Result<()>>,
    /// How much of a file has been read.
    pub progress: Progress,
    pub guard: LinkGuard,
}

/// Where a copy of a source's bytes goes.
pub type Sink = Box<dyn Write + Send>;

/// A function that reads a source to its end.
type Fill = Box<dyn FnOnce(&mut Feed) -> Result<()> + Send>;

impl Source {
    /// Makes a source with the default options.
    pub fn at(path: &Path) -> Self {
        Source {
            path: path.to_owned(),
            interval: None,
            links: LinkOptions::default(),
            is_found_in_folder: false,
            cache: None,
        }
    }

    /// Gives what messages call the source. An address is shown without its secrets.
    pub fn name(&self) -> String {
        if self.is_stdin() {
            return "standard input".into();
        }
        let name = self.path.to_string_lossy();
        if name.contains("://") {
            secrets::hide(&name)
        } else {
            name.into_owned()
        }
    }

    fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// Starts reading, and returns once a link has answered. Every byte also goes to `copy`, and
    /// `prepare` can set the feed up before the first.
    pub fn open_with(
        &self,
        handle: SourceHandle,
        copy: Option<Sink>,
        prepare: impl FnOnce(&mut Feed),
    ) -> Result<Loading> {
        let (trace, mut feed) = Trace::new(TileSize::default());
        prepare(&mut feed);
        if let Some(cache) = &self.cache {
            cache.offer_to(&mut feed);
        }
        let link = links::connect(&self.path, &self.links, &handle)?;

        // A report is about all that came, so only a screen or a copy lets the trace forget.
        let may_be_endless = handle.is_live() || self.is_stdin();
        if may_be_endless && (handle.has_screen() || copy.is_some()) {
            feed.keep_newest(self.links.history_bytes());
        }
        if let Some(copy) = copy {
            feed.copy_to(copy);
        }

        let progress = Progress::default();
        let options = ImportOptions {
            interval: self.interval,
            nsys: Some("nsys".into()),
            progress: progress.clone(),
        };
        let guard = LinkGuard {
            handle: handle.clone(),
        };
        let fill: Fill = match link {
            Some(link) => Box::new(move |feed| links::follow(link, &handle, feed)),
            None if self.is_stdin() => Box::new(move |feed| read_stdin(&options, &handle, feed)),
            None => {
                let file = LocalFile::open(&self.path, &self.name())?;
                Box::new(move |feed| file.read(&options, &handle, feed))
            }
        };

        let name = self.name();
        let reader = thread::spawn(move || {
            fill_and_finish(fill, feed).with_context(|| format!("cannot read {name}"))
        });
        Ok(Loading {
            trace,
            reader,
            progress,
            guard,
        })
    }

    /// Gives the record that closes a copy which the user stops now, if any should.
    ///
    /// Only a recording that is still arriving is closed on purpose by that. One that has died, or
    /// a file that is copied in part, must not pass for complete.
    pub fn end_for_copy(&self, handle: &SourceHandle, view: &View) -> Option<End> {
        let has_ended = view.is_finished() || view.facts().closed;
        if self.is_file(handle) || has_ended || handle.trouble().is_some() {
            return None;
        }
        Some(End::at(view.span().end))
    }

    /// Whether the bytes come from a file, here or at the other end of a link.
    fn is_file(&self, handle: &SourceHandle) -> bool {
        if links::Scheme::of(&self.path, &self.links).is_some() {
            !handle.is_live()
        } else if self.is_stdin() {
            let metadata = same_file::Handle::stdin().and_then(|stdin| stdin.as_file().metadata());
            metadata.is_ok_and(|metadata| metadata.is_file())
        } else {
            self.path.is_file()
        }
    }

    /// Reads the source to its end, but seeks past what lies far outside `bounds`.
    pub fn load_for(&self, bounds: &Bounds) -> Result<View> {
        let Loading {
            trace,
            reader,
            progress,
            guard,
        } = self.open_with(SourceHandle::default(), None, |feed| {
            if let Some(window) = bounds.plain() {
                feed.read_only(window);
            }
        })?;

        guard.handle.stop_on_signal()?;
        Meter::new(format!("reading {}", self.name())).wait_for(&reader, &progress);
        guard.handle.die_if_signalled();

        if guard.handle.is_live() {
            for line in trace.view().output().lines() {
                messages::relay(line);
            }
        }
        finish(reader)?;
        Ok(trace.view())
    }
}

/// Makes a write past a limit on file size fail, where it would end the program.
pub fn survive_size_limit() -> io::Result<()> {
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Waits for the reader of a [`Loading`], and returns its result.
pub fn finish(reader: JoinHandle<Result<()>>) -> Result<()> {
    reader
        .join()
        .map_err(|_| anyhow!("the trace's reader failed"))?
}

/// Reads a source, and finishes the feed even if that fails, so that what has arrived can be used.
fn fill_and_finish(fill: Fill, mut feed: Feed) -> Result<()> {
    let filled = fill(&mut feed);
    let finished = feed.finish();
    filled?;
    Ok(finished?)
}

fn read_stdin(options: &ImportOptions, handle: &SourceHandle, feed: &mut Feed) -> Result<()> {
    let input = Input::open(io::stdin(), None)?;
    handle.set_live(input.is_plain_trace() && handle.has_screen());
    import(input, options, feed)
}

/// A file, a named pipe or a device on this machine.
struct LocalFile {
    path: PathBuf,
    file: File,
    /// Whether it is a regular file, which can be read again at any offset.
    is_regular: bool,
    /// The files that were rotated out before it, oldest first.
    earlier_parts: Vec<PathBuf>,
}

impl LocalFile {
    /// Opens the file that messages call `name`.
    fn open(path: &Path, name: &str) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let file_type = file.metadata()?.file_type();
        if file_type.is_dir() {
            bail!("cannot open {name}: it is a folder; name a trace file in it");
        }

        let is_regular = file_type.is_file();
        let earlier_parts = if is_regular {
            parts::before(path, &file)?
        } else {
            Vec::new()
        };
        Ok(LocalFile {
            path: path.to_owned(),
            file,
            is_regular,
            earlier_parts,
        })
    }

    /// Reads the earlier parts and the file, and then follows the file if it grows.
    fn read(self, options: &ImportOptions, handle: &SourceHandle, feed: &mut Feed) -> Result<()> {
        // A pipe may stay open for ever, and must not keep the files waiting.
        let turn = self.is_regular.then(Turn::wait);

        // A file with earlier parts is known to be ours, even while it is still empty.
        if self.earlier_parts.is_empty() {
            let input = Input::open(self.file.try_clone()?, Some(&self.path))?;
            if !input.is_plain_trace() || !self.is_regular {
                return import(input, options, feed);
            }
        }

        for part in self.earlier_parts {
            match File::open(&part) {
                Ok(file) => read_in_place(file, &options.progress, feed)?,
                // A sampler that is still running may have removed the oldest meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot open {}", part.display()));
                }
            }
            parts::done_with(feed, || Some(part));
        }
        read_in_place(self.file.try_clone()?, &options.progress, feed)?;
        drop(turn);
        links::follow_file(&self.path, self.file, handle, feed)
    }
}

/// The right to read a file. Few are read at a time, since more would be no faster, and each import
/// takes memory.
struct Turn;

/// How many files are being read, and the signal that one has ended.
static READERS: Mutex<usize> = Mutex::new(0);
static READER_ENDED: Condvar = Condvar::new();

impl Turn {
    fn wait() -> Turn {
        let max_readers = trace::max_threads();
        let readers = READERS.lock().unwrap_or_else(PoisonError::into_inner);
        let mut readers = READER_ENDED
            .wait_while(readers, |readers| *readers >= max_readers)
            .unwrap_or_else(PoisonError::into_inner);
        *readers += 1;
        Turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *READERS.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        READER_ENDED.notify_one();
    }
}

/// Indexes a file of our own format. Its blocks stay in the file, and are read again when needed.
fn read_in_place(file: File, progress: &Progress, feed: &mut Feed) -> Result<()> {
    let size = file.metadata()?.len();
    feed.open(file)?;

    let mut bytes_read = 0;
    while let length @ 1.. = feed.read()? {
        bytes_read += length as u64;
        progress.set(bytes_read, size);
    }
    Ok(())
}

/// Pushes into the feed bytes that can be read only once, or that another tool wrote.
fn import(input: Input, options: &ImportOptions, feed: &mut Feed) -> Result<()> {
    match input.import(options, &mut FeedWriter(feed)) {
        Err(formats::Error::Write(refusal)) => Err(refusal.downcast::<trace::Error>()?.into()),
        result => Ok(result?),
    }
}

/// Lets an importer write to a feed. The feed's errors travel inside [`io::Error`]s.
struct FeedWriter<'a>(&'a mut Feed);

impl Write for FeedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
