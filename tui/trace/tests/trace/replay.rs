//! Replays and critical paths, on real recordings and on events in any disorder.

use proptest::prelude::*;
use trace::{Excerpt, Replay, Span, Window};

use crate::model::{LENGTH, PROCESSES, run};
use crate::properties::config;
use crate::support::{GPU, PROCESS, open};

/// Asserts that the path to `last` has no gaps, and ends where that work does.
fn check_path(excerpt: &Excerpt, last: usize) -> Span {
    let path = excerpt.critical_path(excerpt.span.start, last);
    let mut start = excerpt.work[last].span.end;
    for stretch in path.iter().rev() {
        assert_eq!(stretch.span.end, start);
        start = stretch.span.start;
    }
    Span::new(start, excerpt.work[last].span.end)
}

#[test]
fn an_unchanged_replay_of_a_real_run_ends_within_a_percent_of_it() {
    for name in ["decode", "gaps", "graph", "resnet", "traffic", "train"] {
        let view = open(&recordings::load(name).to_trace());
        let window = view.totals(Window::ALL).devices[&GPU].window;
        let excerpt = view.excerpt(PROCESS, window).unwrap();
        let error_ns = Replay::new(&excerpt).end().abs_diff(window.end);
        assert!(error_ns <= window.duration() / 100, "{name}: {error_ns} ns");

        let last = excerpt
            .work
            .iter()
            .position(|work| work.span.end == window.end);
        assert_eq!(check_path(&excerpt, last.unwrap()), window, "{name}");
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn taking_a_cost_out_never_makes_a_replay_longer(run in run(), start in 0..LENGTH / 2) {
        let view = open(&run.bytes());
        for process in PROCESSES {
            let excerpt = view.excerpt(process, Span::new(start, LENGTH)).unwrap();
            let mut replay = Replay::new(&excerpt);
            let mut end = replay.end();
            for call in 0..excerpt.calls.len() {
                replay.shorten_before(call, 20);
                replay.shorten_call(call, 10);
                prop_assert!(replay.end() <= end);
                end = replay.end();
            }
            for work in 0..excerpt.work.len() {
                check_path(&excerpt, work);
                replay.remove_work(work);
                prop_assert!(replay.end() <= end);
                end = replay.end();
            }
        }
    }
}
