//! Holes that wait to be written.

use wire::ProcessId;
use wire::codes::HoleCause;
use wire::measure::Losses;
use wire::record::Hole;

fn hole(cause: HoleCause, start_ns: u64, end_ns: u64, events: u64) -> Hole {
    Hole {
        process: ProcessId(1),
        start_ns,
        end_ns,
        cause,
        events,
    }
}

#[test]
fn each_cause_keeps_its_own_span_and_count() {
    let slow = HoleCause::SLOW_OUTPUT;
    let queue = HoleCause::PROBE_QUEUE;
    let mut losses = Losses::default();
    losses.add(hole(slow, 20, 30, 1));
    losses.add(hole(queue, 40, 90, 500));
    losses.add(hole(slow, 10, 15, 2));
    assert_eq!(
        losses.take().collect::<Vec<_>>(),
        [hole(slow, 10, 30, 3), hole(queue, 40, 90, 500)]
    );
    assert_eq!(losses.take().count(), 0);
}

#[test]
fn ever_new_causes_take_bounded_room_and_are_all_counted() {
    let mut losses = Losses::default();
    for cause in 0..10_000 {
        losses.add(hole(HoleCause(cause), 0, cause.into(), 1));
    }
    let holes: Vec<_> = losses.take().collect();
    assert!(holes.len() < 100);
    assert_eq!(holes.iter().map(|hole| hole.events).sum::<u64>(), 10_000);
    assert_eq!(holes.iter().map(|hole| hole.end_ns).max(), Some(9_999));
}
