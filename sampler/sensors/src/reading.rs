//! The result of reading a sensor once.

use std::io;

use rustix::io::Errno;

/// A value in the unit of its series, or the reason why there is none.
pub type Reading = Result<i64, ReadError>;

/// Why a sensor gave no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    /// The sensor gave no answer this time. It is asked again at its next poll, and no sooner.
    Failed,
    /// Only root may read the sensor.
    Denied,
    /// The machine has no such sensor, or no longer. It is dropped until a search finds it again.
    Absent,
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::ACCESS | Errno::PERM) => ReadError::Denied,
            Some(Errno::NOENT | Errno::NODEV) => ReadError::Absent,
            _ => ReadError::Failed,
        }
    }
}

/// Converts a clock from Hz to MHz.
pub fn megahertz(hertz: i64) -> Reading {
    Ok(hertz / 1_000_000)
}

/// Parses the integer that `text` starts with, and ignores what follows.
pub fn leading_integer(text: &str) -> Reading {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let rest = unsigned.trim_start_matches(|character: char| character.is_ascii_digit());
    let number = &text[..text.len() - rest.len()];
    number.parse().map_err(|_| ReadError::Failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_of_sleeping_hardware_leave_the_sensor_running() {
        // A powered-down thermal zone, a disabled power channel, the clock of an offline core.
        for errno in [Errno::AGAIN, Errno::NODATA, Errno::BUSY] {
            assert_eq!(ReadError::from(io::Error::from(errno)), ReadError::Failed);
        }
        assert_eq!(
            ReadError::from(io::Error::from(Errno::NODEV)),
            ReadError::Absent
        );
    }
}
