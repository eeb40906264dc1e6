//! Finds the times in the text before a line's fields: tegrastats' own, and that of a wrapper such
//! as `ts` or journalctl.
//!
//! Each `parse_*` function reads what its text starts with. As in any parser of this style, it
//! returns that together with the rest of the text.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

pub const SECOND: u64 = 1_000_000_000;

/// Only this much of the text before the fields is searched.
const MAX_PREFIX_BYTES: usize = 256;

/// A smaller number is not a year. A board without a battery starts in 1970, or in 1969 west of
/// Greenwich.
const MIN_YEAR: i16 = 1969;

/// The forms of a date that can be read in only one way.
const DATES: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y_%m_%d",
    "%Y%m%d",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d %Y",
    "%b %d, %Y",
];

const DATES_WITHOUT_YEAR: [&str; 2] = ["%b %d", "%d %b"];

/// The two ways to read a date that has two numbers and then its year.
struct NumericDateForm {
    separator: char,
    month_first: &'static str,
    day_first: &'static str,
}

const NUMERIC_DATES: [NumericDateForm; 3] = [
    NumericDateForm {
        separator: '-',
        month_first: "%m-%d-%Y",
        day_first: "%d-%m-%Y",
    },
    NumericDateForm {
        separator: '/',
        month_first: "%m/%d/%Y",
        day_first: "%d/%m/%Y",
    },
    NumericDateForm {
        separator: '.',
        month_first: "%m.%d.%Y",
        day_first: "%d.%m.%Y",
    },
];

const HALF_DAY: u64 = 12 * 3600 * SECOND;

const TIME: &str = "%H:%M:%S";

/// The forms of a time that are taken only after a date.
const TIMES_AFTER_DATE: [&str; 5] = [TIME, "%H-%M-%S", "%H.%M.%S", "%H_%M_%S", "%H%M%S"];

/// A time as a log gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub day: Day,
    /// The time since the day began.
    pub ns: u64,
    /// The zone, if the log names it by its offset or as UTC.
    pub offset: Option<Offset>,
    /// What the last digit is worth.
    pub resolution_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Day {
    Known(Date),
    /// A date such as 04/03/2026, with what it means in each order. At least one of the two is a
    /// real date.
    Numeric {
        month_first: Option<Date>,
        day_first: Option<Date>,
        separator: char,
    },
    WithoutYear {
        month: i8,
        day: i8,
    },
    /// There is only a time of day.
    Unknown,
    /// The time counts from some start, such as the boot, and can be longer than a day.
    Elapsed,
}

/// The first and the last time of one line. They are the same if it has only one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamps {
    pub first: Stamp,
    pub last: Stamp,
}

/// The times in the text before a line's fields.
pub fn find(prefix: &str) -> Option<Stamps> {
    let earliest = prefix.len().saturating_sub(MAX_PREFIX_BYTES);
    let start = (earliest..).find(|&position| prefix.is_char_boundary(position))?;
    let mut rest = prefix[start..].trim_start_matches(is_punctuation);
    let mut stamps: Option<Stamps> = None;
    let mut found = parse_stamp(rest).or_else(|| parse_elapsed(rest));
    while !rest.is_empty() {
        match found {
            Some((stamp, after)) => {
                let first = stamps.map_or(stamp, |stamps| stamps.first);
                stamps = Some(Stamps { first, last: stamp });
                rest = after;
            }
            None => rest = rest.trim_start_matches(char::is_alphanumeric),
        }
        rest = rest.trim_start_matches(is_punctuation);
        // A long number after a time is more likely the serial number in a host's name than another
        // time.
        found = if stamps.is_some() {
            parse_clock_time(rest)
        } else {
            parse_stamp(rest)
        };
    }
    stamps
}

/// The time of a line that holds nothing else, as `date` and journalctl's long formats print before
/// a reading.
pub fn alone(line: &str) -> Option<Stamps> {
    let line = line
        .strip_prefix("__REALTIME_TIMESTAMP=")
        .unwrap_or(line)
        .trim_start_matches(is_punctuation);
    let after_weekday =
        parse_format("%a", line).map_or(line, |(_, rest)| rest.trim_start_matches(is_punctuation));
    let (stamp, rest) = parse_stamp(after_weekday)?;
    let is_journal_cursor = rest.trim_start().starts_with("[s=");
    if is_journal_cursor || rest.chars().all(is_punctuation) {
        Some(Stamps {
            first: stamp,
            last: stamp,
        })
    } else {
        None
    }
}

