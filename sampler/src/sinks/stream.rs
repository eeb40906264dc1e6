//! Encodes a subscription into chunks of bytes, for any sink that passes them on as they come.

use std::io;
use std::time::{Duration, Instant};

use wire::{Encoder, EncoderOptions};

use super::outlet::Outlet;
use crate::hub::Subscription;

/// What a killed sampler can lose, beside what the probes hold.
pub const FLUSH_PERIOD: Duration = Duration::from_millis(250);

pub const EVENT_QUEUE_BYTES: usize = 16 << 20;
pub const CHUNK_BYTES: usize = 64 << 10;

/// Returns at the recording's end, or when `out` fails. What has arrived goes out at least once in each `period`.
pub fn encode(period: Duration, recording: u32, subscription: &Subscription, mut out: impl Outlet) -> io::Result<()> {
    let mut encoder = Encoder::new(recording, EncoderOptions::default());
    // The header goes out at once, so that even a sampler that is killed right away leaves a trace.
    let mut flush_at = Instant::now();
    loop {
        let mut is_end = false;
        for item in subscription.nap(flush_at) {
            item.encode(&mut encoder);
            is_end = item.is_end();
            if encoder.output().len() >= CHUNK_BYTES {
                out.write_all(&std::mem::take(encoder.output()))?;
            }
        }
        if is_end || Instant::now() >= flush_at {
            encoder.flush();
            flush_at = Instant::now() + period;
            out.write_all(&std::mem::take(encoder.output()))?;
        }
        if is_end {
            return Ok(());
        }
    }
}
