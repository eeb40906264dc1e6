//! Figures of the real recordings.

use std::collections::HashSet;

use recordings::Recording;
use trace::{Cause, Direction, Job, Selectable, Span, StepSource, TileSize, Trace, View, Window};
use wire::Kind;

const FINE: TileSize = TileSize { tile_events: 3000, section_events: 20_000 };

fn view(recording: &Recording) -> View {
    Trace::from_bytes(&recording.to_trace(), FINE).unwrap().view()
}

#[test]
fn totals_match_the_independent_count_and_names_stay_apart() {
    for expected in recordings::ALL {
        let view = view(&recordings::load(expected.name));
        let totals = view.totals(Window::ALL);
        let (device, kernels) =
            (&totals.devices[&0], totals.work_by(|key| (key.kind == Kind::Kernel).then_some(key.name)));
        let kernel_ns: u64 = kernels.iter().map(|(_, work)| work.durations.total_ns()).sum();
        assert_eq!(
            (totals.count(Kind::Kernel), kernel_ns),
            (expected.kernels, expected.kernel_ns),
            "{}",
            expected.name
        );
        assert_eq!(
            (device.busy_ns, device.window.duration()),
            (expected.busy_ns, expected.span_ns),
            "{}",
            expected.name
        );
        assert_eq!(device.idle.causes.total_ns(), expected.span_ns - expected.busy_ns);
        assert_eq!(device.idle.causes[Cause::Unknown], 0);

        let names = view.names();
        let short: HashSet<&str> = kernels.iter().map(|&(name, _)| names.short(name)).collect();
        assert_eq!(short.len(), kernels.len());
        assert_eq!(short.iter().find(|name| name.starts_with("_Z") || name.contains("::")), None);
    }
}

#[test]
fn paced_kernels_wait_for_the_host_and_queued_ones_for_the_launch() {
    let recording = recordings::load("gaps");
    let mut kernels: Vec<_> = recording.batch.events.iter().filter(|event| event.kind == Kind::Kernel).collect();
    kernels.sort();
    for (part, busy, cause) in
        [(&kernels[2..2002], 0.245..0.26, Cause::Host), (&kernels[2002..], 0.95..1.0, Cause::Launch)]
    {
        let totals = view(&recording).totals(Span::new(part[0].start, part[1999].end).into());
        let device = &totals.devices[&0];
        assert_eq!(totals.count(Kind::Kernel), 2000);
        assert!(busy.contains(&(device.busy_ns as f64 / device.window.duration() as f64)));
        assert!(device.idle.causes[cause] > device.idle.causes.total_ns() / 100 * 95);
    }
}

#[test]
fn steps_are_found_without_ranges() {
    for (name, steps) in [("decode", 155), ("resnet", 155), ("train", 45), ("graph", 100)] {
        let mut recording = recordings::load(name);
        recording.batch.events.retain(|event| event.kind != Kind::Range);
        let view = view(&recording);
        let frames = view.steps(&view.totals(Window::ALL), &Job::default()).unwrap();
        assert_eq!(frames.durations.count(), steps, "{name}");
        assert_eq!(matches!(frames.from, StepSource::Graph { .. }), name == "graph");
    }
}

#[test]
fn backward_holds_the_work_that_another_thread_launched() {
    let view = view(&recordings::load("train"));
    let (totals, names) = (view.totals(Window::ALL), view.names());
    let (_, backward) = totals.ranges.iter().find(|&(name, _)| names.raw(name) == "backward").unwrap();
    assert_eq!((backward.gpu_ns + 500_000) / 1_000_000, 646);
}

#[test]
fn a_kernel_leads_to_its_call_and_back() {
    let view = view(&recordings::load("gaps"));
    let end = Selectable::Gap(0, Span::new(view.span().end, view.span().end));
    let Some(Selectable::Event(_, kernel)) = view.search("TIMED", &end, Direction::Earlier, &Job::default()) else {
        panic!()
    };
    let Some(Selectable::Event(_, call)) = view.counterpart(&kernel) else { panic!() };
    assert!(kernel.event.start - call.event.end > 40_000_000, "the last kernel was queued behind a thousand");
    assert_eq!((view.names().raw(call.name), call.event.correlation), ("cuLaunchKernel", kernel.event.correlation));
    assert!(matches!(view.counterpart(&call), Some(Selectable::Event(_, back)) if back == kernel));
}

#[test]
fn a_short_window_unpacks_only_its_blocks() {
    let bytes = recordings::load("decode").encode(Default::default(), 10_000_000);
    let view = Trace::from_bytes(&bytes, FINE).unwrap().view();
    assert!(view.totals(Span::new(1_500_000_000, 1_520_000_000).into()).count(Kind::Kernel) > 400);
    let (read, all) = view.blocks_read();
    assert!(all > 150 && read <= 8, "{read} of {all}");
}
