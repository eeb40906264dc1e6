//! Reads decimal numbers exactly. A float cannot hold a time since 1970 to the nanosecond.

/// This many digits always fit in an `i64`.
const MAX_PLAIN_DIGITS: usize = 18;

/// Digits that follow this much cannot change a result that fits in an `i64`.
const MAX_SIGNIFICAND: u128 = 10u128.pow(30);

/// The number in `text` times ten to the power of `decimals`, rounded to the nearest integer.
pub fn scaled(text: &[u8], decimals: u8) -> Option<i64> {
    scaled_plain(text, decimals).or_else(|| scaled_general(text, decimals))
}

/// The fast path. Nearly every number is a few digits with perhaps a point, and needs no rounding.
fn scaled_plain(text: &[u8], decimals: u8) -> Option<i64> {
    let last = text.len().checked_sub(1)?;
    let mut significand = 0i64;
    let mut point = None;
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' if index < MAX_PLAIN_DIGITS => {
                significand = significand * 10 + i64::from(byte - b'0')
            }
            b'.' if index > 0 && point.is_none() => point = Some(index),
            _ => return None,
        }
    }
    let fraction_digits = point.map_or(0, |point| last - point);
    let missing_digits = usize::from(decimals).checked_sub(fraction_digits)?;
    significand.checked_mul(10i64.checked_pow(missing_digits as u32)?)
}

/// Reads a number with a sign, an exponent or any count of digits.
fn scaled_general(text: &[u8], decimals: u8) -> Option<i64> {
    let is_negative = text.starts_with(b"-");
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut significand = 0u128;
    let mut exponent = i32::from(decimals);
    let mut in_fraction = false;
    let mut has_digits = false;
    for (index, &byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' if significand >= MAX_SIGNIFICAND => exponent += i32::from(!in_fraction),
            b'0'..=b'9' => {
                significand = significand * 10 + u128::from(byte - b'0');
                exponent -= i32::from(in_fraction);
                has_digits = true;
            }
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                let written_exponent = String::from_utf8_lossy(&unsigned[index + 1..])
                    .parse()
                    .ok()?;
                exponent = exponent.checked_add(written_exponent)?;
                break;
            }
            _ => return None,
        }
    }
    if !has_digits {
        return None;
    }
    let magnitude = i64::try_from(times_power_of_ten(significand, exponent)?).ok()?;
    Some(if is_negative { -magnitude } else { magnitude })
}

/// The product, rounded to the nearest integer. It is `None` if that is too large.
fn times_power_of_ten(number: u128, exponent: i32) -> Option<u128> {
    let power = 10u128.checked_pow(exponent.unsigned_abs());
    if exponent >= 0 {
        return number.checked_mul(power?);
    }
    Some(power.map_or(0, |power| (number + power / 2) / power))
}

#[cfg(test)]
mod tests {
    #[test]
    fn keeps_digits_that_a_float_loses() {
        for (text, expected) in [
            ("1712195498123456.789", Some(1_712_195_498_123_456_789)),
            ("5.87", Some(5870)),
            ("-256", Some(-256_000)),
            ("0.0004999", Some(0)),
            ("1.3759999999999999999999999999999999999999999", Some(1376)),
            ("7.318357731926553e+12", Some(7_318_357_731_926_553)),
            ("1E-3", Some(1)),
            ("1e-400", Some(0)),
            ("1e400", None),
            ("9223372036854776", None),
            ("inf", None),
            ("", None),
            ("-.", None),
            ("1.2.3", None),
        ] {
            assert_eq!(super::scaled(text.as_bytes(), 3), expected, "{text}");
        }
    }
}
