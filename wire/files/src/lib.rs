//! The numbered files beside a trace, by which a sampler writes them and a reader finds them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use wire::record::Header;
use wire::{Content, Record, Splitter};

/// A header, which comes first, is at most a few texts.
const MAX_HEAD_BYTES: usize = 256 << 10;

/// The tag of the earlier files of a rotated recording. The newest has the plain name.
pub const PART: &str = "part";

pub const SNAPSHOT: &str = "snapshot";

/// `trace.bin`, `part` and 3 give `trace.part3.bin`.
pub fn name(base: &Path, tag: &str, number: u64) -> PathBuf {
    let mut extension = OsString::from(format!("{tag}{number}"));
    if let Some(own) = base.extension() {
        extension.extend([".".as_ref(), own]);
    }
    base.with_extension(extension)
}

/// The files of a series that exist, with their numbers, oldest first.
pub fn existing(base: &Path, tag: &str) -> Vec<(u64, PathBuf)> {
    let folder = base.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let member = |entry: std::fs::DirEntry| {
        let file_name = entry.file_name();
        let text = file_name.to_string_lossy();
        let mut numbers = text.rsplit('.').take(2).filter_map(|piece| piece.strip_prefix(tag)?.parse().ok());
        numbers.find_map(|number| {
            let path = name(base, tag, number);
            (path.file_name() == Some(&file_name)).then_some((number, path))
        })
    };
    let mut members: Vec<_> = folder.read_dir().into_iter().flatten().flatten().filter_map(member).collect();
    members.sort();
    members
}

/// `trace.part3.bin` gives `trace.bin`. `None` if `path` is not named as a part.
pub fn base_of_part(path: &Path) -> Option<PathBuf> {
    let (before, after) = path.file_name()?.to_str()?.rsplit_once(&format!(".{PART}"))?;
    let extension = after.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let number = after[..after.len() - extension.len()].parse().ok()?;
    let base = path.with_file_name(format!("{before}{extension}"));
    (name(&base, PART, number) == path).then_some(base)
}

/// What a trace's first frame says.
#[derive(Clone)]
pub struct Head {
    pub recording: u32,
    /// `None` if the header is damaged.
    pub header: Option<Header<String>>,
}

impl Head {
    /// `None` if it is no trace. It leaves the file at its start.
    pub fn of(mut file: &File) -> Option<Head> {
        let mut splitter = Splitter::default();
        let mut buffer = [0; 4096];
        let head = (0..MAX_HEAD_BYTES / buffer.len()).map_while(|_| {
            let length = file.read(&mut buffer).ok().filter(|&length| length > 0)?;
            Some(Self::find(&mut splitter, &buffer[..length]))
        });
        let head = head.flatten().next();
        file.rewind().ok().and(head)
    }

    /// Opening anything but an ordinary file could wait for ever, so that is taken to be no trace.
    pub fn at(path: &Path) -> io::Result<Option<Head>> {
        if path.metadata()?.is_file() { Ok(Head::of(&File::open(path)?)) } else { Ok(None) }
    }

    fn find(splitter: &mut Splitter, mut bytes: &[u8]) -> Option<Head> {
        loop {
            if let Ok(frame) = splitter.next_piece(&mut bytes)?.frame {
                let header = match Content::parse(&frame) {
                    Ok(Content::Record(Record::Header(header))) => Some(header),
                    _ => None,
                };
                return Some(Head { recording: frame.recording, header });
            }
        }
    }

    pub fn begin_ns(&self) -> Option<u64> {
        self.header.as_ref().map(|header| header.begin_ns)
    }
}

/// The earlier files of the recording whose newest file is `base`, with their numbers.
pub fn parts_of(base: &Path) -> Vec<(u64, PathBuf)> {
    let recording = |path: &Path| Some(Head::at(path).ok()??.recording);
    let Some(own) = recording(base) else { return Vec::new() };
    let mut parts = existing(base, PART);
    parts.retain(|(_, part)| recording(part) == Some(own));
    parts
}

/// Makes an empty file under the first free name such as `trace.2.bin`, which no other program can then take.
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
            reserved => return reserved.map(|_| path),
        }
    }
}

/// Moves a file to the first free numbered name, and returns that. A rotated recording takes its parts along, so
/// `trace.part3.bin` becomes `trace.1.part3.bin`.
pub fn move_aside(base: &Path) -> io::Result<PathBuf> {
    let aside = reserve_name(base)?;
    let parts = parts_of(base);
    std::fs::rename(base, &aside)?;
    for (number, part) in parts {
        std::fs::rename(part, name(&aside, PART, number))?;
    }
    Ok(aside)
}
