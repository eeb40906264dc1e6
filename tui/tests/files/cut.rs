//! What a cut keeps beside plain events.

use link::budget::BudgetEncoder;
use wire::block::{Summary, Unpacker};
use wire::frame::{self, Body};
use wire::record::{Checkpoint, End, Header, Name, Output, Process, ProcessEnd, Trigger};
use wire::{Batch, Content, DefinitionId, Encoder, Event, Kind, ProcessId, Record, Splitter};

use crate::folder::Folder;
use crate::save::assert_same_reports;

const RECORDING: u32 = 7;

/// The recording's id, the records and the events of a trace.
fn contents(mut bytes: &[u8]) -> (u32, Vec<Record>, Vec<Event>) {
    let (mut splitter, mut batch, mut all) = (Splitter::default(), Batch::default(), (0, Vec::new(), Vec::new()));
    while let Some(piece) = splitter.next_piece(&mut bytes) {
        let frame = piece.frame.unwrap();
        all.0 = frame.recording;
        match Content::parse(&frame).unwrap() {
            Content::Record(record) => all.1.push(record),
            Content::Block(block) => {
                Unpacker::default().unpack(&block, &mut batch).unwrap();
                all.2.extend(&batch.events);
            }
            Content::Unknown => {}
        }
    }
    all
}

fn trace(records: &[Record], events: Vec<Event>) -> Vec<u8> {
    let mut encoder = Encoder::new(RECORDING, Default::default());
    let start: [Record; 2] = [Header::new().into(), Process { id: ProcessId(1), ..Process::default() }.into()];
    start.iter().chain(records).for_each(|record| encoder.push_record(record));
    encoder.push_batch(&Batch { events, ..Batch::new(ProcessId(1)) });
    encoder.push_record(&End::at(9000).into());
    std::mem::take(encoder.output())
}

#[test]
fn a_cut_of_a_reduced_trace_has_the_nodes_counts() {
    let (recording, mut encoder) = (recordings::load("resnet"), BudgetEncoder::new(RECORDING, 11_520));
    let (process, end_ns) = (recording.batch.process, recording.end_ns());
    recording.records.iter().for_each(|record| encoder.push_record(record));
    for (batch, complete_ns) in recording.handovers(100_000_000) {
        encoder.push_batch(&batch);
        encoder.push_record(&Checkpoint { process, complete_ns, ..Checkpoint::default() }.into());
        encoder.round(0);
    }
    encoder.push_record(&ProcessEnd::flushed(process, end_ns).into());
    encoder.push_record(&End::at(end_ns).into());
    let folder = Folder::with("reduced.bin", encoder.output());
    for window in ["--from 0s", "--from -1s", "--from -1500ms --to -300ms"] {
        folder.run(&format!("gptui save reduced.bin cut.bin --force {window}"));
        assert_same_reports(&folder, &format!("reduced.bin {window}"), "cut.bin");
        let sent = contents(&folder.read("cut.bin")).2.len() as u64;
        assert!(folder.json("gptui summary cut.bin")["kernels"].as_u64() > Some(sent));
    }
}

#[test]
fn a_cut_is_a_recording_of_its_own_with_the_trigger_the_output_and_newer_events() {
    let trigger = Trigger { start_ns: 5000, end_ns: 6000, ..Trigger::default() }.into();
    let output = Output { time_ns: 9000, text: "done\n".to_owned() }.into();
    let records = [trigger, output, Name { id: DefinitionId(40), text: "new".to_owned() }.into()];
    let newer = Event { kind: Kind::from_code(63), op: 40, start: 5000, end: 5001, ..Event::default() };
    let folder = Folder::with("whole.bin", trace(&records, vec![newer]));
    folder.run("gptui save whole.bin late.bin --from 4us && gptui save whole.bin early.bin --to 4us");

    let (recording, late, events) = contents(&folder.read("late.bin"));
    assert!(recording != RECORDING && late.contains(&records[0]) && late.contains(&records[1]));
    assert!(late.contains(&Name { id: events[0].definition(), text: "new".to_owned() }.into()));
    assert!(folder.json("gptui summary early.bin")["notes"].to_string().contains("output is only in"));
}

/// A frame of any kind.
struct Raw<T>(u32, T);

impl<T: serde::Serialize> serde::Serialize for Raw<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.1.serialize(serializer)
    }
}

impl<T: serde::Serialize> Body for Raw<T> {
    fn kind(&self) -> u32 {
        self.0
    }
}

#[test]
fn a_cut_says_what_it_could_not_read() {
    let kernel = Event { start: 5000, end: 6000, ..Event::default() };
    let (mut bytes, column_of_a_new_codec) = (trace(&[], Vec::new()), vec![1u8, 99, 0, 0]);
    let block = Raw(wire::block::KIND, (Summary::of(ProcessId(1), &[kernel]), column_of_a_new_codec));
    frame::append(RECORDING, 3, &block, &mut bytes).unwrap();
    frame::append(RECORDING, 4, &Raw(77, ()), &mut bytes).unwrap();
    let folder = Folder::with("whole.bin", bytes);
    folder.run("gptui save whole.bin cut.bin --from 1us");
    let summary = folder.json("gptui summary cut.bin");
    assert!(summary["lost_events"] == 1 && summary["notes"].to_string().contains("did not know"), "{summary}");
}
