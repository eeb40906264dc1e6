//! A scanner for JSON as profilers really write it.
//!
//! Kineto builds its files with format strings, so they hold bare words (`inf`, `nan`, `N/A`),
//! stray commas, bytes that are not UTF-8, and unescaped quotes and backslashes, all of which a
//! strict parser refuses. Its times also have more digits than a float. So values are only
//! delimited here, and are read from their text when they are needed.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use crate::import::decimal;
use crate::limits;

/// Why a value could not be delimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanError {
    /// The bytes end inside the value.
    Truncated,
    Damaged,
    TooDeep,
}

/// The text of one value, quotes and brackets included. It is empty for a member that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Value<'a> {
    pub raw: &'a [u8],
}

/// Moves through JSON text, a value or a member's name at a time.
pub struct Scanner<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Scanner { bytes, position: 0 }
    }

    /// The next byte that is neither white space nor a comma. It is not consumed.
    #[inline]
    pub fn peek(&mut self) -> Result<u8, ScanError> {
        while let Some(&byte) = self.bytes.get(self.position) {
            if BYTE_CLASSES[usize::from(byte)] != ByteClass::Blank {
                return Ok(byte);
            }
            self.position += 1;
        }
        Err(ScanError::Truncated)
    }

    /// Consumes `punctuation` if it is next.
    #[inline]
    pub fn take(&mut self, punctuation: u8) -> Result<bool, ScanError> {
        let found = self.peek()? == punctuation;
        self.position += usize::from(found);
        Ok(found)
    }

    /// The name of the next member of the object that the scanner is in, or `None` after its
    /// closing brace.
    #[inline]
    pub fn key(&mut self) -> Result<Option<&'a [u8]>, ScanError> {
        if self.take(b'}')? {
            return Ok(None);
        }
        if !self.take(b'"')? {
            return Err(ScanError::Damaged);
        }
        let first = self.position;
        self.skip_string()?;
        let key = &self.bytes[first..self.position - 1];
        if self.take(b':')? {
            Ok(Some(key))
        } else {
            Err(ScanError::Damaged)
        }
    }

    /// Consumes the next value, however deeply it is nested.
    #[inline]
    pub fn value(&mut self) -> Result<Value<'a>, ScanError> {
        self.peek()?;
        let first = self.position;
        self.skip_value(0)?;
        Ok(Value {
            raw: &self.bytes[first..self.position],
        })
    }

    fn skip_value(&mut self, depth: usize) -> Result<(), ScanError> {
        let first = self.peek()?;
        self.position += 1;
        match first {
            b'"' => self.skip_string()?,
            b'{' | b'[' if depth == limits::JSON_NESTING => return Err(ScanError::TooDeep),
            b'{' => {
                while self.key()?.is_some() {
                    self.skip_value(depth + 1)?;
                }
            }
            b'[' => {
                while !self.take(b']')? {
                    self.skip_value(depth + 1)?;
                }
            }
            _ if is_in_word(first) => {
                let rest = &self.bytes[self.position..];
                self.position += rest
                    .iter()
                    .position(|&byte| !is_in_word(byte))
                    .ok_or(ScanError::Truncated)?;
            }
            _ => return Err(ScanError::Damaged),
        }
        Ok(())
    }

    /// Consumes the rest of a string. A quote ends it only if it is not escaped, and what follows
    /// could follow a string.
    ///
    /// No profiler writes a zero byte. Zeros stand where a disk or a copy lost a block, and would
    /// otherwise join two strings into one and hide the events between them.
    #[inline]
    fn skip_string(&mut self) -> Result<(), ScanError> {
        loop {
            let distance =
                find_quote_or_zero(&self.bytes[self.position..]).ok_or(ScanError::Truncated)?;
            let quote = self.position + distance;
            self.position = quote + 1;
            if self.bytes[quote] == 0 {
                return Err(ScanError::Damaged);
            }
            // Nearly every string ends this way.
            if self.bytes[quote - 1] != b'\\'
                && matches!(self.bytes.get(self.position), Some(b',' | b':'))
            {
                return Ok(());
            }
            let backslashes = self.bytes[..quote]
                .iter()
                .rev()
                .take_while(|&&byte| byte == b'\\')
                .count();
            let next = self.bytes[self.position..]
                .trim_ascii_start()
                .first()
                .ok_or(ScanError::Truncated)?;
            if backslashes % 2 == 0 && matches!(next, b',' | b':' | b'}' | b']') {
                return Ok(());
            }
        }
    }
}

