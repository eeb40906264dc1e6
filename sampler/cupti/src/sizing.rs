//! Decides how large a buffer CUPTI gets.
//!
//! CUPTI keeps a buffer for as long as one of its records is unfinished, so small buffers mean
//! fresh data. But each exchange costs the launching thread about 0.3 ms. The size therefore
//! follows the rate of records.

const MIN_BUFFER_BYTES: usize = 16 << 10;
const MAX_BUFFER_BYTES: usize = 1 << 20;
/// More requests than this between two flushes double the size, even if the GPU is too busy for any
/// to come back.
const MAX_REQUESTS_PER_FLUSH: u32 = 4;
/// No record is larger than this, so a buffer with less space left counts as full.
const MAX_RECORD_BYTES: usize = 1024;
/// A buffer that CUPTI had for longer than this says nothing of the present rate.
const MAX_QUICK_FILL_NS: u64 = 100_000_000;

/// The size for the next buffer, and what has been seen since the last flush.
pub(crate) struct Sizing {
    /// The size for the next buffer, in bytes.
    pub size: usize,
    /// How many buffers CUPTI has asked for at this size.
    requests: u32,
    /// The bytes of all records that have come back.
    delivered_bytes: usize,
    /// The bytes of the buffers that came back both full and soon.
    quickly_filled_bytes: usize,
}

impl Default for Sizing {
    fn default() -> Self {
        Sizing::starting_at(MIN_BUFFER_BYTES)
    }
}

impl Sizing {
    fn starting_at(size: usize) -> Self {
        Sizing {
            size,
            requests: 0,
            delivered_bytes: 0,
            quickly_filled_bytes: 0,
        }
    }

    /// Notes that CUPTI asks for a buffer.
    pub fn requested(&mut self) {
        self.requests += 1;
        if self.requests > MAX_REQUESTS_PER_FLUSH {
            self.resize(MAX_BUFFER_BYTES.min(2 * self.size));
        }
    }

    /// Notes that a buffer of `length` bytes has come back after `out_ns`, with `used` of them
    /// filled. A burst soon gets buffers as large as all that it has filled so far.
    pub fn delivered(&mut self, used: usize, length: usize, out_ns: u64) {
        self.delivered_bytes += used;
        if used + MAX_RECORD_BYTES > length && out_ns < MAX_QUICK_FILL_NS {
            self.quickly_filled_bytes += used;
            let fitting = self
                .quickly_filled_bytes
                .min(MAX_BUFFER_BYTES)
                .next_power_of_two();
            if fitting > self.size {
                self.resize(fitting);
            }
        }
    }

    /// Notes a flush. The size is halved if the records since the last one did not fill a buffer.
    pub fn flushed(&mut self) {
        let mut size = self.size;
        if self.delivered_bytes < size {
            size = MIN_BUFFER_BYTES.max(size / 2);
        }
        *self = Sizing::starting_at(size);
    }

    fn resize(&mut self, size: usize) {
        self.size = size;
        self.requests = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes of records that a language model's decoding makes in a millisecond.
    const DECODING: usize = 8 << 10;

    /// A buffer that CUPTI was given.
    #[derive(Clone, Copy, Debug)]
    struct Lent {
        since_ms: u64,
        length: usize,
    }

    /// The buffers of a program that always has unfinished work, so that only full ones come back.
    /// As with CUPTI, the next is asked for before the last is delivered.
    fn buffers(mut sizing: Sizing, bytes_a_ms: usize, milliseconds: u64) -> Vec<Lent> {
        let mut lent = vec![Lent {
            since_ms: 0,
            length: sizing.size,
        }];
        let mut written = 0;
        for now in 1..=milliseconds {
            written += bytes_a_ms;
            let Lent { since_ms, length } = lent[lent.len() - 1];
            if written >= length {
                written -= length;
                sizing.requested();
                lent.push(Lent {
                    since_ms: now,
                    length: sizing.size,
                });
                sizing.delivered(length - 200, length, (now - since_ms) * 1_000_000);
            }
            if now % 100 == 0 {
                sizing.flushed();
            }
        }
        lent
    }

    fn longest_wait_ms(buffers: &[Lent]) -> u64 {
        buffers
            .windows(2)
            .map(|pair| pair[1].since_ms - pair[0].since_ms)
            .max()
            .unwrap()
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
            assert!(
                lent.len() <= 300 && longest_wait_ms(&lent) <= 200,
                "{bytes_a_ms}: {lent:?}"
            );
        }
    }

    #[test]
    fn a_large_buffer_that_filled_slowly_is_the_last() {
        let lent = buffers(Sizing::starting_at(MAX_BUFFER_BYTES), 250, 10_000);
        assert!(longest_wait_ms(&lent[1..]) <= 200, "{lent:?}");
    }

    #[test]
    fn buffers_grow_to_a_limit_while_none_comes_back() {
        let mut sizing = Sizing::default();
        for _ in 0..100 {
            sizing.requested();
        }
        assert_eq!(sizing.size, MAX_BUFFER_BYTES);
    }
}
