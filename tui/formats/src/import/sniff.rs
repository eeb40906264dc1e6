//! Tells a stream's format from its first bytes, as few as it can, since a live pipe gives them
//! slowly.

use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use wire::Splitter;

use super::hints::UnreadableFormat;
use super::readers::read_some;
use super::{nvidia_smi, tegrastats};
use crate::Error;

/// A stream that has shown no format in this many bytes is left to the reader of our own.
const MAX_PREFIX_BYTES: usize = 256 << 10;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const NSYS_REPORT_MAGIC: &[u8] = b"NVIDIA Tegra Profiler Report";

/// A format that can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Our frames, or bytes of no other format: a trace may begin with any amount of console text.
    Trace,
    NsysSqlite,
    /// A report of Nsight Systems, which nsys must export first.
    NsysReport,
    ChromeJson,
    Tegrastats,
    NvidiaSmi,
}

/// What the first bytes of a stream show it to be.
#[derive(Clone, Copy, Debug)]
pub enum Detected {
    Readable(Format),
    Gzip,
    Zstd,
    Unreadable(UnreadableFormat),
}

/// Reads until the stream shows what it is. Also returns the bytes that were read.
pub fn detect(reader: &mut dyn Read, path: Option<&Path>) -> Result<(Detected, Vec<u8>), Error> {
    let mut buffer = vec![0; MAX_PREFIX_BYTES];
    let mut length = 0;
    let detected = loop {
        let bytes_read = read_some(reader, &mut buffer[length..])?;
        length += bytes_read;
        let prefix = &buffer[..length];
        if let Some(detected) = detect_in(prefix) {
            break detected;
        }
        if bytes_read == 0 || length == MAX_PREFIX_BYTES {
            let mut unreadable = UnreadableFormat::as_last_resort(prefix, path);
            if unreadable.is_none() && bytes_read == 0 {
                unreadable = UnreadableFormat::by_words(prefix);
            }
            break match unreadable {
                Some(UnreadableFormat::NsysReport) => Detected::Readable(Format::NsysReport),
                Some(format) => Detected::Unreadable(format),
                None => Detected::Readable(Format::Trace),
            };
        }
    };
    buffer.truncate(length);
    Ok((detected, buffer))
}

/// Returns `None` if `prefix` shows nothing yet.
fn detect_in(prefix: &[u8]) -> Option<Detected> {
    if prefix.starts_with(GZIP_MAGIC) {
        return Some(Detected::Gzip);
    }
    if prefix.starts_with(ZSTD_MAGIC) {
        return Some(Detected::Zstd);
    }
    if prefix.starts_with(SQLITE_MAGIC) {
        return Some(Detected::Readable(Format::NsysSqlite));
    }
    if prefix.starts_with(NSYS_REPORT_MAGIC) {
        return Some(Detected::Readable(Format::NsysReport));
    }
    if let Some(format) = UnreadableFormat::by_magic(prefix) {
        return Some(Detected::Unreadable(format));
    }
    let (text, is_valid_text) = decode(prefix);
    // A few short frames survive being recoded as UTF-8, so this is asked before any frame is
    // looked for.
    if is_valid_text && begins_with_mangled_header(&text) {
        return Some(Detected::Unreadable(UnreadableFormat::RecodedTrace));
    }
    if holds_a_frame(prefix) {
        return Some(Detected::Readable(Format::Trace));
    }
    text_format(&text).map(Detected::Readable)
}

/// The prefix as text, in the encoding of its byte order mark or else in UTF-8, and whether all of
/// it was valid. A character that the prefix ends in the middle of is left out, and is not an
/// error.
fn decode(prefix: &[u8]) -> (String, bool) {
    let mut decoder = UTF_8.new_decoder();
    let mut text = String::with_capacity(
        decoder
            .max_utf8_buffer_length(prefix.len())
            .unwrap_or_default(),
    );
    let (_, _, had_errors) = decoder.decode_to_string(prefix, &mut text, false);
    (text, !had_errors)
}

/// Whether valid text begins with what was once our header. A real header is never valid text: it
/// holds the date as a varint, which is eight bytes in a row with the top bit set.
fn begins_with_mangled_header(text: &str) -> bool {
    let Some(after_delimiter) = text.strip_prefix('\0') else {
        return false;
    };
    let Some(end) = after_delimiter.find('\0') else {
        return false;
    };
    let first_frame = &after_delimiter[..=end];
    first_frame.contains("gptui") && !holds_a_frame(first_frame.as_bytes())
}

fn holds_a_frame(mut bytes: &[u8]) -> bool {
    let mut splitter = Splitter::default();
    while let Some(piece) = splitter.next_piece(&mut bytes) {
        if piece.frame.is_ok() {
            return true;
        }
    }
    false
}

fn text_format(text: &str) -> Option<Format> {
    // The journal's entries are JSON too, so they are looked for first.
    if text.lines().any(tegrastats::is_journal_entry) {
        Some(Format::Tegrastats)
    } else if begins_like_json(text) {
        Some(Format::ChromeJson)
    } else if tegrastats::has_readings(text) {
        Some(Format::Tegrastats)
    } else if nvidia_smi::is_log(text) {
        Some(Format::NvidiaSmi)
    } else {
        None
    }
}

/// Kernel messages and shell prompts begin with a bracket too, so the second character decides.
fn begins_like_json(text: &str) -> bool {
    let mut visible = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    match visible.next() {
        Some(b'{') => matches!(visible.next(), Some(b'"' | b'}')),
        Some(b'[') => matches!(visible.next(), Some(b'{' | b'[' | b']')),
        _ => false,
    }
}
