//! Numbers as people read and write them.

const TIME_UNITS: [(&str, u64); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("µs", 1_000), ("ns", 1)];

/// Three significant digits, or all before the point.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 99.95 || size == 0.0 => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn duration(ns: u64) -> String {
    match ns {
        0..1_000 => format!("{ns} ns"),
        1_000..999_500 => format!("{} µs", figure(ns as f64 / 1e3)),
        999_500..999_500_000 => format!("{} ms", figure(ns as f64 / 1e6)),
        999_500_000..600_000_000_000 => format!("{} s", figure(ns as f64 / 1e9)),
        600_000_000_000..36_000_000_000_000 => format!("{} min", figure(ns as f64 / 60e9)),
        _ => format!("{} h", figure(ns as f64 / 3600e9)),
    }
}

/// A moment of the recording, to the µs.
pub fn time(ns: u64) -> String {
    time_to(ns, 1_000)
}

/// A moment in seconds, with the digits that `step_ns` needs.
pub fn time_to(ns: u64, step_ns: u64) -> String {
    let digits = 9 - step_ns.max(1).ilog10().min(9) as usize;
    let text = format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000);
    format!("{} s", text[..text.len() - (9 - digits)].trim_end_matches('.'))
}

/// Without rounding, in the largest unit that it reaches.
pub fn exact_duration(ns: u64) -> String {
    let (unit, size) = TIME_UNITS.into_iter().find(|&(_, size)| ns >= size).unwrap_or(("ns", 1));
    format!("{} {unit}", ns as f64 / size as f64)
}

fn scaled(value: f64, base: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| value.abs() >= base.powi(power as i32) * 0.9995).count();
    let number =
        if power == 0 && value.fract() == 0.0 { value.to_string() } else { figure(value / base.powi(power as i32)) };
    format!("{number} {}", units[power])
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub fn energy(joules: f64) -> String {
    scaled(joules * 1e6, 1000.0, &["µJ", "mJ", "J", "kJ", "MJ"])
}

pub fn reading(value: f64, unit: &str) -> String {
    match unit {
        "B" if value >= 0.0 => bytes(value as u64),
        "B/s" => bandwidth(value),
        "ns" if value >= 0.0 => duration(value as u64),
        "%" => format!("{value:.0}%"),
        _ => format!("{} {unit}", figure(value)).trim_end().to_owned(),
    }
}

pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 gap`, `2,000 gaps`, `3 copies`.
pub fn counted(number: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ies", count(number)),
        None => format!("{} {noun}{}", count(number), if noun.ends_with('s') { "es" } else { "s" }),
    }
}

pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Only nothing is 0%, and only all is 100%.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        percent @ (..9.95 | 99.0..100.0) => format!("{:.1}%", percent.min(99.9)),
        percent => format!("{percent:.0}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_overstates() {
        assert_eq!(
            [0.0, 0.00001, 0.0123, 0.5, 0.99999, 1.0].map(percent),
            ["0%", "<0.1%", "1.2%", "50%", "99.9%", "100%"]
        );
        assert_eq!([999, 999_499, 999_500, 1_965_495_290].map(duration), ["999 ns", "999 µs", "1.00 ms", "1.97 s"]);
        assert_eq!([time(1_204_000_999), time_to(2_000_000_000, 1_000_000_000)], ["1.204000 s", "2 s"]);
        assert_eq!(
            [counted(1, "copy"), counted(45_725, "copy"), counted(2, "process")],
            ["1 copy", "45,725 copies", "2 processes"]
        );
    }
}