#[inline]
fn is_in_word(byte: u8) -> bool {
    BYTE_CLASSES[usize::from(byte)] == ByteClass::Word
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ByteClass {
    /// White space or a comma. Commas are not checked, since files have stray ones.
    Blank,
    /// Part of a number, or of a word without quotes.
    Word,
    Other,
}

/// The class of every byte, as a table for the inner loops.
const BYTE_CLASSES: [ByteClass; 256] = {
    let mut classes = [ByteClass::Other; 256];
    let mut byte = 0u8;
    while byte.is_ascii() {
        classes[byte as usize] = match byte {
            b' ' | b'\n' | b',' | b'\r' | b'\t' => ByteClass::Blank,
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'.' | b'-' | b'+' | b'/' | b'_' => {
                ByteClass::Word
            }
            _ => ByteClass::Other,
        };
        byte += 1;
    }
    classes
};

/// The position of the first quote or zero byte. Most strings end within a few words, sooner than
/// `memchr` has got going, so those words are searched here.
#[inline]
fn find_quote_or_zero(bytes: &[u8]) -> Option<usize> {
    const QUOTES: u64 = u64::from_ne_bytes([b'"'; 8]);
    for (index, word) in bytes.as_chunks::<8>().0.iter().take(4).enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = mark_zero_bytes(word) | mark_zero_bytes(word ^ QUOTES);
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr2(b'"', 0, bytes)
}

/// A word whose lowest set bit is the top one of the first byte of `word` that is zero, or 0.
#[inline]
fn mark_zero_bytes(word: u64) -> u64 {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    word.wrapping_sub(ONES) & !word & (ONES << 7)
}

impl<'a> Value<'a> {
    pub fn is_absent(self) -> bool {
        matches!(self.raw, b"" | b"null")
    }

    /// The value's bytes without its quotes, if it has any, and with its escapes as they stand.
    pub fn unquoted(self) -> &'a [u8] {
        match self.raw {
            [b'"', inside @ .., b'"'] => inside,
            other => other,
        }
    }

    /// The value as text. A string with an escape that JSON does not have, such as a Windows path,
    /// keeps its backslashes.
    pub fn text(self) -> Cow<'a, str> {
        if memchr::memchr(b'\\', self.raw).is_some()
            && let Ok(text) = serde_json::from_slice::<String>(self.raw)
        {
            return text.into();
        }
        UTF_8.decode_without_bom_handling(self.unquoted()).0
    }

    /// The number, quoted or not, times ten to the power of `decimals`, rounded. No digit is lost
    /// to a float.
    pub fn scaled(self, decimals: u8) -> Option<i64> {
        decimal::scaled(self.unquoted(), decimals)
    }

    pub fn integer(self) -> Option<i64> {
        self.scaled(0)
    }

    /// The value as an integer, or 0 if it is absent or does not fit.
    pub fn or_zero<T: TryFrom<i64> + Default>(self) -> T {
        self.integer()
            .and_then(|number| number.try_into().ok())
            .unwrap_or_default()
    }

    /// The names and values of an object's members. Any other value has none.
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut scanner = Scanner::new(self.raw.strip_prefix(b"{").unwrap_or_default());
        std::iter::from_fn(move || {
            let key = scanner.key().ok().flatten()?;
            let value = scanner.value().ok()?;
            Some((key, value))
        })
    }

    /// The member of an object with this name, which may be absent.
    pub fn get(self, name: &str) -> Value<'a> {
        self.members()
            .find(|(key, _)| *key == name.as_bytes())
            .map(|(_, value)| value)
            .unwrap_or_default()
    }

    /// The items of an array. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let mut scanner = Scanner::new(self.raw.strip_prefix(b"[").unwrap_or_default());
        std::iter::from_fn(move || scanner.value().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(text: &str) -> Result<Value<'_>, ScanError> {
        Scanner::new(text.as_bytes()).value()
    }

    #[test]
    fn reads_what_format_strings_leave() {
        let text = r#"{"a": inf, "b": N/A, "c": "say "hi" now", "d": "C:\Users\x",
            "e": [1, 2,], "f": "\u00e9\"\\",}"#;
        let object = whole(text).unwrap();
        assert_eq!(object.get("a").integer(), None);
        assert_eq!(object.get("c").text(), r#"say "hi" now"#);
        assert_eq!(object.get("d").text(), r"C:\Users\x");
        assert_eq!(
            object
                .get("e")
                .items()
                .filter_map(Value::integer)
                .collect::<Vec<_>>(),
            [1, 2]
        );
        assert_eq!(object.get("f").text(), "é\"\\");
    }

    #[test]
    fn every_prefix_is_truncated_and_not_damaged() {
        let text = r#"{"a": -1.5e3, "b": ["x\"", {"c": null}], "d": "", "e": true}"#;
        for length in 0..text.len() {
            assert_eq!(
                whole(&text[..length]),
                Err(ScanError::Truncated),
                "{length}"
            );
        }
        assert!(whole(text).is_ok());
    }
}
