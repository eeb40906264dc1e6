//! Traces with very many launch shapes and range names: their totals are exact, and little is kept
//! for each.

use std::collections::BTreeMap;

use recordings::{Decoded, DynamicRun};
use trace::{Distribution, Span, TileSize, View, Window, WorkTotals};
use wire::record::Shape;
use wire::{Event, Kind};

use crate::support::{GPU, open, open_with, span_of};

/// Sizes that give one section for the whole trace, and many.
const TILE_SIZES: [TileSize; 2] = [
    TileSize {
        tile_events: 1 << 16,
        section_events: 1 << 21,
    },
    TileSize {
        tile_events: 1 << 12,
        section_events: 1 << 14,
    },
];

/// The spans of events, in order, by what they have in common.
type Spans<K> = BTreeMap<K, Vec<Span>>;

/// Groups the events of one kind by what `key` gives for the number of their launch.
fn spans_by<K: Ord>(
    decoded: &Decoded,
    kind: Kind,
    window: Span,
    key: impl Fn(u64) -> K,
) -> Spans<K> {
    let mut events: Vec<Event> = decoded
        .of_kind(kind)
        .iter()
        .map(|resolved| resolved.event)
        .collect();
    events.sort();
    let mut spans = Spans::new();
    for event in events.iter().filter(|event| window.contains(event.start)) {
        spans
            .entry(key(u64::from(event.correlation) - 1))
            .or_default()
            .push(span_of(event));
    }
    spans
}

fn assert_durations(found: &Distribution, spans: &[Span]) {
    let expected: Distribution = spans.iter().map(|span| span.duration()).collect();
    assert_eq!(found.runs(), expected.runs());
    assert_eq!(found.tally(), expected.tally());
}

/// `spans` with the slowest first, and of equals the earliest.
fn slowest(spans: &[Span]) -> Vec<Span> {
    let mut spans = spans.to_vec();
    spans.sort_by_key(|span| std::cmp::Reverse(span.duration()));
    spans
}

/// Asserts that `rows` are those of `expected`, with the most time first.
fn assert_rows<K: Ord>(rows: impl Iterator<Item = (K, WorkTotals)>, mut expected: Spans<K>) {
    let mut previous_ns = u64::MAX;
    for (key, work) in rows {
        let spans = expected.remove(&key).expect("a row that is expected, once");
        assert_durations(&work.durations, &spans);
        assert_eq!(
            work.starts,
            Span::new(spans[0].start, spans[spans.len() - 1].start)
        );
        assert_eq!(work.slowest, Some(slowest(&spans)[0]));
        assert!(work.durations.total_ns() <= previous_ns);
        previous_ns = work.durations.total_ns();
    }
    assert_eq!(expected.len(), 0);
}

/// All of the trace, and a part whose edges lie inside sections.
fn windows(view: &View) -> [Span; 2] {
    let end = view.span().end;
    [Span::new(0, end + 1), Span::new(end / 7, end / 7 * 6)]
}

/// A kernel with the sizes of its launch.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KernelShape {
    name: String,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
}

impl KernelShape {
    fn new(name: &str, shape: Shape) -> Self {
        let Shape {
            grid,
            block,
            dynamic_shared_bytes,
            ..
        } = shape;
        KernelShape {
            name: name.to_owned(),
            grid,
            block,
            dynamic_shared_bytes,
        }
    }
}

fn check_by_shape(run: &DynamicRun, decoded: &Decoded, view: &View, window: Span) {
    let totals = view.totals(window.into());
    let names = view.names();
    let groups = totals.group_details(totals.work_names(|_| true), |key| Some(key.op));
    let rows = groups.iter().map(|(key, work)| {
        (
            KernelShape::new(names.raw(key.name), view.shape(key.op).unwrap()),
            work,
        )
    });
    let expected = spans_by(decoded, Kind::Kernel, window, |launch| {
        KernelShape::new(&run.kernel_name(launch), run.shape(launch))
    });
    assert_rows(rows, expected);

    let rows = totals.work_by(|key| Some(names.raw(key.name))).into_iter();
    let rows = rows.map(|(name, work)| (name.to_owned(), work));
    assert_rows(
        rows,
        spans_by(decoded, Kind::Kernel, window, |launch| {
            run.kernel_name(launch)
        }),
    );
}

