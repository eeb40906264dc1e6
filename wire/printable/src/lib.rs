//! Makes other people's text safe to print, and writes counts as both programs do.

use std::borrow::Cow;

/// Whether a terminal or an editor would act on the character: controls, line separators, and
/// changes of direction.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with each character that [`is_active`] spelled out, as in `\u{1b}` or `\n`.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut spelled = String::new();
    for character in text.chars() {
        if is_active(character) {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    spelled.into()
}

/// The number with its digits in groups of three, such as `45,725`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// The number with a noun in the right form, such as `1 gap`, `2,000 gaps` or `3 copies`.
pub fn counted(number: u64, noun: &str) -> String {
    if number == 1 {
        return format!("1 {noun}");
    }
    let number = count(number);
    if let Some(stem) = noun.strip_suffix('y') {
        format!("{number} {stem}ies")
    } else if noun.ends_with('s') {
        format!("{number} {noun}es")
    } else {
        format!("{number} {noun}s")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_changes_of_direction_are_spelled_out() {
        assert_eq!(
            inert("a\x1b[2J\n\u{202e}обучение"),
            r"a\u{1b}[2J\n\u{202e}обучение"
        );
    }

    #[test]
    fn counts_have_groups_of_digits_and_the_right_plural() {
        assert_eq!(counted(1, "copy"), "1 copy");
        assert_eq!(counted(45_725, "copy"), "45,725 copies");
        assert_eq!(counted(2, "process"), "2 processes");
        assert_eq!(counted(0, "gap"), "0 gaps");
    }
}
