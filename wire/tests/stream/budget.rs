//! A link that is over its budget treats each kind as the table of kinds says, and marks all that
//! it leaves out. The tests go through every code, so they cover kinds that are not known yet.

use link::budget::{BudgetEncoder, MIN_BYTES_PER_SECOND};
use wire::codes::HoleCause;
use wire::kinds::{DropClass, ValueField};
use wire::measure::{Coverage, Span};
use wire::record::{Checkpoint, End, Header, Hole, Totals, Trigger};
use wire::{Batch, Event, Frame, Kind, Label, ProcessId, Record};

use crate::support::*;

const PROCESS: ProcessId = ProcessId(1);
const SECOND: u64 = 1_000_000_000;

/// Far more events than one round of the slowest link can carry.
const FLOOD: u64 = 3000;

fn all_kinds() -> impl Iterator<Item = Kind> {
    (0..=u8::MAX).map(Kind::from_code)
}

/// Adds `count` events of one kind, all on lane 7, spread over the first second.
fn add_events(batch: &mut Batch, kind: Kind, count: u64) {
    for index in 0..count {
        let start = index * (SECOND / count) + index * index % 977;
        let event = Event {
            kind,
            op: 1,
            lane: 7,
            start,
            end: start + 500,
            value: 8,
            ..Event::default()
        };
        if kind.is_labelled() {
            batch.push_labelled(event, Label::new("", "step"));
        } else {
            batch.events.push(event);
        }
    }
}

fn batch_of(process: ProcessId, kind: Kind, count: u64) -> Batch {
    let mut batch = Batch::new(process);
    add_events(&mut batch, kind, count);
    batch
}

fn slowest_link(begin_ns: u64) -> BudgetEncoder {
    let mut link = BudgetEncoder::new(1, MIN_BYTES_PER_SECOND);
    link.push_record(
        &Header {
            begin_ns,
            ..Header::new()
        }
        .into(),
    );
    link
}

/// Runs a round that ends at this time.
fn round(link: &mut BudgetEncoder, complete_ns: u64, backlog: usize) {
    link.push_record(
        &Checkpoint {
            process: PROCESS,
            complete_ns,
            ..Checkpoint::default()
        }
        .into(),
    );
    link.round(backlog);
}

/// What arrived at the other end of a link.
#[derive(Default)]
struct Received {
    batches: Vec<Batch>,
    holes: Vec<Hole>,
    tables: Vec<Totals>,
}

impl Received {
    fn from_closing(mut link: BudgetEncoder) -> Self {
        link.push_record(&End::at(10 * SECOND).into());
        let mut received = Received::default();
        for piece in read(link.output()) {
            if let Read::Block(batch) = piece {
                received.batches.push(batch);
            } else if let Read::Record(Record::Hole(hole)) = piece {
                received.holes.push(hole);
            } else if let Read::Record(Record::Totals(table)) = piece {
                received.tables.push(table);
            }
        }
        received
    }

    fn from_sending(batch: &Batch, backlog: usize) -> Self {
        let mut link = slowest_link(0);
        link.push_batch(batch);
        round(&mut link, 2 * SECOND, backlog);
        Received::from_closing(link)
    }

    fn is_marked(&self, process: ProcessId, event: &Event, cause: HoleCause) -> bool {
        let mut holes = self
            .holes
            .iter()
            .filter(|hole| hole.process == process && hole.cause == cause);
        holes.any(|hole| hole.start_ns <= event.start && event.end <= hole.end_ns)
    }
}

#[test]
fn every_kind_arrives_whole_if_there_is_room() {
    for kind in all_kinds() {
        for process in [ProcessId::NODE, PROCESS] {
            let batch = batch_of(process, kind, 5);
            let received = Received::from_sending(&batch, 0);
            assert_eq!(resolved(&received.batches), resolved([&batch]));
            assert_eq!(received.holes, [], "{kind:?}");
        }
    }
}

