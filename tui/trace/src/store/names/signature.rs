//! Makes the names of one function comparable, whichever demangler spelled them.
//!
//! `f<(int)8, (bool)1>(T1)` in Nsight is `f<8, true>(int)` elsewhere.

/// The words of `name` outside any parentheses, which hold only casts and parameters.
pub(super) fn of(name: &str) -> String {
    let name = name
        .replace("(bool)0", "false")
        .replace("(bool)1", "true")
        .replace("<unnamed>", "");
    let outside = blank_all_but_outer_words(&unwrap_lambda_numbers(&name));
    let mut words = Vec::new();
    for word in outside.split_whitespace() {
        if !["void", "const"].contains(&word) {
            words.push(without_integer_suffix(word));
        }
    }
    words.join(" ")
}

/// Turns Nsight's `(instance 2)` into `2`. It is the number of a lambda, which is `#2` elsewhere.
fn unwrap_lambda_numbers(name: &str) -> String {
    let mut pieces = name.split("(instance ");
    let mut unwrapped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        unwrapped.push_str(&piece.replacen(')', "", 1));
    }
    unwrapped
}

/// Replaces punctuation, and all that stands in parentheses, with spaces.
fn blank_all_but_outer_words(name: &str) -> String {
    let mut blanked = String::with_capacity(name.len());
    let mut depth = 0_usize;
    for letter in name.chars() {
        match letter {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let is_kept = depth == 0 && (letter.is_alphanumeric() || "_-".contains(letter));
        blanked.push(if is_kept { letter } else { ' ' });
    }
    blanked
}

/// Turns `8ul` into `8`. A word that is no number stays as it is.
fn without_integer_suffix(word: &str) -> &str {
    let is_number = word.starts_with(|letter: char| letter.is_ascii_digit() || letter == '-');
    if is_number {
        word.trim_end_matches(['u', 'l'])
    } else {
        word
    }
}
