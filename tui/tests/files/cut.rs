//! What a cut keeps beside plain events.

use link::budget::BudgetEncoder;
use wire::block::Summary;
use wire::frame::{self, Body};
use wire::record::{Checkpoint, End, Name, Output, ProcessEnd, Trigger};
use wire::{Batch, DefinitionId, Event, Kind, Record};

use crate::folder::Folder;
use crate::frames::{PROCESS, RECORDING, decode, encode};
use crate::save::assert_same_reports;

#[test]
fn a_cut_of_a_reduced_trace_has_the_nodes_counts() {
    let recording = recordings::load("resnet");
    let process = recording.batch.process;
    let end_ns = recording.end_ns();
    let mut encoder = BudgetEncoder::new(RECORDING, 11_520);
    for record in &recording.records {
        encoder.push_record(record);
    }
    for (batch, complete_ns) in recording.handovers(100_000_000) {
        encoder.push_batch(&batch);
        encoder.push_record(
            &Checkpoint {
                process,
                complete_ns,
                ..Checkpoint::default()
            }
            .into(),
        );
        encoder.round(0);
    }
    encoder.push_record(&ProcessEnd::flushed(process, end_ns).into());
    encoder.push_record(&End::at(end_ns).into());

    let folder = Folder::with("reduced.bin", encoder.output());
    for window in ["--from 0s", "--from -1s", "--from -1500ms --to -300ms"] {
        folder.run(&format!("gptui save reduced.bin cut.bin --force {window}"));
        assert_same_reports(&folder, &format!("reduced.bin {window}"), "cut.bin");
        let batches = decode(&folder.read("cut.bin")).batches;
        let sent: u64 = batches.iter().map(|batch| batch.events.len() as u64).sum();
        assert!(folder.json("gptui summary cut.bin")["kernels"].as_u64() > Some(sent));
    }
}

#[test]
fn a_cut_is_a_recording_of_its_own_with_the_trigger_the_output_and_newer_events() {
    let trigger: Record = Trigger {
        start_ns: 5000,
        end_ns: 6000,
        ..Trigger::default()
    }
    .into();
    let output: Record = Output {
        time_ns: 9000,
        text: "done\n".to_owned(),
    }
    .into();
    let name: Record = Name {
        id: DefinitionId(40),
        text: "new".to_owned(),
    }
    .into();
    let newer = Event {
        kind: Kind::from_code(63),
        op: 40,
        start: 5000,
        end: 5001,
        ..Event::default()
    };
    let batch = Batch {
        events: vec![newer],
        ..Batch::new(PROCESS)
    };
    let folder = Folder::with(
        "whole.bin",
        encode(&[trigger.clone(), output.clone(), name], &[batch]),
    );
    folder.run("gptui save whole.bin late.bin --from 4us");
    folder.run("gptui save whole.bin early.bin --to 4us");

    let late = decode(&folder.read("late.bin"));
    assert_ne!(late.recording, RECORDING);
    assert!(late.records.contains(&trigger) && late.records.contains(&output));
    let id = late.batches[0].events[0].definition();
    assert!(
        late.records.contains(
            &Name {
                id,
                text: "new".to_owned()
            }
            .into()
        )
    );
    assert!(
        folder.json("gptui summary early.bin")["notes"]
            .to_string()
            .contains("output is only in")
    );
}

/// A frame of any kind.
struct AnyFrame<T> {
    kind: u32,
    body: T,
}

impl<T: serde::Serialize> serde::Serialize for AnyFrame<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body.serialize(serializer)
    }
}

impl<T: serde::Serialize> Body for AnyFrame<T> {
    fn kind(&self) -> u32 {
        self.kind
    }
}

#[test]
fn a_cut_says_what_it_could_not_read() {
    let kernel = Event {
        start: 5000,
        end: 6000,
        ..Event::default()
    };
    let column_of_a_new_codec = vec![1u8, 99, 0, 0];
    let block = AnyFrame {
        kind: wire::block::KIND,
        body: (Summary::of(PROCESS, &[kernel]), column_of_a_new_codec),
    };
    let mut bytes = encode(&[], &[]);
    frame::append(RECORDING, 3, &block, &mut bytes).unwrap();
    frame::append(RECORDING, 4, &AnyFrame { kind: 77, body: () }, &mut bytes).unwrap();

    let folder = Folder::with("whole.bin", bytes);
    folder.run("gptui save whole.bin cut.bin --from 1us");
    let summary = folder.json("gptui summary cut.bin");
    assert!(
        summary["lost_events"] == 1 && summary["notes"].to_string().contains("did not know"),
        "{summary}"
    );
}
