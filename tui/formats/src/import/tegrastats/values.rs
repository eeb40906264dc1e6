//! The words of a line, and the numbers in them.

use crate::import::decimal;

/// The unit of a metric.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub symbol: &'static str,
    /// How many decimals a sample carries.
    pub decimals: u8,
}

pub const COUNT: Unit = Unit {
    symbol: "",
    decimals: 0,
};
pub const BYTES: Unit = Unit {
    symbol: "B",
    decimals: 0,
};
pub const PERCENT: Unit = Unit {
    symbol: "%",
    decimals: 1,
};
pub const MEGAHERTZ: Unit = Unit {
    symbol: "MHz",
    decimals: 0,
};
pub const WATTS: Unit = Unit {
    symbol: "W",
    decimals: 3,
};
pub const DEGREES: Unit = Unit {
    symbol: "C",
    decimals: 3,
};

/// The units of size, each 1024 times the one before.
const SIZE_UNITS: [&str; 3] = ["kB", "MB", "GB"];

/// The words of a line. It is split at spaces outside brackets, and before a parenthesis.
pub struct Words<'a> {
    rest: &'a str,
}

impl<'a> Words<'a> {
    pub fn new(line: &'a str) -> Self {
        Words { rest: line }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(first_word_length(text));
        self.rest = rest;
        if word.is_empty() { None } else { Some(word) }
    }
}

fn first_word_length(text: &str) -> usize {
    let mut is_in_brackets = false;
    for (index, character) in text.char_indices() {
        if index > 0 && !is_in_brackets && (character == '(' || character.is_whitespace()) {
            return index;
        }
        match character {
            '(' | '[' => is_in_brackets = true,
            ')' | ']' => is_in_brackets = false,
            _ => {}
        }
    }
    text.len()
}

/// Whether the word is a field's value, and not the name of the next field.
pub fn is_value(word: &str) -> bool {
    word.eq_ignore_ascii_case("off") || !word.starts_with(char::is_alphabetic)
}

/// The loads and clocks of a unit, or of each of its parts. A unit that is off has neither.
pub struct Activity {
    pub loads: Vec<i64>,
    pub clocks: Vec<i64>,
}

impl Activity {
    /// Reads `off`, `716`, `28%`, `28%@76`, `0%@[0,0]`, `@[314,314]` or `[0%,0%]@1152`.
    pub fn parse(value: &str) -> Option<Self> {
        let (loads, clocks) = match value.split_once('@') {
            Some(both) => both,
            None if value.eq_ignore_ascii_case("off") => ("", ""),
            None if value.contains('%') => (value, ""),
            None => ("", value),
        };
        Some(Activity {
            loads: list(loads, percent)?,
            clocks: list(clocks, integer)?,
        })
    }
}

/// Reads items between commas, with or without brackets around them all.
fn list(text: &str, parse_item: fn(&str) -> Option<i64>) -> Option<Vec<i64>> {
    let items = match text.strip_prefix('[') {
        Some(inside) => inside.strip_suffix(']')?,
        None => text,
    };
    items
        .split_terminator(',')
        .map(|item| parse_item(item.trim()))
        .collect()
}

pub fn integer(text: &str) -> Option<i64> {
    decimal::scaled(text.as_bytes(), 0)
}

/// Reads a number that ends in the unit's symbol, as a sample's value.
pub fn in_unit(text: &str, unit: Unit) -> Option<i64> {
    decimal::scaled(text.strip_suffix(unit.symbol)?.as_bytes(), unit.decimals)
}

pub fn percent(text: &str) -> Option<i64> {
    in_unit(text, PERCENT)
}

/// Reads a size such as `4MB` as bytes.
pub fn bytes(text: &str) -> Option<i64> {
    bytes_in_unit_of(text, text)
}

/// Reads a size that has the same unit as `other`, and may leave it out.
pub fn bytes_in_unit_of(text: &str, other: &str) -> Option<i64> {
    let index = SIZE_UNITS.iter().position(|unit| other.ends_with(unit))?;
    let number = integer(text.strip_suffix(SIZE_UNITS[index]).unwrap_or(text))?;
    number.checked_mul(1024i64.pow(index as u32 + 1))
}

/// The rounded mean, or `None` if there are no values.
pub fn mean(values: &[i64]) -> Option<i64> {
    let sum: i128 = values.iter().map(|&value| i128::from(value)).sum();
    let count = values.len() as i128;
    (sum + count / 2).checked_div(count).map(|mean| mean as i64)
}
