//! Streams that are cut, damaged, resumed or still growing.

use std::collections::BTreeMap;
use std::io::Write;

use trace::{ByCause, Cause, Error, Span, TileSize, Trace, View, Window};
use wire::codes::HoleCause;
use wire::record::{Checkpoint, End, Header, Name, Process, Shape};
use wire::{Batch, DefinitionId, Encoder, Event, Kind, Label};

use crate::support::{GPU, PROCESS, RECORDING, SECOND, event, open, push_block};

/// An unclosed stream with a launch and a kernel of 10 ns in every 100 ns of `span`, in blocks of
/// five.
fn stream(span: Span) -> Vec<u8> {
    let name = DefinitionId(1);
    let shape = DefinitionId(2);
    let mut encoder = Encoder::new(RECORDING, Default::default());
    encoder.push_record(
        &Header {
            begin_ns: span.start,
            ..Header::new()
        }
        .into(),
    );
    encoder.push_record(
        &Process {
            id: PROCESS,
            cuda_since_ns: Some(0),
            ..Process::default()
        }
        .into(),
    );
    encoder.push_record(
        &Name {
            id: name,
            text: "tick".into(),
        }
        .into(),
    );
    encoder.push_record(
        &Shape {
            id: shape,
            name,
            ..Shape::default()
        }
        .into(),
    );

    for start in (span.start..span.end).step_by(100) {
        let correlation = start as u32;
        let call = Event {
            op: name.0,
            correlation,
            ..event(Kind::Call, start, start + 50)
        };
        let kernel = Event {
            op: shape.0,
            correlation,
            ..event(Kind::Kernel, start + 50, start + 60)
        };
        encoder.push_batch(&Batch {
            events: vec![call, kernel],
            ..Batch::new(PROCESS)
        });
        if start % 500 == 400 {
            let checkpoint = Checkpoint {
                process: PROCESS,
                complete_ns: start + 100,
                ..Checkpoint::default()
            };
            encoder.push_record(&checkpoint.into());
            encoder.flush();
        }
    }
    std::mem::take(encoder.output())
}

/// Asserts that missing work shows as unknown, and never as more idle time of a known cause than
/// the whole stream has.
fn assert_honest(view: &View, span: Span) {
    let totals = view.totals(span.into());
    let Some(device) = totals.devices.get(&GPU) else {
        return;
    };
    let known_ns = device.window.duration() - device.busy_ns - device.idle.causes[Cause::Unknown];
    let kernels = totals.count(Kind::Kernel);
    assert!(
        known_ns <= kernels * 90,
        "{known_ns} ns for {kernels} kernels"
    );
}

#[test]
fn a_stream_cut_at_any_byte_opens_up_to_the_cut() {
    let span = Span::new(0, 2000);
    let bytes = stream(span);
    let first_frame = bytes[1..].iter().position(|&byte| byte == 0).unwrap() + 1;
    let mut kernels = 0;
    for length in first_frame..=bytes.len() {
        let view = open(&bytes[..length]);
        let found = view.totals(Window::ALL).count(Kind::Kernel);
        assert!(found >= kernels);
        assert!(!view.facts().closed);
        assert_eq!(view.health().damaged_frames, 0);
        assert_honest(&view, span);
        kernels = found;
    }
    assert_eq!(kernels, 20);
}

#[test]
fn a_flipped_byte_costs_only_its_frame_and_is_reported() {
    let span = Span::new(0, 2000);
    let bytes = stream(span);
    for at in (0..bytes.len()).filter(|&at| bytes[at] != 0) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        let view = open(&damaged);

        let lost: u64 = view.holes().iter().map(|hole| hole.events).sum();
        assert_eq!(view.health().damaged_frames, 1, "byte {at}");
        assert!([0, 10].contains(&lost));
        assert_eq!(view.totals(Window::ALL).count(Kind::Kernel), 20 - lost / 2);
        assert_honest(&view, span);
    }
}

#[test]
fn time_before_and_between_the_parts_of_a_recording_is_unknown() {
    let view = open(&[stream(Span::new(1000, 2000)), stream(Span::new(5000, 6000))].concat());
    assert_eq!(
        *view.unknown(),
        [
            Span::new(0, 1000),
            Span::new(2000, 5000),
            Span::new(6000, u64::MAX)
        ]
    );

    let holes = view.holes();
    assert_eq!(holes.len(), 1);
    assert_eq!(holes[0].cause, HoleCause::NOT_RECORDED);
    assert_eq!(holes[0].events, 0);
    assert_eq!(
        view.totals(Window::ALL).devices[&GPU].idle.causes[Cause::Unknown],
        3000
    );
}

fn work_names(view: &View) -> Vec<String> {
    let work = view.totals(Window::ALL).work_by(|key| Some(key.name));
    let names = view.names();
    work.iter()
        .map(|&(name, _)| names.short(name).to_owned())
        .collect()
}

#[test]
fn a_name_that_arrives_late_replaces_its_number() {
    let mut name_frames = Vec::new();
    let mut other_frames = Vec::new();
    for frame in stream(Span::new(0, 1000)).split_inclusive(|&byte| byte == 0) {
        if frame.windows(4).any(|text| text == b"tick") {
            name_frames.extend_from_slice(frame);
        } else {
            other_frames.extend_from_slice(frame);
        }
    }

    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.push(&other_frames).unwrap();
    assert_eq!(work_names(&trace.view()), ["kernel #1"]);
    feed.push(&name_frames).unwrap();
    assert_eq!(work_names(&trace.view()), ["tick"]);
}

