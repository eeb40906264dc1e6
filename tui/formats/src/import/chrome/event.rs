//! One event of a JSON trace, as it stands in the file.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use wire::ThreadId;

use super::json::{ScanError, Scanner, Value};

/// The members of one trace event that the importer uses. Any may be absent.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TraceEvent<'a> {
    pub phase: Value<'a>,
    pub category: Value<'a>,
    pub name: Value<'a>,
    pub pid: Value<'a>,
    pub tid: Value<'a>,
    pub id: Value<'a>,
    pub args: Value<'a>,
    time: Value<'a>,
    duration: Value<'a>,
}

impl<'a> TraceEvent<'a> {
    pub fn scan(scanner: &mut Scanner<'a>) -> Result<Self, ScanError> {
        if !scanner.take(b'{')? {
            // The value is scanned all the same, in case it is truncated or past a limit.
            scanner.value()?;
            return Err(ScanError::Damaged);
        }
        let mut event = Self::default();
        while let Some(key) = scanner.key()? {
            let value = scanner.value()?;
            match key {
                b"ph" => event.phase = value,
                b"cat" => event.category = value,
                b"name" => event.name = value,
                b"pid" => event.pid = value,
                b"tid" => event.tid = value,
                b"id" | b"id2" => event.id = value,
                b"args" => event.args = value,
                b"ts" => event.time = value,
                b"dur" => event.duration = value,
                _ => {}
            }
        }
        Ok(event)
    }

    /// The start and the end in ns, if the event has both. The file has microseconds, whatever its
    /// `displayTimeUnit`.
    pub fn times(&self) -> Option<(i64, i64)> {
        let start = self.time.scaled(3)?;
        let duration = if self.duration.is_absent() {
            0
        } else {
            self.duration.scaled(3)?
        };
        Some((start, start.checked_add(duration)?))
    }
}

/// A `pid` to which a tool that merges ranks may have added a label, as in `[TP01] 4100`.
pub struct RankPid<'a> {
    pub label: &'a str,
    pub number: Option<u32>,
}

pub fn split_rank(pid: &str) -> RankPid<'_> {
    let before_digits = pid.trim_end_matches(|character: char| character.is_ascii_digit());
    RankPid {
        label: before_digits.trim_end_matches([' ', '-', '_', ':']),
        number: pid[before_digits.len()..].parse().ok(),
    }
}

/// A `pid` or `tid`, which may be a number, a number in quotes, `"stream 7"`, or any other text.
#[derive(Clone, Copy)]
pub struct RowId {
    /// The number, or a hash of the text.
    pub key: i64,
    pub is_text: bool,
}

impl RowId {
    pub fn of(value: Value) -> Self {
        let digits = value
            .unquoted()
            .strip_prefix(b"stream ")
            .unwrap_or(value.raw)
            .trim_ascii();
        match (Value { raw: digits }).integer() {
            Some(key) => RowId {
                key,
                is_text: false,
            },
            None if value.is_absent() || value.unquoted().is_empty() => RowId {
                key: 0,
                is_text: false,
            },
            None => RowId {
                key: FxBuildHasher.hash_one(value) as i64,
                is_text: true,
            },
        }
    }

    pub fn thread(self) -> ThreadId {
        ThreadId(self.key as u32)
    }
}
