//! A moved trace says all that the original does, later.

use std::sync::Arc;

use recordings::DynamicRun;
use trace::{Caches, MovedTrace, Span, TileSize, Trace, View, Window};

use crate::serial::{BAUD_115200, send};
use crate::support::{GPU, SECOND, all_events};

const BY_NS: u64 = 7 * SECOND + 123;

fn later(span: Span) -> Span {
    Span::new(span.start + BY_NS, span.end.saturating_add(BY_NS))
}

#[track_caller]
fn assert_same_but_later(original: &View, moved: &View) {
    assert_eq!(moved.span(), later(original.span()));
    assert_eq!(moved.gpu_span(), original.gpu_span().map(later));
    let known_from = original.span().start;
    let unknown = original.unknown();
    let unknown = unknown.iter().filter(|span| span.start > known_from);
    assert!(
        unknown
            .map(|&span| later(span))
            .all(|span| moved.unknown().contains(&span))
    );
    assert_eq!(moved.unknown()[0].start, 0);

    let figures = |view: &View| {
        let totals = view.totals(Window::ALL);
        let gpu = totals.devices.get(&GPU);
        let work = totals.work_by(|_| Some(()));
        (
            gpu.map(|gpu| (gpu.busy_ns, gpu.idle.causes)),
            work.first().map(|(_, work)| work.durations.tally()),
        )
    };
    assert_eq!(figures(moved), figures(original));
    let spans = |view: &View| all_events(view).into_iter().map(|item| item.span());
    assert!(spans(moved).eq(spans(original).map(later)));
}

/// Feeds the bytes in pieces, and compares the traces after each. Returns the last view.
fn follow(bytes: &[u8], history: Option<u64>) -> View {
    let (trace, mut feed) = Trace::new(TileSize {
        tile_events: 2000,
        section_events: 8000,
    });
    if let Some(bytes) = history {
        feed.keep_newest(bytes);
    }
    let moved = MovedTrace::new(trace.clone(), BY_NS, Arc::new(Caches::default()));
    for piece in bytes.chunks(bytes.len() / 5) {
        for part in piece.chunks(1024) {
            feed.push(part).unwrap();
        }
        assert_same_but_later(&trace.view(), &moved.view());
    }
    feed.finish().unwrap();
    assert_same_but_later(&trace.view(), &moved.view());
    moved.view()
}

#[test]
fn it_follows_a_trace_that_grows_and_forgets() {
    let bytes = DynamicRun::with_shapes(60_000, 1_000).to_trace();
    assert!(follow(&bytes, None).is_finished());
    assert!(follow(&bytes, Some(bytes.len() as u64 / 3)).has_forgotten());
}

#[test]
fn the_totals_and_outlines_of_a_slow_link_move_too() {
    let carried = send(&recordings::load("graph"), BAUD_115200, |_| BAUD_115200);
    let view = follow(&carried.bytes(), None);
    assert!(view.is_reduced(view.span()));
}
