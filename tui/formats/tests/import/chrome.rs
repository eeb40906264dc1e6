use std::io::Read;

use proptest::prelude::*;
use wire::codes::{Direction, Memory, Overhead, Route};
use wire::{Event, Kind};

use crate::imported::{Imported, data, frames, import, records, refusal};

pub fn resnet() -> String {
    let mut text = String::new();
    let file = std::fs::File::open(data("resnet.kineto.json.gz")).unwrap();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    text
}

/// The start and duration of every GPU event, taken from the file's digits. Each has three decimals.
fn gpu_times(json: &str) -> Vec<(u64, u64)> {
    let is_gpu_work = |event: &&str| event.starts_with("kernel") || event.starts_with("gpu_mem");
    let digits = |event: &str, key: &str| {
        let number = event.split_once(key).unwrap().1.split(',').next().unwrap();
        number.replace('.', "").parse::<u64>().unwrap()
    };
    let events = json.split(r#""cat": ""#).filter(is_gpu_work);
    let mut times: Vec<_> = events.map(|event| (digits(event, r#""ts": "#), digits(event, r#""dur": "#))).collect();
    times.sort();
    times
}

fn gpu_work(imported: &Imported) -> Vec<Event> {
    imported.events.iter().map(|named| named.event).filter(|event| event.kind.is_gpu_work()).collect()
}

#[test]
fn a_real_trace_keeps_every_gpu_event_to_the_nanosecond() {
    const BASE_NS: u64 = 1_790_857_026_000_000_000;
    let imported = import(std::fs::read(data("resnet.kineto.json.gz")).unwrap());
    let zero = records!(imported, Header)[0].wall_ns - BASE_NS;
    let times: Vec<_> = gpu_work(&imported).iter().map(|event| (zero + event.start, event.duration())).collect();
    assert_eq!((times.len(), times), (2970, gpu_times(&resnet())));

    let kernel = imported.of(Kind::Kernel)[0];
    assert_eq!((kernel.pid, kernel.event.lane, kernel.event.correlation), (2169, 7, 29));
    assert_eq!((kernel.shape.grid, kernel.shape.block, kernel.shape.registers), ([10, 1, 1], [128, 1, 1], 32));
    let copy = imported.of(Kind::Copy)[0].event;
    let route = Route { direction: Direction::HOST_TO_DEVICE, source: Memory::PAGEABLE, destination: Memory::DEVICE };
    assert_eq!((Route::from_op(copy.op), copy.value), (route, 602_112));
    let overhead = imported.of(Kind::Overhead)[0].event;
    assert_eq!((Overhead(overhead.op), overhead.lane), (Overhead::BUFFER_REQUEST, 109_748_544));
    assert_eq!(records!(imported, Process).iter().map(|process| &*process.name).collect::<Vec<_>>(), ["python3"]);
    let device = records!(imported, Device)[0];
    assert_eq!((&*device.name, device.sm_count, device.warps_per_sm), ("NVIDIA H200", 132, 64));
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
        assert!(!imported.is_closed() && imported.says("cut short") && records!(imported, ProcessEnd).is_empty());
        assert_eq!(records!(imported, Checkpoint).last().unwrap().complete_ns, work.last().unwrap().start);
    }
    let packed = std::fs::read(data("resnet.kineto.json.gz")).unwrap();
    let imported = import(&packed[..packed.len() / 2]);
    assert!(imported.says("cut short") && (1200..1800).contains(&imported.of(Kind::Kernel).len()));
}

const OLD_STYLE: &str = r#"[
  {"ph": "X", "cat": "Operator", "name": "aten::mm", "pid": 55, "tid": "56", "ts": 1623212388426900, "dur": 30},
  {"ph": "X", "cat": "Kernel", "name": "gemm", "pid": 1, "tid": "stream 9", "ts": 1623212388426920, "dur": 5,
   "args": {"correlation": 3, "blocks per SM": inf, "grid": [2, 3]}},
  {"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "pid": 55, "tid": "56", "ts": 1623212388426905, "dur": 4,
   "args": {"correlation": 3}},
  {"ph": "X", "cat": "Memset", "name": "Memset (Device)", "pid": 1, "tid": "stream 9", "ts": 1623212388426926},
  {"ph": "X", "cat": "Memcpy", "ts": 1623212388426940, "dur": 1},
  {"name": "thread_name", "ph": "M", "pid": 55, "tid": "56", "args": {"name": "thread 56 (loader)"}},
]"#;

#[test]
fn old_categories_in_a_bare_list_with_fields_absent() {
    let imported = import(OLD_STYLE);
    assert_eq!(records!(imported, Header)[0].wall_ns, 1_623_212_388_426_900_000);
    assert_eq!(imported.spans(Kind::Range), [("op:aten::mm", 0, 30_000)]);
    assert_eq!(imported.spans(Kind::Call), [("cudaLaunchKernel", 5000, 9000)]);
    let places: Vec<_> = gpu_work(&imported).iter().map(|work| (work.kind, work.device.0, work.lane)).collect();
    assert_eq!(places, [(Kind::Kernel, 1, 9), (Kind::Memset, 1, 9), (Kind::Copy, 0, 0)]);
    assert!(imported.events.iter().all(|named| named.pid == 55));
    assert_eq!((records!(imported, Thread)[0].id.0, &*records!(imported, Thread)[0].name), (56, "loader"));
    assert!(imported.is_closed());
}

fn span(category: &str, name: &str, pid: u32, time: u64, correlation: u64) -> String {
    let times = format!(r#""ts":{time},"dur":1,"args":{{"correlation":{correlation}}}"#);
    format!(r#"{{"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":1,{times}}}"#)
}

#[test]
fn merged_ranks_keep_their_own_kernels() {
    let rank = |pid| [span("kernel", &format!("of {pid}"), 0, 10, 1), span("cuda_runtime", "cudaLaunch", pid, 5, 1)];
    let call_first = [span("cuda_runtime", "cudaLaunch", 300, 6, 2), span("kernel", "of 300", 0, 11, 2)];
    let events = [call_first, rank(100), [span("kernel", "of 200", 0, 12, 7), span("cuda_runtime", "x", 200, 7, 7)]];
    let imported = import(format!("[{}]", events.concat().join(",")));
    let kernels = imported.of(Kind::Kernel);
    assert!(kernels.len() == 3 && kernels.iter().all(|kernel| kernel.name == format!("of {}", kernel.pid)));
}

#[test]
fn other_phases_become_ranges_marks_and_metrics() {
    let imported = import(
        r#"{"traceEvents": [
        {"ph": "B", "name": "outer", "pid": 1, "tid": 2, "ts": 0}, {"ph": "B", "name": "inner", "pid": 1, "tid": 2, "ts": 1},
        {"ph": "b", "name": "job", "id": "a", "pid": 1, "tid": 2, "ts": 2}, {"ph": "E", "pid": 1, "tid": 2, "ts": 3},
        {"ph": "e", "id": "a", "pid": 1, "tid": 3, "ts": 4}, {"ph": "i", "name": "here", "pid": 1, "tid": 2, "ts": 5},
        {"ph": "C", "name": "queue", "ts": 6, "args": {"depth": 2.5}}, {"ph": "P", "ts": 6},
        {"ph": "i", "name": "[memory]", "ts": 7, "args": {"Device Type": 1, "Device Id": 3, "Total Allocated": 512}}]}"#,
    );
    assert_eq!(imported.spans(Kind::Range), [(":inner", 1000, 3000), (":job", 2000, 4000)]);
    assert_eq!(imported.spans(Kind::OpenRange), [(":outer", 0, 7000)]);
    assert_eq!(imported.spans(Kind::Mark), [(":here", 5000, 5000)]);
    let samples: Vec<_> = imported.of(Kind::Sample).iter().map(|sample| (&*sample.name, sample.event.value)).collect();
    assert_eq!(samples, [("queue.depth", 2500), ("torch.gpu3.allocated", 512)]);
    assert!(imported.says("phase \"P\" (1)") && imported.says("ProfilerActivity.CUDA"));
}

#[test]
fn damage_costs_one_event_and_is_marked() {
    let broken = span("kernel", "b", 0, 20, 2).replace(r#""ts":"#, "\0\0\0");
    let imported = import(format!("[{},{broken},{}]", span("kernel", "a", 0, 10, 1), span("kernel", "c", 0, 30, 3)));
    assert_eq!(imported.spans(Kind::Kernel), [("a", 0, 1000), ("c", 20_000, 21_000)]);
    let hole = records!(imported, Hole)[0];
    assert_eq!((hole.start_ns, hole.end_ns, hole.events), (0, 20_000, 1));
    assert!(imported.says("damaged JSON") && imported.is_closed());
}

#[test]
fn a_long_damaged_value_is_not_scanned_again_for_every_brace_in_it() {
    let [first, last] = [span("kernel", "a", 0, 10, 1), span("kernel", "c", 0, 30, 3)];
    let imported = import(format!(r#"[{first}{}"}},{last}]"#, r#",{"x"#.repeat(5000)));
    assert_eq!(imported.of(Kind::Kernel).len(), 2);
    assert!((1..100).contains(&records!(imported, Hole)[0].events));
}

#[test]
fn more_names_than_the_format_keeps_at_once_all_arrive_in_short_blocks() {
    const COUNT: u64 = 40_000;
    let group = |category| (0..COUNT).map(move |n| span(category, &format!("{category} {n}"), 1, n * 10, n));
    let events: Vec<_> = ["cpu_op", "cuda_runtime", "kernel"].into_iter().flat_map(group).collect();
    let imported = import(format!("[{}]", events.join(",")));
    assert_eq!(imported.events.len() as u64, 3 * COUNT);
    assert!(imported.events.iter().all(|named| named.name.ends_with(&format!(" {}", named.event.start / 10_000))));
    let first = records!(imported, Checkpoint)[0];
    assert!(first.newest_ns <= (first.events / 3 + 1) * 10_000, "{first:?}");
}

#[test]
fn what_is_no_trace_or_past_a_limit_is_refused() {
    for (input, words) in [
        (r#"{"name": "package"}"#.to_owned(), "no list of `traceEvents`"),
        (r#"{"schemaVersion": 1, "deviceProp"#.to_owned(), "ends before"),
        (r#"[{"a": 1}, {"b": 2}]"#.to_owned(), "not of trace events"),
        (r#"{"schema": "1.0.1", "nodes": []}"#.to_owned(), "execution trace"),
        ("[".repeat(100_000), "nesting of the JSON value at byte 1 is past the limit of 128"),
        (format!(r#"[{{"args": {}"#, r#"{"a":"#.repeat(200)), "limit of 128"),
        (format!(r#"[{{"name": "{}"#, "x".repeat(65 << 20)), "past the limit of 64 MiB"),
        (format!("[{},{}]", span("a", "", 1, 0, 0), span("a", "", 1, 1 << 53, 0)), "146 years"),
        (format!("[{}]", Vec::from_iter((0..5000).map(|pid| span("a", "", pid, 0, 0))).join(",")), "processes"),
    ] {
        let message = refusal(input);
        assert!(message.contains(words), "{message}");
    }
}

proptest! {
    #[test]
    fn edits_give_a_refusal_or_valid_frames(edits in prop::collection::vec((1..OLD_STYLE.len(), any::<u8>()), 1..6)) {
        const TELLING: &[u8] = b"{}[]\":,\\-e9.\0";
        let mut bytes = OLD_STYLE.as_bytes().to_vec();
        edits.iter().for_each(|&(at, byte)| bytes[at] = TELLING.get(byte as usize / 8).copied().unwrap_or(byte));
        if let Ok(frames) = frames(&bytes[..], &Default::default()) && frames != bytes {
            prop_assert!(Imported::read(&frames).events.len() <= 6);
        }
    }
}

#[test]
fn ever_new_grids_are_all_kept_without_a_definition_for_each() {
    let kernel = |width: u32| {
        let arguments = format!(r#"{{"device":0,"stream":7,"grid":[{width},2,1],"block":[32,1,1]}}"#);
        format!(r#"{{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":{width},"dur":1,"args":{arguments}}}"#)
    };
    let imported = import(format!("[{}]", Vec::from_iter((1..=10_000).map(kernel)).join(",")));
    let shapes = imported.of(Kind::Kernel).into_iter().map(|kernel| (kernel.shape.grid, kernel.shape.block));
    assert!(shapes.eq((1..=10_000).map(|width| ([width, 2, 1], [32, 1, 1]))));
    assert!(records!(imported, Shape).len() < 5000);
}
