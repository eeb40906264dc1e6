//! A stream within a budget, against the full trace of the same run.

use std::collections::BTreeMap;

use recordings::variations::Dice;
use recordings::{Recording, load};
use rustc_hash::{FxHashMap, FxHashSet};
use trace::{Cause, Lane, PictureRequest, Span, Tally, TileSize, Trace, View, Window};
use wire::codes::HoleCause;
use wire::record::{Name, Shape};
use wire::{DefinitionId, Event, Kind, Splitter};

use crate::serial::{BAUD_115200, Carried, TICKS_PER_SECOND, send};
use crate::support::{GPU, SECOND, all_events, open, span_of};

fn over_serial(recording: &Recording) -> Carried {
    send(recording, BAUD_115200, |_| BAUD_115200)
}

fn full_trace(recording: &Recording) -> View {
    open(&recording.encode(Default::default(), 1000 * SECOND))
}

/// The figures that a budget must leave exact.
#[derive(Debug, PartialEq)]
struct Figures {
    work: BTreeMap<String, WorkFigures>,
    busy_ns: u64,
    window: Span,
}

#[derive(Debug, PartialEq)]
struct WorkFigures {
    tally: Tally,
    bytes: u64,
}

impl Figures {
    fn of(view: &View) -> Figures {
        Figures::within(view, Window::ALL)
    }

    fn within(view: &View, window: Window) -> Figures {
        let totals = view.totals(window);
        let names = view.names();
        let mut work = BTreeMap::new();
        for (name, sum) in totals.work_by(|key| Some(key.name)) {
            work.insert(
                names.raw(name).to_owned(),
                WorkFigures {
                    tally: sum.durations.tally(),
                    bytes: sum.bytes,
                },
            );
        }

        let device = &totals.devices[&GPU];
        assert_eq!(
            device.busy_ns + device.idle.causes.total_ns(),
            device.window.duration()
        );
        Figures {
            work,
            busy_ns: device.busy_ns,
            window: device.window,
        }
    }

    fn work_count(&self) -> u64 {
        self.work.values().map(|work| work.tally.count).sum()
    }

    fn work_ns(&self) -> u64 {
        self.work.values().map(|work| work.tally.total_ns).sum()
    }
}

/// The GPU work of a trace. A kernel's `op` is the id of its shape in the stream, as it was
/// written, or 0 if the shape has not arrived.
fn arrived_work(view: &View) -> Vec<Event> {
    let mut events: Vec<Event> = all_events(view)
        .into_iter()
        .map(|item| item.event)
        .collect();
    events.retain(|event| event.kind.is_gpu_work());
    for kernel in events.iter_mut().filter(|event| event.kind == Kind::Kernel) {
        kernel.op = view.shape(kernel.op).map_or(0, |shape| shape.id.0);
    }
    events
}

fn real_work(recording: &Recording) -> FxHashSet<Event> {
    recording
        .batch
        .events
        .iter()
        .copied()
        .filter(|event| event.kind.is_gpu_work())
        .collect()
}

fn hole_causes(view: &View) -> FxHashSet<HoleCause> {
    view.holes().iter().map(|hole| hole.cause).collect()
}

/// Asserts that no event is invented, and that none is missing without a mark. Returns how many
/// arrived.
fn assert_truthful(view: &View, recording: &Recording) -> usize {
    let mut missing = real_work(recording);
    let arrived = arrived_work(view);
    let by_rest: FxHashMap<Event, Event> = missing
        .iter()
        .map(|&event| (Event { op: 0, ..event }, event))
        .collect();
    for event in &arrived {
        let lacks_shape = event.kind == Kind::Kernel && event.op == 0;
        let real = if lacks_shape {
            by_rest.get(event).unwrap_or(event)
        } else {
            event
        };
        assert!(missing.remove(real), "{event:?} is wrong, or came twice");
    }

    let unknown = view.unknown();
    for event in missing {
        span_of(&event).split(&unknown, |part, is_marked| {
            assert!(is_marked, "{part:?} of {event:?} is not marked")
        });
    }
    arrived.len()
}

