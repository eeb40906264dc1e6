//! The numbered files beside a trace, by which a sampler writes them and a reader finds them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use wire::record::Header;
use wire::{Content, Record, Splitter};

/// The most that is read to find a trace's header, which comes first and is at most a few texts.
const MAX_HEAD_BYTES: usize = 256 << 10;

/// The tag of the earlier files of a rotated recording. The newest has the plain name.
pub const PART: &str = "part";

/// The tag of a ring's snapshots.
pub const SNAPSHOT: &str = "snapshot";

/// The name of a numbered file: `trace.bin`, `part` and 3 give `trace.part3.bin`.
pub fn name(base: &Path, tag: &str, number: u64) -> PathBuf {
    let mut extension = OsString::from(format!("{tag}{number}"));
    if let Some(own) = base.extension() {
        extension.push(".");
        extension.push(own);
    }
    base.with_extension(extension)
}

/// The files of a series that exist, with their numbers, oldest first.
pub fn existing(base: &Path, tag: &str) -> Vec<(u64, PathBuf)> {
    let folder = base
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut members = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if let Some(number) = number_in_series(&entry.file_name(), base, tag) {
            members.push((number, name(base, tag, number)));
        }
    }
    members.sort();
    members
}

/// The number of the file with this name, if it belongs to the series.
fn number_in_series(file_name: &OsStr, base: &Path, tag: &str) -> Option<u64> {
    let text = file_name.to_string_lossy();
    // The number is the extension, or stands just before it.
    let mut numbers = text
        .rsplit('.')
        .take(2)
        .filter_map(|piece| piece.strip_prefix(tag)?.parse().ok());
    numbers.find(|&number| name(base, tag, number).file_name() == Some(file_name))
}

/// The name of the recording that `path` is named as a part of, if it is: `trace.part3.bin` gives
/// `trace.bin`.
pub fn base_of_part(path: &Path) -> Option<PathBuf> {
    let (before, after) = path
        .file_name()?
        .to_str()?
        .rsplit_once(&format!(".{PART}"))?;
    let extension = after.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let number = after[..after.len() - extension.len()].parse().ok()?;
    let base = path.with_file_name(format!("{before}{extension}"));
    if name(&base, PART, number) == path {
        Some(base)
    } else {
        None
    }
}

/// What a trace's first frame says.
#[derive(Clone)]
pub struct Head {
    pub recording: u32,
    /// The header, or `None` if it is damaged.
    pub header: Option<Header<String>>,
}

impl Head {
    /// Reads the head of a file, or returns `None` if the file is no trace. The file is left at its
    /// start.
    pub fn of(mut file: &File) -> Option<Head> {
        let head = Head::read(file);
        file.rewind().ok()?;
        head
    }

    fn read(mut file: &File) -> Option<Head> {
        let mut splitter = Splitter::default();
        let mut buffer = [0; 4096];
        for _ in 0..MAX_HEAD_BYTES / buffer.len() {
            let length = file.read(&mut buffer).ok().filter(|&length| length > 0)?;
            if let Some(head) = Head::find(&mut splitter, &buffer[..length]) {
                return Some(head);
            }
        }
        None
    }

    /// Reads the head of the file at `path`. Opening anything but an ordinary file could wait for
    /// ever, so that is taken to be no trace.
    pub fn at(path: &Path) -> io::Result<Option<Head>> {
        if path.metadata()?.is_file() {
            Ok(Head::of(&File::open(path)?))
        } else {
            Ok(None)
        }
    }

    /// Feeds bytes to the splitter, and returns the head if they complete a good frame.
    fn find(splitter: &mut Splitter, mut bytes: &[u8]) -> Option<Head> {
        loop {
            if let Ok(frame) = splitter.next_piece(&mut bytes)?.frame {
                let header =
                    if let Ok(Content::Record(Record::Header(header))) = Content::parse(&frame) {
                        Some(header)
                    } else {
                        None
                    };
                return Some(Head {
                    recording: frame.recording,
                    header,
                });
            }
        }
    }

    /// The time at which the trace begins, if its header can be read.
    pub fn begin_ns(&self) -> Option<u64> {
        self.header.as_ref().map(|header| header.begin_ns)
    }
}

/// The earlier files of the recording whose newest file is `base`, with their numbers.
pub fn parts_of(base: &Path) -> Vec<(u64, PathBuf)> {
    let Some(own) = recording_of(base) else {
        return Vec::new();
    };
    let mut parts = existing(base, PART);
    parts.retain(|(_, part)| recording_of(part) == Some(own));
    parts
}

fn recording_of(path: &Path) -> Option<u32> {
    let head = Head::at(path).ok()??;
    Some(head.recording)
}

/// Makes an empty file under the first free name such as `trace.2.bin`, which no other program can
/// then take.
pub fn reserve_name(base: &Path) -> io::Result<PathBuf> {
    let mut number = 0;
    loop {
        number += 1;
        let path = name(base, "", number);
        if path.exists() || !existing(&path, PART).is_empty() {
            continue;
        }
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
            Ok(_) => return Ok(path),
        }
    }
}

/// Moves a file to the first free numbered name, and returns that. A rotated recording takes its
/// parts along, so `trace.part3.bin` becomes `trace.1.part3.bin`.
pub fn move_aside(base: &Path) -> io::Result<PathBuf> {
    let aside = reserve_name(base)?;
    let parts = parts_of(base);
    std::fs::rename(base, &aside)?;
    for (number, part) in parts {
        std::fs::rename(part, name(&aside, PART, number))?;
    }
    Ok(aside)
}
