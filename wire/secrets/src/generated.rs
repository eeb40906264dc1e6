//! Recognises keys that have neither a telling name nor an issuer's mark, by looking random.

/// Fewer letters and digits in a row than this are too few to judge, and for a key.
const MIN_RANDOM_CHARS: usize = 20;

/// From this length on, hexadecimal digits are random however they are mixed.
const MIN_HEX_CHARS: usize = 32;

/// Random text changes between digits, small letters and capitals at about every second character.
/// Words in camel case do so at every fifth or less.
const MAX_CHARS_PER_BREAK: usize = 4;

/// Whether a character can be part of a key.
pub fn is_in_key(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_+".contains(character)
}

/// Whether some text has a run of letters and digits that nobody would make up as a name.
pub fn looks_generated(text: &str) -> bool {
    let mut runs = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= MIN_RANDOM_CHARS && is_random(run))
}

fn is_random(run: &[u8]) -> bool {
    if run.len() >= MIN_HEX_CHARS && run.iter().all(u8::is_ascii_hexdigit) {
        return true;
    }
    let breaks = (1..run.len()).filter(|&at| is_break(run, at));
    breaks.count() * MAX_CHARS_PER_BREAK >= run.len()
}

/// Whether the character at `at` begins another word or number.
fn is_break(run: &[u8], at: usize) -> bool {
    let before = run[at - 1];
    let here = run[at];
    let ends_capitals = at >= 2 && run[at - 2..at].iter().all(u8::is_ascii_uppercase);
    before.is_ascii_digit() != here.is_ascii_digit()
        || (before.is_ascii_lowercase() && here.is_ascii_uppercase())
        || (ends_capitals && here.is_ascii_lowercase())
}
