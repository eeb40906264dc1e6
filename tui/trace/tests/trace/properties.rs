//! Every total, cause and cell equals the model's, however the trace is cut into blocks, tiles and sections.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use trace::{Cause, Direction, Job, Lane, PictureRequest, Selectable, Span, TileSize, Trace, View, Window};
use wire::Kind;

use crate::model::{LENGTH, RANGES, Run, run};

const DEVICES: [u16; 2] = [0, 3];

fn grain() -> impl Strategy<Value = TileSize> {
    (2..60u64, 1..6u64).prop_map(|(tile_events, tiles)| TileSize { tile_events, section_events: tile_events * tiles })
}

fn window() -> impl Strategy<Value = Window> {
    (0..LENGTH, 0..LENGTH, any::<[bool; 2]>()).prop_map(|(a, b, [has_from, has_to])| Window {
        from: has_from.then_some(a.min(b)),
        to: has_to.then_some(a.max(b) + 1),
    })
}

fn check_devices(run: &Run, view: &View, window: Window) {
    let totals = view.totals(window);
    for id in DEVICES {
        let spans = run.work(id).map(|(_, work)| Span::new(work.start, work.end));
        let extent =
            spans.filter(|span| span.falls_in(window.span())).reduce(Span::hull).map(|it| it.clip(window.span()));
        let Some(device) = totals.devices.get(&id) else {
            assert_eq!(extent, None, "device {id} is missing");
            continue;
        };
        let (start, end) =
            (window.from.or(extent.map(|it| it.start)).unwrap(), window.to.or(extent.map(|it| it.end)).unwrap());
        assert_eq!(device.window, Span::new(start, end));

        let idle: Vec<u64> = (start..end).filter(|&time| !run.is_busy(id, time)).collect();
        assert_eq!(device.busy_ns, end - start - idle.len() as u64);
        assert_eq!(
            device.communication_ns,
            (start..end).filter(|&time| run.only_communicates(id, time)).count() as u64
        );
        let causes: Vec<_> = idle.iter().map(|&time| run.cause(id, time)).collect();
        for cause in Cause::ALL {
            assert_eq!(device.idle.causes[cause], causes.iter().filter(|it| it.0 == cause).count() as u64, "{cause:?}");
        }
        assert_eq!(device.idle.own_code_ns(), causes.iter().filter(|&&it| it == (Cause::Host, false)).count() as u64);

        let starts_work = |time: u64| run.work(id).any(|(_, work)| work.start == time);
        let runs = idle.chunk_by(|&a, &b| a + 1 == b && !starts_work(b));
        let mut gaps: Vec<Span> = runs.map(|run| Span::new(run[0], run[run.len() - 1] + 1)).collect();
        gaps.sort_by_key(|gap| (std::cmp::Reverse(gap.duration()), gap.start));
        assert_eq!(device.longest.iter().map(|gap| gap.span).collect::<Vec<_>>(), gaps);
        assert!(device.longest.iter().all(|gap| gap.causes.total_ns() == gap.span.duration()));
    }
}

fn check_names(run: &Run, view: &View, window: Window) {
    let (totals, inside) = (view.totals(window), |start| window.span().contains(start));
    let names = view.names();
    let mut expected = BTreeMap::<&str, Vec<u64>>::new();
    for (_, work) in run.of_kind(Kind::Kernel).filter(|(_, work)| inside(work.start)) {
        expected.entry(Run::kernel_name(work)).or_default().push(work.duration());
    }
    for (_, range) in run.of_kind(Kind::Range).filter(|(_, range)| inside(range.start)) {
        expected.entry(RANGES[range.op as usize]).or_default().push(range.duration());
    }
    let kernels = totals.work_by(|key| Some(key.name)).into_iter().map(|(name, work)| (name, work.durations));
    let ranges = totals.ranges.iter().map(|(name, range)| (name, range.durations));
    let found: Vec<_> = kernels.chain(ranges).filter(|(_, durations)| durations.count() > 0).collect();
    assert_eq!(found.len(), expected.len());
    for (name, durations) in found {
        let all = expected.get_mut(names.raw(name)).unwrap();
        all.sort_unstable();
        let (count, tally) = (all.len(), durations.tally());
        assert_eq!((tally.count, tally.total_ns), (count as u64, all.iter().sum()));
        assert_eq!((tally.min_ns, tally.max_ns), (all[0], all[count - 1]));
        assert_eq!(durations.median(), Some((all[(count - 1) / 2] + all[count / 2]) / 2));
        assert_eq!(durations.percentile(99), Some(all[(count * 99).div_ceil(100) - 1]));
    }
    let gpu_times = totals.ranges.iter().filter(|(_, it)| it.gpu_ns > 0).map(|(name, it)| (names.raw(name), it.gpu_ns));
    assert_eq!(gpu_times.collect::<BTreeMap<_, _>>(), run.gpu_time_by_range(window.span()));
}

