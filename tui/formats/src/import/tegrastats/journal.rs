//! The lines of `journalctl --output json`.

use serde::Deserialize;

/// The field that every entry of the journal has: its time, in µs since 1970.
const TIME_FIELD: &str = "\"__REALTIME_TIMESTAMP\"";

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    time: String,
    #[serde(rename = "MESSAGE")]
    message: String,
}

/// An entry as a plain line: its time, and then its message. `None` if the line is not an entry.
pub fn as_plain_line(line: &str) -> Option<String> {
    if !line.starts_with('{') || !line.contains(TIME_FIELD) {
        return None;
    }
    let Entry { time, message } = serde_json::from_str(line).ok()?;
    Some(format!("{time} {message}"))
}
