//! Stands in for the link and the sampler in unit tests.

use std::time::Duration;

use wire::block::Unpacker;
use wire::{Batch, Content, Event, Kind, Record, Splitter};

use super::{Message, Next, Outbox};

/// What came out of an outbox.
#[derive(Default)]
pub struct Sent {
    pub events: Vec<SentEvent>,
    pub records: Vec<Record>,
}

pub struct SentEvent {
    pub event: Event,
    /// The text of the event's label, or nothing.
    pub text: String,
}

impl Sent {
    pub fn of_kind(&self, kind: Kind) -> Vec<&SentEvent> {
        self.events
            .iter()
            .filter(|sent| sent.event.kind == kind)
            .collect()
    }

    /// How many events the holes count.
    pub fn lost_events(&self) -> u64 {
        let mut events = 0;
        for record in &self.records {
            if let Record::Hole(hole) = record {
                events += hole.events;
            }
        }
        events
    }

    fn add(&mut self, content: Content<'_>) {
        match content {
            Content::Block(block) => {
                let mut batch = Batch::default();
                Unpacker::default().unpack(&block, &mut batch).unwrap();
                for &event in &batch.events {
                    let text = batch
                        .label(&event)
                        .map(|label| label.text.to_string())
                        .unwrap_or_default();
                    self.events.push(SentEvent { event, text });
                }
            }
            Content::Record(record) => self.records.push(record),
            Content::Unknown => {}
        }
    }
}

impl Outbox {
    pub fn opened() -> &'static Self {
        let outbox: &Outbox = Box::leak(Box::default());
        outbox.open();
        outbox
    }

    /// Queues this many bytes that are no frames. They must be consumed before `take_sent`.
    pub fn fill(&self, bytes: usize) {
        self.state.lock().queue.push(&Message {
            bytes: vec![0; bytes],
            ..Message::default()
        });
    }

    /// Empties the outbox, and decodes what was in it.
    pub fn take_sent(&self) -> Sent {
        let mut sent = Sent::default();
        let mut splitter = Splitter::default();
        let mut chunk = Vec::new();
        while let Next::Send = self.next(Duration::ZERO, &mut chunk) {
            self.consume(chunk.len());
            let mut bytes = &chunk[..];
            while let Some(piece) = splitter.next_piece(&mut bytes) {
                let Ok(frame) = piece.frame else {
                    panic!("a damaged frame")
                };
                sent.add(Content::parse(&frame).unwrap());
            }
        }
        sent
    }
}
