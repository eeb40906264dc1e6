//! Figures of the real recordings.

use std::collections::HashSet;
use std::ops::Range;

use recordings::Recording;
use trace::{BlockCounts, Cause, Direction, Job, Span, StepSource, Steps, TileSize, View, Window};
use wire::{Event, Kind};

use crate::support::{GPU, found_event, moment, open_with};

const SMALL_TILES: TileSize = TileSize {
    tile_events: 3000,
    section_events: 20_000,
};

fn view_of(recording: &Recording) -> View {
    open_with(&recording.to_trace(), SMALL_TILES)
}

#[test]
fn totals_match_the_independent_count_and_names_stay_apart() {
    for expected in recordings::ALL {
        let name = expected.name;
        let view = view_of(&recordings::load(name));
        let totals = view.totals(Window::ALL);
        let kernels = totals.work_by(|key| {
            if key.kind == Kind::Kernel {
                Some(key.name)
            } else {
                None
            }
        });
        let kernel_ns: u64 = kernels
            .iter()
            .map(|(_, work)| work.durations.total_ns())
            .sum();
        assert_eq!(totals.count(Kind::Kernel), expected.kernels, "{name}");
        assert_eq!(kernel_ns, expected.kernel_ns, "{name}");

        let device = &totals.devices[&GPU];
        assert_eq!(device.busy_ns, expected.busy_ns, "{name}");
        assert_eq!(device.window.duration(), expected.span_ns, "{name}");
        assert_eq!(
            device.idle.causes.total_ns(),
            expected.span_ns - expected.busy_ns
        );
        assert_eq!(device.idle.causes[Cause::Unknown], 0);

        let names = view.names();
        let short: HashSet<&str> = kernels.iter().map(|&(name, _)| names.short(name)).collect();
        assert_eq!(short.len(), kernels.len());
        assert_eq!(
            short
                .iter()
                .find(|name| name.starts_with("_Z") || name.contains("::")),
            None
        );
    }
}

/// Asserts that over the first 2,000 of `kernels` the GPU is busy for a share in `busy`, and that
/// nearly all of the rest has one cause.
fn assert_idle_for(recording: &Recording, kernels: &[&Event], busy: Range<f64>, cause: Cause) {
    let totals = view_of(recording).totals(Span::new(kernels[0].start, kernels[1999].end).into());
    let device = &totals.devices[&GPU];
    assert_eq!(totals.count(Kind::Kernel), 2000);
    assert!(busy.contains(&(device.busy_ns as f64 / device.window.duration() as f64)));
    assert!(device.idle.causes[cause] > device.idle.causes.total_ns() / 100 * 95);
}

#[test]
fn paced_kernels_wait_for_the_host_and_queued_ones_for_the_launch() {
    let recording = recordings::load("gaps");
    let mut kernels: Vec<_> = recording
        .batch
        .events
        .iter()
        .filter(|event| event.kind == Kind::Kernel)
        .collect();
    kernels.sort();
    assert_idle_for(&recording, &kernels[2..], 0.245..0.26, Cause::Host);
    assert_idle_for(&recording, &kernels[2002..], 0.95..1.0, Cause::Launch);
}

fn steps_without_ranges(name: &str) -> Steps {
    let mut recording = recordings::load(name);
    recording
        .batch
        .events
        .retain(|event| event.kind != Kind::Range);
    let view = view_of(&recording);
    view.steps(&view.totals(Window::ALL), &Job::default())
        .unwrap()
}

#[test]
fn steps_are_found_without_ranges() {
    for (name, count) in [
        ("decode", 155),
        ("resnet", 155),
        ("train", 45),
        ("graph", 100),
    ] {
        let steps = steps_without_ranges(name);
        assert_eq!(steps.durations.count(), count, "{name}");
        assert_eq!(steps.source == StepSource::Graph, name == "graph");
    }
}

#[test]
fn backward_holds_the_work_that_another_thread_launched() {
    let view = view_of(&recordings::load("train"));
    let totals = view.totals(Window::ALL);
    let names = view.names();
    let (_, backward) = totals
        .ranges
        .iter()
        .find(|&(name, _)| names.raw(name) == "backward")
        .unwrap();
    assert_eq!((backward.gpu_ns + 500_000) / 1_000_000, 646);
}

#[test]
fn a_kernel_leads_to_its_call_and_back() {
    let view = view_of(&recordings::load("gaps"));
    let kernel = found_event(view.search(
        "TIMED",
        &moment(view.span().end),
        Direction::Earlier,
        &Job::default(),
    ));
    let call = found_event(view.counterpart(&kernel));
    assert!(
        kernel.event.start - call.event.end > 40_000_000,
        "the last kernel was queued behind a thousand"
    );
    assert_eq!(view.names().raw(call.name), "cuLaunchKernel");
    assert_eq!(call.event.correlation, kernel.event.correlation);
    assert_eq!(found_event(view.counterpart(&call)), kernel);
}

#[test]
fn a_short_window_unpacks_only_its_blocks() {
    let bytes = recordings::load("decode").encode(Default::default(), 10_000_000);
    let view = open_with(&bytes, SMALL_TILES);
    assert!(
        view.totals(Span::new(1_500_000_000, 1_520_000_000).into())
            .count(Kind::Kernel)
            > 400
    );
    let BlockCounts { unpacked, total } = view.blocks_read();
    assert!(total > 150 && unpacked <= 8, "{unpacked} of {total}");
}
