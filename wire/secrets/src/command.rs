//! Finds the secrets in a shell's command line, and in the scripts and settings that are quoted
//! inside it.
//!
//! Each function returns its text with the secrets hidden, and adds them to `found`.

use std::sync::LazyLock;

use regex_lite::{Captures, Match, Regex};

use crate::generated::{is_in_key, looks_generated};
use crate::names::{HIDDEN, is_bare_name, is_public, is_secret, reads_as_words};
use crate::programs;

macro_rules! regex {
    ($pattern:literal) => {
        LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"))
    };
}

/// How deep scripts inside scripts are followed. One that lies deeper is hidden whole.
const MAX_DEPTH: usize = 8;

/// A shell's word, with its quotes. The last quote may be open, since a long line is cut.
static WORD: LazyLock<Regex> =
    regex!(r#"(?s)(?:[^\s'"\\;|&()]|\\.?|'[^']*'?|"(?:[^"\\]|\\.?)*"?)+"#);

/// A word that is one setting as a whole: `NAME=VALUE`, `--name=VALUE`, or a header such as
/// `X-Api-Key: VALUE`.
static SETTING: LazyLock<Regex> = regex!(r"(?s)^([-+]*[A-Za-z_][\w.-]*)(?:=|:\s*)(.+)$");

/// The start of a setting inside a word, as in JSON, a query, a connection string or a line of
/// Python. The second form is an option in a list of arguments.
static INNER_NAME: LazyLock<Regex> = regex!(
    r#"([A-Za-z_][\w.-]*)["']?\]?\s*[=:]\s*(?:Bearer |Basic )?|--([A-Za-z][\w.-]*)["']\s*,\s*"#
);

/// The value of such a setting: in quotes, in brackets, or up to the next separator.
static INNER_VALUE: LazyLock<Regex> =
    regex!(r#"^(?:"((?:[^"\\]|\\.)*)|'([^']*)|\[([^\]]*)|([^\s&,;"'{})]+))"#);

/// The password in an address, which may itself hold `@` or `/`. After a scheme, the user may hold
/// `@` too.
static ADDRESS_PASSWORD: LazyLock<Regex> =
    regex!(r#"(?:://[^\s/:"']*|^[^\s/@:"']*):([^\s"'/][^\s"']*)@[\w\[]"#);

/// Text that only looks like such a password: a port before a path with `@` in it, or an image's
/// tag before its digest.
static NO_PASSWORD: LazyLock<Regex> = regex!(r"^(?:\d{1,5}/|[\w.-]+@sha256:)");

/// A web address with a user and no password, which is how git and pip take a token.
static ADDRESS_TOKEN: LazyLock<Regex> = regex!(r#"https?://([^\s/@:"']+):?@"#);

/// A message broker's address with a user and no password, where the user is a token.
static BROKER_TOKEN: LazyLock<Regex> =
    regex!(r#"\b(?:nats|tls|wss?|rediss?|amqps?|mqtts?)://([^\s/@:"']+)@"#);

/// curl's `-u` with its value in the same word.
static JOINED_USER: LazyLock<Regex> = regex!(r"^-[uU][\w.@-]+:(.*\D.*)");

/// Keys that their issuers mark, and that need no name: Hugging Face, OpenAI and others, GitHub,
/// GitLab, NGC, Slack, AWS.
static MARKED_KEY: LazyLock<Regex> = regex!(
    r"\b(hf_[A-Za-z0-9]{30,}|(?:sk-|gh[pousr]_|github_pat_|glpat-|nvapi-|xox[abprs]-)[\w-]{20,}|AKIA[A-Z0-9]{16})"
);

/// The options of curl whose value is `USER:PASSWORD`.
const USER_OPTIONS: [&str; 4] = ["-u", "--user", "-U", "--proxy-user"];

/// Returns a shell's command line with its secrets hidden. The rest of it is unchanged.
pub fn hide(line: &str) -> String {
    hide_and_collect(line, &mut Vec::new())
}

/// Like [`hide`], and adds the secrets to `found`.
pub fn hide_and_collect(line: &str, found: &mut Vec<String>) -> String {
    hide_in_script(line, 0, found)
}

/// The option that the next word of a command may be the value of.
#[derive(Default)]
struct OpenOption {
    /// The option's name, which is empty if there is none.
    name: String,
    /// Whether the next word is sure to be the option's value.
    is_sure: bool,
    /// The option by which the command's program takes its password, until it has had that.
    password_option: Option<&'static str>,
}

impl OpenOption {
    fn takes_as_secret(&self, word: &str) -> bool {
        !word.starts_with("--")
            && is_secret(&self.name, word)
            && (self.is_sure || could_be_key(word))
    }

    /// Where in `word` the program's password begins, if it is there.
    fn password_start(&self, word: &str) -> Option<usize> {
        let option = self.password_option?;
        if self.name == option {
            return (!word.starts_with('-')).then_some(0);
        }
        let is_joined = word.len() > option.len() && word.starts_with(option);
        is_joined.then_some(option.len())
    }

    /// Moves past a word that was a secret value. The option stays open, as it may take a list.
    fn pass_secret(&mut self) {
        self.is_sure = self.name.ends_with("keys") || self.name.ends_with("tokens");
    }

    /// Moves past any other word, which may itself be an option or the name of a secret.
    fn pass(&mut self, word: String) {
        self.password_option = programs::password_option(&word).or(self.password_option);
        self.is_sure = word.starts_with('-') && !word.contains(['=', ' ']);
        if self.is_sure || is_bare_name(&word) {
            self.name = word;
        } else {
            self.name.clear();
        }
    }
}

fn could_be_key(word: &str) -> bool {
    !word.starts_with('-') && !word.contains(['/', '.', '=']) && !reads_as_words(word)
}

fn hide_in_script(script: &str, depth: usize, found: &mut Vec<String>) -> String {
    let mut hidden = String::new();
    let mut option = OpenOption::default();
    let mut copied = 0;
    for word in WORD.find_iter(script) {
        let separator = &script[copied..word.start()];
        if separator.contains([';', '|', '&']) {
            option = OpenOption::default();
        }
        hidden += separator;
        hidden += &hide_in_quoted_word(word.as_str(), &mut option, depth, found);
        copied = word.end();
    }
    hidden + &script[copied..]
}

/// Hides the secrets in one word as a script has it. A word without any keeps its quotes.
fn hide_in_quoted_word(
    quoted: &str,
    option: &mut OpenOption,
    depth: usize,
    found: &mut Vec<String>,
) -> String {
    let word = unquote(&quoted.replace("\\\n", ""));
    let is_line_continuation = word.is_empty() && quoted.starts_with('\\');
    if is_line_continuation {
        return quoted.to_owned();
    }

    let hidden;
    if let Some(start) = option.password_start(&word) {
        hidden = word[..start].to_owned() + &hide_whole(&word[start..], found);
        *option = OpenOption::default();
    } else if option.takes_as_secret(&word) {
        hidden = hide_whole(&word, found);
        option.pass_secret();
    } else {
        hidden = hide_in_word(&option.name, &word, depth, found);
        option.pass(word.clone());
    }
    if hidden == word {
        quoted.to_owned()
    } else {
        quote(&hidden)
    }
}

fn hide_in_word(option: &str, word: &str, depth: usize, found: &mut Vec<String>) -> String {
    if depth == MAX_DEPTH {
        return HIDDEN.to_owned();
    }
    // Only after `sh -c` is it certain that a space ends the value in `TOKEN=a b`.
    let is_script = !option.starts_with("--") && option.ends_with('c');
    if !is_script && let Some(hidden) = hide_in_setting(word, depth, found) {
        return hidden;
    }
    if USER_OPTIONS.contains(&option)
        && let Some((user, password)) = word.split_once(':')
        && password.parse::<u32>().is_err()
    {
        return format!("{user}:{}", hide_whole(password, found));
    }

    let mut hidden = word.to_owned();
    let has_words = word.contains(char::is_whitespace);
    if has_words {
        hidden = hide_in_script(word, depth + 1, found);
    }
    hidden = hide_inner_settings(&hidden, found);
    for pattern in [
        &ADDRESS_PASSWORD,
        &ADDRESS_TOKEN,
        &BROKER_TOKEN,
        &JOINED_USER,
        &MARKED_KEY,
    ] {
        hidden = hide_matches(pattern, &hidden, found);
    }
    if has_words || is_public(option) {
        return hidden;
    }
    let values = hidden.split_inclusive([',', '"', '\'']);
    values
        .map(|value| hide_generated_keys(value, found))
        .collect()
}

/// Hides what looks random in one value. A file's path stays, since caches name their folders by
/// hashes, but the path of a web address is the whole key of a webhook.
fn hide_generated_keys(value: &str, found: &mut Vec<String>) -> String {
    if value.contains('/') && !value.starts_with("http") {
        return value.to_owned();
    }
    let mut hidden = String::new();
    let mut previous = "";
    for piece in value.split_inclusive(|character| !is_in_key(character)) {
        let key = piece.trim_end_matches(|character| !is_in_key(character));
        if looks_generated(key) && !is_public(previous) {
            hidden += &hide_whole(key, found);
            hidden += &piece[key.len()..];
        } else {
            hidden += piece;
        }
        previous = key;
    }
    hidden
}

/// Hides the secrets in a word that is one [`SETTING`]. Returns `None` for any other word.
fn hide_in_setting(word: &str, depth: usize, found: &mut Vec<String>) -> Option<String> {
    let setting = SETTING.captures(word)?;
    let name = &setting[1];
    let (before, value) = word.split_at(setting.get(2)?.start());
    if is_secret(name, value) && !value.starts_with("//") {
        return Some(format!("{before}{}", hide_whole(value, found)));
    }
    if before.ends_with('=') {
        return Some(format!(
            "{before}{}",
            hide_in_word(name, value, depth + 1, found)
        ));
    }
    None
}

/// Hides the secret values of the settings inside a word.
fn hide_inner_settings(mut text: &str, found: &mut Vec<String>) -> String {
    let mut hidden = String::new();
    while let Some(start) = INNER_NAME.captures(text) {
        let (before, rest) = text.split_at(start.get(0).map_or(text.len(), |whole| whole.end()));
        hidden += before;
        text = rest;
        // The name is judged first, so that a long word is not read again for each `=` in it.
        let name = first_group(&start).map_or("", |name| name.as_str());
        if !is_secret(name, "ANY SECRET") || rest.starts_with("//") {
            continue;
        }
        let value = INNER_VALUE
            .captures(rest)
            .and_then(|value| first_group(&value));
        if let Some(value) = value.filter(|value| is_secret(name, value.as_str())) {
            hidden += &rest[..value.start()];
            hidden += &hide_whole(value.as_str(), found);
            text = &rest[value.end()..];
        }
    }
    hidden + text
}

/// The first group that took part in a match.
fn first_group<'a>(captures: &Captures<'a>) -> Option<Match<'a>> {
    captures.iter().skip(1).flatten().next()
}

/// Hides the first group of each match.
fn hide_matches(pattern: &Regex, text: &str, found: &mut Vec<String>) -> String {
    let mut hidden = String::new();
    let mut copied = 0;
    for secret in pattern
        .captures_iter(text)
        .filter_map(|captures| captures.get(1))
    {
        if NO_PASSWORD.is_match(&text[secret.start()..]) {
            continue;
        }
        hidden += &text[copied..secret.start()];
        hidden += &hide_whole(secret.as_str(), found);
        copied = secret.end();
    }
    hidden + &text[copied..]
}

/// Adds a secret to `found`, and returns the text that stands in its place.
fn hide_whole(secret: &str, found: &mut Vec<String>) -> String {
    // A program may print only the token of `Bearer TOKEN`.
    if let Some(token) = secret.strip_prefix("Bearer ") {
        found.push(token.to_owned());
    }
    found.push(secret.to_owned());
    HIDDEN.to_owned()
}

/// Returns what a shell would make of a word. An open quote is closed first.
fn unquote(word: &str) -> String {
    // A `#` at the start would begin a comment.
    let closed = ["", "'", "\""]
        .iter()
        .find_map(|quote| shlex::split(&format!("''{word}{quote}"))?.pop());
    closed.unwrap_or_else(|| word.to_owned())
}

/// Quotes a word for a shell. The mark for a hidden value needs no quotes, since nobody can run the
/// line any more.
fn quote(word: &str) -> String {
    let is_plain = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"*-_=+./:@,".contains(&byte));
    if is_plain {
        return word.to_owned();
    }
    shlex::try_quote(word).map_or_else(|_| HIDDEN.to_owned(), String::from)
}

#[cfg(test)]
mod tests {
    use super::hide;

    /// Joins a command's words as the sampler quotes them.
    fn line(words: &[&str]) -> String {
        shlex::try_join(words.iter().copied()).unwrap()
    }

    #[test]
    fn the_values_of_secret_options_and_variables_are_hidden_and_the_rest_stays() {
        let cases = [
            (
                "train.py --hf-token hf_abc --lr 0.1",
                "train.py --hf-token *** --lr 0.1",
            ),
            ("serve '--api-key=a b' -v", "serve --api-key=*** -v"),
            (
                "serve --api-keys one two --port 80",
                "serve --api-keys *** *** --port 80",
            ),
            (
                "env 'WANDB_API_KEY=0123' 'A=1' python",
                "env WANDB_API_KEY=*** 'A=1' python",
            ),
            (
                "sh -c 'TOKEN=abc python x.py; ls'",
                "sh -c 'TOKEN=*** python x.py; ls'",
            ),
            (
                "fetch 's3://me:p@ss@bucket/a'",
                "fetch s3://me:***@bucket/a",
            ),
            (
                "fetch 'https://host/a?x=1&sig=abc&y=2'",
                "fetch 'https://host/a?x=1&sig=***&y=2'",
            ),
        ];
        for (given, expected) in cases {
            assert_eq!(hide(given), expected);
            assert_eq!(hide(expected), expected);
        }
    }

    #[test]
    fn a_programs_password_option_and_a_random_key_need_no_telling_name() {
        let cases = [
            ("mysql -u me -phunter2 db", "mysql -u me -p*** db"),
            (
                "/usr/bin/sshpass -p hunter2 ssh -p 22 node",
                "/usr/bin/sshpass -p *** ssh -p 22 node",
            ),
            (
                "sh -c 'redis-cli -p 6379 -a hunter2 ping; ls -a b'",
                "sh -c 'redis-cli -p 6379 -a *** ping; ls -a b'",
            ),
            ("docker login -u me -p hunter2", "docker login -u me -p ***"),
            (
                "wandb login 0123456789abcdef0123456789abcdef01234567",
                "wandb login ***",
            ),
            ("x --notify=aB3dE9fG-h1Jk7LmN0pQr5StUv2Wx", "x --notify=***"),
            (
                "x https://chat.example/services/T01/B02/q7RtZ2mKx9LwP4vNc8YbH3sD",
                "x https://chat.example/services/T01/B02/***",
            ),
        ];
        for (given, expected) in cases {
            assert_eq!(hide(given), expected);
            assert_eq!(hide(expected), expected);
        }
    }

    #[test]
    fn long_names_and_public_hashes_stay() {
        let hash = "5d41402abc4b2a76b9719d911017c5925d41402a";
        for line in [
            "train --model Qwen2ForSequenceClassification AutoModelForCausalLM".to_owned(),
            "train resnet50_bs32_lr3e4_fp16_v2 Meta-Llama-3-8B-Instruct".to_owned(),
            format!("serve /cache/snapshots/{hash}/model --revision {hash} --run-id={hash}"),
            format!("docker run -p 80:80 image@sha256:{hash}"),
            "mysql -p -h db; mkdir -p out".to_owned(),
        ] {
            assert_eq!(hide(&line), line);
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
            &[
                "postgresql://me@server:SECRET@db/x",
                "https://me@example.org:SECRET@proxy",
                "nats://SECRET@host",
            ],
            &["sh", "-c", "x --token \\\n  SECRET --password\\\n SECRET"],
            &["--api-key", "SECRET", "SECRET"],
            &["--opts", "WANDB.API_KEY", "SECRET"],
            &["--arguments", r#"["--token","SECRET"]"#],
            &["--hf-tokens", "SECRET", "OPENAI_KEYS=SECRET,SECRET"],
            &[
                "--wandbkey",
                "SECRET",
                "--new-token",
                "SECRET",
                "--primary-key",
                "SECRET",
            ],
            &["--odbc", "UID=me;PWD=SECRET"],
            &["curl", "-ume:SECRET", "--proxy-user", "me:SECRET"],
            &["login", "hf_SECRETabcdefghijklmnopqrstuvwxyz01"],
            &[
                "bash",
                "-lc",
                "cd a && export HF_TOKEN='SECRET SECRET'; x --token \"SECRET SECRET\"",
            ],
            &["sh", "-c", "sh -c 'x --password \"SECRET\"'"],
            &[
                "python",
                "-c",
                "import os; os.environ['HF_TOKEN'] = 'SECRET'; login(token=\"SECRET\")",
            ],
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
            &[
                "--max-new-tokens",
                "77",
                "--max_tokens=5",
                "--num-tokens",
                "3",
                "--tokens",
                "512",
            ],
            &[
                "--tokenizer",
                "gpt2",
                "TOKENIZERS_PARALLELISM=false",
                "--pad-token",
                "<pad>",
                "--eos-token-id",
                "2",
            ],
            &[
                "--token-file",
                "/run/token",
                "--sort-key",
                "length",
                "--keyframes",
                "9",
                "--key-frames",
                "10",
            ],
            &[
                "--use-auth-token",
                "--verbose",
                "--monkey",
                "banana",
                "--bypass",
                "cache",
                "--num-key-value-heads",
                "8",
            ],
            &[
                "PWD=/home/me",
                "ssh://me@node:22/a",
                "http://host:80/a?b=c",
                "--user",
                "1000:1000",
                "a:b",
            ],
            &[
                "sh",
                "-c",
                "echo \"it's $HOME\" | tee 'a b' && python -u x.py",
            ],
            &[
                "--token-mixer",
                "attention",
                "--monitor-key",
                "val_loss",
                "--key-cache-dtype",
                "float16",
            ],
            &[
                "--total-token",
                "1000000",
                "--warmup-pass",
                "3",
                "--sig",
                "0.3",
                "--tie-key",
                "true",
            ],
            &[
                "--max-new-token",
                "77",
                "--primary-key",
                "id",
                "--stop-tokens",
                "<|im_end|>",
                "--keys",
                "a,b",
            ],
            &[
                "docker",
                "run",
                "-e",
                "HF_TOKEN",
                "ubuntu:22.04",
                "ssh://me@node:22/a@b",
            ],
            &["http://host:8080/models/@team/x", "image:1.0@sha256:abc"],
        ];
        for words in commands {
            assert_eq!(hide(&line(words)), line(words));
        }
    }
}
