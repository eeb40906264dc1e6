//! The parsers of values that the options of several parts take.

use std::time::Duration;

/// Reads a length of time, from a millisecond to ten years.
pub fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 86_400);

    let duration = quantity::duration(text)?;
    if !(Duration::from_millis(1)..=TEN_YEARS).contains(&duration) {
        return Err("it must lie between 1ms and ten years".to_owned());
    }
    Ok(duration)
}

/// Reads the size of something that must hold a trace, such as a rotated file or the ring.
pub fn trace_size(text: &str) -> Result<u64, String> {
    match quantity::size(text) {
        Ok(bytes @ 16_000..) => Ok(bytes),
        _ => Err("write a size of at least 16kB, such as 100MB".to_owned()),
    }
}
