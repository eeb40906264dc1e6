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

fn pause(start_ns: u64, end_ns: u64) -> Hole {
    Hole {
        process: ProcessId::NODE,
        ..hole(HoleCause::NOT_RECORDED, start_ns, end_ns, 0)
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

#[test]
fn the_pauses_of_a_recording_are_joined_only_where_they_touch_or_room_runs_out() {
    let mut losses = Losses::default();
    for (start_ns, end_ns) in [(0, 5), (5, 10), (20, 25), (25, 30)] {
        losses.add_keeping_turns(pause(start_ns, end_ns));
    }
    assert_eq!(
        losses.take().collect::<Vec<_>>(),
        [pause(0, 10), pause(20, 30)]
    );

    for turn in 0..10_000 {
        losses.add_keeping_turns(pause(10 * turn, 10 * turn + 5));
    }
    let holes: Vec<_> = losses.take().collect();
    assert!(holes.len() < 100);
    assert_eq!(holes.last().unwrap().end_ns, 99_995);
}
