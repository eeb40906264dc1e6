//! Walks through one payload, entry by entry. Whatever does not fit into it is `None`.

use std::borrow::Cow;

use super::entry::{Content, Count, Entry, Layout};

/// The last message that can be read. `bytes_from` gives the rest of the payload that an address
/// lies in, if any, and `registered` the string that has a handle.
pub fn message<'a>(
    entries: &[Entry],
    payload: &'a [u8],
    bytes_from: impl Fn(usize) -> Option<&'a [u8]>,
    registered: impl Fn(usize) -> Option<&'a str>,
) -> Option<Cow<'a, str>> {
    let mut message = None;
    // This is unknown after an entry of unknown size, until another one states its offset.
    let mut previous_end = Some(0usize);
    // Lengths are only kept where one entry holds the length of another. Otherwise a mark allocates
    // nothing.
    let has_lengths = entries
        .iter()
        .any(|entry| matches!(entry.count, Count::InEntry(_)));
    let mut lengths = Vec::new();
    for entry in entries {
        let start = entry
            .offset
            .or_else(|| previous_end?.checked_next_multiple_of(entry.alignment?));
        let rest = start.and_then(|start| payload.get(start..));
        let stored = rest.and_then(|rest| stored_bytes(entry, rest, &lengths));
        previous_end = start
            .zip(stored)
            .map(|(start, stored)| start + stored.len());
        if entry.is_message {
            let value = if entry.is_pointer {
                let pointed_to = stored.and_then(unsigned).and_then(&bytes_from);
                pointed_to.and_then(|rest| elements(entry, rest, &lengths))
            } else {
                stored
            };
            let text = if entry.content == Content::RegisteredString {
                value
                    .and_then(unsigned)
                    .and_then(&registered)
                    .map(Cow::from)
            } else {
                value.and_then(|value| text(entry, value))
            };
            message = text.or(message);
        }
        if has_lengths {
            lengths.push(stored.and_then(|stored| as_length(entry, stored)));
        }
    }
    message
}

/// The bytes that the entry takes in its payload, which begin where `rest` does.
fn stored_bytes<'a>(entry: &Entry, rest: &'a [u8], lengths: &[Option<usize>]) -> Option<&'a [u8]> {
    if entry.is_pointer {
        rest.get(..Layout::POINTER.size)
    } else {
        elements(entry, rest, lengths)
    }
}

/// The bytes of the entry's elements, which begin where `rest` does.
fn elements<'a>(entry: &Entry, rest: &'a [u8], lengths: &[Option<usize>]) -> Option<&'a [u8]> {
    let size = entry.element_size?;
    let count = match entry.count {
        Count::Fixed(count) => count,
        Count::UpToZero => rest.chunks_exact(size).position(is_zero)? + 1,
        Count::InEntry(index) => (*lengths.get(index)?)?,
        Count::Unknown => return None,
    };
    rest.get(..count.checked_mul(size)?)
}

fn is_zero(element: &[u8]) -> bool {
    element.iter().all(|&byte| byte == 0)
}

/// Reads an integer of up to a word's size. Both architectures are little-endian.
fn unsigned(bytes: &[u8]) -> Option<usize> {
    let mut word = [0; size_of::<usize>()];
    word.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(usize::from_le_bytes(word))
}

/// The entry's value as the length of another entry. NVTX takes a negative length for 0.
fn as_length(entry: &Entry, stored: &[u8]) -> Option<usize> {
    if entry.is_pointer || entry.count != Count::Fixed(1) {
        return None;
    }
    let is_negative = entry.content == Content::SignedInteger && *stored.last()? >= 0x80;
    if is_negative {
        Some(0)
    } else {
        unsigned(stored)
    }
}

/// Decodes the value of an entry that is a message. The schema states the encoding.
fn text<'a>(entry: &Entry, value: &'a [u8]) -> Option<Cow<'a, str>> {
    let size = entry.element_size?;
    // No more is decoded than a trace can hold.
    let units = value
        .chunks_exact(size)
        .take(wire::limits::TEXT_BYTES)
        .take_while(|unit| !is_zero(unit));
    Some(match size {
        1 => String::from_utf8_lossy(&value[..units.count()]),
        2 => {
            let characters = char::decode_utf16(units.filter_map(unsigned).map(|unit| unit as u16));
            characters
                .map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect()
        }
        _ => {
            let characters = units
                .filter_map(unsigned)
                .map(|unit| char::from_u32(unit as u32));
            characters
                .map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect()
        }
    })
}