#[test]
fn totals_of_busy_runs_are_exact_and_timely() {
    let minute = 60 * SECOND;
    let recordings = [
        load("resnet").looped(minute),
        load("decode").looped(minute),
        load("resnet").looped(minute / 6).overlapped(),
    ];
    for recording in recordings {
        let carried = over_serial(&recording);
        let view = carried.view();
        assert_eq!(Figures::of(&view), Figures::of(&full_trace(&recording)));
        let lag_ns = carried.worst_lag_ns();
        assert!(lag_ns <= 2 * SECOND, "{lag_ns} ns behind");
        assert!(view.facts().closed);
        assert!(view.holes().iter().all(|hole| hole.events == 0));
        assert!(
            assert_truthful(&view, &recording) > 1000,
            "there are windows of full detail"
        );

        let totals = view.totals(Window::ALL);
        assert!(
            totals
                .work_by(|key| Some(key.kind))
                .iter()
                .all(|(_, work)| work.durations.median().is_none())
        );
        assert!(
            totals.devices[&GPU].idle.causes[Cause::Host] > 0,
            "those windows have their calls"
        );
    }
}

#[test]
fn work_that_comes_late_is_counted_once() {
    let mut recording = load("train").looped(8 * SECOND);
    let first = *real_work(&recording).iter().min().unwrap();
    recording.batch.events.push(Event {
        start: SECOND,
        end: 5 * SECOND,
        lane: 3,
        ..first
    });

    let view = over_serial(&recording).view();
    assert_eq!(Figures::of(&view), Figures::of(&full_trace(&recording)));
    assert_truthful(&view, &recording);
}

fn kernels_between(view: &View, from_seconds: u64, to_seconds: u64) -> u64 {
    view.totals(Span::new(from_seconds * SECOND, to_seconds * SECOND).into())
        .count(Kind::Kernel)
}

/// A gap, with the names of the work on either side.
#[derive(Debug, PartialEq)]
struct NamedGap {
    span: Span,
    sides: [String; 2],
}

fn longest_gap(view: &View) -> NamedGap {
    let gap = view.totals(Window::ALL).devices[&GPU].longest[0];
    let names = view.names();
    NamedGap {
        span: gap.span,
        sides: [gap.before, gap.after].map(|name| names.raw(name.unwrap()).to_owned()),
    }
}

#[test]
fn windows_gaps_and_pictures_agree_with_the_full_trace() {
    let recording = load("resnet").looped(10 * SECOND);
    let view = over_serial(&recording).view();
    let full = full_trace(&recording);
    let bounds = kernels_between(&full, 4, 7)..=kernels_between(&full, 3, 8);
    assert!(bounds.contains(&kernels_between(&view, 3, 8)));
    assert_eq!(longest_gap(&view), longest_gap(&full));

    let picture = view.picture(&PictureRequest {
        window: Span::new(0, 10 * SECOND),
        columns: 10,
        lanes: &[Lane::Device(GPU)],
        series: &[],
        deadline: None,
    });
    for (column, outlined_ns) in picture.rows[0].outline.iter().enumerate() {
        let busy_ns = full.totals(picture.cell_span(column).into()).devices[&GPU].busy_ns;
        assert!(
            outlined_ns.unwrap().abs_diff(busy_ns) < busy_ns / 50,
            "{outlined_ns:?} against {busy_ns}"
        );
    }
}

