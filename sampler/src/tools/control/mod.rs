//! The private socket through which `sampler status`, `stop`, `mark`, `snapshot` and `attach` reach
//! a sampler.

pub mod client;
mod protocol;
pub mod server;

/// Checks a sampler's name, which becomes part of a socket's path.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain && (1..=32).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("use 1 to 32 letters, digits, - and _")
    }
}
