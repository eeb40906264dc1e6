//! Every total, cause and cell equals the model's, however the trace is cut into blocks, tiles and
//! sections.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use trace::{
    Cause, DeviceTotals, Direction, Distribution, Job, Lane, PictureRequest, Span, TileSize, Trace,
    View, Window,
};
use wire::{DeviceId, Event, Kind, ProcessId, StreamId, ThreadId};

use crate::model::{DEVICES, LENGTH, Owned, PROCESSES, Run, run};
use crate::support::{GPU, found_event, moment, open_with};

prop_compose! {
    fn tile_size()(tile_events in 2..60u64, tiles in 1..6u64) -> TileSize {
        TileSize { tile_events, section_events: tile_events * tiles }
    }
}

prop_compose! {
    fn window()(a in 0..LENGTH, b in 0..LENGTH, has_from in any::<bool>(), has_to in any::<bool>()) -> Window {
        let from = if has_from { Some(a.min(b)) } else { None };
        let to = if has_to { Some(a.max(b) + 1) } else { None };
        Window { from, to }
    }
}

/// How many nanoseconds of `span` are `wanted`.
fn count_ns(span: Span, wanted: impl Fn(u64) -> bool) -> u64 {
    (span.start..span.end).filter(|&time| wanted(time)).count() as u64
}

fn check_devices(run: &Run, view: &View, window: Window) {
    let totals = view.totals(window);
    for id in DEVICES {
        let spans = run
            .work(id)
            .map(Owned::span)
            .filter(|span| span.falls_in(window.span()));
        let extent = spans
            .reduce(Span::hull)
            .map(|hull| hull.clip(window.span()));
        let Some(device) = totals.devices.get(&id) else {
            assert_eq!(extent, None, "device {id} is missing");
            continue;
        };

        let start = window.from.unwrap_or_else(|| extent.unwrap().start);
        let end = window.to.unwrap_or_else(|| extent.unwrap().end);
        assert_eq!(device.window, Span::new(start, end));
        assert_eq!(
            device.busy_ns,
            count_ns(device.window, |time| run.is_busy(id, time))
        );
        assert_eq!(
            device.communication_ns,
            count_ns(device.window, |time| run.only_communicates(id, time))
        );
        check_idle_time(run, id, device);
    }
}

fn check_idle_time(run: &Run, id: DeviceId, device: &DeviceTotals) {
    let idle: Vec<u64> = (device.window.start..device.window.end)
        .filter(|&time| !run.is_busy(id, time))
        .collect();
    let reasons: Vec<_> = idle.iter().map(|&time| run.reason(id, time)).collect();
    for cause in Cause::ALL {
        let expected_ns = reasons
            .iter()
            .filter(|reason| reason.cause == cause)
            .count() as u64;
        assert_eq!(device.idle.causes[cause], expected_ns, "{cause:?}");
    }
    assert_eq!(
        device.idle.own_code_ns(),
        reasons.iter().filter(|reason| reason.is_own_code).count() as u64
    );

    // Work without duration also ends a gap.
    let stretches = idle.chunk_by(|&time, &next| {
        time + 1 == next && run.work(id).all(|work| work.event.start != next)
    });
    let mut gaps: Vec<Span> = stretches
        .map(|times| Span::new(times[0], times[times.len() - 1] + 1))
        .collect();
    gaps.sort_by_key(|gap| (Reverse(gap.duration()), gap.start));
    assert_eq!(
        device
            .longest
            .iter()
            .map(|gap| gap.span)
            .collect::<Vec<_>>(),
        gaps
    );
    assert!(
        device
            .longest
            .iter()
            .all(|gap| gap.causes.total_ns() == gap.span.duration())
    );
}

fn check_names(run: &Run, view: &View, window: Window) {
    let mut expected = BTreeMap::<&str, Vec<u64>>::new();
    for owned in run.of_kind(Kind::Kernel).chain(run.of_kind(Kind::Range)) {
        if window.span().contains(owned.event.start) {
            expected
                .entry(owned.name())
                .or_default()
                .push(owned.event.duration());
        }
    }

    let totals = view.totals(window);
    let names = view.names();
    let kernels = totals
        .work_by(|key| Some(key.name))
        .into_iter()
        .map(|(name, work)| (name, work.durations));
    let ranges = totals
        .ranges
        .iter()
        .map(|(name, range)| (name, range.durations));
    let found: Vec<_> = kernels
        .chain(ranges)
        .filter(|(_, durations)| durations.count() > 0)
        .collect();
    assert_eq!(found.len(), expected.len());
    for (name, durations) in found {
        check_distribution(&durations, expected.remove(names.raw(name)).unwrap());
    }

    let charged = totals.ranges.iter().filter(|(_, range)| range.gpu_ns > 0);
    let gpu_times: BTreeMap<_, _> = charged
        .map(|(name, range)| (names.raw(name), range.gpu_ns))
        .collect();
    assert_eq!(gpu_times, run.gpu_time_by_range(window.span()));
}