#[test]
fn whatever_is_left_out_lies_in_a_hole_with_the_cause_of_its_class() {
    for kind in all_kinds() {
        let cause = kind.info().drop_class.hole_cause();
        for process in [ProcessId::NODE, PROCESS] {
            let batch = batch_of(process, kind, FLOOD);
            for backlog in [0, usize::MAX] {
                let received = Received::from_sending(&batch, backlog);
                let arrived = resolved(&received.batches);
                assert!(arrived.len() < batch.events.len(), "{kind:?}");
                assert!(
                    received.holes.iter().all(|hole| hole.cause == cause),
                    "{kind:?}"
                );

                for sent in resolved([&batch]) {
                    let has_arrived = arrived.binary_search(&sent).is_ok();
                    assert!(
                        has_arrived || received.is_marked(process, &sent.event, cause),
                        "{sent:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn only_gpu_work_is_summed_although_other_kinds_may_lie_on_its_stream() {
    let mut batch = Batch::new(PROCESS);
    for kind in all_kinds() {
        // Events that are no work mostly lie where the device is idle, so counting them would show.
        let count = if kind.is_gpu_work() { 200 } else { 33 };
        add_events(&mut batch, kind, count);
    }
    let received = Received::from_sending(&batch, 0);

    let table = received.tables.last().expect("work was left out");
    let mut summed: Vec<Kind> = table.work.iter().map(|total| total.subject.kind).collect();
    summed.sort_by_key(|kind| kind.code());
    assert_eq!(
        summed,
        Vec::from_iter(all_kinds().filter(|kind| kind.info().drop_class == DropClass::Work))
    );
    assert_eq!(table.devices[0].busy_ns, 200 * 500);

    for total in &table.work {
        let has_bytes = total.subject.kind.info().value == ValueField::Bytes;
        let bytes = if has_bytes { 200 * 8 } else { 0 };
        assert_eq!(total.count, 200);
        assert_eq!(total.bytes, bytes);
    }
}

#[test]
fn a_late_call_is_marked_although_the_hole_for_work_lies_elsewhere() {
    let mut link = slowest_link(0);
    link.push_batch(&batch_of(PROCESS, Kind::Kernel, 2));
    round(&mut link, SECOND, 0);

    let mut batch = batch_of(PROCESS, Kind::Kernel, FLOOD);
    for kernel in &mut batch.events {
        kernel.start += SECOND;
        kernel.end += SECOND;
    }
    let late_call = Event {
        kind: Kind::Call,
        start: 1000,
        end: 2000,
        ..Event::default()
    };
    batch.events.push(late_call);
    link.push_batch(&batch);
    round(&mut link, 2 * SECOND, 0);

    assert!(Received::from_closing(link).is_marked(PROCESS, &late_call, HoleCause::NO_CALLS));
}

#[test]
fn work_that_began_before_the_stream_does_not_leave_idle_time_in_it() {
    let mut link = slowest_link(SECOND);
    let earlier = Event {
        kind: Kind::Kernel,
        start: 10,
        end: 20,
        ..Event::default()
    };
    let running = Event {
        end: 3 * SECOND,
        ..earlier
    };
    link.push_batch(&Batch {
        events: vec![earlier, running],
        ..Batch::new(PROCESS)
    });
    link.push_record(&End::at(4 * SECOND).into());

    let mut coverage = Coverage::default();
    for record in records(link.output()) {
        coverage.record(&record);
    }
    assert_eq!(coverage.unknown(), [Span::new(0, 3 * SECOND)]);
}

#[test]
fn an_event_without_valid_times_is_counted_as_lost() {
    let backwards = Event {
        start: 2,
        end: 1,
        ..Event::default()
    };
    let received = Received::from_sending(
        &Batch {
            events: vec![backwards],
            ..Batch::new(PROCESS)
        },
        0,
    );
    assert!(matches!(
        received.holes[..],
        [Hole {
            cause: HoleCause::UNTIMED,
            events: 1,
            ..
        }]
    ));
}

#[test]
fn a_record_that_can_never_fit_leaves_a_gap_in_the_frames_numbers() {
    let mut link = slowest_link(0);
    link.push_record(
        &Trigger {
            subject: "x".repeat(2000),
            ..Trigger::default()
        }
        .into(),
    );
    link.round(0);

    let first = link
        .output()
        .split_mut(|&byte| byte == 0)
        .find(|piece| !piece.is_empty())
        .unwrap();
    assert_eq!(Frame::parse(first).unwrap().sequence, 1);
}
