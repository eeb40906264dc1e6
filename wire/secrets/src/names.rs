//! Which options and variables hold secrets, judged by the words in their names.

/// Words that always mean a secret, also at the end of a longer word, as in `PGPASSWORD`.
const PASSWORDS: &str = "password passwd passphrase secret apikey accesskey secretkey authtoken apitoken accesstoken";

/// Words that mean a secret as the last word of a name.
const LAST_WORDS: &str = "token key pass pwd pw psk pat jwt auth authorization bearer cookie credential credentials \
    creds secrets passwords signature sig";

/// Words that mean a secret anywhere in a name, as in `HF_TOKEN_READ`, unless the value is a plain setting.
const ANY_WORDS: &str = "token key credential credentials";

/// `--max-new-tokens` is a number, and `--api-tokens` a list of secrets.
const PLURALS: &str = "tokens keys";
const BEFORE_SECRET_PLURALS: &str = "api access auth secret private";

/// Words after which a token is a piece of text, a key is a field of a table, and a pass is a turn.
const BEFORE_HARMLESS: &str = "pad eos bos eot unk mask sep cls stop start end special image first last next new per \
    max min num sort group text label input output column metric primary public prompt forward backward single \
    multi two no use";

/// Last words which say that the value is about a secret, and is not the secret itself.
const DESCRIPTIONS: &str = "file path dir folder sock name type env var format mode len length size count limit budget \
    dim ids stdin";

/// Whether `value`, given to an option or variable of this name, is a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let words = words(name);
    let Some((last, earlier)) = words.split_last() else { return false };
    let previous = earlier.last().map_or("", String::as_str);
    if value.is_empty() || value == crate::HIDDEN || is_in(DESCRIPTIONS, last) || ["PWD", "OLDPWD"].contains(&name) {
        return false;
    }
    let is_password = |word: &String| PASSWORDS.split(' ').any(|password| word.ends_with(password));
    if words.iter().any(is_password) {
        return true;
    }
    if is_in(PLURALS, last) {
        return is_in(BEFORE_SECRET_PLURALS, previous);
    }
    if is_in(LAST_WORDS, last) || last.ends_with("token") {
        // `--use-auth-token` takes a token, and `--use-auth` does not.
        return !is_in(BEFORE_HARMLESS, previous);
    }
    let place = earlier.iter().position(|word| is_in(ANY_WORDS, word));
    place.is_some_and(|place| (place == 0 || !is_in(BEFORE_HARMLESS, &earlier[place - 1])) && !is_setting(value))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// A number or a short word, such as `0.5` or `true`.
fn is_setting(value: &str) -> bool {
    value.len() < 8 && (value.parse::<f64>().is_ok() || value.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// The words of `--hf-token`, `HF_TOKEN2`, `wandb.api_key` or `apiKey`, in lower case and without digits.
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
