//! A stream within a budget, against the full trace of the same run.

use std::collections::BTreeMap;

use recordings::variations::Dice;
use recordings::{Recording, load};
use rustc_hash::{FxHashMap as HashMap, FxHashSet as HashSet};
use trace::{Cause, Lane, PictureRequest, Span, Tally, TileSize, Trace, View, Window};
use wire::codes::HoleCause;
use wire::{Event, Kind, Splitter};

use crate::line::{BAUD_115200, Carried, SECOND, TICKS_A_SECOND, send, view_of};

fn over_serial(recording: &Recording) -> Carried {
    send(recording, BAUD_115200, |_| BAUD_115200)
}

fn full_trace(recording: &Recording) -> View {
    view_of(&recording.encode(Default::default(), 1000 * SECOND))
}

/// Each name's tally and bytes, and the device's busy time and window.
fn figures(view: &View, window: Window) -> (BTreeMap<String, (Tally, u64)>, u64, Span) {
    let (totals, names) = (view.totals(window), view.names());
    let work = totals.work_by(|key| Some(key.name)).into_iter();
    let work = work.map(|(name, work)| (names.raw(name).to_owned(), (work.durations.tally(), work.bytes)));
    let device = &totals.devices[&0];
    assert_eq!(device.busy_ns + device.idle.causes.total_ns(), device.window.duration());
    (work.collect(), device.busy_ns, device.window)
}

/// A kernel's `op` is the id of its shape in the stream, as it was written, or 0 if that has not arrived.
fn work(view: &View) -> Vec<Event> {
    let as_written = |event: Event| match event.kind {
        Kind::Kernel => Event { op: view.shape(event.op).map_or(0, |shape| shape.id), ..event },
        _ => event,
    };
    let mut events = Vec::new();
    let Ok(()) = view.for_each_event::<std::convert::Infallible>(Span::ALL, |items| {
        events.extend(items.iter().map(|item| as_written(item.event)).filter(|event| event.kind.is_gpu_work()));
        Ok(())
    });
    events
}

fn real_work(recording: &Recording) -> HashSet<Event> {
    recording.batch.events.iter().copied().filter(|event| event.kind.is_gpu_work()).collect()
}

fn causes(view: &View) -> HashSet<HoleCause> {
    view.holes().iter().map(|hole| hole.cause).collect()
}

/// No event is invented, and none is missing without a mark. Returns how many arrived.
fn assert_truthful(view: &View, recording: &Recording) -> usize {
    let (mut missing, arrived) = (real_work(recording), work(view));
    let by_rest: HashMap<Event, Event> = missing.iter().map(|&event| (Event { op: 0, ..event }, event)).collect();
    for event in &arrived {
        let lacks_shape = event.kind == Kind::Kernel && event.op == 0;
        let real = if lacks_shape { by_rest.get(event).unwrap_or(event) } else { event };
        assert!(missing.remove(real), "{event:?} is wrong, or came twice");
    }
    for event in missing {
        let span = Span::new(event.start, event.end);
        span.split(&view.unknown(), |part, is_marked| assert!(is_marked, "{part:?} of {event:?} is not marked"));
    }
    arrived.len()
}

#[test]
fn totals_of_busy_runs_are_exact_and_timely() {
    let minute = 60 * SECOND;
    for recording in
        [load("resnet").looped(minute), load("decode").looped(minute), load("resnet").looped(minute / 6).overlapped()]
    {
        let carried = over_serial(&recording);
        let (view, lag_ns) = (carried.view(), carried.worst_lag_ns());
        assert_eq!(figures(&view, Window::ALL), figures(&full_trace(&recording), Window::ALL));
        assert!(lag_ns <= 2 * SECOND, "{lag_ns} ns behind");
        assert!(view.facts().closed && view.holes().iter().all(|hole| hole.events == 0));
        assert!(assert_truthful(&view, &recording) > 1000, "there are windows of full detail");
        let totals = view.totals(Window::ALL);
        assert!(totals.work_by(|key| Some(key.kind)).iter().all(|(_, work)| work.durations.median().is_none()));
        assert!(totals.devices[&0].idle.causes[Cause::Host] > 0, "those windows have their calls");
    }
}

#[test]
fn work_that_comes_late_is_counted_once() {
    let mut recording = load("train").looped(8 * SECOND);
    let long = Event { start: SECOND, end: 5 * SECOND, lane: 3, ..*real_work(&recording).iter().min().unwrap() };
    recording.batch.events.push(long);
    let view = over_serial(&recording).view();
    assert_eq!(figures(&view, Window::ALL), figures(&full_trace(&recording), Window::ALL));
    assert_truthful(&view, &recording);
}

