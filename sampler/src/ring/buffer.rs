//! The recent past, compressed, in pieces that each decode alone, so that the oldest can simply go.

use std::collections::VecDeque;
use std::sync::Arc;

use wire::measure::Span;
use wire::{Batch, EncoderOptions, Metadata, Record};

use crate::sinks::excerpt::Excerpt;

/// The ring is let go of in about this many steps.
const PIECES: u64 = 16;

/// Every piece repeats the names that it uses, which would be most of a shorter one.
const SHORTEST_PIECE_NS: u64 = 1_000_000_000;

/// A little more than most events take once they are compressed.
const EVENT_BYTES: usize = 8;

pub struct Piece {
    pub bytes: Vec<u8>,
    /// Nothing in it ends later.
    newest_ns: u64,
}

pub struct Buffer {
    recording: u32,
    length_ns: u64,
    capacity_bytes: usize,
    pub pieces: VecDeque<Arc<Piece>>,
    pub bytes: usize,
    /// Nothing that ends after this has been let go of.
    pub whole_from_ns: u64,
    open: Excerpt,
    opened_ns: u64,
    /// What it began with, which alone can be more than a piece of a small ring.
    carried_bytes: usize,
    open_events: usize,
    newest_ns: u64,
}

impl Buffer {
    pub fn new(recording: u32, length_ns: u64, capacity_bytes: usize) -> Self {
        let (pieces, open) = (VecDeque::new(), fresh(recording));
        Buffer {
            recording,
            length_ns,
            capacity_bytes,
            pieces,
            bytes: 0,
            whole_from_ns: 0,
            open,
            opened_ns: 0,
            carried_bytes: 0,
            open_events: 0,
            newest_ns: 0,
        }
    }

    pub fn push_record(&mut self, record: &Record) {
        self.newest_ns = self.newest_ns.max(record.latest_time());
        self.open.encoder.push_record(record);
    }

    /// Returns the pieces that it filled. Events are counted because their size is known only once they are
    /// compressed, and by then one piece could be larger than a small ring, which would have to let go of everything.
    pub fn push_events(&mut self, batch: &Batch, now: u64, standing: &Metadata) -> Vec<Arc<Piece>> {
        let piece_events = (self.piece_bytes() / EVENT_BYTES).max(1);
        let mut filled = Vec::new();
        for part in batch.events.chunks(piece_events) {
            self.newest_ns = part.iter().map(|event| event.end).fold(self.newest_ns, u64::max);
            self.open.encoder.push_part(batch, part);
            self.open_events += part.len();
            if self.open_events >= piece_events {
                filled.push(self.seal(now, standing));
            }
        }
        filled
    }

    fn piece_bytes(&self) -> usize {
        self.capacity_bytes / PIECES as usize
    }

    /// Compresses the events that are waiting.
    pub fn flush(&mut self) {
        self.open.encoder.flush();
    }

    pub fn is_due(&mut self, now: u64) -> bool {
        now.saturating_sub(self.opened_ns) >= SHORTEST_PIECE_NS.max(self.length_ns / PIECES)
            || self.open.encoder.output().len() >= self.carried_bytes + self.piece_bytes()
    }

    /// Ends the current piece, returns it, and lets go of what is too old or too much.
    pub fn seal(&mut self, now: u64, standing: &Metadata) -> Arc<Piece> {
        self.flush();
        let mut bytes = self.open.take_output();
        bytes.shrink_to_fit();
        let piece = Arc::new(Piece { bytes, newest_ns: self.newest_ns });
        self.bytes += piece.bytes.len();
        self.pieces.push_back(piece.clone());
        (self.open, self.opened_ns, self.open_events) = (fresh(self.recording), now, 0);
        self.open.carry_on(standing);
        self.carried_bytes = self.open.encoder.output().len();
        while let Some(oldest) = self.pieces.front()
            && (self.bytes > self.capacity_bytes || oldest.newest_ns.saturating_add(self.length_ns) < now)
        {
            (self.bytes, self.whole_from_ns) = (self.bytes - oldest.bytes.len(), oldest.newest_ns);
            self.pieces.pop_front();
        }
        piece
    }
}

fn fresh(recording: u32) -> Excerpt {
    Excerpt::new(recording, Span::ALL, EncoderOptions { repeat_percent: 0, ..EncoderOptions::default() })
}

#[cfg(test)]
mod tests {
    use wire::Event;

    use super::*;

    #[test]
    fn a_burst_that_is_larger_than_the_ring_leaves_its_newest_part() {
        const CAPACITY_BYTES: usize = 100_000;
        const EVENTS: u64 = 200_000;
        let (mut buffer, standing) = (Buffer::new(1, u64::MAX, CAPACITY_BYTES), Metadata::default());
        let noise = |index: u64| (index.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as i64;
        let events = (1..=EVENTS).map(|time| Event::sample(wire::MetricId(1), time, noise(time))).collect();
        buffer.push_events(&Batch { events, ..Batch::default() }, EVENTS, &standing);
        buffer.seal(EVENTS, &standing);

        assert!((CAPACITY_BYTES * 3 / 4..=CAPACITY_BYTES).contains(&buffer.bytes), "{} bytes", buffer.bytes);
        assert!((1..EVENTS - 10_000).contains(&buffer.whole_from_ns), "whole from {}", buffer.whole_from_ns);
    }
}
