//! One line of a log, split into its time and its fields.

use crate::import::log::stamp::Stamps;

/// The word with which tegrastats' fields begin.
const FIRST_FIELD: &str = "RAM ";

/// A line with readings.
pub struct Line {
    /// The text before the fields.
    pub prefix: String,
    /// The line's times, from its prefix or from a line above.
    pub stamps: Option<Stamps>,
    pub fields: String,
}

/// The position at which the fields begin, with something like `RAM 1501/3956MB`. It is `None` if
/// the line holds no readings.
pub fn find_fields(line: &str) -> Option<usize> {
    let mut starts = line.match_indices(FIRST_FIELD).map(|(start, _)| start);
    starts.find(|start| begins_with_used_and_total(&line[start + FIRST_FIELD.len()..]))
}

fn begins_with_used_and_total(text: &str) -> bool {
    let word = text.split([' ', '(']).next().unwrap_or_default();
    let Some(numbers) = word.strip_suffix("MB") else {
        return false;
    };
    numbers
        .split_once('/')
        .is_some_and(|(used, total)| is_number(used) && is_number(total))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the text looks like the rest of a line that was wrapped or garbled.
pub fn has_pieces_of_fields(text: &str) -> bool {
    ["%@", "C/", "mW/", "MB ("]
        .iter()
        .any(|mark| text.contains(mark))
}

/// Drops the last word of a line that was cut short, if it ends in a digit. The number may be
/// incomplete, and would then read too low.
pub fn without_cut_number(line: &str) -> &str {
    match line.rsplit_once(' ') {
        Some((start, last))
            if !last.contains(['/', 'C']) && last.ends_with(|c: char| c.is_ascii_digit()) =>
        {
            start
        }
        _ => line,
    }
}
