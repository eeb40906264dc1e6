//! Words and scripts for a node's `sh`.

/// The folders that may hold a deployed sampler, best first, as words for the node's `sh`. Some can
/// be empty.
pub const FOLDERS: &str = concat!(
    r#""${HOME:+$HOME/.local/bin}" "${HOME:+$HOME/.local/share/gptui}" "#,
    r#""/var/tmp/gptui-$(id -u)" "${TMPDIR:-/tmp}/gptui-$(id -u)" "/dev/shm/gptui-$(id -u)""#,
);

/// Quotes a word so that `sh` reads it as it is.
pub fn quoted(word: &str) -> String {
    // No argument of ours can hold a NUL. One in a node's answer goes back to that node's shell,
    // which drops it.
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter
        .quote(word)
        .expect("only a NUL can be refused")
        .into_owned()
}

/// The command that runs a script which comes on standard input, so nothing needs quoting for a
/// shell of unknown kind.
pub fn bootstrap(script: &str) -> String {
    format!(
        r#"sh -c 'eval "$(dd bs=1 count={} 2>/dev/null)"'"#,
        script.len()
    )
}
