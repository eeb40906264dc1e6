//! Streams that are cut, damaged, resumed or still growing.

use trace::{Cause, Error, Span, TileSize, Trace, View, Window};
use wire::codes::HoleCause;
use wire::record::{Checkpoint, Header, Name, Process, Shape};
use wire::{Batch, Encoder, Event, Kind, Label, Record};

fn open(bytes: &[u8]) -> View {
    Trace::from_bytes(bytes, TileSize::default()).unwrap().view()
}

/// An unclosed stream with a launch and a kernel of 10 ns in every 100 ns of `span`, in blocks of five.
fn stream(span: Span) -> Vec<u8> {
    let mut encoder = Encoder::new(9, Default::default());
    let process = Process { id: 1, cuda_since_ns: Some(0), ..Process::default() };
    let records: [Record; 4] = [
        Header { begin_ns: span.start, ..Header::new() }.into(),
        process.into(),
        Name { id: 1, text: "tick".into() }.into(),
        Shape { id: 2, name: 1, ..Shape::default() }.into(),
    ];
    records.iter().for_each(|record| encoder.push_record(record));
    for start in (span.start..span.end).step_by(100) {
        let call =
            Event { kind: Kind::Call, start, end: start + 50, op: 1, correlation: start as u32, ..Event::default() };
        let kernel = Event { kind: Kind::Kernel, start: start + 50, end: start + 60, op: 2, ..call };
        encoder.push_batch(&Batch { events: vec![call, kernel], ..Batch::new(1) });
        if start % 500 == 400 {
            encoder.push_record(&Checkpoint { process: 1, complete_ns: start + 100, ..Checkpoint::default() }.into());
            encoder.flush();
        }
    }
    std::mem::take(encoder.output())
}

/// Missing work must show as unknown, and never as more idle time of a known cause than the whole stream has.
fn assert_honest(view: &View, span: Span) {
    let totals = view.totals(span.into());
    let Some(device) = totals.devices.get(&0) else { return };
    let known_ns = device.window.duration() - device.busy_ns - device.idle.causes[Cause::Unknown];
    assert!(known_ns <= totals.count(Kind::Kernel) * 90, "{known_ns} ns for {} kernels", totals.count(Kind::Kernel));
}

#[test]
fn a_stream_cut_at_any_byte_opens_up_to_the_cut() {
    let (bytes, mut kernels) = (stream(Span::new(0, 2000)), 0);
    let first_frame = bytes[1..].iter().position(|&byte| byte == 0).unwrap() + 1;
    for length in first_frame..=bytes.len() {
        let view = open(&bytes[..length]);
        let found = view.totals(Window::ALL).count(Kind::Kernel);
        assert!(found >= kernels && !view.facts().closed && view.health().damaged_frames == 0);
        assert_honest(&view, Span::new(0, 2000));
        kernels = found;
    }
    assert_eq!(kernels, 20);
}

#[test]
fn a_flipped_byte_costs_only_its_frame_and_is_reported() {
    let bytes = stream(Span::new(0, 2000));
    for at in (0..bytes.len()).filter(|&at| bytes[at] != 0) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        let view = open(&damaged);
        let lost: u64 = view.holes().iter().map(|hole| hole.events).sum();
        assert_eq!(view.health().damaged_frames, 1, "byte {at}");
        assert!([0, 10].contains(&lost));
        assert_eq!(view.totals(Window::ALL).count(Kind::Kernel), 20 - lost / 2);
        assert_honest(&view, Span::new(0, 2000));
    }
}

#[test]
fn time_before_and_between_the_parts_of_a_recording_is_unknown() {
    let view = open(&[stream(Span::new(1000, 2000)), stream(Span::new(5000, 6000))].concat());
    assert_eq!(*view.unknown(), [Span::new(0, 1000), Span::new(2000, 5000), Span::new(6000, u64::MAX)]);
    assert_eq!(
        view.holes().iter().map(|hole| (hole.cause, hole.events)).collect::<Vec<_>>(),
        [(HoleCause::NOT_RECORDED, 0)]
    );
    assert_eq!(view.totals(Window::ALL).devices[&0].idle.causes[Cause::Unknown], 3000);
}