#[test]
fn totals_by_shape_are_exact_however_shapes_were_written() {
    let plain = DynamicRun {
        defines_every_shape: false,
        varies_all: false,
        ..DynamicRun::with_shapes(100_000, 40_000)
    };
    let varied = DynamicRun {
        varies_all: true,
        ..plain
    };
    let defined = DynamicRun {
        defines_every_shape: true,
        ..plain
    };
    for run in [plain, varied, defined] {
        let bytes = run.to_trace();
        let decoded = Decoded::of(&bytes);
        for tile_size in TILE_SIZES {
            let view = open_with(&bytes, tile_size);
            for window in windows(&view) {
                check_by_shape(&run, &decoded, &view, window);
            }
        }
    }
}

/// A kernel with the range that it was launched in.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KernelInRange {
    kernel: String,
    range: String,
}

fn check_by_range(run: &DynamicRun, decoded: &Decoded, view: &View) {
    let totals = view.totals(Window::ALL);
    let names = view.names();
    let groups = totals.group_details(totals.work_names(|_| true), |key| key.range);
    let rows = groups.iter().map(|(key, work)| {
        let kernel = names.raw(key.name).to_owned();
        let range = names.raw(key.range.unwrap()).to_owned();
        (KernelInRange { kernel, range }, work)
    });
    let expected = spans_by(decoded, Kind::Kernel, Span::ALL, |launch| KernelInRange {
        kernel: run.kernel_name(launch),
        range: run.range_name(launch),
    });
    assert_rows(rows, expected);

    let kernels = spans_by(decoded, Kind::Kernel, Span::ALL, |launch| {
        run.range_name(launch)
    });
    let ranges = spans_by(decoded, Kind::Range, Span::ALL, |launch| {
        run.range_name(launch)
    });
    assert_eq!(totals.ranges.iter().count(), ranges.len());
    for (name, range) in totals.ranges.iter() {
        let text = names.raw(name);
        let spans = &ranges[text];
        assert_durations(&range.durations, spans);
        assert_eq!(range.span(), Some(spans[0].hull(spans[spans.len() - 1])));
        assert_eq!(
            range.gpu_ns,
            kernels[text]
                .iter()
                .map(|span| span.duration())
                .sum::<u64>()
        );
        assert!(
            range
                .slowest
                .iter()
                .map(|instance| instance.span)
                .eq(slowest(spans).into_iter().take(20))
        );
        assert!(
            range
                .slowest
                .iter()
                .all(|instance| instance.text(&names) == text)
        );
        assert_eq!(
            totals.ranges.get(name).unwrap().durations.tally(),
            range.durations.tally()
        );
    }

    let device = &totals.devices[&GPU];
    assert_eq!(device.idle.own_code().count(), ranges.len());
    assert_eq!(device.gap_count, run.launches - 1);
}

#[test]
fn totals_by_range_are_exact_for_names_that_are_rare_and_for_names_that_recur() {
    for range_names in [30_001, 101] {
        let run = DynamicRun::with_range_names(70_000, range_names);
        let bytes = run.to_trace();
        let decoded = Decoded::of(&bytes);
        for tile_size in TILE_SIZES {
            check_by_range(&run, &decoded, &open_with(&bytes, tile_size));
        }
    }
}

#[test]
fn a_shape_that_ran_once_keeps_a_dozen_bytes_of_sums() {
    let run = DynamicRun::with_shapes(100_000, 100_000);
    let bytes = open(&run.to_trace()).totals(Window::ALL).detail_bytes() as u64;
    assert!(bytes <= 12 * run.launches, "{bytes} bytes");
}

#[test]
fn a_range_name_that_ran_once_keeps_a_hundred_bytes_of_sums() {
    let run = DynamicRun::with_range_names(50_000, 50_000);
    let bytes = open(&run.to_trace()).totals(Window::ALL).detail_bytes() as u64;
    assert!(bytes <= 100 * run.range_names, "{bytes} bytes");
}

#[test]
fn a_shape_that_was_defined_many_times_is_kept_once() {
    let run = DynamicRun {
        defines_every_shape: true,
        ..DynamicRun::with_shapes(100_000, 20_000)
    };
    let bytes = run.to_trace();
    assert!(recordings::records_of!(Decoded::of(&bytes), Shape).len() >= 100_000);
    let kept = open(&bytes).definition_count();
    assert!((20_000..22_000).contains(&kept), "{kept} definitions");
}
