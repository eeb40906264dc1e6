//! The recent past, compressed, in segments that each decode alone, so that the oldest can simply
//! go.

use std::collections::VecDeque;
use std::sync::Arc;

use wire::measure::Span;
use wire::{Batch, EncoderOptions, Metadata, Record};

use crate::sinks::excerpt::Excerpt;

/// A full ring has about this many segments.
const SEGMENTS: u64 = 16;

/// The least time in a segment. Each repeats the names that it uses, which would be most of a
/// shorter one.
const MIN_SEGMENT_NS: u64 = 1_000_000_000;

/// A little more than most events take once they are compressed.
const EVENT_BYTES: usize = 8;

/// A stream that holds a short span of the recording.
pub struct Segment {
    pub bytes: Vec<u8>,
    /// Nothing in the segment ends later than this.
    newest_ns: u64,
}

/// The segment that is being filled.
struct OpenSegment {
    excerpt: Excerpt,
    opened_ns: u64,
    /// The size of the metadata that it began with, which alone can exceed a small ring's segment.
    metadata_bytes: usize,
    events: usize,
}

impl OpenSegment {
    fn new(recording: u32, opened_ns: u64, metadata: &Metadata) -> Self {
        let options = EncoderOptions {
            repeat_percent: 0,
            ..EncoderOptions::default()
        };
        let mut excerpt = Excerpt::new(recording, Span::ALL, options);
        excerpt.push_metadata(metadata);
        let metadata_bytes = excerpt.encoder.output().len();
        OpenSegment {
            excerpt,
            opened_ns,
            metadata_bytes,
            events: 0,
        }
    }
}

pub struct RingBuffer {
    recording: u32,
    length_ns: u64,
    capacity_bytes: usize,
    /// The sealed segments, oldest first.
    pub segments: VecDeque<Arc<Segment>>,
    /// The size of the sealed segments.
    pub bytes: usize,
    /// Nothing that ends after this time has been discarded.
    pub whole_from_ns: u64,
    open: OpenSegment,
    /// The latest time that anything so far has mentioned.
    newest_ns: u64,
}

impl RingBuffer {
    pub fn new(recording: u32, length_ns: u64, capacity_bytes: usize) -> Self {
        RingBuffer {
            recording,
            length_ns,
            capacity_bytes,
            segments: VecDeque::new(),
            bytes: 0,
            whole_from_ns: 0,
            open: OpenSegment::new(recording, 0, &Metadata::default()),
            newest_ns: 0,
        }
    }

    pub fn push_record(&mut self, record: &Record) {
        self.newest_ns = self.newest_ns.max(record.latest_time());
        self.open.excerpt.encoder.push_record(record);
    }

    /// Adds events, and returns the segments that they filled.
    ///
    /// Events are counted because their size is known only once they are compressed. By then one
    /// segment could be larger than a small ring, which would have to discard everything.
    pub fn push_events(
        &mut self,
        batch: &Batch,
        now: u64,
        metadata: &Metadata,
    ) -> Vec<Arc<Segment>> {
        let max_events = (self.segment_bytes() / EVENT_BYTES).max(1);
        let mut filled = Vec::new();
        for part in batch.events.chunks(max_events) {
            self.newest_ns = part
                .iter()
                .map(|event| event.end)
                .fold(self.newest_ns, u64::max);
            self.open.excerpt.encoder.push_part(batch, part);
            self.open.events += part.len();
            if self.open.events >= max_events {
                filled.push(self.seal(now, metadata));
            }
        }
        filled
    }

    fn segment_bytes(&self) -> usize {
        self.capacity_bytes / SEGMENTS as usize
    }

    /// Compresses the events that are waiting.
    pub fn flush(&mut self) {
        self.open.excerpt.encoder.flush();
    }

    /// Whether the open segment has its share of the ring's time or of its memory.
    pub fn is_due_for_seal(&mut self, now: u64) -> bool {
        let age_ns = now.saturating_sub(self.open.opened_ns);
        let bytes = self.open.excerpt.encoder.output().len();
        age_ns >= MIN_SEGMENT_NS.max(self.length_ns / SEGMENTS)
            || bytes >= self.open.metadata_bytes + self.segment_bytes()
    }

    /// Ends the open segment, returns it, and discards what is too old or too much.
    pub fn seal(&mut self, now: u64, metadata: &Metadata) -> Arc<Segment> {
        self.flush();
        let mut bytes = self.open.excerpt.take_output();
        bytes.shrink_to_fit();
        let segment = Arc::new(Segment {
            bytes,
            newest_ns: self.newest_ns,
        });
        self.bytes += segment.bytes.len();
        self.segments.push_back(segment.clone());

        self.open = OpenSegment::new(self.recording, now, metadata);
        self.discard_oldest(now);
        segment
    }

    fn discard_oldest(&mut self, now: u64) {
        while let Some(oldest) = self.segments.front()
            && (self.bytes > self.capacity_bytes
                || oldest.newest_ns.saturating_add(self.length_ns) < now)
        {
            self.bytes -= oldest.bytes.len();
            self.whole_from_ns = oldest.newest_ns;
            self.segments.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::{Event, MetricId};

    use super::*;

    /// A value that does not compress.
    fn noise(index: u64) -> i64 {
        (index.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as i64
    }

    #[test]
    fn a_burst_that_is_larger_than_the_ring_leaves_its_newest_part() {
        const CAPACITY_BYTES: usize = 100_000;
        const EVENTS: u64 = 200_000;
        let mut buffer = RingBuffer::new(1, u64::MAX, CAPACITY_BYTES);
        let metadata = Metadata::default();
        let events = (1..=EVENTS)
            .map(|time| Event::sample(MetricId(1), time, noise(time)))
            .collect();
        buffer.push_events(
            &Batch {
                events,
                ..Batch::default()
            },
            EVENTS,
            &metadata,
        );
        buffer.seal(EVENTS, &metadata);

        assert!(
            (CAPACITY_BYTES * 3 / 4..=CAPACITY_BYTES).contains(&buffer.bytes),
            "{} bytes",
            buffer.bytes
        );
        assert!(
            (1..EVENTS - 10_000).contains(&buffer.whole_from_ns),
            "whole from {}",
            buffer.whole_from_ns
        );
    }
}