fn check_distribution(found: &Distribution, mut all: Vec<u64>) {
    all.sort_unstable();
    let count = all.len();
    let tally = found.tally();
    assert_eq!(tally.count, count as u64);
    assert_eq!(tally.total_ns, all.iter().sum());
    assert_eq!(tally.min_ns, all[0]);
    assert_eq!(tally.max_ns, all[count - 1]);
    assert_eq!(
        found.median(),
        Some((all[(count - 1) / 2] + all[count / 2]) / 2)
    );
    assert_eq!(
        found.percentile(99),
        Some(all[(count * 99).div_ceil(100) - 1])
    );
}

/// Whether a lane is filled at a time.
fn is_filled(run: &Run, lane: Lane, time: u64) -> bool {
    match lane {
        Lane::Device(id) => run.is_busy(id, time),
        Lane::Communication(id) => run.only_communicates(id, time),
        Lane::Idle(id, cause) => {
            !run.is_busy(id, time)
                && run.next_work(id, time).is_some()
                && run.reason(id, time).cause == cause
        }
        Lane::Stream {
            device,
            process,
            stream,
        } => run.running(Kind::Kernel, time).any(|work| {
            work.process == process && work.event.device == device && work.event.stream() == stream
        }),
        Lane::Calls { process, thread } => run
            .running(Kind::Call, time)
            .any(|call| call.process == process && call.event.thread() == thread),
        _ => unreachable!("not asked for"),
    }
}

fn check_cells(run: &Run, view: &View, window: Span, columns: usize) {
    let mut lanes = vec![
        Lane::Device(DEVICES[0]),
        Lane::Device(DEVICES[1]),
        Lane::Communication(GPU),
        Lane::Calls {
            process: PROCESSES[1],
            thread: ThreadId(1),
        },
        Lane::Stream {
            device: GPU,
            process: PROCESSES[0],
            stream: StreamId(2),
        },
    ];
    lanes.extend(Cause::ALL.map(|cause| Lane::Idle(GPU, cause)));
    let picture = view.picture(&PictureRequest {
        window,
        columns,
        lanes: &lanes,
        series: &[],
        deadline: None,
    });

    let cell_ns = window.duration() / columns as u64;
    for (column, &edge) in picture.edges.iter().enumerate() {
        let even_edge = window.start + window.duration() * column as u64 / columns as u64;
        assert!(edge.abs_diff(even_edge) <= cell_ns / 2);
    }
    for (&lane, row) in lanes.iter().zip(&picture.rows) {
        for (column, cell) in row.cells.iter().enumerate() {
            let span = picture.cell_span(column);
            assert_eq!(
                cell.busy_ns(),
                count_ns(span, |time| is_filled(run, lane, time)),
                "{lane:?} in {span:?}"
            );
            if let Lane::Device(id) = lane
                && !span.is_empty()
            {
                let has_work = run.work(id).any(|work| work.span().falls_in(span));
                assert_eq!(cell.name().is_some(), has_work, "{lane:?} in {span:?}");
            }
        }
    }
}

/// What tells a kernel from the others, both in the model and in a trace.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    process: ProcessId,
    /// The event without its `op`, which a trace numbers in its own way.
    event: Event,
    name: String,
}

impl Identity {
    fn new(process: ProcessId, event: Event, name: &str) -> Self {
        Identity {
            process,
            event: Event { op: 0, ..event },
            name: name.to_owned(),
        }
    }
}

/// The kernels that are met by going from one to the next on the first GPU's row, sorted.
fn walk(view: &View, start: u64, direction: Direction) -> Vec<Identity> {
    let mut met = Vec::new();
    let mut from = moment(start);
    while met.len() < 1000
        && let Some(next) = view.neighbour(Lane::Device(GPU), &from, direction, &Job::default())
    {
        let item = found_event(Some(next.clone()));
        met.push(Identity::new(
            item.process,
            item.event,
            view.names().raw(item.name),
        ));
        from = next;
    }
    met.sort_unstable();
    met
}

pub fn config() -> Config {
    Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn totals_and_causes_are_the_models(
        run in run(),
        size in tile_size(),
        windows in [window(), window()],
    ) {
        let view = open_with(&run.bytes(), size);
        for window in windows.into_iter().chain([Window::ALL]) {
            check_devices(&run, &view, window);
            check_names(&run, &view, window);
        }
    }

    #[test]
    fn cells_are_the_models(
        run in run(),
        size in tile_size(),
        start in 0..LENGTH,
        length in 1..LENGTH,
        columns in 1..80usize,
    ) {
        let view = open_with(&run.bytes(), size);
        view.try_totals(Window::ALL, &Job::painting());
        check_cells(&run, &view, Span::new(start, start + length), columns);
    }

    #[test]
    fn asking_while_it_grows_leaves_nothing_stale(
        run in run(),
        size in tile_size(),
        piece in 100..2000usize,
    ) {
        let (trace, mut feed) = Trace::new(size);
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
    fn stepping_visits_each_kernel_once_in_both_directions(run in run(), size in tile_size()) {
        let mut expected: Vec<Identity> =
            run.work(GPU).map(|work| Identity::new(work.process, work.event, work.name())).collect();
        expected.sort_unstable();
        expected.dedup();

        let view = open_with(&run.bytes(), size);
        view.totals(Window::ALL);
        assert_eq!(walk(&view, 0, Direction::Later), expected);
        assert_eq!(walk(&view, run.end() + 1, Direction::Earlier), expected);
    }
}
