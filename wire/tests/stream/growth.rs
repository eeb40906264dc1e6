//! The bytes themselves, and how they may change without breaking a reader.

use wire::block::RowBlock;
use wire::codes::HoleCause;
use wire::record::{Checkpoint, Header, Name, Process};
use wire::{Batch, DefinitionId, Error, Event, FrameWriter, Kind, Label, ProcessId};

use crate::support::*;

fn example() -> Batch {
    let call = Event {
        kind: Kind::Call,
        op: 1,
        lane: 77,
        correlation: 9,
        start: 1000,
        end: 1400,
        ..Event::default()
    };
    let kernel = Event {
        kind: Kind::Kernel,
        op: 3,
        lane: 7,
        start: 1500,
        end: 2524,
        ..call
    };
    let mut batch = Batch {
        events: vec![call, kernel],
        ..Batch::new(ProcessId(1))
    };
    let range = Event {
        kind: Kind::Range,
        start: 900,
        end: 3000,
        correlation: 1,
        ..call
    };
    batch.push_labelled(range, Label::new("", "step"));
    batch
}

/// A round trip cannot notice that the format changed.
#[test]
fn the_bytes_are_those_of_the_specification() {
    let checkpoint = Checkpoint {
        process: ProcessId(1),
        complete_ns: 300,
        newest_ns: 300,
        events: 2,
        holes: 0,
    };
    assert_eq!(
        hex(&framed(&checkpoint)),
        "000603010203040701ac02ac020205c4086d4200"
    );
    assert_eq!(
        hex(&bodies(&encode(&[example()], 100))[1].body),
        "01038407b81701010000dc0bdc13530000060600047374657002000c0c2000004d1001004d000300\
         07030003030001020400030300000005000303021200060003030000000700040400181315080002\
         0211120900020218000a0005056880044900"
    );
}

#[test]
fn a_short_body_takes_defaults_and_a_long_one_is_read_as_far_as_it_is_known() {
    let process = Process {
        id: ProcessId(2),
        pid: 40,
        name: "py".to_owned(),
        ..Process::default()
    };
    let Raw { kind, body } = bodies(&framed(&process)).remove(0);
    for body in [body[..5].to_vec(), [&body[..], &[9, 9, 9]].concat()] {
        assert_eq!(records(&framed(&raw(kind, body))), [process.clone().into()]);
    }
    assert!(
        matches!(
            read(&framed(&raw(kind, body[..4].to_vec())))[..],
            [Read::Refused(_)]
        ),
        "cut inside a string"
    );
}

#[test]
fn unknown_kinds_and_columns_are_passed_over() {
    assert_eq!(read(&framed(&raw(90_000, vec![1, 2, 3]))), [Read::Unknown]);

    let Raw { kind, mut body } = bodies(&encode(&[example()], 100)).remove(1);
    let columns_length = (0..body.len())
        .find(|&at| usize::from(body[at]) == body.len() - at - 1)
        .unwrap();
    body[columns_length] += 5;
    body.extend([200, 77, 1, 1, 42]);
    assert_eq!(
        resolved(blocks(&read(&framed(&raw(kind, body))))),
        resolved([&example()])
    );
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let header = Header::<&str> {
        version: wire::VERSION + 1,
        ..Header::new()
    };
    assert_eq!(
        read(&framed(&header)),
        [Read::Refused(Error::NewerVersion(wire::VERSION + 1))]
    );
}

#[test]
fn rows_written_without_allocating_read_like_any_block() {
    let batch = example();
    let mut rows = RowBlock::<40, 8>::new(ProcessId(1));
    assert!(rows.push(&batch.events[0]) && rows.push(&batch.events[1]));
    assert!(
        !rows.push_labelled(&batch.events[2], "", "far too long"),
        "a refusal changes nothing"
    );
    assert!(rows.push_labelled(&batch.events[2], "", "step"));
    assert!(!rows.push(&Event {
        start: 1 << 60,
        end: 1 << 61,
        ..Event::default()
    }));

    let mut line = [0; 100];
    FrameWriter::<_, 100>::new(&mut line[..], 1)
        .write(&rows)
        .unwrap();
    assert_eq!(read(&line), [Read::Block(batch)]);
    assert!(
        FrameWriter::<_, 20>::new(&mut line[..], 1)
            .write(&rows)
            .is_err()
    );
}

#[test]
fn values_that_are_not_assigned_yet_have_the_meaning_of_their_range() {
    let causes = [31, 32, 47, 48].map(HoleCause);
    assert_eq!(
        causes.map(HoleCause::is_reduction),
        [true, true, true, false]
    );
    assert_eq!(
        causes.map(HoleCause::hides_gpu_work),
        [false, true, true, true]
    );

    let mut encoder = encoder(100);
    let name = Name {
        id: DefinitionId(5),
        text: "new".to_owned(),
    }
    .into();
    encoder.push_record(&name);
    encoder.push_batch(&Batch {
        events: vec![Event {
            kind: Kind::from_code(48),
            op: 5,
            ..Event::default()
        }],
        ..Batch::new(ProcessId(1))
    });
    encoder.flush();
    assert!(records(encoder.output()).contains(&name));
}
