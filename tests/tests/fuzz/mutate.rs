//! Small changes that keep input nearly valid, so that it gets deep into a parser.

use std::ops::Range;

use recordings::variations::Dice;

/// Numbers at the edges of each type, and what JSON allows in place of a number.
const ODD_NUMBERS: &str = "0 -1 1e308 -1e308 1e-320 NaN inf 0.0000000001 255 256 65535 65536 \
    2147483648 4294967295 4294967296 4611686018427387 4611686018427387904 9223372036854775807 \
    -9223372036854775808 18446744073709551615 99999999999999999999999999999999999999999 \
    null true [] {} \"\"";

/// Pieces of text that mean something to a terminal or a parser.
const ODD_TEXTS: [&str; 14] = [
    "\x1b[2J",
    "\\u001b[2J",
    "\0",
    "\n",
    " ",
    "\u{202e}",
    "漢",
    "\\ud800",
    "[",
    "\"",
    "/",
    "@",
    "%",
    ",",
];

/// The powers of two at which a type or a varint ends. Those that stand twice come twice as often.
const ODD_EXPONENTS: [u32; 14] = [7, 8, 16, 24, 31, 32, 40, 53, 61, 62, 62, 63, 64, 64];

/// A random number below `limit`.
pub fn index(dice: &mut Dice, limit: usize) -> usize {
    dice.below(limit as u64) as usize
}

pub fn pick<'a, T>(dice: &mut Dice, items: &'a [T]) -> &'a T {
    &items[index(dice, items.len())]
}

pub fn odd_number(dice: &mut Dice) -> &'static str {
    let numbers: Vec<&str> = ODD_NUMBERS.split_whitespace().collect();
    numbers[index(dice, numbers.len())]
}

/// An integer that is small, or near `usual`, the latest time or a power of two.
pub fn odd_integer(dice: &mut Dice, usual: u64) -> u64 {
    let near = match dice.below(6) {
        0 => 1,
        1 => usual,
        2 => wire::limits::TIME_NS - 2,
        _ => 1u64.checked_shl(*pick(dice, &ODD_EXPONENTS)).unwrap_or(0),
    };
    near.wrapping_add(dice.below(4)).wrapping_sub(2)
}

/// Makes one change to binary data. Mostly it replaces a varint.
pub fn binary(dice: &mut Dice, bytes: &mut Vec<u8>) {
    let position = index(dice, bytes.len() + 1);
    let start = bytes[..position]
        .iter()
        .rposition(|byte| *byte < 128)
        .map_or(0, |last| last + 1);
    let (usual, rest) = postcard::take_from_bytes::<u64>(&bytes[start..]).unwrap_or((0, &[]));
    let end = bytes.len() - rest.len();
    let replacement = match dice.below(12) {
        0 => return bytes.truncate(position),
        1 => vec![*pick(dice, b"\x1b\x00\x7f\n\xff")],
        _ => postcard::to_stdvec(&odd_integer(dice, usual)).unwrap(),
    };
    bytes.splice(start..end, replacement);
}

/// Makes one change to text. Mostly it replaces a number.
pub fn text(dice: &mut Dice, bytes: &mut Vec<u8>) {
    let start = index(dice, bytes.len() + 1);
    let end = bytes.len().min(start + index(dice, 200));
    match dice.below(12) {
        0 => {
            bytes.drain(start..end);
        }
        1 => {
            let copies = bytes[start..end].repeat(1 + index(dice, 3));
            bytes.splice(start..start, copies);
        }
        2 => {
            bytes.splice(start..start, pick(dice, &ODD_TEXTS).bytes());
        }
        _ => {
            let number = next_number(bytes, start);
            bytes.splice(number, odd_number(dice).bytes());
        }
    }
}

/// Where the first number at or after `position` lies. The range may be empty if there is none.
fn next_number(text: &[u8], position: usize) -> Range<usize> {
    let digit = text[position..]
        .iter()
        .position(u8::is_ascii_digit)
        .map_or(position, |ahead| position + ahead);
    let start = text[..digit]
        .iter()
        .rposition(|&byte| !is_numeric(byte))
        .map_or(0, |last| last + 1);
    let length = text[start..]
        .iter()
        .take_while(|&&byte| is_numeric(byte))
        .count();
    start..start + length
}

fn is_numeric(byte: u8) -> bool {
    byte.is_ascii_digit() || byte == b'.'
}

/// A copy of `good` with from 1 to `max_changes` changes, each made by `change`.
pub fn several(
    dice: &mut Dice,
    good: &[u8],
    max_changes: u64,
    change: fn(&mut Dice, &mut Vec<u8>),
) -> Vec<u8> {
    let mut bytes = good.to_vec();
    for _ in 0..=dice.below(max_changes) {
        change(dice, &mut bytes);
    }
    bytes
}
