//! Makes small traces, and decodes what `gptui save` wrote.

use wire::block::Unpacker;
use wire::record::{End, Header, Process};
use wire::{Batch, Content, Encoder, ProcessId, Record, Splitter};

/// The id of the recording that [`encode`] makes.
pub const RECORDING: u32 = 7;

/// The one process of that recording.
pub const PROCESS: ProcessId = ProcessId(1);

/// A closed recording of 9 µs with these records and events.
pub fn encode(records: &[Record], batches: &[Batch]) -> Vec<u8> {
    let mut encoder = Encoder::new(RECORDING, Default::default());
    encoder.push_record(&Header::new().into());
    encoder.push_record(
        &Process {
            id: PROCESS,
            ..Process::default()
        }
        .into(),
    );
    for record in records {
        encoder.push_record(record);
    }
    for batch in batches {
        assert_eq!(
            encoder.push_batch(batch),
            0,
            "events that the format cannot carry"
        );
    }
    encoder.push_record(&End::at(9000).into());
    std::mem::take(encoder.output())
}

/// All that a trace holds.
#[derive(Default)]
pub struct Contents {
    pub recording: u32,
    pub records: Vec<Record>,
    pub batches: Vec<Batch>,
}

pub fn decode(mut bytes: &[u8]) -> Contents {
    let mut splitter = Splitter::default();
    let mut contents = Contents::default();
    while let Some(piece) = splitter.next_piece(&mut bytes) {
        let frame = piece.frame.unwrap();
        contents.recording = frame.recording;
        match Content::parse(&frame).unwrap() {
            Content::Record(record) => contents.records.push(record),
            Content::Block(block) => {
                let mut batch = Batch::default();
                Unpacker::default().unpack(&block, &mut batch).unwrap();
                contents.batches.push(batch);
            }
            Content::Unknown => {}
        }
    }
    contents
}
