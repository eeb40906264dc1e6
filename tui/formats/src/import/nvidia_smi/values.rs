//! The units of nvidia-smi's readings, and their numbers as it prints them or a spreadsheet has
//! saved them again.

use crate::import::decimal;

/// nvidia-smi prints a mask with this many digits, and any fraction with this many.
const MASK_DIGITS: usize = 16;
const FRACTION_DIGITS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Unit {
    /// What nvidia-smi prints after a value.
    pub printed: &'static str,
    /// The unit of the metric.
    pub symbol: &'static str,
    pub decimals: u8,
    /// How many of the metric's unit make the printed one.
    factor: i64,
}

pub const PERCENT: Unit = Unit::new("%", "%", 0);
pub const WATTS: Unit = Unit::new("W", "W", 3);
pub const MEGAHERTZ: Unit = Unit::new("MHz", "MHz", 0);
pub const DEGREES: Unit = Unit::new("", "C", 0);
pub const MASK: Unit = Unit::new("", "", 0);
pub const NUMBER: Unit = Unit::new("", "", 2);
pub const MEBIBYTES: Unit = Unit {
    factor: 1 << 20,
    ..Unit::new("MiB", "B", 0)
};
pub const PRINTED_UNITS: [Unit; 4] = [PERCENT, WATTS, MEGAHERTZ, MEBIBYTES];

/// What a cell of a reading holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// A sample's value.
    Value(i64),
    /// `[N/A]` or the like, by which nvidia-smi says that there is no reading.
    Missing,
    /// Something that nvidia-smi would not print.
    Unreadable,
    /// A number that can mean two things, with the question that it leaves open.
    Ambiguous(&'static str),
}

impl Unit {
    const fn new(printed: &'static str, symbol: &'static str, decimals: u8) -> Self {
        Unit {
            printed,
            symbol,
            decimals,
            factor: 1,
        }
    }

    /// Reads a cell, with or without its unit. `separator` is that of the log's cells.
    pub fn read(self, cell: &str, separator: u8) -> Cell {
        if cell.is_empty() || cell.starts_with('[') || cell.eq_ignore_ascii_case("N/A") {
            return Cell::Missing;
        }
        if let Some(digits) = cell.strip_prefix("0x") {
            let mask = u32::from_str_radix(digits, 16);
            return mask.map_or(Cell::Unreadable, |mask| Cell::Value(mask.into()));
        }

        let number = cell.strip_suffix(self.printed).unwrap_or(cell).trim_end();
        let is_bare = number.len() == cell.len();
        let Some(number) = with_plain_point(number, separator) else {
            return Cell::Ambiguous("whether its mark sets off thousands or a fraction");
        };
        // nvidia-smi prints whole percents.
        let thousandths = decimal::scaled(number.as_bytes(), 3);
        if self == PERCENT && is_bare && matches!(thousandths, Some(1..1000)) {
            return Cell::Ambiguous("whether it is a percentage or a share of 1");
        }
        let value = decimal::scaled(number.as_bytes(), self.decimals);
        let value = value.and_then(|value| value.checked_mul(self.factor));
        value.map_or(Cell::Unreadable, Cell::Value)
    }
}

/// Writes a number without groups of digits, and with a point before its fraction. Returns `None` if
/// its only mark could be either.
fn with_plain_point(number: &str, separator: u8) -> Option<String> {
    let Some(position) = number.rfind([',', '.']) else {
        return Some(number.to_owned());
    };
    let (whole, rest) = number.split_at(position);
    let (mark, last_digits) = rest.split_at(1);
    let plain_whole = whole.replace([',', '.'], "");
    let is_group = last_digits.len() == 3 && last_digits.bytes().all(|byte| byte.is_ascii_digit());
    if whole.contains(mark) {
        // What is no number stays as it is, and so is not read as one.
        let digits = plain_whole + last_digits;
        return Some(if is_group { digits } else { number.to_owned() });
    }

    // Where commas divide the cells, a point begins a fraction.
    let may_set_off_thousands = is_group
        && whole == plain_whole
        && (1..=3).contains(&whole.len())
        && !whole.starts_with('0')
        && !(mark == "." && separator == b',');
    (!may_set_off_thousands).then(|| format!("{plain_whole}.{last_digits}"))
}

/// Whether more of a cell could have followed, so that the end of the log may have cut it.
pub fn may_be_cut(cell: &str) -> bool {
    if let Some(digits) = cell.strip_prefix("0x") {
        return digits.len() < MASK_DIGITS;
    }
    let fraction = cell.rsplit_once([',', '.']).map(|(_, digits)| digits.len());
    cell.ends_with(|last: char| last.is_ascii_digit()) && fraction < Some(FRACTION_DIGITS)
}