/// Whether a lane is filled at a time.
fn fills(run: &Run, lane: Lane, time: u64) -> bool {
    let covers = |kind, owner, own_lane, device| {
        let mut own =
            run.of_kind(kind).filter(|(process, it)| (*process, it.lane, it.device) == (owner, own_lane, device));
        own.any(|(_, event)| (event.start..event.end).contains(&time))
    };
    match lane {
        Lane::Device(id) => run.is_busy(id, time),
        Lane::Communication(id) => run.only_communicates(id, time),
        Lane::Idle(id, cause) => {
            !run.is_busy(id, time) && run.next_work(id, time).is_some() && run.cause(id, time).0 == cause
        }
        Lane::Stream { device, process, stream } => covers(Kind::Kernel, process, stream, device),
        Lane::Calls { process, thread } => covers(Kind::Call, process, thread, 0),
        _ => unreachable!("not asked for"),
    }
}

fn check_cells(run: &Run, view: &View, window: Span, columns: usize) {
    let mut lanes =
        vec![Lane::Device(0), Lane::Device(3), Lane::Communication(0), Lane::Calls { process: 2, thread: 1 }];
    lanes.extend(Cause::ALL.map(|cause| Lane::Idle(0, cause)));
    lanes.push(Lane::Stream { device: 0, process: 1, stream: 2 });
    let picture = view.picture(&PictureRequest { window, columns, lanes: &lanes, series: &[], deadline: None });
    let cell_ns = window.duration() / columns as u64;
    for (column, &edge) in picture.edges.iter().enumerate() {
        assert!(edge.abs_diff(window.start + window.duration() * column as u64 / columns as u64) <= cell_ns / 2);
    }
    for (&lane, row) in lanes.iter().zip(&picture.rows) {
        for (column, cell) in row.cells.iter().enumerate() {
            let span = picture.cell_span(column);
            let filled = (span.start..span.end).filter(|&time| fills(run, lane, time)).count() as u64;
            assert_eq!(cell.busy_ns(), filled, "{lane:?} in {span:?}");
            if let (Lane::Device(id), false) = (lane, span.is_empty()) {
                let has_work = run.work(id).any(|(_, work)| Span::new(work.start, work.end).falls_in(span));
                assert_eq!(cell.name().is_some(), has_work, "{lane:?} in {span:?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(4), failure_persistence: None, max_shrink_iters: 300, ..Config::default() })]

    #[test]
    fn totals_and_causes_are_the_models(run in run(), grain in grain(), windows in [window(), window()]) {
        let view = Trace::from_bytes(&run.bytes(), grain).unwrap().view();
        for window in windows.into_iter().chain([Window::ALL]) {
            check_devices(&run, &view, window);
            check_names(&run, &view, window);
        }
    }

    #[test]
    fn cells_are_the_models(run in run(), grain in grain(), start in 0..LENGTH, length in 1..LENGTH, columns in 1..80usize) {
        let view = Trace::from_bytes(&run.bytes(), grain).unwrap().view();
        view.try_totals(Window::ALL, &Job::painting());
        check_cells(&run, &view, Span::new(start, start + length), columns);
    }

    #[test]
    fn asking_while_it_grows_leaves_nothing_stale(run in run(), grain in grain(), piece in 100..2000usize) {
        let (trace, mut feed) = Trace::new(grain);
        for bytes in run.bytes().chunks(piece) {
            feed.push(bytes).unwrap();
            trace.view().try_totals(Window::ALL, &Job::painting());
        }
        feed.finish().unwrap();
        check_devices(&run, &trace.view(), Window::ALL);
        check_names(&run, &trace.view(), Window::ALL);
        check_cells(&run, &trace.view(), Span::new(0, LENGTH), 30);
    }

    #[test]
    fn stepping_visits_each_kernel_once_in_both_directions(run in run(), grain in grain()) {
        let view = Trace::from_bytes(&run.bytes(), grain).unwrap().view();
        let mut expected: Vec<_> = run.work(0).map(|&(process, work)| (work.start, work.end, process, work.lane, work.correlation, Run::kernel_name(&work))).collect();
        expected.sort_unstable();
        expected.dedup();
        view.totals(Window::ALL);
        let names = view.names();
        for (direction, time) in [(Direction::Later, 0), (Direction::Earlier, run.end() + 1)] {
            let next = |from: &Selectable| view.neighbour(Lane::Device(0), from, direction, &Job::default());
            let spots = std::iter::successors(next(&Selectable::Gap(0, Span::new(time, time))), next).take(1000);
            let mut found: Vec<_> = spots.map(|spot| match spot {
                Selectable::Event(_, item) => (item.event.start, item.event.end, item.process, item.event.lane, item.event.correlation, names.raw(item.name)),
                Selectable::Gap(..) => unreachable!("a device's lane has no gaps"),
            }).collect();
            found.sort_unstable();
            assert_eq!(found, expected);
        }
    }
}
