//! Has nsys export a report of Nsight Systems, whose own format is not public.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, Stdio};

use super::hints::UnreadableFormat;
use crate::Error;

/// An error quotes no more than this much of the end of nsys's messages.
const MAX_QUOTED_BYTES: u64 = 600;

/// Runs the program `nsys` to make the database `export` of `report`. `name` is the path that the
/// user knows the report by.
pub fn export(nsys: &Path, report: &Path, export: &Path, name: Option<&Path>) -> Result<(), Error> {
    // An absolute path cannot be taken for an option.
    let report = std::path::absolute(report).map_err(Error::Read)?;
    let mut messages = tempfile::tempfile().map_err(Error::Temporary)?;
    let outcome = Command::new(nsys)
        .args(["export", "--type", "sqlite", "--output"])
        .args([export, &report])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(messages.try_clone().map_err(Error::Temporary)?)
        .status();
    let cause = match outcome {
        Ok(status) if status.success() && export.is_file() => return Ok(()),
        Ok(status) => {
            let said = last_words(&mut messages).map_err(Error::Temporary)?;
            format!("`nsys export` made no database ({status}): {said}")
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(UnreadableFormat::NsysReport.error(name));
        }
        Err(error) => format!("nsys cannot be run: {error}"),
    };
    Err(UnreadableFormat::NsysReport.error_after(&cause, name))
}

/// The end of a program's messages, as one line.
fn last_words(messages: &mut File) -> io::Result<String> {
    let length = messages.metadata()?.len();
    messages.seek(SeekFrom::Start(length.saturating_sub(MAX_QUOTED_BYTES)))?;
    let mut bytes = Vec::new();
    messages.take(MAX_QUOTED_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(printable::inert(line.trim_end_matches('.')).to_string())
}
