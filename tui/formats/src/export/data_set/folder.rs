//! The files of a data set. A file's name says which span of which recording it holds, so adding to
//! the set reads no file.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use trace::{Span, View};

/// The table whose files say what the data set holds. Its file is the last to come and the first to
/// go, so a recording that was broken off counts as missing.
pub const INDEX_TABLE: &str = "summary";

const EXTENSION: &str = ".parquet";

const MAX_HOST_CHARS: usize = 64;

/// A span of a recording.
pub struct Entry {
    /// The recording's name, which only it has.
    pub recording: String,
    pub span: Span,
}

/// Names a recording by its host, its start and its id. Engines read the name as a pattern, so it
/// has only plain characters.
pub fn name_of(view: &View) -> String {
    let header = &view.facts().header;
    let mut name = String::new();
    for letter in header.host.chars().take(MAX_HOST_CHARS) {
        if letter.is_ascii_alphanumeric() {
            name.push(letter);
        } else if !name.is_empty() {
            name.push('-');
        }
    }
    if !name.is_empty() {
        name.push('-');
    }
    if header.wall_ns > 0 {
        let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(header.wall_ns);
        let time = humantime::format_rfc3339_seconds(start).to_string();
        name += &time.replace(['-', ':'], "");
        name.push('-');
    }
    name + &format!("{:08x}", view.recording().unwrap_or(0))
}

fn file_name(recording: &str, span: Span) -> String {
    format!("{recording}.{}-{}{EXTENSION}", span.start, span.end)
}

/// The reverse of [`file_name`], if the file is this recording's.
fn span_in(file_name: &str, recording: &str) -> Option<Span> {
    let times = file_name.strip_prefix(recording)?.strip_prefix('.')?;
    let (start, end) = times.strip_suffix(EXTENSION)?.split_once('-')?;
    Some(Span::new(start.parse().ok()?, end.parse().ok()?))
}

/// Fails for a place at which no data set can be.
pub fn check(folder: &Path) -> io::Result<()> {
    if folder.exists() && !folder.is_dir() {
        let cause = "it is a file, and a data set is a folder; name another";
        return Err(io::Error::other(cause));
    }
    // What a link has sent cannot be had again, so a place that takes no file is refused early.
    let place = if folder.exists() {
        folder.to_owned()
    } else {
        std::path::absolute(folder)?.with_file_name("")
    };
    place.metadata()?;
    tempfile::tempfile_in(place).map(drop)
}

/// The spans of a recording that the data set holds.
pub fn spans_of(folder: &Path, recording: &str) -> io::Result<Vec<Span>> {
    spans_in_table(&folder.join(INDEX_TABLE), recording)
}

fn spans_in_table(table_folder: &Path, recording: &str) -> io::Result<Vec<Span>> {
    let files = match table_folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?,
    };
    let mut spans = Vec::new();
    for file in files {
        spans.extend(span_in(&file?.file_name().to_string_lossy(), recording));
    }
    Ok(spans)
}

/// The files of one entry while they are written. They have hidden names, which engines pass over,
/// and dropping this removes them.
pub struct Draft {
    folder: PathBuf,
    pub entry: Entry,
    files: Vec<DraftFile>,
}

struct DraftFile {
    table: &'static str,
    file: NamedTempFile,
}

impl Draft {
    /// Makes the data set's folder if there is none. Like a trace, it is its owner's to share. The
    /// files in it have the usual mode, so that the folder's alone decides.
    pub fn new(folder: &Path, entry: Entry) -> io::Result<Self> {
        #[cfg_attr(not(unix), allow(unused_mut))]
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        if let Err(error) = builder.create(folder)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error);
        }
        Ok(Draft {
            folder: folder.to_owned(),
            entry,
            files: Vec::new(),
        })
    }

    /// Begins the file of a table.
    pub fn create(&mut self, table: &'static str) -> io::Result<File> {
        let table_folder = self.folder.join(table);
        fs::create_dir_all(&table_folder)?;
        let file = tempfile::Builder::new()
            .prefix(".gptui-")
            .suffix(".partial")
            .make_in(table_folder, |path| File::create_new(path))?;
        let handle = file.as_file().try_clone()?;
        self.files.push(DraftFile { table, file });
        Ok(handle)
    }

    /// Gives the files their names, in place of those of the `replaced` spans, and returns their
    /// size.
    pub fn publish(mut self, replaced: &[Span]) -> io::Result<u64> {
        let mut bytes = 0;
        for DraftFile { file, .. } in &self.files {
            file.as_file().sync_all()?;
            bytes += file.as_file().metadata()?.len();
        }

        let Entry { recording, span } = &self.entry;
        for &old in replaced {
            let index = self.folder.join(INDEX_TABLE);
            fs::remove_file(index.join(file_name(recording, old)))?;
        }
        let kept = spans_of(&self.folder, recording)?;
        self.files.sort_by_key(|file| file.table == INDEX_TABLE);
        for DraftFile { table, file } in self.files {
            // This also takes away what a save left that was killed between two renames.
            let table_folder = self.folder.join(table);
            for old in spans_in_table(&table_folder, recording)? {
                if !kept.contains(&old) {
                    fs::remove_file(table_folder.join(file_name(recording, old)))?;
                }
            }
            file.persist(table_folder.join(file_name(recording, *span)))?;
        }
        Ok(bytes)
    }
}