fn is_punctuation(character: char) -> bool {
    !character.is_alphanumeric()
}

/// Reads a time in any form but that of elapsed seconds.
fn parse_stamp(text: &str) -> Option<(Stamp, &str)> {
    parse_clock_time(text).or_else(|| parse_epoch(text))
}

/// Reads a time of day, with the date that may stand before it.
fn parse_clock_time(text: &str) -> Option<(Stamp, &str)> {
    if let Some((day, rest)) = parse_date(text) {
        let rest = rest.trim_start_matches([' ', 'T', '_', '-', ',', ':', ';', '|', '[', ']']);
        if let Some(found) = TIMES_AFTER_DATE
            .iter()
            .find_map(|format| parse_time(day, format, rest))
        {
            return Some(found);
        }
    }
    parse_time(Day::Unknown, TIME, text)
}

fn parse_format<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parts, text.get(length..)?))
}

fn parse_date(text: &str) -> Option<(Day, &str)> {
    for NumericDateForm {
        separator,
        month_first,
        day_first,
    } in NUMERIC_DATES
    {
        let month_first = parse_numeric_date(month_first, separator, text);
        let day_first = parse_numeric_date(day_first, separator, text);
        if let Some((_, rest)) = month_first.or(day_first) {
            let month_first = month_first.map(|(date, _)| date);
            let day_first = day_first.map(|(date, _)| date);
            return Some((
                Day::Numeric {
                    month_first,
                    day_first,
                    separator,
                },
                rest,
            ));
        }
    }
    for (parts, rest) in DATES.iter().filter_map(|format| parse_format(format, text)) {
        if let Some(date) = parts.to_date().ok().filter(|date| date.year() >= MIN_YEAR) {
            return Some((Day::Known(date), rest));
        }
    }
    let (parts, rest) = DATES_WITHOUT_YEAR
        .iter()
        .find_map(|format| parse_format(format, text))?;
    Some((
        Day::WithoutYear {
            month: parts.month()?,
            day: parts.day()?,
        },
        rest,
    ))
}

fn parse_numeric_date<'a>(format: &str, separator: char, text: &'a str) -> Option<(Date, &'a str)> {
    let (parts, rest) = parse_format(format, text)?;
    let year = match parts.year()? {
        // With dashes, the short year could just as well come first.
        year @ 0..100 if separator != '-' => 2000 + year,
        year @ MIN_YEAR.. => year,
        _ => return None,
    };
    Some((Date::new(year, parts.month()?, parts.day()?).ok()?, rest))
}

/// Reads a time of day, with what may follow it: a fraction, AM or PM, a zone, and the year that
/// `date` prints last.
fn parse_time<'a>(day: Day, format: &str, text: &'a str) -> Option<(Stamp, &'a str)> {
    let (parts, rest) = parse_format(format, text)?;
    // Otherwise it is part of something longer, such as a line's number and its time.
    if starts_with_digit(rest.strip_prefix(':').unwrap_or(rest)) {
        return None;
    }
    let seconds = parts
        .to_time()
        .ok()?
        .duration_since(Time::midnight())
        .as_secs();
    let (stamp, rest) = parse_fraction(day, seconds.try_into().ok()?, rest)?;
    let (ns, rest) = parse_am_or_pm(stamp.ns, rest);
    let (offset, rest) = parse_zone(rest);
    let (day, rest) = parse_late_year(day, rest);
    Some((
        Stamp {
            day,
            ns,
            offset,
            ..stamp
        },
        rest,
    ))
}

/// Reads AM or PM if it is there, and gives the time of day `ns` on a clock of 24 hours.
fn parse_am_or_pm(ns: u64, text: &str) -> (u64, &str) {
    let (word, rest) = next_word(text);
    if word.eq_ignore_ascii_case("am") {
        (ns % HALF_DAY, rest)
    } else if word.eq_ignore_ascii_case("pm") {
        (ns % HALF_DAY + HALF_DAY, rest)
    } else {
        (ns, text)
    }
}

