//! How large a buffer CUPTI gets.
//!
//! CUPTI keeps a buffer for as long as one of its records is unfinished, so small buffers mean fresh data. But each
//! exchange costs the launching thread about 0.3 ms. The size therefore follows the rate of records.

const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 1 << 20;
/// More requests than this between two flushes double the size, even if the GPU is too busy for any to come back.
const REQUESTS_PER_FLUSH: u32 = 4;
/// More than any record takes.
const RECORD_BYTES: usize = 1024;
/// A buffer that was out for longer says nothing of the present rate.
const BRIEF_NS: u64 = 100_000_000;

pub(crate) struct Sizing {
    pub size: usize,
    /// These three count from the last flush.
    requests: u32,
    delivered_bytes: usize,
    quickly_filled_bytes: usize,
}

impl Default for Sizing {
    fn default() -> Self {
        Sizing::starting_at(SMALLEST)
    }
}

impl Sizing {
    fn starting_at(size: usize) -> Self {
        Sizing { size, requests: 0, delivered_bytes: 0, quickly_filled_bytes: 0 }
    }

    pub fn requested(&mut self) {
        self.requests += 1;
        if self.requests > REQUESTS_PER_FLUSH {
            (self.size, self.requests) = (LARGEST.min(2 * self.size), 0);
        }
    }

    /// A burst soon gets buffers as large as all that it has filled so far.
    pub fn delivered(&mut self, used: usize, length: usize, out_ns: u64) {
        self.delivered_bytes += used;
        if used + RECORD_BYTES > length && out_ns < BRIEF_NS {
            self.quickly_filled_bytes += used;
            let fitting = self.quickly_filled_bytes.min(LARGEST).next_power_of_two();
            if fitting > self.size {
                (self.size, self.requests) = (fitting, 0);
            }
        }
    }

    pub fn flushed(&mut self) {
        let is_too_large = self.delivered_bytes < self.size;
        *self = Sizing::starting_at(if is_too_large { SMALLEST.max(self.size / 2) } else { self.size });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DECODING: usize = 8 << 10;

    /// The buffers of a program that always has unfinished work, so that only full ones come back: when each was asked
    /// for, in ms, and its length. As with CUPTI, the next is asked for before the last is delivered.
    fn buffers(mut sizing: Sizing, bytes_a_ms: usize, milliseconds: u64) -> Vec<(u64, usize)> {
        let (mut lent, mut written) = (vec![(0, sizing.size)], 0);
        for now in 1..=milliseconds {
            written += bytes_a_ms;
            let (since, length) = lent[lent.len() - 1];
            if written >= length {
                written -= length;
                sizing.requested();
                lent.push((now, sizing.size));
                sizing.delivered(length - 200, length, (now - since) * 1_000_000);
            }
            if now % 100 == 0 {
                sizing.flushed();
            }
        }
        lent
    }

    fn longest_wait_ms(buffers: &[(u64, usize)]) -> u64 {
        buffers.windows(2).map(|pair| pair[1].0 - pair[0].0).max().unwrap()
    }

    #[test]
    fn a_burst_needs_few_buffers() {
        let lent = buffers(Sizing::default(), DECODING, 150);
        assert!(lent.len() <= 10, "{lent:?}");
    }

    #[test]
    fn at_any_steady_rate_buffers_are_few_and_records_are_fresh() {
        for bytes_a_ms in (200..16_000).step_by(97) {
            let lent = buffers(Sizing::default(), bytes_a_ms, 10_000);
            assert!(lent.len() <= 300 && longest_wait_ms(&lent) <= 200, "{bytes_a_ms}: {lent:?}");
        }
    }

    #[test]
    fn a_large_buffer_that_filled_slowly_is_the_last() {
        let lent = buffers(Sizing::starting_at(LARGEST), 250, 10_000);
        assert!(longest_wait_ms(&lent[1..]) <= 200, "{lent:?}");
    }

    #[test]
    fn buffers_grow_to_a_limit_while_none_comes_back() {
        let mut sizing = Sizing::default();
        (0..100).for_each(|_| sizing.requested());
        assert_eq!(sizing.size, LARGEST);
    }
}
