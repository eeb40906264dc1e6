//! The messages between a probe and a sampler, and the journal in a probe's spool.

use std::fmt::Debug;

use secrets::Secrets;
use serde::de::DeserializeOwned;
use wire::frame::Body;
use wire::probe::spool::Entry;
use wire::probe::{Busy, CudaStarted, Hello, JournalSent, Start, TracingResumed};
use wire::{Content, Event, Frame, Kind, Metadata, Record};

use crate::frames::RawFrame;

/// Reads the input as the body of every message, as a journal, and as a record that the sampler
/// keeps and edits.
pub fn check(input: &[u8]) {
    check_record(input);
    check_message::<Hello>(input);
    check_message::<Busy>(input);
    check_message::<Start>(input);
    check_message::<CudaStarted>(input);
    check_message::<JournalSent>(input);
    check_message::<TracingResumed>(input);

    for entry in Entry::read_all(input) {
        let event = entry.event();
        assert!(event.start <= event.end);
        let mut buffer = vec![0; Entry::MAX_OVERHEAD + entry.domain.len() + entry.text.len()];
        assert!(
            entry.write(&mut buffer).is_some(),
            "an entry takes more than its stated overhead"
        );
    }
}

/// The input's first byte is the record's kind, and the rest is its body.
fn check_record(input: &[u8]) {
    let Some((&kind, body)) = input.split_first() else {
        return;
    };
    let frame = RawFrame {
        kind: kind.into(),
        body: body.to_vec(),
    };
    let Ok(Content::Record(mut record)) = Content::parse(&frame.as_frame()) else {
        return;
    };
    record.latest_time();
    Secrets::default().hide_in_record(&mut record);
    let mut metadata = Metadata::default();
    metadata.absorb(&record);
    metadata.absorb(&record);

    if let Record::Holdings(table) = record {
        let mut edited = table.clone();
        edited.append(&table);
        edited.shorten(1);
        assert_eq!(edited.live_bytes(), table.live_bytes());
    }
}

/// A message that is accepted must be the same after it has been sent on.
fn check_message<T: Body + DeserializeOwned + PartialEq + Debug>(body: &[u8]) {
    let frame = Frame {
        kind: 0,
        recording: 0,
        sequence: 0,
        body,
    };
    if let Ok(message) = frame.read::<T>("message") {
        let again: T = RawFrame::of(&message).as_frame().read("message").unwrap();
        assert_eq!(again, message);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let start = Start {
        cupti: "/usr/lib/libcupti.so".into(),
        compute_capabilities: vec![[8, 7], [9, 0]],
        sampler: "sampler 41".into(),
        has_spool: true,
        ..Start::default()
    };
    let range = Event {
        kind: Kind::Range,
        start: 1000,
        end: 2000,
        lane: 7,
        correlation: 3,
        ..Event::default()
    };
    let entry = postcard::to_stdvec(&Entry::new(&range, "domain", "step")).unwrap();
    let messages = vec![
        RawFrame::of(&Hello {
            pid: 7,
            name: "app".into(),
            ..Default::default()
        })
        .body,
        RawFrame::of(&Busy {
            pid: 7,
            name: "app".into(),
            sampler: "sampler 41".into(),
        })
        .body,
        RawFrame::of(&start).body,
        RawFrame::of(&CudaStarted {
            since_ns: 1,
            traced_ns: 2,
            cupti: "13.0".into(),
        })
        .body,
        RawFrame::of(&JournalSent { generation: 300 }).body,
        entry.repeat(3),
    ];
    [messages, crate::stream::record_seeds()].concat()
}