/// Completes a day that lacks its year, if the year follows the time.
fn parse_late_year(day: Day, text: &str) -> (Day, &str) {
    let (word, rest) = next_word(text);
    if let Day::WithoutYear { month, day } = day
        && let Ok(year @ MIN_YEAR..) = word.parse()
        && let Ok(date) = Date::new(year, month, day)
    {
        return (Day::Known(date), rest);
    }
    (day, text)
}

/// Reads a zone if one is there. A name such as CST gives no offset, since several zones share it.
fn parse_zone(text: &str) -> (Option<Offset>, &str) {
    let trimmed = text.trim_start();
    let length = trimmed
        .bytes()
        .take_while(|byte| matches!(byte, b'+' | b'-' | b':' | b'0'..=b'9'))
        .count();
    let (offset, rest) = trimmed.split_at(length);
    for format in ["%z", "%:::z"] {
        if let Ok(parts) = BrokenDownTime::parse(format, offset.trim_end_matches(':')) {
            return (parts.offset(), rest);
        }
    }
    match next_word(text) {
        ("Z" | "UTC", rest) => (Some(Offset::UTC), rest),
        (name, rest)
            if (3..=5).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_uppercase()) =>
        {
            (None, rest)
        }
        _ => (None, text),
    }
}

/// Reads seconds since 1970, or as many ms, µs or ns, between the years 2001 and 2128.
fn parse_epoch(text: &str) -> Option<(Stamp, &str)> {
    let (digits, rest) = split_digits(text);
    if ![10, 13, 16, 19].contains(&digits.len()) || !digits.starts_with(['1', '2', '3', '4']) {
        return None;
    }
    let (seconds, more_digits) = digits.split_at(10);
    let (fraction, rest) = if more_digits.is_empty() {
        split_fraction(rest)
    } else {
        (more_digits, rest)
    };
    if rest.starts_with(char::is_alphanumeric) {
        return None;
    }
    let time = Offset::UTC.to_datetime(Timestamp::from_second(seconds.parse().ok()?).ok()?);
    let seconds = time
        .time()
        .duration_since(Time::midnight())
        .as_secs()
        .try_into()
        .ok()?;
    let stamp = Stamp::new(Day::Known(time.date()), seconds, fraction)?;
    Some((
        Stamp {
            offset: Some(Offset::UTC),
            ..stamp
        },
        rest,
    ))
}

/// Reads seconds with a fraction. Without one, the number could be the line's.
fn parse_elapsed(text: &str) -> Option<(Stamp, &str)> {
    let (seconds, rest) = split_digits(text);
    if !rest.starts_with('.') {
        return None;
    }
    let (stamp, rest) = parse_fraction(Day::Elapsed, seconds.parse().ok()?, rest)?;
    let is_whole_word = rest.starts_with([' ', ']', ':', ',', ';', '|']);
    if is_whole_word && stamp.resolution_ns < SECOND {
        Some((stamp, rest))
    } else {
        None
    }
}

/// Makes a stamp of `seconds` and the fraction that `text` may start with.
fn parse_fraction(day: Day, seconds: u64, text: &str) -> Option<(Stamp, &str)> {
    let (fraction, rest) = split_fraction(text);
    Some((Stamp::new(day, seconds, fraction)?, rest))
}

impl Stamp {
    /// Makes a stamp without a zone. `fraction` is the digits after the decimal point.
    fn new(day: Day, seconds: u64, fraction: &str) -> Option<Self> {
        let fraction = &fraction[..fraction.len().min(9)];
        let resolution_ns = SECOND / 10_u64.pow(fraction.len() as u32);
        let ns = seconds
            .checked_mul(SECOND)?
            .checked_add(fraction.parse().unwrap_or(0) * resolution_ns)?;
        Some(Stamp {
            day,
            ns,
            offset: None,
            resolution_ns,
        })
    }
}

/// The digits after the decimal point or comma that `text` may start with.
fn split_fraction(text: &str) -> (&str, &str) {
    let Some(after_mark) = text.strip_prefix(['.', ',']) else {
        return ("", text);
    };
    // A comma also separates columns, and tegrastats' date may be the next one.
    let is_date_next =
        text.starts_with(',') && matches!(parse_date(after_mark), Some((Day::Numeric { .. }, _)));
    if !starts_with_digit(after_mark) || is_date_next {
        return ("", text);
    }
    split_digits(after_mark)
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|character: char| character.is_ascii_digit())
}

fn next_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(is_punctuation).unwrap_or(text.len()))
}
