//! Tells a size that keeps growing from one that swings, jumps or levels off.

use super::gauges::Reading;

/// The readings are cut into this many parts, each of which must end higher.
const PARTS: usize = 6;

/// Each part must grow at least this fast, and the last ones faster, as shares of the mean rate.
const MIN_RATE_SHARE: f64 = 0.25;
const MIN_FINAL_RATE_SHARE: f64 = 0.6;

/// Steady growth from one reading to another.
#[derive(Clone, Copy, Debug)]
pub struct Trend {
    pub first: Reading,
    pub last: Reading,
    /// The rate after the first part, in which a host may still be running ahead of its GPU.
    pub bytes_per_ns: f64,
}

impl Trend {
    /// Finds the growth in `floors`, which are in order of time, if it goes on to their end.
    pub fn of(floors: &[Reading]) -> Option<Trend> {
        let last = *floors.last()?;
        let mut lows = lowest_of_parts(floors)?;
        // A last reading that follows closely says little about the rate.
        let last_part_ns = lows[PARTS - 1].time_ns - lows[PARTS - 2].time_ns;
        if last.time_ns - lows[PARTS - 1].time_ns > last_part_ns / 2 {
            lows.push(last);
        }

        let [first, second, .., before_last, _, end] = lows[..] else {
            return None;
        };
        let mean_rate = rate(first, end);
        let mut pairs = lows.windows(2);
        let keeps_growing = pairs.all(|pair| rate(pair[0], pair[1]) >= mean_rate * MIN_RATE_SHARE);
        let levels_off = rate(before_last, end) < mean_rate * MIN_FINAL_RATE_SHARE;
        (mean_rate > 0.0 && keeps_growing && !levels_off).then(|| Trend {
            first,
            last: end,
            bytes_per_ns: rate(second, end),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.last.bytes - self.first.bytes
    }

    pub fn duration_ns(&self) -> u64 {
        self.last.time_ns - self.first.time_ns
    }
}

fn rate(from: Reading, to: Reading) -> f64 {
    (to.bytes as f64 - from.bytes as f64) / (to.time_ns - from.time_ns).max(1) as f64
}

/// The first of the lowest readings in each part. There is none if a part is empty.
fn lowest_of_parts(floors: &[Reading]) -> Option<Vec<Reading>> {
    let start_ns = floors.first()?.time_ns;
    let part_ns = (floors.last()?.time_ns - start_ns) / PARTS as u64 + 1;
    let part_of = |reading: &Reading| (reading.time_ns - start_ns) / part_ns;
    let parts = floors.chunk_by(|a, b| part_of(a) == part_of(b));
    let lows = parts.filter_map(|part| part.iter().min_by_key(|reading| reading.bytes));
    Some(lows.copied().collect::<Vec<_>>()).filter(|lows| lows.len() == PARTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate_of(bytes_at: impl Fn(u64) -> u64) -> Option<f64> {
        let floors: Vec<_> = (0..600)
            .map(|time_ns| Reading {
                time_ns,
                bytes: bytes_at(time_ns),
            })
            .collect();
        Trend::of(&floors).map(|trend| trend.bytes_per_ns)
    }

    #[test]
    fn a_leak_has_its_rate_even_in_jumps_and_under_swings() {
        assert_eq!(rate_of(|time| 500 + 3 * time), Some(3.0));
        let in_jumps = rate_of(|time| time / 50 * 150).unwrap();
        assert!((2.6..=3.0).contains(&in_jumps), "{in_jumps}");
        let under_swings = rate_of(|time| 3 * time + time % 20 * 10).unwrap();
        assert!((3.0..3.5).contains(&under_swings), "{under_swings}");
    }

    #[test]
    fn nothing_else_is_one() {
        assert_eq!(rate_of(|_| 700), None);
        assert_eq!(rate_of(|time| time.min(480)), None, "a cache that is full");
        let filling = |time| (1e6 * (1.0 - (time as f64 / -300.0).exp())) as u64;
        assert_eq!(
            rate_of(filling),
            None,
            "a cache that fills ever more slowly"
        );
        assert_eq!(rate_of(|time| time / 250 * 1000), None, "two jumps");
        for period in [7, 90, 290, 550] {
            assert_eq!(rate_of(|time| time % period), None, "requests of {period}");
        }
    }
}