#[test]
fn windows_gaps_and_pictures_agree_with_the_full_trace() {
    let recording = load("resnet").looped(10 * SECOND);
    let (view, full) = (over_serial(&recording).view(), full_trace(&recording));
    let count = |view: &View, from: u64, to: u64| view.totals(Span::new(from, to).into()).count(Kind::Kernel);
    let counted = count(&view, 3 * SECOND, 8 * SECOND);
    assert!((count(&full, 4 * SECOND, 7 * SECOND)..=count(&full, 3 * SECOND, 8 * SECOND)).contains(&counted));

    let longest = |view: &View| {
        let (totals, names) = (view.totals(Window::ALL), view.names());
        let gap = totals.devices[&0].longest[0];
        (gap.span, [gap.before, gap.after].map(|name| names.raw(name.unwrap()).to_owned()))
    };
    assert_eq!(longest(&view), longest(&full));

    let request = PictureRequest {
        window: Span::new(0, 10 * SECOND),
        columns: 10,
        lanes: &[Lane::Device(0)],
        series: &[],
        deadline: None,
    };
    let picture = view.picture(&request);
    for (column, outlined_ns) in picture.rows[0].outline.iter().enumerate() {
        let busy_ns = full.totals(picture.cell_span(column).into()).devices[&0].busy_ns;
        assert!(outlined_ns.unwrap().abs_diff(busy_ns) < busy_ns / 50, "{outlined_ns:?} against {busy_ns}");
    }
}

#[test]
fn totals_survive_the_loss_of_any_one_frame() {
    let recording = load("decode").looped(SECOND * 3 / 2);
    let (bytes, full) = (over_serial(&recording).0.concat(), figures(&full_trace(&recording), Window::ALL));
    let sum = |work: BTreeMap<String, (Tally, u64)>| {
        work.values().fold((0, 0), |sum, (it, _)| (sum.0 + it.count, sum.1 + it.total_ns))
    };
    let (mut splitter, mut rest, mut tried) = (Splitter::default(), &bytes[..], 0);
    while let Some(piece) = splitter.next_piece(&mut rest) {
        let (start, end) = (piece.offset as usize, (piece.offset + piece.length) as usize);
        let (work, busy_ns, _) = figures(&view_of(&[&bytes[..start], &bytes[end..]].concat()), Window::ALL);
        assert_eq!((sum(work), busy_ns), (sum(full.0.clone()), full.1), "without kind {}", piece.frame.unwrap().kind);
        tried += 1;
    }
    assert!(tried > 100);
}

fn paced_kernels() -> Recording {
    load("resnet").looped(5 * SECOND).stretched(2_500)
}

#[test]
fn a_moderate_rate_arrives_whole_beside_the_metrics() {
    let recording = paced_kernels();
    let carried = over_serial(&recording);
    let view = carried.view();
    assert_eq!(causes(&view), HashSet::default());
    assert_eq!(assert_truthful(&view, &recording), recording.batch.events.len());
    assert!(recording.end_ns() > 50 * SECOND && carried.worst_lag_ns() <= 2 * SECOND);
}

#[test]
fn detail_steps_down_and_back_up() {
    let mut recording = load("resnet").looped(12 * SECOND);
    // One launch in so many, by the second: a trickle, too many calls, too much work, and a trickle again.
    let one_in = |event: &Event| [100, 17, 1, 100][(event.start / (3 * SECOND)) as usize];
    recording
        .batch
        .events
        .retain(|event| !event.kind.is_labelled() && (event.correlation / 8).is_multiple_of(one_in(event)));
    let view = over_serial(&recording).view();
    let at = |seconds: f64| {
        let holes = view.holes().into_iter();
        let is_there = |hole: &wire::record::Hole| (hole.start_ns..hole.end_ns).contains(&((seconds * 1e9) as u64));
        holes.filter(is_there).map(|hole| hole.cause).next()
    };
    assert_eq!([2.0, 5.0, 7.9, 11.0].map(at), [None, Some(HoleCause::NO_CALLS), Some(HoleCause::TOTALS_ONLY), None]);
    assert_eq!(figures(&view, Window::ALL), figures(&full_trace(&recording), Window::ALL));
}

