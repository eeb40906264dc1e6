//! Text from a trace is anyone's, so it is made inert before it reaches a terminal, and fitted by
//! its width there.

pub use printable::inert;
use textwrap::core::Word;
use textwrap::wrap_algorithms::wrap_first_fit;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Counts the columns that a text takes in a terminal.
pub fn width(text: &str) -> usize {
    text.width()
}

fn letter_width(letter: char) -> usize {
    // This selector makes the letter before it an emoji, which is two columns wide.
    if letter == '\u{fe0f}' {
        1
    } else {
        letter.width().unwrap_or(0)
    }
}

/// Counts the bytes of the first `letters` that fit in `columns`.
fn fitting_bytes(letters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used_columns = 0;
    let mut bytes = 0;
    // Marks without width can be piled up without end.
    for letter in letters.take(columns * 4) {
        used_columns += letter_width(letter);
        if used_columns > columns {
            break;
        }
        bytes += letter.len_utf8();
    }
    bytes
}

/// Makes a text inert and at most `columns` wide, by cutting off its end.
pub fn cut(text: &str, columns: usize) -> String {
    shorten(text, columns, 0)
}

/// Makes a text inert and at most `columns` wide, by cutting out its middle: names often differ
/// only at the end.
pub fn squeeze(text: &str, columns: usize) -> String {
    if columns < 16 {
        return cut(text, columns);
    }
    if let Some(bracket @ 1..) = text.find('<')
        && text.ends_with('>')
    {
        // A template's arguments say more than its name.
        let (name, arguments) = text.split_at(bracket);
        let name = cut(
            name,
            columns.saturating_sub(width(arguments)).max(columns / 4),
        );
        let columns_left = columns.saturating_sub(width(&name));
        return name + &shorten(arguments, columns_left, columns_left / 3);
    }
    shorten(text, columns, columns / 2)
}

/// Makes a text inert and, if it is too wide, puts `…` between its start and its last
/// `tail_columns`.
fn shorten(text: &str, columns: usize, tail_columns: usize) -> String {
    let text = inert(text);
    if fitting_bytes(text.chars(), columns) == text.len() {
        return text.into_owned();
    }
    let Some(head_columns) = columns.checked_sub(tail_columns + 1) else {
        return String::new();
    };
    let head_bytes = fitting_bytes(text.chars(), head_columns);
    let tail_bytes = fitting_bytes(text.chars().rev(), tail_columns);
    format!(
        "{}…{}",
        &text[..head_bytes],
        &text[text.len() - tail_bytes..]
    )
}

/// Breaks a text into inert lines of at most `columns`, at spaces where there are any.
pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let text = inert(text);
    let words = words(&text, columns);
    let mut lines = Vec::new();
    for line in wrap_first_fit(&words, &[columns as f64]) {
        if let Some((last, others)) = line.split_last() {
            let start: String = others
                .iter()
                .flat_map(|word| [word.word, word.whitespace])
                .collect();
            lines.push(start + last.word);
        }
    }
    lines
}

/// Splits a text into the pieces that [`wrap`] keeps whole. A word that is wider than `columns` is
/// cut.
fn words(mut text: &str, columns: usize) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let max_bytes = fitting_bytes(text.chars(), columns).max(first.len_utf8());
        let mut spaces = text[..max_bytes].match_indices(' ').map(|(at, _)| at);
        let space = spaces.find(|&at| at > 0 && may_break(&text[..at], &text[at + 1..]));
        let (word, rest) = text.split_at(space.unwrap_or(max_bytes));
        text = rest.trim_start_matches(' ');
        let whitespace = &rest[..rest.len() - text.len()];
        words.push(Word {
            word,
            whitespace,
            penalty: "",
            width: word.chars().map(letter_width).sum(),
        });
    }
    words
}

/// Whether a line may end between two words. A number stays with its unit, and with the GPU or the
/// rank that it names.
fn may_break(before: &str, after: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let is_numbered = matches!(before, "GPU" | "rank") && after.starts_with(is_digit);
    !before.ends_with(is_digit) && !is_numbered
}

/// Wraps `text`, with `lead` before its first line and as many spaces before the others.
pub fn hang(lead: &str, text: &str, columns: usize) -> Vec<String> {
    let indent = " ".repeat(width(lead));
    let mut lines = wrap(text, columns.saturating_sub(indent.len()));
    for (index, line) in lines.iter_mut().enumerate() {
        line.insert_str(0, if index == 0 { lead } else { &indent });
    }
    lines
}

/// Fills `text` with spaces up to `columns`.
pub fn pad(text: &str, columns: usize, align_right: bool) -> String {
    let spaces = " ".repeat(columns.saturating_sub(width(text)));
    if align_right {
        spaces + text
    } else {
        text.to_owned() + &spaces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelt_out() {
        assert_eq!(
            cut("a\x1b[2J\n\u{9b}\u{202e}é", 80),
            r"a\u{1b}[2J\n\u{9b}\u{202e}é"
        );
    }

    #[test]
    fn letters_that_a_selector_widens_still_fit() {
        let text = "\u{2764}\u{fe0f}".repeat(40) + "<x>";
        assert!((0..100).all(|columns| width(&squeeze(&text, columns)) <= columns));
    }

    #[test]
    fn text_is_fitted_by_its_width() {
        assert_eq!(
            [cut("漢字漢字", 8), cut("漢字漢字", 6), cut("abc", 0)],
            ["漢字漢字", "漢字…", ""]
        );
        assert_eq!(
            squeeze("elementwise_kernel<add, float>", 18),
            "eleme…<add, float>"
        );
        assert_eq!(squeeze("gemm_f16_tile128x64_nn", 18), "gemm_f16…128x64_nn");
        assert_eq!(wrap("it takes 15 ms here", 12), ["it takes", "15 ms here"]);
        assert_eq!(wrap("late, and rank 0", 14), ["late, and", "rank 0"]);
        assert_eq!(wrap("漢字漢", 1), ["漢", "字", "漢"]);
    }
}