#[test]
fn a_name_that_arrives_late_replaces_its_number() {
    let bytes = stream(Span::new(0, 1000));
    let frames: Vec<&[u8]> = bytes.split_inclusive(|&byte| byte == 0).collect();
    let (names, rest): (Vec<&[u8]>, Vec<&[u8]>) =
        frames.iter().partition(|it| it.windows(4).any(|text| text == b"tick"));
    let (trace, mut feed) = Trace::new(TileSize::default());
    let mut name_after = |bytes: Vec<u8>| {
        feed.push(&bytes).unwrap();
        let kernels = trace.view().totals(Window::ALL).work_by(|key| Some(key.name));
        kernels.iter().map(|&(name, _)| trace.view().names().short(name).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(name_after(rest.concat()), ["kernel #1"]);
    assert_eq!(name_after(names.concat()), ["tick"]);
}

#[test]
fn ranges_group_by_a_counter_but_not_by_a_number_that_recurs() {
    for frames in [10, 1000] {
        let (mut encoder, mut batch) = (Encoder::new(9, Default::default()), Batch::new(1));
        for frame in 0..frames {
            for (text, start) in [(format!("Frame={frame}"), 0), ("layer1".into(), 1), ("layer2".into(), 2)] {
                let range =
                    Event { kind: Kind::Range, start: frame * 10 + start, end: frame * 10 + 9, ..Event::default() };
                batch.push_labelled(range, Label::new("", &text));
            }
        }
        encoder.push_batch(&batch);
        encoder.flush();
        let view = open(encoder.output());
        let (totals, names) = (view.totals(Window::ALL), view.names());
        let mut found: Vec<_> =
            totals.ranges.iter().map(|(name, it)| (names.raw(name), it.durations.count())).collect();
        found.sort_unstable();
        assert_eq!(found, [("Frame=#", frames), ("layer1", frames), ("layer2", frames)]);
    }
}

#[test]
fn what_is_no_trace_is_refused_by_name() {
    let refusal = |bytes: &[u8]| Trace::from_bytes(bytes, TileSize::default()).err().unwrap();
    let mut newer = Encoder::new(9, Default::default());
    newer.push_record(&Header { version: wire::VERSION + 1, ..Header::new() }.into());
    assert!(matches!(refusal(b""), Error::Empty));
    assert!(matches!(refusal(b"\x7fELF\x02\x01\x01\0\0\0 and so on"), Error::Foreign));
    assert!(matches!(refusal(&stream(Span::new(0, 500))[..9]), Error::CutShort));
    assert!(matches!(refusal(newer.output()), Error::NewerVersion(_)));
}

#[test]
fn a_file_is_read_only_near_the_window_and_no_damage_elsewhere_hides_its_events() {
    const SECOND: u64 = 1_000_000_000;
    let mut recording = recordings::load("gaps");
    recording.batch.events.iter_mut().for_each(|event| (event.start, event.end) = (event.start * 50, event.end * 50));
    let (bytes, window) = (recording.encode(Default::default(), SECOND * 3 / 2), Span::new(12 * SECOND, 13 * SECOND));
    let figures = |view: &View| {
        let totals = view.totals(window.into());
        (totals.count(Kind::Kernel), totals.devices[&0].busy_ns, totals.devices[&0].idle.causes)
    };
    let skimmed = |bytes: &[u8]| {
        let ((trace, mut feed), mut file) = (Trace::new(TileSize::default()), tempfile::tempfile().unwrap());
        std::io::Write::write_all(&mut file, bytes).unwrap();
        feed.read_only(window);
        feed.open(file).unwrap();
        while feed.read().unwrap() > 0 {}
        feed.finish().unwrap();
        trace.view()
    };
    let expected = figures(&open(&bytes));
    assert_eq!((figures(&skimmed(&bytes)), skimmed(&bytes).holes(), expected.0), (expected, Vec::new(), 100));

    // The last large block lies far after the window.
    let zeros: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] == 0).collect();
    let block = zeros.windows(2).rfind(|pair| pair[1] - pair[0] > 1500).unwrap();
    for at in (block[0] + 1..block[0] + 64).chain([block[1] - 500]) {
        let mut damaged = bytes.clone();
        damaged[at] ^= if damaged[at] == 4 { 8 } else { 4 };
        let view = skimmed(&damaged);
        assert_eq!(figures(&view), expected, "byte {at}");
        assert!(at < block[0] + 64 || (view.health().damaged_frames, open(&damaged).health().damaged_frames) == (0, 1));
    }
}