#[test]
fn slow_and_blocked_lines_keep_exact_totals() {
    let recording = load("resnet").looped(10 * SECOND);
    let full = figures(&full_trace(&recording), Window::ALL);
    let blocked =
        send(&recording, BAUD_115200, |now| if (2 * SECOND..7 * SECOND).contains(&now) { 0 } else { BAUD_115200 });
    assert!(blocked.0.len() < 12 * TICKS_A_SECOND, "it catches up at once");
    let slow = send(&recording, 960, |_| 960);
    for carried in [blocked, slow] {
        let (view, tallies) =
            (carried.view(), |work: &BTreeMap<_, (Tally, u64)>| work.values().map(|it| it.0.total_ns).sum::<u64>());
        let (work, busy_ns, _) = figures(&view, Window::ALL);
        assert_eq!((tallies(&work), busy_ns), (tallies(&full.0), full.1));
        assert!(causes(&view).contains(&HoleCause::FEWER_SAMPLES));
        assert_truthful(&view, &recording);
    }
}

#[test]
fn ever_new_kernels_are_counted_in_one_series_after_another() {
    let mut recording = load("gaps");
    let first = *real_work(&recording).iter().find(|event| event.kind == Kind::Kernel).unwrap();
    let kernel = |index: u64| Event {
        start: index * 50_000,
        end: index * 50_000 + 900,
        op: 1000 + (index / 400) as u32 * 2,
        ..first
    };
    recording.batch.events = (0..400_000).map(kernel).collect();
    for id in (1000..3000).step_by(2) {
        recording.records.push(wire::record::Name { id: id + 1, text: format!("k{id}") }.into());
        recording.records.push(wire::record::Shape { id, name: id + 1, ..Default::default() }.into());
    }
    let view = over_serial(&recording).view();
    let totals = view.totals(Window::ALL);
    assert_eq!((totals.count(Kind::Kernel), totals.devices[&0].busy_ns), (400_000, 400_000 * 900));
}

#[test]
fn faults_cost_few_events_and_are_marked() {
    let recording = load("resnet").looped(4 * SECOND).stretched(1_800);
    let (bytes, mut dice, mut kept) = (over_serial(&recording).0.concat(), Dice(3), 0);
    let runs = 6;
    for run in 0..runs {
        let mut damaged = Vec::new();
        for (stretch, kind) in bytes.chunks(100_000).zip(run..) {
            let (mut stretch, at) = (stretch.to_vec(), dice.below(100_000) as usize);
            match kind % 3 {
                _ if at >= stretch.len() => {}
                0 => stretch[at] ^= 1 << dice.below(8),
                1 => drop(stretch.remove(at)),
                _ => drop(stretch.splice(at..at, *b"[  812.004] usb 1-2: new device\r\nrover login: ")),
            }
            damaged.extend(stretch);
        }
        let view = view_of(&damaged);
        assert!(view.health().damaged_frames > 0);
        kept += assert_truthful(&view, &recording);
    }
    let all = recording.batch.events.len() * runs;
    assert!(kept * 100 >= all * 97, "{kept} of {all}");
}

#[test]
fn a_late_joiner_soon_has_events_and_their_names() {
    for recording in [paced_kernels(), load("decode").looped(32 * SECOND)] {
        let ticks = over_serial(&recording).0;
        for join in [33, 71, 108, 146] {
            let heard = |seconds: usize| {
                let (trace, mut feed) = Trace::new(TileSize::default());
                feed.push(&ticks[join..join + seconds * TICKS_A_SECOND].concat()[17..]).unwrap();
                trace.view()
            };
            assert!(!work(&heard(2)).is_empty());
            let view = heard(15);
            let (totals, names) = (view.totals(Window::ALL), view.names());
            let unnamed = totals.work.iter().filter(|(key, _)| names.raw(key.name).starts_with("kernel #"));
            // The decoder has a new shape for each token, and its definition follows a moment later.
            let settled = unnamed.filter(|(_, work)| work.starts.start + SECOND < view.span().end);
            assert_eq!(settled.count(), 0, "joining at tick {join}");
            assert_eq!((view.facts().metrics.len(), view.facts().devices.len()), (40, 1));
        }
    }
}

#[test]
fn a_bounded_history_keeps_the_newest_events() {
    let recording = load("resnet").looped(10 * SECOND);
    let (bytes, (trace, mut feed)) = (recording.to_trace(), Trace::new(TileSize::default()));
    feed.keep_newest(bytes.len() as u64 / 3);
    bytes.chunks(10_000).for_each(|chunk| feed.push(chunk).unwrap());
    feed.finish().unwrap();
    let (view, full) = (trace.view(), view_of(&bytes));
    assert!((5 * SECOND..8 * SECOND).contains(&view.span().start), "{:?}", view.span());
    assert_eq!((view.health(), view.has_forgotten(), full.has_forgotten()), (full.health(), true, false));
    assert!(view.blocks_read().1 < full.blocks_read().1 / 2);
    assert_eq!(figures(&view, view.span().into()), figures(&full, view.span().into()));
}