#[test]
fn totals_survive_the_loss_of_any_one_frame() {
    let recording = load("decode").looped(SECOND * 3 / 2);
    let bytes = over_serial(&recording).bytes();
    let full = Figures::of(&full_trace(&recording));

    let mut splitter = Splitter::default();
    let mut rest = &bytes[..];
    let mut tried = 0;
    while let Some(piece) = splitter.next_piece(&mut rest) {
        let before = &bytes[..piece.offset as usize];
        let after = &bytes[(piece.offset + piece.length) as usize..];
        let figures = Figures::of(&open(&[before, after].concat()));

        let kind = piece.frame.unwrap().kind;
        assert_eq!(
            figures.work_count(),
            full.work_count(),
            "without kind {kind}"
        );
        assert_eq!(figures.work_ns(), full.work_ns(), "without kind {kind}");
        assert_eq!(figures.busy_ns, full.busy_ns, "without kind {kind}");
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
    assert_eq!(hole_causes(&view), FxHashSet::default());
    assert_eq!(
        assert_truthful(&view, &recording),
        recording.batch.events.len()
    );
    assert!(recording.end_ns() > 50 * SECOND);
    assert!(carried.worst_lag_ns() <= 2 * SECOND);
}

fn hole_cause_at(view: &View, seconds: f64) -> Option<HoleCause> {
    let time = (seconds * 1e9) as u64;
    view.holes()
        .into_iter()
        .find(|hole| (hole.start_ns..hole.end_ns).contains(&time))
        .map(|hole| hole.cause)
}

#[test]
fn detail_steps_down_and_back_up() {
    // One launch in so many is kept, for three seconds each: a trickle, too many calls, too much
    // work, and a trickle again.
    const ONE_IN: [u32; 4] = [100, 17, 1, 100];
    let mut recording = load("resnet").looped(12 * SECOND);
    recording.batch.events.retain(|event| {
        !event.kind.is_labelled()
            && (event.correlation / 8).is_multiple_of(ONE_IN[(event.start / (3 * SECOND)) as usize])
    });

    let view = over_serial(&recording).view();
    assert_eq!(hole_cause_at(&view, 2.0), None);
    assert_eq!(hole_cause_at(&view, 5.0), Some(HoleCause::NO_CALLS));
    assert_eq!(hole_cause_at(&view, 7.9), Some(HoleCause::TOTALS_ONLY));
    assert_eq!(hole_cause_at(&view, 11.0), None);
    assert_eq!(Figures::of(&view), Figures::of(&full_trace(&recording)));
}

#[test]
fn slow_and_blocked_lines_keep_exact_totals() {
    let recording = load("resnet").looped(10 * SECOND);
    let full = Figures::of(&full_trace(&recording));
    let blockage = 2 * SECOND..7 * SECOND;
    let blocked = send(&recording, BAUD_115200, |now| {
        if blockage.contains(&now) {
            0
        } else {
            BAUD_115200
        }
    });
    assert!(
        blocked.ticks.len() < 12 * TICKS_PER_SECOND,
        "it catches up at once"
    );
    let slow = send(&recording, 960, |_| 960);

    for carried in [blocked, slow] {
        let view = carried.view();
        let figures = Figures::of(&view);
        assert_eq!(figures.work_ns(), full.work_ns());
        assert_eq!(figures.busy_ns, full.busy_ns);
        assert!(hole_causes(&view).contains(&HoleCause::FEWER_SAMPLES));
        assert_truthful(&view, &recording);
    }
}

#[test]
fn ever_new_kernels_are_counted_in_one_series_after_another() {
    let mut recording = load("gaps");
    let first = *real_work(&recording)
        .iter()
        .find(|event| event.kind == Kind::Kernel)
        .unwrap();
    recording.batch.events.clear();
    for index in 0..400_000u64 {
        let start = index * 50_000;
        let op = 1000 + (index / 400) as u32 * 2;
        recording.batch.events.push(Event {
            start,
            end: start + 900,
            op,
            ..first
        });
    }
    for id in (1000..3000).step_by(2) {
        let name = DefinitionId(id + 1);
        recording.records.push(
            Name {
                id: name,
                text: format!("k{id}"),
            }
            .into(),
        );
        recording.records.push(
            Shape {
                id: DefinitionId(id),
                name,
                ..Shape::default()
            }
            .into(),
        );
    }

    let totals = over_serial(&recording).view().totals(Window::ALL);
    assert_eq!(totals.count(Kind::Kernel), 400_000);
    assert_eq!(totals.devices[&GPU].busy_ns, 400_000 * 900);
}

/// `bytes` with a fault in every 100 kB. A flipped bit, a lost byte and a kernel's message take
/// turns, beginning with the one that `first_turn` picks.
fn with_faults(bytes: &[u8], first_turn: usize, dice: &mut Dice) -> Vec<u8> {
    let mut damaged = Vec::new();
    for (turn, stretch) in (first_turn..).zip(bytes.chunks(100_000)) {
        let mut stretch = stretch.to_vec();
        let at = dice.below(100_000) as usize;
        if at < stretch.len() {
            match turn % 3 {
                0 => stretch[at] ^= 1 << dice.below(8),
                1 => drop(stretch.remove(at)),
                _ => drop(
                    stretch.splice(at..at, *b"[  812.004] usb 1-2: new device\r\nrover login: "),
                ),
            }
        }
        damaged.extend(stretch);
    }
    damaged
}

#[test]
fn faults_cost_few_events_and_are_marked() {
    const RUNS: usize = 6;
    let recording = load("resnet").looped(4 * SECOND).stretched(1_800);
    let bytes = over_serial(&recording).bytes();
    let mut dice = Dice(3);
    let mut kept = 0;
    for run in 0..RUNS {
        let view = open(&with_faults(&bytes, run, &mut dice));
        assert!(view.health().damaged_frames > 0);
        kept += assert_truthful(&view, &recording);
    }
    let all = recording.batch.events.len() * RUNS;
    assert!(kept * 100 >= all * 97, "{kept} of {all}");
}

/// What a viewer has after some `seconds`, if it begins to listen in the middle of the first of
/// `ticks`.
fn heard(ticks: &[Vec<u8>], seconds: usize) -> View {
    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.push(&ticks[..seconds * TICKS_PER_SECOND].concat()[17..])
        .unwrap();
    trace.view()
}

#[test]
fn a_late_joiner_soon_has_events_and_their_names() {
    for recording in [paced_kernels(), load("decode").looped(32 * SECOND)] {
        let ticks = over_serial(&recording).ticks;
        for join in [33, 71, 108, 146] {
            assert!(!arrived_work(&heard(&ticks[join..], 2)).is_empty());

            let view = heard(&ticks[join..], 15);
            let totals = view.totals(Window::ALL);
            let names = view.names();
            let unnamed = totals
                .work
                .iter()
                .filter(|(key, _)| names.raw(key.name).starts_with("kernel #"));
            // The decoder has a new shape for each token, and its definition follows a moment
            // later.
            let settled = unnamed.filter(|(_, work)| work.starts.start + SECOND < view.span().end);
            assert_eq!(settled.count(), 0, "joining at tick {join}");
            assert_eq!(view.facts().metrics.len(), 40);
            assert_eq!(view.facts().devices.len(), 1);
        }
    }
}

#[test]
fn a_bounded_history_keeps_the_newest_events() {
    let bytes = load("resnet").looped(10 * SECOND).to_trace();
    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.keep_newest(bytes.len() as u64 / 3);
    for piece in bytes.chunks(10_000) {
        feed.push(piece).unwrap();
    }
    feed.finish().unwrap();

    let view = trace.view();
    let full = open(&bytes);
    assert!(
        (5 * SECOND..8 * SECOND).contains(&view.span().start),
        "{:?}",
        view.span()
    );
    assert_eq!(view.health(), full.health());
    assert!(view.has_forgotten());
    assert!(!full.has_forgotten());
    assert!(view.blocks_read().total < full.blocks_read().total / 2);
    assert_eq!(
        Figures::within(&view, view.span().into()),
        Figures::within(&full, view.span().into())
    );
}
