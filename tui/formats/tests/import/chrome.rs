//! Chrome's trace event JSON, as PyTorch writes it.

use std::io::Read;

use proptest::prelude::*;
use wire::codes::{Direction, Memory, Overhead, Route};
use wire::{Event, Kind};

use crate::imported::{Imported, data, frames, import, records, refusal};

pub fn resnet() -> String {
    let mut text = String::new();
    let file = std::fs::File::open(data("resnet.kineto.json.gz")).unwrap();
    flate2::read::GzDecoder::new(file)
        .read_to_string(&mut text)
        .unwrap();
    text
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Times {
    start_ns: u64,
    duration_ns: u64,
}

/// The times of every GPU event, taken from the file's digits.
fn gpu_times(json: &str) -> Vec<Times> {
    let mut times = Vec::new();
    for event in json.split(r#""cat": ""#) {
        if event.starts_with("kernel") || event.starts_with("gpu_mem") {
            times.push(Times {
                start_ns: ns_after(event, r#""ts": "#),
                duration_ns: ns_after(event, r#""dur": "#),
            });
        }
    }
    times.sort();
    times
}

/// The number that follows `key`, without its point. Each time is in µs, with three decimals.
fn ns_after(event: &str, key: &str) -> u64 {
    let (_, rest) = event.split_once(key).unwrap();
    let number = rest.split(',').next().unwrap();
    number.replace('.', "").parse().unwrap()
}

fn gpu_work(imported: &Imported) -> Vec<Event> {
    imported
        .events
        .iter()
        .map(|named| named.event)
        .filter(|event| event.kind.is_gpu_work())
        .collect()
}

#[test]
fn a_real_trace_keeps_every_gpu_event_to_the_nanosecond() {
    const BASE_NS: u64 = 1_790_857_026_000_000_000;
    let imported = import(std::fs::read(data("resnet.kineto.json.gz")).unwrap());
    let zero = records!(imported, Header)[0].wall_ns - BASE_NS;
    let work = gpu_work(&imported);
    let times: Vec<_> = work
        .iter()
        .map(|event| Times {
            start_ns: zero + event.start,
            duration_ns: event.duration(),
        })
        .collect();
    assert_eq!(times.len(), 2970);
    assert_eq!(times, gpu_times(&resnet()));

    let kernel = imported.of(Kind::Kernel)[0];
    assert_eq!(kernel.pid, 2169);
    assert_eq!(kernel.event.lane, 7);
    assert_eq!(kernel.event.correlation, 29);
    assert_eq!(kernel.shape.grid, [10, 1, 1]);
    assert_eq!(kernel.shape.block, [128, 1, 1]);
    assert_eq!(kernel.shape.registers, 32);

    let copy = imported.of(Kind::Copy)[0].event;
    let route = Route {
        direction: Direction::HOST_TO_DEVICE,
        source: Memory::PAGEABLE,
        destination: Memory::DEVICE,
    };
    assert_eq!(Route::from_op(copy.op), route);
    assert_eq!(copy.value, 602_112);

    let overhead = imported.of(Kind::Overhead)[0].event;
    assert_eq!(Overhead(overhead.op), Overhead::BUFFER_REQUEST);
    assert_eq!(overhead.lane, 109_748_544);

    let process_names: Vec<_> = records!(imported, Process)
        .iter()
        .map(|process| process.name.as_str())
        .collect();
    assert_eq!(process_names, ["python3"]);
    let device = records!(imported, Device)[0];
    assert_eq!(device.name, "NVIDIA H200");
    assert_eq!(device.sm_count, 132);
    assert_eq!(device.warps_per_sm, 64);
    assert!(imported.is_closed() && records!(imported, Note).is_empty());
}

#[test]
fn a_cut_file_keeps_every_whole_event_and_is_not_closed() {
    let json = resnet();
    let whole_events = &json[..json[..1_500_000].rfind("\n  },").unwrap()];
    for tail in ["", "\0\0\0\0\0\0"] {
        let imported = import(format!("{}{tail}", &json[..1_500_000]));
        let work = gpu_work(&imported);
        assert_eq!(work.len(), gpu_times(whole_events).len());
        assert!(
            !imported.is_closed()
                && imported.says("cut short")
                && records!(imported, ProcessEnd).is_empty()
        );
        assert_eq!(
            records!(imported, Checkpoint).last().unwrap().complete_ns,
            work.last().unwrap().start
        );
    }
    let packed = std::fs::read(data("resnet.kineto.json.gz")).unwrap();
    let imported = import(&packed[..packed.len() / 2]);
    assert!(imported.says("cut short") && (1200..1800).contains(&imported.of(Kind::Kernel).len()));
}

const OLD_STYLE: &str = r#"[
  {"ph": "X", "cat": "Operator", "name": "aten::mm", "pid": 55, "tid": "56",
   "ts": 1623212388426900, "dur": 30},
  {"ph": "X", "cat": "Kernel", "name": "gemm", "pid": 1, "tid": "stream 9",
   "ts": 1623212388426920, "dur": 5,
   "args": {"correlation": 3, "blocks per SM": inf, "grid": [2, 3]}},
  {"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "pid": 55, "tid": "56",
   "ts": 1623212388426905, "dur": 4, "args": {"correlation": 3}},
  {"ph": "X", "cat": "Memset", "name": "Memset (Device)", "pid": 1, "tid": "stream 9",
   "ts": 1623212388426926},
  {"ph": "X", "cat": "Memcpy", "ts": 1623212388426940, "dur": 1},
  {"name": "thread_name", "ph": "M", "pid": 55, "tid": "56",
   "args": {"name": "thread 56 (loader)"}},
]"#;

#[test]
fn old_categories_in_a_bare_list_with_fields_absent() {
    let imported = import(OLD_STYLE);
    assert_eq!(
        records!(imported, Header)[0].wall_ns,
        1_623_212_388_426_900_000
    );
    assert_eq!(imported.spans(Kind::Range), [("op:aten::mm", 0, 30_000)]);
    assert_eq!(
        imported.spans(Kind::Call),
        [("cudaLaunchKernel", 5000, 9000)]
    );
    let places: Vec<_> = gpu_work(&imported)
        .iter()
        .map(|work| (work.kind, work.device.0, work.lane))
        .collect();
    assert_eq!(
        places,
        [
            (Kind::Kernel, 1, 9),
            (Kind::Memset, 1, 9),
            (Kind::Copy, 0, 0)
        ]
    );
    assert!(imported.events.iter().all(|named| named.pid == 55));
    let thread = records!(imported, Thread)[0];
    assert_eq!(thread.id.0, 56);
    assert_eq!(thread.name, "loader");
    assert!(imported.is_closed());
}

/// An event of 1 µs.
fn span(category: &str, name: &str, pid: u32, time: u64, correlation: u64) -> String {
    let times = format!(r#""ts":{time},"dur":1,"args":{{"correlation":{correlation}}}"#);
    format!(r#"{{"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":1,{times}}}"#)
}

fn list(events: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(events).join(","))
}

#[test]
fn merged_ranks_keep_their_own_kernels() {
    let events = [
        span("cuda_runtime", "cudaLaunch", 300, 6, 2),
        span("kernel", "of 300", 0, 11, 2),
        span("kernel", "of 100", 0, 10, 1),
        span("cuda_runtime", "cudaLaunch", 100, 5, 1),
        span("kernel", "of 200", 0, 12, 7),
        span("cuda_runtime", "x", 200, 7, 7),
    ];
    let imported = import(list(events));
    let kernels = imported.of(Kind::Kernel);
    assert!(
        kernels.len() == 3
            && kernels
                .iter()
                .all(|kernel| kernel.name == format!("of {}", kernel.pid))
    );
}

#[test]
fn other_phases_become_ranges_marks_and_metrics() {
    let imported = import(
        r#"{"traceEvents": [
        {"ph": "B", "name": "outer", "pid": 1, "tid": 2, "ts": 0},
        {"ph": "B", "name": "inner", "pid": 1, "tid": 2, "ts": 1},
        {"ph": "b", "name": "job", "id": "a", "pid": 1, "tid": 2, "ts": 2},
        {"ph": "E", "pid": 1, "tid": 2, "ts": 3},
        {"ph": "e", "id": "a", "pid": 1, "tid": 3, "ts": 4},
        {"ph": "i", "name": "here", "pid": 1, "tid": 2, "ts": 5},
        {"ph": "C", "name": "queue", "ts": 6, "args": {"depth": 2.5}},
        {"ph": "P", "ts": 6},
        {"ph": "i", "name": "[memory]", "ts": 7,
         "args": {"Device Type": 1, "Device Id": 3, "Total Allocated": 512}}]}"#,
    );
    assert_eq!(
        imported.spans(Kind::Range),
        [(":inner", 1000, 3000), (":job", 2000, 4000)]
    );
    assert_eq!(imported.spans(Kind::OpenRange), [(":outer", 0, 7000)]);
    assert_eq!(imported.spans(Kind::Mark), [(":here", 5000, 5000)]);
    let samples: Vec<_> = imported
        .of(Kind::Sample)
        .iter()
        .map(|sample| (&*sample.name, sample.event.value))
        .collect();
    assert_eq!(
        samples,
        [("queue.depth", 2500), ("torch.gpu3.allocated", 512)]
    );
    assert!(imported.says("phase \"P\" (1)") && imported.says("ProfilerActivity.CUDA"));
}

#[test]
fn damage_costs_one_event_and_is_marked() {
    let broken = span("kernel", "b", 0, 20, 2).replace(r#""ts":"#, "\0\0\0");
    let imported = import(list([
        span("kernel", "a", 0, 10, 1),
        broken,
        span("kernel", "c", 0, 30, 3),
    ]));
    assert_eq!(
        imported.spans(Kind::Kernel),
        [("a", 0, 1000), ("c", 20_000, 21_000)]
    );
    let hole = records!(imported, Hole)[0];
    assert_eq!(hole.start_ns..hole.end_ns, 0..20_000);
    assert_eq!(hole.events, 1);
    assert!(imported.says("damaged JSON") && imported.is_closed());
}

#[test]
fn a_block_of_zeros_never_hides_events_wherever_it_falls() {
    const KERNELS: u64 = 8;
    let events: Vec<_> = (0..KERNELS)
        .map(|n| span("kernel", "k", 0, n * 10, n))
        .collect();
    let json = format!(
        r#"{{"traceEvents":[{}],"displayTimeUnit":"ms"}}"#,
        events.join(",")
    );
    // Whole events apart, so that what remains on both sides of the zeros fits together.
    let length = 2 * (events[1].len() + 1);
    for first in json.find(&events[1]).unwrap()..json.len() - length {
        let mut bytes = json.clone().into_bytes();
        bytes[first..first + length].fill(0);
        let imported = import(bytes);
        assert!(
            imported.of(Kind::Kernel).len() < KERNELS as usize,
            "zeros at {first}"
        );
        assert!(imported.says("damaged JSON"), "zeros at {first}");
        assert!(
            !records!(imported, Hole).is_empty() || !imported.is_closed(),
            "zeros at {first}"
        );
    }
}

#[test]
fn a_long_damaged_value_is_not_scanned_again_for_every_brace_in_it() {
    let first = span("kernel", "a", 0, 10, 1);
    let last = span("kernel", "c", 0, 30, 3);
    let imported = import(format!(r#"[{first}{}"}},{last}]"#, r#",{"x"#.repeat(5000)));
    assert_eq!(imported.of(Kind::Kernel).len(), 2);
    assert!((1..100).contains(&records!(imported, Hole)[0].events));
}

#[test]
fn more_names_than_the_format_keeps_at_once_all_arrive_in_short_blocks() {
    const COUNT: u64 = 40_000;
    let mut events = Vec::new();
    for category in ["cpu_op", "cuda_runtime", "kernel"] {
        for number in 0..COUNT {
            events.push(span(
                category,
                &format!("{category} {number}"),
                1,
                number * 10,
                number,
            ));
        }
    }
    let imported = import(list(events));
    assert_eq!(imported.events.len() as u64, 3 * COUNT);
    assert!(imported.events.iter().all(|named| {
        named
            .name
            .ends_with(&format!(" {}", named.event.start / 10_000))
    }));
    let first = records!(imported, Checkpoint)[0];
    assert!(
        first.newest_ns <= (first.events / 3 + 1) * 10_000,
        "{first:?}"
    );
}

#[test]
fn what_is_no_trace_or_past_a_limit_is_refused() {
    for (input, words) in [
        (
            r#"{"name": "package"}"#.to_owned(),
            "no list of `traceEvents`",
        ),
        (
            r#"{"schemaVersion": 1, "deviceProp"#.to_owned(),
            "ends before",
        ),
        (r#"[{"a": 1}, {"b": 2}]"#.to_owned(), "not of trace events"),
        (
            r#"{"schema": "1.0.1", "nodes": []}"#.to_owned(),
            "execution trace",
        ),
        (
            "[".repeat(100_000),
            "nesting of the JSON value at byte 1 is past the limit of 128",
        ),
        (
            format!(r#"[{{"args": {}"#, r#"{"a":"#.repeat(200)),
            "limit of 128",
        ),
        (
            format!(r#"[{{"name": "{}"#, "x".repeat(65 << 20)),
            "past the limit of 64 MiB",
        ),
        (
            list([span("a", "", 1, 0, 0), span("a", "", 1, 1 << 53, 0)]),
            "146 years",
        ),
        (
            list((0..5000).map(|pid| span("a", "", pid, 0, 0))),
            "processes",
        ),
    ] {
        let message = refusal(input);
        assert!(message.contains(words), "{message}");
    }
}

proptest! {
    #[test]
    fn edits_give_a_refusal_or_valid_frames(
        edits in prop::collection::vec((1..OLD_STYLE.len(), any::<u8>()), 1..6)
    ) {
        const SYNTAX: &[u8] = b"{}[]\":,\\-e9.\0";
        let mut bytes = OLD_STYLE.as_bytes().to_vec();
        for (position, byte) in edits {
            bytes[position] = SYNTAX.get(byte as usize / 8).copied().unwrap_or(byte);
        }
        if let Ok(frames) = frames(&bytes[..], &Default::default()) && frames != bytes {
            prop_assert!(Imported::read(&frames).events.len() <= 6);
        }
    }
}

fn kernel_with_grid_width(width: u32) -> String {
    let arguments = format!(r#"{{"device":0,"stream":7,"grid":[{width},2,1],"block":[32,1,1]}}"#);
    let place = format!(r#""pid":0,"tid":7,"ts":{width},"dur":1"#);
    format!(r#"{{"ph":"X","cat":"kernel","name":"k",{place},"args":{arguments}}}"#)
}

#[test]
fn ever_new_grids_are_all_kept_without_a_definition_for_each() {
    let imported = import(list((1..=10_000).map(kernel_with_grid_width)));
    let kernels = imported.of(Kind::Kernel);
    assert_eq!(kernels.len(), 10_000);
    for (width, kernel) in (1..).zip(kernels) {
        assert_eq!(kernel.shape.grid, [width, 2, 1]);
        assert_eq!(kernel.shape.block, [32, 1, 1]);
    }
    assert!(
        (1..5000).contains(&imported.shape_count),
        "{}",
        imported.shape_count
    );
}

#[test]
fn calls_and_ranges_with_times_of_zero_are_counted_and_do_not_stretch_the_trace() {
    for category in ["cuda_runtime", "cpu_op"] {
        let untimed = span(category, "lost", 1, 0, 9).replace(r#""dur":1"#, r#""dur":0"#);
        let imported = import(list([untimed, span("kernel", "k", 0, 5_000_000_000, 1)]));
        assert_eq!(imported.events.len(), 1);
        assert_eq!(imported.spans(Kind::Kernel), [("k", 0, 1000)]);
        assert!(imported.says("no usable times: 1."));
    }
}
