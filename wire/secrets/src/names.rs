//! Which options and variables hold secrets, judged by the words in their names.

/// The text that stands in a secret's place.
pub const HIDDEN: &str = "***";

/// Words that always mean a secret, also at the end of a longer word, as in `PGPASSWORD`.
const PASSWORDS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "accesskey",
    "secretkey",
    "authtoken",
    "apitoken",
    "accesstoken",
];

/// Words that mean a secret as the last word of a name.
const LAST_WORDS: &[&str] = &[
    "token",
    "key",
    "pass",
    "pwd",
    "pw",
    "psk",
    "pat",
    "jwt",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "secrets",
    "passwords",
    "signature",
    "sig",
];

/// Words that mean a secret anywhere in a name, as in `HF_TOKEN_READ`, unless the value is a plain
/// setting.
const ANY_WORDS: &[&str] = &["token", "key", "credential", "credentials"];

/// Plurals, which mean a secret only in some names: `--max-new-tokens` is a number, and
/// `--api-tokens` a list of secrets.
const PLURALS: &[&str] = &["tokens", "keys"];

/// Words after which such a plural always means secrets.
const BEFORE_SECRET_PLURALS: &[&str] = &["api", "access", "auth", "secret", "private"];

/// Words after which a token is a piece of text, a key is a field of a table, and a pass is a turn.
const BEFORE_HARMLESS: &[&str] = &[
    "pad", "eos", "bos", "eot", "unk", "mask", "sep", "cls", "stop", "start", "end", "special",
    "image", "first", "last", "next", "per", "max", "min", "num", "total", "sort", "group",
    "split", "monitor", "text", "label", "input", "output", "column", "metric", "public", "prompt",
    "forward", "backward", "warmup", "single", "multi", "two", "no", "use",
];

/// Words that make a name harmless unless the value could be a key: `--max-new-token 77`, but also
/// `--new-token hf_abc`.
const BEFORE_DOUBTFUL: &[&str] = &["new", "primary"];

/// Last words which say that the value is about a secret, and is not the secret itself.
const DESCRIPTIONS: &[&str] = &[
    "file", "path", "dir", "folder", "sock", "name", "type", "env", "var", "format", "mode", "len",
    "length", "size", "count", "limit", "budget", "dim", "ids", "stdin",
];

/// Last words which say that a value is public, however random it looks.
const IDENTIFIERS: &[&str] = &[
    "revision", "rev", "commit", "sha", "md", "hash", "digest", "checksum", "id", "uuid",
];

/// Whether `value`, given to an option or variable of this name, is a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let words = words(name);
    let Some((last, earlier)) = words.split_last() else {
        return false;
    };
    let is_folder = ["PWD", "OLDPWD"].contains(&name) && value.starts_with('/');
    if value.is_empty() || value == HIDDEN || is_in(DESCRIPTIONS, last) || is_folder {
        return false;
    }
    if words.iter().any(|word| ends_in_password(word)) {
        return true;
    }

    // `--use-auth-token` takes a token, and `--use-auth` does not.
    let previous = earlier.last().map_or("", String::as_str);
    if is_switch_or_fraction(value) || is_in(BEFORE_HARMLESS, previous) {
        return false;
    }

    let could_be_key = !reads_as_words(value);
    if is_in(PLURALS, last) {
        return is_in(BEFORE_SECRET_PLURALS, previous) || could_be_key;
    }
    if is_in(LAST_WORDS, last) || last.ends_with("token") {
        return could_be_key || !is_in(BEFORE_DOUBTFUL, previous);
    }
    let place = earlier.iter().position(|word| is_in(ANY_WORDS, word));
    let is_inside =
        place.is_some_and(|place| place == 0 || !is_in(BEFORE_HARMLESS, &earlier[place - 1]));
    could_be_key && (is_inside || last.ends_with("key"))
}

/// Whether a word that is no option is the name of a secret, which the next word may be the value
/// of.
pub fn is_bare_name(word: &str) -> bool {
    let is_name = word.contains('_')
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    is_name
        && words(word)
            .last()
            .is_some_and(|last| is_in(LAST_WORDS, last) || is_in(PASSWORDS, last))
}

/// Whether a name says that its value identifies or describes something, as `--revision` and
/// `sha256` do.
pub fn is_public(name: &str) -> bool {
    words(name)
        .last()
        .is_some_and(|last| is_in(IDENTIFIERS, last) || is_in(DESCRIPTIONS, last))
}

fn is_in(list: &[&str], word: &str) -> bool {
    list.contains(&word)
}

fn ends_in_password(word: &str) -> bool {
    PASSWORDS.iter().any(|password| word.ends_with(password))
}

fn is_switch_or_fraction(value: &str) -> bool {
    let is_switch = value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
    let is_fraction = value.contains('.') && value.parse::<f64>().is_ok();
    is_switch || is_fraction
}

/// Whether a value is made of short words and numbers, as `val_loss`, `float16` and `<pad>` are,
/// and as no generated key is.
pub fn reads_as_words(value: &str) -> bool {
    value
        .split(|letter: char| !letter.is_alphanumeric())
        .all(is_word_or_number)
}

fn is_word_or_number(piece: &str) -> bool {
    const MAX_LETTERS: usize = 14;
    const MAX_DIGITS: usize = 7;

    let letters = piece.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let digits = piece.len() - letters.len();
    if letters.is_empty() {
        return digits <= MAX_DIGITS;
    }
    let is_tiny = piece.len() <= 3;
    let is_lower_case = letters
        .chars()
        .skip(1)
        .all(|letter| letter.is_alphabetic() && !letter.is_uppercase());
    is_tiny || (is_lower_case && letters.chars().count() <= MAX_LETTERS && digits <= 2)
}

/// The words of `--hf-token`, `HF_TOKEN2`, `wandb.api_key` or `apiKey`, in lower case and without
/// digits.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut was_lower_case = false;
    for letter in name.chars() {
        if !letter.is_ascii_alphabetic() || (was_lower_case && letter.is_ascii_uppercase()) {
            spaced.push(' ');
        }
        if letter.is_ascii_alphabetic() {
            spaced.push(letter.to_ascii_lowercase());
        }
        was_lower_case = letter.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
