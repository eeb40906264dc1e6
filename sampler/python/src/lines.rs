//! Finds the line of an instruction in a code object's line table.

use crate::layout::LineFormat;

/// The line of an instruction, or 0 if it has none.
pub struct Line {
    pub number: u32,
    /// How many bytes at the start of the table decide it.
    pub bytes_used: usize,
}

/// The line of the instruction that lies `offset` bytes into the code.
pub fn find(format: LineFormat, table: &[u8], first_line: i32, offset: usize) -> Line {
    let mut rest = table;
    let mut line = first_line;
    let mut end = 0;
    let found = loop {
        let Some(range) = next_range(format, &mut rest) else {
            // Only a table of starts leaves its last line open.
            break (format == LineFormat::Starts).then_some(line);
        };
        end += range.length;
        if format == LineFormat::Starts && offset < end {
            break Some(line);
        }
        line = line.wrapping_add(range.line_step.unwrap_or(0));
        if offset < end {
            break range.line_step.map(|_| line);
        }
    };
    Line {
        number: found.map_or(0, |line| line.max(0) as u32),
        bytes_used: table.len() - rest.len(),
    }
}

/// One entry of a table.
struct Range {
    /// The bytes of code that it covers.
    length: usize,
    /// `None` for instructions that belong to no line.
    line_step: Option<i32>,
}

fn next_range(format: LineFormat, rest: &mut &[u8]) -> Option<Range> {
    if format == LineFormat::Locations {
        return next_location(rest);
    }
    let (&[length, step], after) = rest.split_first_chunk()?;
    *rest = after;
    let has_line = format == LineFormat::Starts || step as i8 != i8::MIN;
    Some(Range {
        length: length.into(),
        line_step: has_line.then_some((step as i8).into()),
    })
}

/// An entry's first byte is the only one with its top bit set. Its next four bits give the entry's
/// form, and the last three the number of two-byte units, less one.
fn next_location(rest: &mut &[u8]) -> Option<Range> {
    let (&head, after) = rest.split_first()?;
    let body_length = after.iter().take_while(|&&byte| byte < 0x80).count();
    let (body, after) = after.split_at(body_length);
    *rest = after;
    let line_step = match head >> 3 & 15 {
        0..=9 => Some(0),
        form @ 10..=12 => Some(i32::from(form) - 10),
        13 | 14 => Some(signed_varint(body)),
        _ => None,
    };
    Some(Range {
        length: 2 * (usize::from(head & 7) + 1),
        line_step,
    })
}

/// Each byte has six bits of the number, and a seventh that says that more follow. The number's
/// lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0_u64;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= u64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    let magnitude = (value >> 1) as i32;
    if value & 1 == 1 {
        magnitude.wrapping_neg()
    } else {
        magnitude
    }
}