#[test]
fn ranges_group_by_a_counter_but_not_by_a_number_that_recurs() {
    for steps in [10, 1000] {
        let mut batch = Batch::new(PROCESS);
        for step in 0..steps {
            for (depth, text) in (0..).zip([&format!("Frame={step}"), "layer1", "layer2"]) {
                batch.push_labelled(
                    event(Kind::Range, step * 10 + depth, step * 10 + 9),
                    Label::new("", text),
                );
            }
        }
        let mut encoder = Encoder::new(RECORDING, Default::default());
        encoder.push_batch(&batch);
        encoder.flush();

        let view = open(encoder.output());
        let totals = view.totals(Window::ALL);
        let names = view.names();
        let counts: BTreeMap<&str, u64> = totals
            .ranges
            .iter()
            .map(|(name, range)| (names.raw(name), range.durations.count()))
            .collect();
        assert_eq!(totals.ranges.iter().count(), 3);
        assert_eq!(
            counts,
            BTreeMap::from([("Frame=#", steps), ("layer1", steps), ("layer2", steps)])
        );
    }
}

fn refusal(bytes: &[u8]) -> Error {
    Trace::from_bytes(bytes, TileSize::default()).err().unwrap()
}

#[test]
fn what_is_no_trace_is_refused_by_name() {
    assert!(matches!(refusal(b""), Error::Empty));
    assert!(matches!(
        refusal(b"\x7fELF\x02\x01\x01\0\0\0 and so on"),
        Error::Foreign
    ));
    assert!(matches!(
        refusal(&stream(Span::new(0, 500))[..9]),
        Error::CutShort
    ));

    let mut newer = Encoder::new(RECORDING, Default::default());
    newer.push_record(
        &Header {
            version: wire::VERSION + 1,
            ..Header::new()
        }
        .into(),
    );
    assert!(matches!(refusal(newer.output()), Error::NewerVersion(_)));
}

/// What happened in a window.
#[derive(Debug, PartialEq)]
struct Figures {
    kernels: u64,
    busy_ns: u64,
    idle: ByCause,
}

fn figures(view: &View, window: Span) -> Figures {
    let totals = view.totals(window.into());
    let device = &totals.devices[&GPU];
    Figures {
        kernels: totals.count(Kind::Kernel),
        busy_ns: device.busy_ns,
        idle: device.idle.causes,
    }
}

/// Opens `bytes` from a file, saying that only `window` will be asked about.
fn skim(bytes: &[u8], window: Span) -> View {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();

    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.read_only(window);
    feed.open(file).unwrap();
    while feed.read().unwrap() > 0 {}
    feed.finish().unwrap();
    trace.view()
}

/// `bytes` with one bit of one byte flipped, in such a way that the byte does not become 0.
fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut damaged = bytes.to_vec();
    damaged[at] ^= if damaged[at] == 4 { 8 } else { 4 };
    damaged
}

#[test]
fn a_file_is_read_only_near_the_window_and_no_damage_elsewhere_hides_its_events() {
    let mut recording = recordings::load("gaps");
    for event in &mut recording.batch.events {
        event.start *= 50;
        event.end *= 50;
    }
    let bytes = recording.encode(Default::default(), SECOND * 3 / 2);
    let window = Span::new(12 * SECOND, 13 * SECOND);
    let expected = figures(&open(&bytes), window);
    assert_eq!(expected.kernels, 100);
    assert_eq!(figures(&skim(&bytes, window), window), expected);
    assert_eq!(skim(&bytes, window).holes(), []);

    // The last large block lies far after the window.
    let zeros: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] == 0).collect();
    let block = zeros
        .windows(2)
        .rfind(|pair| pair[1] - pair[0] > 1500)
        .unwrap();
    for at in block[0] + 1..block[0] + 64 {
        assert_eq!(
            figures(&skim(&flipped(&bytes, at), window), window),
            expected,
            "byte {at}"
        );
    }

    // Damage behind the block's head is never read.
    let damaged = flipped(&bytes, block[1] - 500);
    let view = skim(&damaged, window);
    assert_eq!(figures(&view, window), expected);
    assert_eq!(view.health().damaged_frames, 0);
    assert_eq!(open(&damaged).health().damaged_frames, 1);
}

#[test]
fn what_is_under_way_at_a_snapshots_end_is_no_missing_tail() {
    let holes_if_complete_to = |complete_ns| {
        let mut encoder = Encoder::new(1, Default::default());
        let process = Process {
            id: PROCESS,
            cuda_since_ns: Some(0),
            ..Default::default()
        };
        let checkpoint = Checkpoint {
            process: PROCESS,
            complete_ns,
            ..Default::default()
        };
        encoder.push_record(&Header::new().into());
        encoder.push_record(&process.into());
        encoder.push_record(&checkpoint.into());
        push_block(&mut encoder, vec![event(Kind::Kernel, 900, 1084)]);
        encoder.push_record(&End::at(1000).into());
        let holes = open(encoder.output()).holes();
        Vec::from_iter(holes.iter().map(|hole| (hole.cause, hole.start_ns)))
    };
    assert_eq!(
        holes_if_complete_to(1000),
        [(HoleCause::NOT_RECORDED, 1000)]
    );
    assert_eq!(holes_if_complete_to(950), [(HoleCause::TAIL, 950)]);
}
