//! Writes numbers as people read them.

pub use printable::{count, counted};

/// Writes a number with three significant digits, or with all that stand before the point.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 99.95 || size == 0.0 => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// Writes a length of time, rounded, such as `1.97 s`.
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

/// Writes a length of time without rounding, in the largest unit that it reaches.
pub fn exact_duration(ns: u64) -> String {
    match ns {
        0..1_000 => format!("{ns} ns"),
        1_000..1_000_000 => format!("{} µs", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{} ms", ns as f64 / 1e6),
        _ => format!("{} s", ns as f64 / 1e9),
    }
}

/// Writes a moment of the recording in seconds, to the µs.
pub fn time(ns: u64) -> String {
    time_to(ns, 1_000)
}

/// Writes a moment of the recording in seconds, with the digits that `resolution_ns` needs.
pub fn time_to(ns: u64, resolution_ns: u64) -> String {
    let needless_digits = resolution_ns.max(1).ilog10().min(9) as usize;
    let text = format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000);
    format!(
        "{} s",
        text[..text.len() - needless_digits].trim_end_matches('.')
    )
}

/// Writes a value in the largest of `units` that it reaches. Each unit is `base` times the one
/// before.
fn scaled(value: f64, base: f64, units: &[&str]) -> String {
    let power = (1..units.len())
        .take_while(|&power| value.abs() >= base.powi(power as i32) * 0.9995)
        .count();
    if power == 0 && value.fract() == 0.0 {
        return format!("{value} {}", units[0]);
    }
    format!(
        "{} {}",
        figure(value / base.powi(power as i32)),
        units[power]
    )
}

/// Writes a size in binary units, such as `1.50 MiB`.
pub fn bytes(bytes: u64) -> String {
    scaled(
        bytes as f64,
        1024.0,
        &["B", "KiB", "MiB", "GiB", "TiB", "PiB"],
    )
}

/// Writes a rate in decimal units, such as `12.4 GB/s`.
pub fn bandwidth(bytes_per_second: f64) -> String {
    scaled(
        bytes_per_second,
        1000.0,
        &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"],
    )
}

/// Writes an energy, such as `120 mJ`.
pub fn energy(joules: f64) -> String {
    scaled(joules * 1e6, 1000.0, &["µJ", "mJ", "J", "kJ", "MJ"])
}

/// Writes a sensor's or a counter's value in the form that suits its unit.
pub fn reading(value: f64, unit: &str) -> String {
    match unit {
        "B" if value >= 0.0 => bytes(value as u64),
        "B/s" => bandwidth(value),
        "ns" if value >= 0.0 => duration(value as u64),
        "%" => format!("{value:.0}%"),
        _ => format!("{} {unit}", figure(value)).trim_end().to_owned(),
    }
}

/// Writes the sizes of a grid or a block without the ones at their end, such as `64x2`.
pub fn dimensions(sizes: [u32; 3]) -> String {
    let last_used = sizes.iter().rposition(|&size| size != 1).unwrap_or(0);
    sizes[..=last_used]
        .iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join("x")
}

/// Divides a part by its whole. A share of nothing is 0.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        part as f64 / whole as f64
    }
}

/// Writes a share from 0 to 1 in percent. Only nothing is 0%, and only all is 100%.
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
        assert_eq!(
            [999, 999_499, 999_500, 1_965_495_290].map(duration),
            ["999 ns", "999 µs", "1.00 ms", "1.97 s"]
        );
        assert_eq!(
            [time(1_204_000_999), time_to(2_000_000_000, 1_000_000_000)],
            ["1.204000 s", "2 s"]
        );
    }
}
