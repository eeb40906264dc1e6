//! Tells a stream's format from its first bytes, as few as it can, since a live pipe gives them slowly.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use wire::Splitter;

use crate::hints::Known;
use crate::tegrastats;

/// What has shown no sign of a format in this many bytes is left to the reader of our own.
pub const PREFIX_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Our frames, or bytes of no other format: a trace may begin with any amount of console text.
    Trace,
    NsysSqlite,
    ChromeJson,
    Tegrastats,
}

#[derive(Clone, Copy, Debug)]
pub enum Sign {
    Of(Format),
    Gzip,
    Zstd,
    Unreadable(Known),
}

/// `None` if `prefix` shows nothing yet.
pub fn sniff(prefix: &[u8]) -> Option<Sign> {
    match prefix {
        [0x1f, 0x8b, 8, ..] => return Some(Sign::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return Some(Sign::Zstd),
        _ if prefix.starts_with(b"SQLite format 3\0") => return Some(Sign::Of(Format::NsysSqlite)),
        _ => {}
    }
    if let Some(known) = Known::by_content(prefix) {
        return Some(Sign::Unreadable(known));
    }
    if is_recoded(prefix) {
        return Some(Sign::Unreadable(Known::Recoded));
    }
    if holds_a_frame(prefix) {
        return Some(Sign::Of(Format::Trace));
    }
    let (text, ..) = encoding(prefix).unwrap_or(UTF_8).decode(prefix);
    if text.lines().any(tegrastats::is_journal_entry) {
        Some(Sign::Of(Format::Tegrastats))
    } else if begins_like_json(&text) {
        Some(Sign::Of(Format::ChromeJson))
    } else {
        text.split(['\n', '\r']).any(tegrastats::is_reading).then_some(Sign::Of(Format::Tegrastats))
    }
}

/// UTF-16 without a byte-order mark shows in the zeros beside its ASCII. A mark, if there is one, overrides this.
pub fn encoding(prefix: &[u8]) -> Option<&'static Encoding> {
    match prefix {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => None,
    }
}

/// Whether the stream begins with our header, but as text. A real header is never text: it holds the date as a varint,
/// which is eight bytes in a row with the top bit set. A few short frames survive in UTF-8, so this is asked first.
fn is_recoded(prefix: &[u8]) -> bool {
    let (text, ..) = UTF_8.decode(prefix);
    let Some((header, _)) = text.strip_prefix('\0').and_then(|rest| rest.split_once('\0')) else { return false };
    let is_utf16 = Encoding::for_bom(prefix).is_some_and(|(encoding, _)| encoding != UTF_8);
    let is_utf8 = || prefix.windows(header.len()).take(8).any(|bytes| bytes == header.as_bytes());
    header.contains("gptui") && (is_utf16 || is_utf8()) && !holds_a_frame(&[header.as_bytes(), &[0]].concat())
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

/// Kernel messages and shell prompts begin with a bracket too, so the second mark decides.
fn begins_like_json(text: &str) -> bool {
    let mut marks = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b'[' | b']')))
}
