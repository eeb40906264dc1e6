//! What a reader does with more than the format allows.

use wire::limits::{LIST_ITEMS, TEXT_BYTES, TIME_NS};
use wire::record::{BusyTotal, Counts, Cut, LongGap, Name, Outline, Totals};
use wire::{CounterId, DefinitionId, Error, Label, Record};

use crate::support::*;

fn bytes(value: impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}

/// The bytes of an uncompressed column.
fn column(tag: u8, data: Vec<u8>) -> Vec<u8> {
    bytes((tag, 0u8, data.len(), data))
}

#[test]
fn long_text_is_cut() {
    let long = "x".repeat(TEXT_BYTES + 1);
    let cut = "x".repeat(TEXT_BYTES);
    assert_eq!(
        records(&framed(&Name {
            id: DefinitionId(1),
            text: &long
        })),
        [Name {
            id: DefinitionId(1),
            text: cut.clone()
        }
        .into()]
    );

    let one_mark = column(1, vec![34, 0, 0, 0, 0, 0, 0, 0]);
    let columns = [column(0, bytes(("", &long))), one_mark].concat();
    let pieces = read(&framed(&raw(
        wire::block::KIND,
        bytes(([1u8, 1, 0, 0, 0, 0, 0, 0, 0, 0], columns)),
    )));
    assert!(blocks(&pieces).next().unwrap().labels == [Label::new("", &cut)]);
}

#[test]
fn long_lists_and_late_times_are_refused() {
    let too_many = LIST_ITEMS + 1;
    let late_gap = LongGap {
        start_ns: 1,
        duration_ns: u64::MAX,
        ..LongGap::default()
    };
    let records: [Record; 6] = [
        Counts {
            values: vec![(CounterId(0), 0.0); too_many],
            ..Counts::default()
        }
        .into(),
        Outline {
            busy_ns: vec![0; too_many],
            ..Outline::default()
        }
        .into(),
        Outline {
            gaps: vec![LongGap::default(); too_many],
            ..Outline::default()
        }
        .into(),
        Outline {
            gaps: vec![late_gap],
            ..Outline::default()
        }
        .into(),
        Totals {
            devices: vec![BusyTotal {
                last_ns: TIME_NS,
                ..BusyTotal::default()
            }],
            ..Totals::default()
        }
        .into(),
        Cut {
            from_ns: None,
            to_ns: Some(TIME_NS),
        }
        .into(),
    ];
    for (index, record) in records.iter().enumerate() {
        assert!(
            matches!(
                read(&framed(record))[..],
                [Read::Refused(Error::TooLarge(_))]
            ),
            "{index}"
        );
    }
}
