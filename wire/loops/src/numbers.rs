//! Finds the part of a range's text that stays the same from step to step.

/// Texts that differ only in their numbers are one name once there are this many of them.
pub const MAX_VARIANTS: usize = 128;

/// Replaces each number, and each hexadecimal id, with `#`.
pub fn without_numbers(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for piece in text.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|letter: char| !letter.is_ascii_alphanumeric());
        let digits = word.strip_prefix("0x").unwrap_or(word);
        let is_id = digits.len() >= 4 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let rest = if is_id && word.bytes().any(|byte| byte.is_ascii_digit()) {
            pattern.push('#');
            &piece[word.len()..]
        } else {
            piece
        };
        let mut in_number = false;
        for letter in rest.chars() {
            match (letter.is_ascii_digit(), in_number) {
                (true, true) => {}
                (true, false) => pattern.push('#'),
                (false, _) => pattern.push(letter),
            }
            in_number = letter.is_ascii_digit();
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use crate::without_numbers;

    #[test]
    fn numbers_and_ids_are_left_out() {
        assert_eq!(without_numbers("Frame=17"), "Frame=#");
        assert_eq!(without_numbers("frame1234 of cam2"), "frame# of cam#");
        assert_eq!(
            without_numbers("request 9f3ab2c1-0x7ffe12 é"),
            "request #-# é"
        );
        assert_eq!(without_numbers("decade"), "decade");
    }
}
