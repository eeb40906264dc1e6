//! Opens a stream: undoes its compression, finds its format, and hands it to that format's
//! importer.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::hints::UnreadableFormat;
#[cfg(feature = "sqlite")]
use super::nsys::read as read_sqlite;
use super::readers::{self, AllowTruncation, ObservedReader};
use super::sniff::{self, Detected, Format};
use super::timeline::Timeline;
use super::{chrome, nsys_report, nvidia_smi, tegrastats};
use crate::{Error, Progress, limits};

/// The share of the progress that reading a timeline takes. The rest is for sorting and writing it.
const READING_SHARE: f32 = 0.8;

/// The share of reading a database that copying it to a temporary file takes.
const COPYING_SHARE: f32 = 0.2;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The time between the readings of a log that has no times of its own.
    pub interval: Option<Duration>,
    /// The program that exports reports of Nsight Systems. Without one they are refused.
    pub nsys: Option<PathBuf>,
    pub progress: Progress,
}

/// A stream whose format is known and whose compression is undone.
pub struct Input {
    format: Format,
    reader: Box<dyn Read + Send>,
    path: Option<PathBuf>,
    is_compressed: bool,
    /// The bytes taken from the source so far, before any decompression.
    source_bytes_read: Arc<AtomicU64>,
}

impl Input {
    /// Reads until the format shows, which takes a frame or a line. `path` is given if `reader` is
    /// that file.
    pub fn open(reader: impl Read + Send + 'static, path: Option<&Path>) -> Result<Self, Error> {
        let source_bytes_read = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&source_bytes_read);
        let mut reader: Box<dyn Read + Send> = Box::new(ObservedReader {
            reader,
            on_read: move |bytes| {
                counter.fetch_add(bytes, Relaxed);
            },
        });
        for layers in 0..=limits::COMPRESSION_LAYERS {
            let (detected, prefix) = sniff::detect(&mut reader, path)?;
            let whole = Cursor::new(prefix).chain(reader);
            reader = match detected {
                Detected::Readable(format) => {
                    return Ok(Input {
                        format,
                        reader: Box::new(whole),
                        path: path.map(Path::to_owned),
                        is_compressed: layers > 0,
                        source_bytes_read,
                    });
                }
                Detected::Gzip => Box::new(AllowTruncation {
                    decoder: flate2::read::MultiGzDecoder::new(whole),
                }),
                Detected::Zstd => Box::new(AllowTruncation {
                    decoder: zstd::Decoder::new(whole).map_err(Error::Read)?,
                }),
                Detected::Unreadable(format) => return Err(format.error(path)),
            };
        }
        Err(Error::limit(
            "the number of layers of compression",
            limits::COMPRESSION_LAYERS,
        ))
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether the source's bytes are our frames as they stand, so that a file can be read in
    /// place.
    pub fn is_plain_trace(&self) -> bool {
        self.format == Format::Trace && !self.is_compressed
    }

    /// Writes the stream as our frames. A log's readings are written as they arrive; a timeline
    /// must be read whole and sorted first.
    pub fn import(self, options: &ImportOptions, out: &mut dyn Write) -> Result<(), Error> {
        let (reading, writing) = options.progress.split(READING_SHARE);
        match self.format {
            Format::Trace => {
                readers::copy(&mut self.into_reader(&options.progress), out, Error::Write)
            }
            Format::Tegrastats => {
                let mut text = readers::text(self.into_reader(&options.progress));
                tegrastats::import(&mut text, options.interval, out)
            }
            Format::NvidiaSmi => {
                let mut text = readers::text(self.into_reader(&options.progress));
                nvidia_smi::import(&mut text, options.interval, out)
            }
            Format::NsysReport => match &options.nsys {
                Some(nsys) => self.read_report(nsys, &reading)?.write(out, &writing),
                None => Err(UnreadableFormat::NsysReport.error(self.path.as_deref())),
            },
            Format::ChromeJson => {
                let path = self.path.clone();
                let timeline = chrome::read(
                    &mut readers::text(self.into_reader(&reading)),
                    path.as_deref(),
                )?;
                timeline.write(out, &writing)
            }
            Format::NsysSqlite => self.read_database(&reading)?.write(out, &writing),
        }
    }

    /// Exports a report into a temporary folder. nsys needs a file, and goes by its extension, so
    /// any other source is copied there first.
    fn read_report(self, nsys: &Path, progress: &Progress) -> Result<Timeline, Error> {
        let folder = tempfile::tempdir().map_err(Error::Temporary)?;
        let name = self.path.clone();
        let extension = name
            .as_deref()
            .and_then(Path::extension)
            .unwrap_or_default();
        let (copying, reading) = progress.split(COPYING_SHARE);
        let report = match &name {
            Some(path) if extension == "nsys-rep" && path.is_file() && !self.is_compressed => {
                path.clone()
            }
            _ => {
                let is_old = extension == "qdrep";
                let path = folder.path().join(if is_old {
                    "copy.qdrep"
                } else {
                    "copy.nsys-rep"
                });
                let mut copy = File::create(&path).map_err(Error::Temporary)?;
                readers::copy(&mut self.into_reader(&copying), &mut copy, Error::Temporary)?;
                path
            }
        };
        let export = folder.path().join("export.sqlite");
        nsys_report::export(nsys, &report, &export, name.as_deref())?;
        read_sqlite(&export, &reading)
    }

    /// SQLite needs a file, so a pipe or a compressed database is copied to a temporary one.
    fn read_database(self, progress: &Progress) -> Result<Timeline, Error> {
        if let Some(path) = &self.path
            && path.is_file()
            && !self.is_compressed
        {
            return read_sqlite(path, progress);
        }
        let (copying, reading) = progress.split(COPYING_SHARE);
        let mut copy = tempfile::NamedTempFile::new().map_err(Error::Temporary)?;
        readers::copy(&mut self.into_reader(&copying), &mut copy, Error::Temporary)?;
        read_sqlite(copy.path(), &reading)
    }

    /// The stream's bytes. If the source is a file, each read reports how much of it has been
    /// taken.
    fn into_reader(self, progress: &Progress) -> impl Read {
        let file_bytes = match self.path.as_deref().map(Path::metadata) {
            Some(Ok(metadata)) if metadata.is_file() => metadata.len(),
            _ => 0,
        };
        let source_bytes_read = self.source_bytes_read;
        ObservedReader {
            reader: self.reader,
            on_read: move |_| progress.set(source_bytes_read.load(Relaxed), file_bytes),
        }
    }
}

#[cfg(not(feature = "sqlite"))]
fn read_sqlite(_: &Path, _: &Progress) -> Result<Timeline, Error> {
    let advice =
        "This gptui was built without the `sqlite` feature; install one that has it".to_owned();
    Err(Error::Unreadable {
        what: "an SQLite database",
        advice,
    })
}
