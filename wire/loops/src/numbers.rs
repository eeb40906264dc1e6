//! Finds the part of a range's text that stays the same from step to step.

/// Texts that differ only in their numbers are one name once there are this many of them.
pub const MAX_VARIANTS: usize = 128;

/// Replaces each number, and each hexadecimal id, with `#`.
pub fn without_numbers(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    append_without_numbers(text, &mut pattern);
    pattern
}

/// Like [`without_numbers`], for a caller that has millions of texts and a buffer for them.
pub fn append_without_numbers(text: &str, pattern: &mut String) {
    let bytes = text.as_bytes();
    let mut copied = 0;
    while let Some(offset) = bytes[copied..].iter().position(u8::is_ascii_digit) {
        let digit = copied + offset;
        let letters_before =
            count_while(bytes[copied..digit].iter().rev(), u8::is_ascii_alphabetic);
        let start = digit - letters_before;
        let end = digit + count_while(bytes[digit..].iter(), u8::is_ascii_alphanumeric);
        pattern.push_str(&text[copied..start]);
        append_word(&text[start..end], pattern);
        copied = end;
    }
    pattern.push_str(&text[copied..]);
}

fn count_while<'a>(bytes: impl Iterator<Item = &'a u8>, is_wanted: impl Fn(&u8) -> bool) -> usize {
    bytes.take_while(|byte| is_wanted(byte)).count()
}

/// Appends a word of ASCII letters and digits, of which at least one is a digit.
fn append_word(word: &str, pattern: &mut String) {
    let digits = word.strip_prefix("0x").unwrap_or(word);
    if digits.len() >= 4 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        pattern.push('#');
        return;
    }
    let mut in_number = false;
    for byte in word.bytes() {
        match (byte.is_ascii_digit(), in_number) {
            (true, true) => {}
            (true, false) => pattern.push('#'),
            (false, _) => pattern.push(byte.into()),
        }
        in_number = byte.is_ascii_digit();
    }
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
