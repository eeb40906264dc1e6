//! Times, sizes, rates and ports as people type them. Both programs read their options here, so
//! they cannot disagree.
//!
//! Case never matters. Each error says what to write instead.

use std::time::Duration;

use bytesize::ByteSize;

/// Digits beyond this many are below a nanosecond, even of a year.
const MAX_FRACTION_DIGITS: usize = 18;

/// Reads a time such as `1.5s`, `200 us` or `1h30min` exactly, rounding down to a nanosecond. `m`
/// is a minute.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase().replace('μ', "µ");
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    match sum_terms(&text) {
        Some(ns) => Ok(Duration::from_nanos(ns)),
        None => Err("write a number with a unit, such as 100ms, 1.5s or 10min".to_owned()),
    }
}

/// Like [`duration`], for a caller that has its own words for a text that is no time.
pub fn nanoseconds(text: &str) -> Option<u64> {
    duration(text).ok()?.as_nanos().try_into().ok()
}

/// Adds up the terms of a time such as `1h30min`, in ns.
fn sum_terms(mut text: &str) -> Option<u64> {
    let mut total_ns: u64 = 0;
    loop {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let unit_end = rest
            .find(|letter: char| !letter.is_alphabetic())
            .unwrap_or(rest.len());
        let (unit, rest) = rest.split_at(unit_end);
        total_ns = total_ns.checked_add(term(number.trim(), unit)?)?;
        if rest.is_empty() {
            return Some(total_ns);
        }
        text = rest;
    }
}

/// Reads one number with its unit, in ns. `humantime` knows the units, but refuses fractions that
/// do not come out even, which scripts produce all the time.
fn term(number: &str, unit: &str) -> Option<u64> {
    let unit_ns = humantime::parse_duration(&format!("1{unit}"))
        .ok()?
        .as_nanos();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if !whole
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(MAX_FRACTION_DIGITS)];
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let ns = digits.checked_mul(unit_ns)? / 10u128.pow(fraction.len() as u32);
    ns.try_into().ok()
}

/// Reads a number of bytes such as `100MB`, `1.5 GiB` or `64k`.
pub fn size(text: &str) -> Result<u64, String> {
    match text.trim().parse() {
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("write a number of bytes, such as 500kB, 100MB or 1.5GiB".to_owned()),
    }
}

/// Reads bytes a second: a [`size`], with or without `/s`.
pub fn rate(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    size(text.trim_end_matches("/s"))
        .map_err(|_| "write bytes a second, such as 50kB or 1MB/s".to_owned())
}

/// Reads a TCP port.
pub fn port(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(port) => Ok(port),
        Err(_) if is_number(text) => {
            Err(format!("port {text} is out of range. Ports go up to 65535"))
        }
        Err(_) => Err(format!(
            "\"{text}\" is not a port. Write a number up to 65535"
        )),
    }
}

/// Splits `PORT`, `:PORT`, `HOST` or `HOST:PORT`. A missing host is this machine's loopback.
pub fn host_and_port(address: &str, default_port: u16) -> Result<(&str, u16), String> {
    let mut host = address;
    let mut number = default_port;
    if is_number(address) {
        host = "";
        number = port(address)?;
    } else if let Some((before, after)) = address.rsplit_once(':') {
        let is_inside_ipv6 = after.ends_with(']') || before.ends_with(':');
        if !is_inside_ipv6 {
            host = before;
            number = port(after)?;
        }
    }

    if host.is_empty() {
        host = "127.0.0.1";
    }
    Ok((host, number))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_exactly_in_any_case() {
        let cases = [
            ("3600.000000001s", 3_600_000_000_001),
            ("0.30000000000000004s", 300_000_000),
            ("10S", 10_000_000_000),
            ("10M", 600_000_000_000),
            ("10MS", 10_000_000),
            ("200 µs", 200_000),
            ("200μs", 200_000),
            (".5ms", 500_000),
            ("1s500ms", 1_500_000_000),
            (" 1h 30min ", 5_400_000_000_000),
            ("2 Days", 172_800_000_000_000),
            ("0", 0),
        ];
        for (text, ns) in cases {
            assert_eq!(nanoseconds(text), Some(ns), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in [
            "",
            "s",
            "5",
            "1s5",
            "-1s",
            "+1s",
            "1,5s",
            "1 0s",
            "1.2.3s",
            "5 parsecs",
            "99999999999999999999h",
        ] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }

    #[test]
    fn sizes_and_rates_share_their_units() {
        assert_eq!(
            ["10M", "10mb", " 10 MB "].map(size),
            [Ok(10_000_000), Ok(10_000_000), Ok(10_000_000)]
        );
        assert_eq!(size("1.5KiB"), Ok(1536));
        assert_eq!(["50kB", "50KB/S"].map(rate), [Ok(50_000), Ok(50_000)]);
        assert!(size("1,5GB").is_err() && rate("fast").is_err());
    }

    #[test]
    fn an_address_may_lack_its_host_or_its_port() {
        let cases = [
            ("80", ("127.0.0.1", 80)),
            (":80", ("127.0.0.1", 80)),
            ("node", ("node", 7)),
            ("node:80", ("node", 80)),
            ("[::1]", ("[::1]", 7)),
            ("::1", ("::1", 7)),
            ("[::1]:80", ("[::1]", 80)),
        ];
        for (address, expected) in cases {
            assert_eq!(host_and_port(address, 7), Ok(expected));
        }
        for address in ["99999", ":99999", "node:99999"] {
            assert!(
                host_and_port(address, 7)
                    .unwrap_err()
                    .contains("port 99999 is out of range")
            );
        }
    }
}
