//! The counter samples that were taken during some recordings.

use wire::record::Counter;
use wire::{Batch, CounterId, Encoder, EncoderOptions, Event, Kind, ProcessId};

use crate::rows::{FIRST_NS, table};

/// The trace of a recording with its samples, which are said to be `shift_ns` later than they were.
pub fn with_counter_samples(name: &str, shift_ns: i64) -> Vec<u8> {
    let earliest = table(name)[1..]
        .iter()
        .map(|row| number(&row[1]))
        .min()
        .expect("a row");
    let recording = crate::load(name);
    let samples = table(&format!("{name}.counters"));
    let mut encoder = Encoder::new(crate::trace::RECORDING, EncoderOptions::default());
    encoder.push_record(&recording.records[0]);
    let mut batch = Batch::new(ProcessId::NODE);
    for (id, name) in (0..).zip(&samples[0][2..]) {
        let counter = Counter {
            id: CounterId(id),
            name: name.clone(),
            adds_up: true,
            ..Counter::default()
        };
        encoder.push_record(&counter.into());
    }
    for row in samples[2..].iter().filter(|row| number(&row[0]) > earliest) {
        let start = (number(&row[0]) - earliest + FIRST_NS).saturating_add_signed(shift_ns);
        let end = (number(&row[1]) - earliest + FIRST_NS).saturating_add_signed(shift_ns);
        for (op, value) in (0..).zip(&row[2..]) {
            let value = value.parse::<f64>().expect("a number") as i64;
            batch.events.push(Event {
                kind: Kind::CounterSample,
                start,
                end,
                op,
                value,
                ..Event::default()
            });
        }
    }
    encoder.push_batch(&batch);
    recording.encode_into(encoder, 250_000_000)
}

fn number(text: &str) -> u64 {
    text.parse().expect("a number")
}
