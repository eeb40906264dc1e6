//! Finds the secrets in a shell's command line, and in the scripts and settings that are quoted inside it.
//!
//! Each function returns its text with the secrets hidden, and adds them to `found`.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::HIDDEN;
use crate::names::{is_bare_name, is_secret, reads_as_words};

macro_rules! regex {
    ($pattern:literal) => {
        LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"))
    };
}

/// How deep scripts inside scripts are followed. One that lies deeper is hidden whole.
const MAX_DEPTH: usize = 8;

/// A shell's word, with its quotes. The last quote may be open, since a long line is cut.
static WORD: LazyLock<Regex> = regex!(r#"(?s)(?:[^\s'"\\;|&()]|\\.?|'[^']*'?|"(?:[^"\\]|\\.?)*"?)+"#);

/// A word that is one setting as a whole: `NAME=VALUE`, `--name=VALUE`, or a header such as `X-Api-Key: VALUE`.
static SETTING: LazyLock<Regex> = regex!(r"(?s)^([-+]*[A-Za-z_][\w.-]*)(?:=|:\s*)(.+)$");

/// The start of a setting inside a word, as in JSON, a query, a connection string or a line of Python. The second form
/// is an option in a list of arguments.
static INNER_NAME: LazyLock<Regex> =
    regex!(r#"([A-Za-z_][\w.-]*)["']?\]?\s*[=:]\s*(?:Bearer |Basic )?|--([A-Za-z][\w.-]*)["']\s*,\s*"#);

/// Its value: in quotes, in brackets, or up to the next separator.
static INNER_VALUE: LazyLock<Regex> = regex!(r#"^(?:"((?:[^"\\]|\\.)*)|'([^']*)|\[([^\]]*)|([^\s&,;"'{})]+))"#);

/// The password in an address, which may itself hold `@` or `/`. After a scheme, the user may hold `@` too.
static ADDRESS_PASSWORD: LazyLock<Regex> = regex!(r#"(?:://[^\s/:"']*|^[^\s/@:"']*):([^\s"'/][^\s"']*)@[\w\[]"#);

/// What only looks like one: a port before a path with `@` in it, or an image's tag before its digest.
static NO_PASSWORD: LazyLock<Regex> = regex!(r"^(?:\d{1,5}/|[\w.-]+@sha256:)");

/// A web address with a user and no password, which is how git and pip take a token.
static ADDRESS_TOKEN: LazyLock<Regex> = regex!(r#"https?://([^\s/@:"']+):?@"#);

/// Likewise for a message broker.
static BROKER_TOKEN: LazyLock<Regex> = regex!(r#"\b(?:nats|tls|wss?|rediss?|amqps?|mqtts?)://([^\s/@:"']+)@"#);

/// curl's `-u` with its value in the same word.
static JOINED_USER: LazyLock<Regex> = regex!(r"^-[uU][\w.@-]+:(.*\D.*)");

/// Keys that their issuers mark, and that need no name: Hugging Face, OpenAI and others, GitHub, GitLab, NGC, Slack, AWS.
static MARKED_KEY: LazyLock<Regex> = regex!(
    r"\b(hf_[A-Za-z0-9]{30,}|(?:sk-|gh[pousr]_|github_pat_|glpat-|nvapi-|xox[abprs]-)[\w-]{20,}|AKIA[A-Z0-9]{16})"
);

pub fn hide(line: &str, found: &mut Vec<String>) -> String {
    hide_in_script(line, 0, found)
}

fn hide_in_script(script: &str, depth: usize, found: &mut Vec<String>) -> String {
    // The option that the next word belongs to, if any, and whether that word is sure to be its value.
    let mut option = String::new();
    let mut is_sure = true;
    let mut end_of_last_word = 0;
    let hidden = WORD.replace_all(script, |word: &Captures<'_>| {
        let place = word.get(0).map_or(0..0, |whole| whole.range());
        if script[std::mem::replace(&mut end_of_last_word, place.end)..place.start].contains([';', '|', '&']) {
            option.clear();
        }
        let value = unquote(&word[0].replace("\\\n", ""));
        if value.is_empty() && word[0].starts_with('\\') {
            return word[0].to_owned();
        }
        let could_be_key = || !value.starts_with('-') && !value.contains(['/', '.', '=']) && !reads_as_words(&value);
        let is_secret_value = !value.starts_with("--") && is_secret(&option, &value) && (is_sure || could_be_key());
        let hidden = if is_secret_value { take(&value, found) } else { hide_in_word(&option, &value, depth, found) };
        if is_secret_value {
            // An option may take a list.
            is_sure = option.ends_with("keys") || option.ends_with("tokens");
        } else if value.starts_with('-') && !value.contains(['=', ' ']) {
            (option, is_sure) = (value.clone(), true);
        } else if is_bare_name(&value) {
            (option, is_sure) = (value.clone(), false);
        } else {
            option.clear();
        }
        if hidden == value { word[0].to_owned() } else { quote(&hidden) }
    });
    hidden.into_owned()
}

fn hide_in_word(option: &str, word: &str, depth: usize, found: &mut Vec<String>) -> String {
    if depth == MAX_DEPTH {
        return HIDDEN.to_owned();
    }
    // Only after `sh -c` is it certain that a space ends the value in `TOKEN=a b`.
    let is_script = !option.starts_with("--") && option.ends_with('c');
    if let Some(setting) = SETTING.captures(word).filter(|_| !is_script)
        && let Some(value) = setting.get(2)
    {
        if is_secret(&setting[1], value.as_str()) && !value.as_str().starts_with("//") {
            return format!("{}{}", &word[..value.start()], take(value.as_str(), found));
        }
        if word[..value.start()].ends_with('=') {
            let rest = hide_in_word(&setting[1], value.as_str(), depth + 1, found);
            return format!("{}{rest}", &word[..value.start()]);
        }
    }
    if let Some((user, password)) =
        word.split_once(':').filter(|_| ["-u", "--user", "-U", "--proxy-user"].contains(&option))
        && password.parse::<u32>().is_err()
    {
        return format!("{user}:{}", take(password, found));
    }
    let word = match word.contains(char::is_whitespace) {
        true => hide_in_script(word, depth + 1, found),
        false => word.to_owned(),
    };
    let word = hide_inner_settings(&word, found);
    [&ADDRESS_PASSWORD, &ADDRESS_TOKEN, &BROKER_TOKEN, &JOINED_USER, &MARKED_KEY]
        .iter()
        .fold(word, |word, pattern| hide_matches(pattern, &word, found))
}

fn hide_inner_settings(mut text: &str, found: &mut Vec<String>) -> String {
    let mut hidden = String::new();
    while let Some(start) = INNER_NAME.captures(text) {
        let (before, rest) = text.split_at(start.get(0).map_or(text.len(), |whole| whole.end()));
        hidden += before;
        text = rest;
        // The name is judged first, so that a long word is not read again for each `=` in it.
        let name = start.iter().skip(1).flatten().next().map_or("", |name| name.as_str());
        if !is_secret(name, "ANY SECRET") || rest.starts_with("//") {
            continue;
        }
        let value = INNER_VALUE.captures(rest).and_then(|value| value.iter().skip(1).flatten().next());
        if let Some(value) = value.filter(|value| is_secret(name, value.as_str())) {
            hidden += &rest[..value.start()];
            hidden += &take(value.as_str(), found);
            text = &rest[value.end()..];
        }
    }
    hidden + text
}

/// Hides the first group of each match.
fn hide_matches(pattern: &Regex, text: &str, found: &mut Vec<String>) -> String {
    let mut hidden = String::new();
    let mut copied = 0;
    for secret in pattern.captures_iter(text).filter_map(|captures| captures.get(1)) {
        if NO_PASSWORD.is_match(&text[secret.start()..]) {
            continue;
        }
        hidden += &text[copied..secret.start()];
        hidden += &take(secret.as_str(), found);
        copied = secret.end();
    }
    hidden + &text[copied..]
}

fn take(secret: &str, found: &mut Vec<String>) -> String {
    // A program may print only the token of `Bearer TOKEN`.
    found.extend(secret.strip_prefix("Bearer ").map(str::to_owned));
    found.push(secret.to_owned());
    HIDDEN.to_owned()
}

/// What a shell would make of a word. An open quote is closed first.
fn unquote(word: &str) -> String {
    // A `#` at the start would begin a comment.
    let closed = ["", "'", "\""].iter().find_map(|quote| shlex::split(&format!("''{word}{quote}"))?.pop());
    closed.unwrap_or_else(|| word.to_owned())
}

/// The mark for a hidden value needs no quotes, since nobody can run the line any more.
fn quote(word: &str) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*-_=+./:@,".contains(&byte));
    if is_plain { word.to_owned() } else { shlex::try_quote(word).map_or_else(|_| HIDDEN.to_owned(), String::from) }
}

#[cfg(test)]
mod tests {
    use crate::hide;

    /// As the sampler quotes a command's words.
    fn line(words: &[&str]) -> String {
        shlex::try_join(words.iter().copied()).unwrap()
    }

    #[test]
    fn the_values_of_secret_options_and_variables_are_hidden_and_the_rest_stays() {
        let cases = [
            ("train.py --hf-token hf_abc --lr 0.1", "train.py --hf-token *** --lr 0.1"),
            ("serve '--api-key=a b' -v", "serve --api-key=*** -v"),
            ("serve --api-keys one two --port 80", "serve --api-keys *** *** --port 80"),
            ("env 'WANDB_API_KEY=0123' 'A=1' python", "env WANDB_API_KEY=*** 'A=1' python"),
            ("sh -c 'TOKEN=abc python x.py; ls'", "sh -c 'TOKEN=*** python x.py; ls'"),
            ("fetch 's3://me:p@ss@bucket/a'", "fetch s3://me:***@bucket/a"),
            ("fetch 'https://host/a?x=1&sig=abc&y=2'", "fetch 'https://host/a?x=1&sig=***&y=2'"),
        ];
        for (given, expected) in cases {
            assert_eq!(hide(given), expected);
            assert_eq!(hide(expected), expected);
        }
    }

    #[test]
    fn no_way_of_passing_a_secret_lets_it_through() {
        let commands: &[&[&str]] = &[
            &["--token", "SECRET"],
            &["-password", "SECRET and SECRET's"],
            &["--password", "-SECRET"],
            &["--password", "#SECRET"],
            &["--db-pass", "SECRET"],
            &["--use_auth_token", "SECRET"],
            &["--clientSecret=SECRET"],
            &["--key", "SECRET"],
            &["+wandb.api_key=SECRET"],
            &["PGPASSWORD=SECRET SECRET"],
            &["aws_secret_access_key=SECRET/SECRET+SECRET"],
            &["AWS_ACCESS_KEY_ID=SECRET123456"],
            &["HF_TOKEN_READ=SECRET123456"],
            &["OPENAI_KEY2=SECRET"],
            &["--env=GITHUB_TOKEN=SECRET,SECRET"],
            &["--export=A=1,HF_TOKEN=SECRET"],
            &["-H", "Authorization: Bearer SECRET"],
            &["--header=X-Api-Key: SECRET"],
            &["-u", "me:SECRET"],
            &["--config", r#"{"a": {"api_key": "SECRET SECRET"}, "b": 1}"#],
            &["--config={'password':'SECRET'}"],
            &["--dsn", "host=db user=me password=SECRET"],
            &["--db=postgresql://me:SECRET/SECRET@db:5432/x"],
            &["redis://:SECRET@db"],
            &["git+https://SECRET@example.org/a.git"],
            &["me:SECRET@db/x"],
            &["postgresql://me@server:SECRET@db/x", "https://me@example.org:SECRET@proxy", "nats://SECRET@host"],
            &["sh", "-c", "x --token \\\n  SECRET --password\\\n SECRET"],
            &["--api-key", "SECRET", "SECRET"],
            &["--opts", "WANDB.API_KEY", "SECRET"],
            &["--arguments", r#"["--token","SECRET"]"#],
            &["--hf-tokens", "SECRET", "OPENAI_KEYS=SECRET,SECRET"],
            &["--wandbkey", "SECRET", "--new-token", "SECRET", "--primary-key", "SECRET"],
            &["--odbc", "UID=me;PWD=SECRET"],
            &["curl", "-ume:SECRET", "--proxy-user", "me:SECRET"],
            &["login", "hf_SECRETabcdefghijklmnopqrstuvwxyz01"],
            &["bash", "-lc", "cd a && export HF_TOKEN='SECRET SECRET'; x --token \"SECRET SECRET\""],
            &["sh", "-c", "sh -c 'x --password \"SECRET\"'"],
            &["python", "-c", "import os; os.environ['HF_TOKEN'] = 'SECRET'; login(token=\"SECRET\")"],
        ];
        for words in commands {
            let hidden = hide(&line(words));
            assert!(!hidden.contains("SECRET"), "{hidden}");
        }
        assert_eq!(hide("x --token 'cut in the mid"), "x --token ***");
    }

    #[test]
    fn what_only_sounds_like_a_secret_stays() {
        let commands: &[&[&str]] = &[
            &["--max-new-tokens", "77", "--max_tokens=5", "--num-tokens", "3", "--tokens", "512"],
            &["--tokenizer", "gpt2", "TOKENIZERS_PARALLELISM=false", "--pad-token", "<pad>", "--eos-token-id", "2"],
            &["--token-file", "/run/token", "--sort-key", "length", "--keyframes", "9", "--key-frames", "10"],
            &["--use-auth-token", "--verbose", "--monkey", "banana", "--bypass", "cache", "--num-key-value-heads", "8"],
            &["PWD=/home/me", "ssh://me@node:22/a", "http://host:80/a?b=c", "--user", "1000:1000", "a:b"],
            &["sh", "-c", "echo \"it's $HOME\" | tee 'a b' && python -u x.py"],
            &["--token-mixer", "attention", "--monitor-key", "val_loss", "--key-cache-dtype", "float16"],
            &["--total-token", "1000000", "--warmup-pass", "3", "--sig", "0.3", "--tie-key", "true"],
            &["--max-new-token", "77", "--primary-key", "id", "--stop-tokens", "<|im_end|>", "--keys", "a,b"],
            &["docker", "run", "-e", "HF_TOKEN", "ubuntu:22.04", "ssh://me@node:22/a@b"],
            &["http://host:8080/models/@team/x", "image:1.0@sha256:abc"],
        ];
        for words in commands {
            assert_eq!(hide(&line(words)), line(words));
        }
    }
}
