//! What the encoder adds: definitions before use, repetition, and checkpoints that count.

use std::collections::HashMap;

use link::budget::BudgetEncoder;
use wire::codes::HoleCause;
use wire::record::{Checkpoint, End, Hole, Name, Subject, Totals, WorkTotal};
use wire::stack::Entry;
use wire::{Batch, Catalog, DefinitionId, Event, Kind, ProcessId, Record};

use crate::support::*;

fn calls(name: u32, count: u64) -> Batch {
    let mut batch = Batch::new(ProcessId(1));
    for index in 0..count {
        let start = index * 1000 + index * index % 977;
        batch.events.push(Event {
            kind: Kind::Call,
            op: name,
            start,
            end: start + index % 311,
            ..Event::default()
        });
    }
    batch
}

#[test]
fn ever_new_names_are_each_defined_before_use_although_tables_are_bounded() {
    let mut encoder = encoder(usize::MAX);
    let mut catalog = Catalog::default();
    let total = 3 * wire::limits::DEFINITIONS as u64;
    for index in 0..total {
        catalog.make_room();
        let name = catalog.name(&format!("name {index}"), |name| encoder.push_record(&name));
        let call = Event {
            kind: Kind::Call,
            op: name.0,
            start: index,
            end: index,
            ..Event::default()
        };
        encoder.push_batch(&Batch {
            events: vec![call],
            ..Batch::new(ProcessId(1))
        });
    }
    encoder.flush();

    let mut names = HashMap::new();
    let mut seen = 0;
    for piece in read(encoder.output()) {
        if let Read::Record(Record::Name(name)) = piece {
            names.insert(name.id, name.text);
        } else if let Read::Block(batch) = piece {
            for call in &batch.events {
                assert_eq!(names[&call.definition()], format!("name {}", call.start));
                seen += 1;
            }
        }
    }
    assert_eq!(seen, total);
}

#[test]
fn ever_new_stacks_are_each_defined_with_their_names_before_use() {
    let mut encoder = encoder(usize::MAX);
    let mut catalog = Catalog::default();
    let total = 2 * wire::limits::DEFINITIONS as u64;
    for index in 0..total {
        catalog.make_room();
        let entries = ["main".to_owned(), format!("f{index}")].map(|function| Entry {
            function,
            ..Entry::default()
        });
        let call = Event {
            kind: Kind::Call,
            stack: catalog.stack(&entries, |record| encoder.push_record(&record)),
            start: index,
            end: index,
            ..Event::default()
        };
        encoder.push_batch(&Batch {
            events: vec![call],
            ..Batch::new(ProcessId(1))
        });
    }
    encoder.flush();

    let mut names = HashMap::new();
    let mut stacks = HashMap::new();
    let mut seen = 0;
    for piece in read(encoder.output()) {
        if let Read::Record(Record::Name(name)) = piece {
            names.insert(name.id, name.text);
        } else if let Read::Record(Record::Stack(stack)) = piece {
            stacks.insert(stack.id, stack.entries);
        } else if let Read::Block(batch) = piece {
            for call in &batch.events {
                let entries = stacks[&call.stack].iter();
                let functions: Vec<_> = entries.map(|entry| &names[&entry.function]).collect();
                assert_eq!(functions, ["main", &format!("f{}", call.start)]);
                seen += 1;
            }
        }
    }
    assert_eq!(seen, total);
}

#[test]
fn a_late_reader_gets_the_header_and_the_names_in_use_from_a_small_share_of_the_bytes() {
    let mut encoder = encoder(500);
    for (id, text) in [(1, "in use"), (2, "never used")] {
        encoder.push_record(
            &Name {
                id: DefinitionId(id),
                text: text.to_owned(),
            }
            .into(),
        );
    }
    encoder.push_batch(&calls(1, 100_000));
    let bytes = std::mem::take(encoder.output());
    let late = records(&bytes[bytes.len() / 2..]);
    assert!(
        late.iter()
            .any(|record| matches!(record, Record::Header(_)))
    );
    assert!(
        late.contains(
            &Name {
                id: DefinitionId(1),
                text: "in use".to_owned()
            }
            .into()
        )
    );
    assert!(!records(&bytes).iter().any(|record| matches!(
        record,
        Record::Name(Name {
            id: DefinitionId(2),
            ..
        })
    )));

    let mut repeated = 0;
    for piece in read_in_chunks(&bytes, 999) {
        if matches!(
            piece.read,
            Read::Record(Record::Header(_) | Record::Name(_))
        ) {
            repeated += piece.bytes.len();
        }
    }
    assert!(
        repeated * 100 <= bytes.len() * 3,
        "{repeated} of {}",
        bytes.len()
    );
}

/// A header behind the end would open the recording again.
#[test]
fn nothing_is_repeated_after_the_end() {
    for count in 1..1000 {
        let mut encoder = encoder(10);
        encoder.push_batch(&calls(1, count));
        encoder.push_record(&End::at(1 << 40).into());
        encoder.flush();
        let last = records(encoder.output()).pop();
        assert!(
            matches!(last, Some(Record::End(_))),
            "after {count} calls: {last:?}"
        );
    }
}

#[test]
fn a_checkpoint_follows_its_events_and_counts_them() {
    let mut encoder = encoder(1000);
    encoder.push_batch(&calls(1, 10));
    encoder.push_record(
        &Hole {
            process: ProcessId(1),
            start_ns: 5,
            end_ns: 50_000,
            ..Hole::default()
        }
        .into(),
    );
    encoder.push_record(
        &Checkpoint {
            process: ProcessId(1),
            complete_ns: 700,
            ..Checkpoint::default()
        }
        .into(),
    );
    assert!(
        !records(encoder.output())
            .iter()
            .any(|record| matches!(record, Record::Checkpoint(_)))
    );
    encoder.flush();
    let expected = Checkpoint {
        process: ProcessId(1),
        complete_ns: 700,
        newest_ns: 50_000,
        events: 10,
        holes: 1,
    };
    let pieces = read(encoder.output());
    assert!(
        matches!(&pieces[2..4], [Read::Block(_), Read::Record(found)] if *found == expected.into())
    );
}

#[test]
fn a_reduced_stream_that_is_encoded_again_keeps_its_totals_or_calls_them_lost() {
    let entry = WorkTotal {
        subject: Subject {
            kind: Kind::Kernel,
            op: 1,
        },
        count: 9,
        ..WorkTotal::default()
    };
    let hole = Hole {
        process: ProcessId(1),
        end_ns: 50,
        cause: HoleCause::TOTALS_ONLY,
        ..Hole::default()
    };
    let reduced: [Record; 4] = [
        Name {
            id: DefinitionId(1),
            text: "only counted".to_owned(),
        }
        .into(),
        Totals {
            until_ns: 50,
            entries: 1,
            work: vec![entry],
            ..Totals::default()
        }
        .into(),
        hole.into(),
        End::at(50).into(),
    ];
    let mut whole = encoder(100);
    let mut budgeted = BudgetEncoder::new(1, 1000);
    for record in &reduced {
        whole.push_record(record);
        budgeted.push_record(record);
    }
    assert!(
        reduced
            .iter()
            .all(|record| records(whole.output()).contains(record))
    );
    let holes = Vec::from_iter(
        records(budgeted.output())
            .into_iter()
            .filter(|record| matches!(record, Record::Hole(_))),
    );
    assert_eq!(
        holes,
        [Hole {
            cause: HoleCause::SLOW_OUTPUT,
            ..hole
        }
        .into()]
    );
}
