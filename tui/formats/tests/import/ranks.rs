//! Traces of PyTorch into which several ranks were merged.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};
use wire::Kind;

use crate::imported::{Imported, import, records};

const LAUNCHES: u64 = 6;

/// One rank's share of a file. All ranks launch at nearly the same times.
#[derive(Clone, Copy)]
struct Rank {
    /// What the merging tool put before each pid.
    label: Option<&'static str>,
    pid: u32,
    device: u32,
    first_id: u64,
}

const FIRST: Rank = Rank {
    label: None,
    pid: 100,
    device: 0,
    first_id: 1,
};
const SECOND: Rank = Rank {
    pid: 200,
    device: 1,
    ..FIRST
};

impl Rank {
    fn row(self, number: u32) -> Value {
        match self.label {
            Some(label) => json!(format!("{label} {number}")),
            None => json!(number),
        }
    }

    /// The events in PyTorch's order. Each kernel is named after the pid that launched it.
    fn events(self) -> Vec<Value> {
        let mut events = vec![json!({
            "ph": "M", "name": "process_name", "pid": self.row(self.pid), "args": {"name": "python"}
        })];
        for launch in 0..LAUNCHES {
            let start = 1_000_000 + launch * 1000 + u64::from(self.pid / 100);
            let id = self.first_id + launch;
            events.push(json!({
                "ph": "X", "cat": "kernel", "name": self.pid.to_string(),
                "pid": self.row(self.device), "tid": 7, "ts": start + 20, "dur": 500,
                "args": {"device": self.device, "stream": 7, "correlation": id}
            }));
            events.push(json!({
                "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel",
                "pid": self.row(self.pid), "tid": self.pid, "ts": start, "dur": 5,
                "args": {"correlation": id}
            }));
        }
        events
    }
}

fn joined(ranks: [Rank; 2]) -> Vec<Value> {
    ranks.into_iter().flat_map(Rank::events).collect()
}

fn import_events(events: &[Value]) -> Imported {
    let gpu = json!({"id": 0, "name": "Example GPU"});
    import(json!({"deviceProperties": [gpu], "traceEvents": events}).to_string())
}

/// How many kernels there are for each `launcher: owner on GPU`.
fn placement(imported: &Imported) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::new();
    for kernel in imported.of(Kind::Kernel) {
        let place = format!("{}: {} on {}", kernel.name, kernel.pid, kernel.event.device);
        *counts.entry(place).or_default() += 1;
    }
    counts.into_iter().collect()
}

fn all_at(places: [&str; 2]) -> [(String, u64); 2] {
    places.map(|place| (place.to_owned(), LAUNCHES))
}

fn labelled_on_gpu_0() -> Vec<Value> {
    let first = Rank {
        label: Some("[TP00]"),
        ..FIRST
    };
    let second = Rank {
        label: Some("[TP01]"),
        device: 0,
        ..SECOND
    };
    joined([first, second])
}

fn with_ids_that_overlap_in_part() -> Vec<Value> {
    let second = Rank {
        first_id: 3,
        ..SECOND
    };
    joined([FIRST, second])
}

proptest! {
    #[test]
    fn labelled_ranks_keep_their_gpus_apart_in_any_order(
        events in Just(labelled_on_gpu_0()).prop_shuffle()
    ) {
        let imported = import_events(&events);
        prop_assert_eq!(placement(&imported), all_at(["100: 100 on 0", "200: 200 on 1"]));
        prop_assert!(imported.says("GPU 1 is GPU 0 of \"[TP01] 0\""));
        prop_assert!(records!(imported, Device).iter().all(|gpu| gpu.name == "Example GPU"));
        let mut names: Vec<_> = records!(imported, Process).iter().map(|p| &p.name).collect();
        names.sort();
        prop_assert_eq!(names, ["[TP00] python", "[TP01] python"]);
    }

    #[test]
    fn ids_that_only_one_rank_has_settle_its_gpu_in_any_order(
        events in Just(with_ids_that_overlap_in_part()).prop_shuffle()
    ) {
        let imported = import_events(&events);
        let is_right = placement(&imported) == all_at(["100: 100 on 0", "200: 200 on 1"]);
        prop_assert_eq!(records!(imported, Note).is_empty(), is_right);

        // By chance the calls may stand rank by rank, and then their places count too.
        let calls = events.iter().filter(|event| event["cat"] == "cuda_runtime");
        let mut callers: Vec<_> = calls.map(|call| &call["pid"]).collect();
        callers.dedup();
        prop_assert!(is_right || callers.len() == 2);
    }
}

#[test]
fn ranks_with_equal_ids_are_told_by_their_place_or_said_to_be_unknown() {
    let mut events = joined([FIRST, SECOND]);
    let imported = import_events(&events);
    assert_eq!(
        placement(&imported),
        all_at(["100: 100 on 0", "200: 200 on 1"])
    );
    assert!(records!(imported, Note).is_empty());

    for key in ["ts", "cat", "pid"] {
        events.sort_by_key(|event| event[key].to_string());
        let imported = import_events(&events);
        assert_eq!(
            placement(&imported),
            all_at(["100: 0 on 0", "200: 0 on 1"]),
            "{key}"
        );
        assert!(imported.says("does not tell which launched 12"), "{key}");
    }
}

#[test]
fn ranks_that_may_or_may_not_share_a_gpu_get_a_warning() {
    let second = Rank {
        device: 0,
        ..SECOND
    };
    let imported = import_events(&joined([FIRST, second]));
    assert_eq!(
        placement(&imported),
        all_at(["100: 100 on 0", "200: 200 on 0"])
    );
    assert!(imported.says("Several processes have work on GPU 0"));
}

#[test]
fn ranks_with_one_pid_get_a_warning() {
    let recording = json!({
        "ph": "X", "cat": "Trace", "name": "PyTorch Profiler (0)", "pid": "Spans",
        "ts": 1_000_000, "dur": 9000
    });
    let mut counters = recording.clone();
    counters["name"] = json!("__cupti_profiler__ (-1)");
    for (ranks, is_doubtful) in [([FIRST, FIRST], true), ([FIRST, SECOND], false)] {
        let mut events = joined(ranks);
        events.extend([recording.clone(), recording.clone(), counters.clone()]);
        assert_eq!(
            import_events(&events).says("joins 2 recordings"),
            is_doubtful
        );
    }
}

#[test]
fn each_rank_has_its_own_curve_of_memory() {
    let events = [100, 200].map(|pid| {
        json!({
            "ph": "i", "name": "[memory]", "pid": pid, "ts": pid,
            "args": {"Device Type": 1, "Device Id": 0, "Total Allocated": 512}
        })
    });
    let imported = import_events(&events);
    let names: Vec<_> = imported.events.iter().map(|sample| &sample.name).collect();
    assert_eq!(
        names,
        ["torch.gpu0.allocated", "torch.gpu0.allocated of 200"]
    );
}

#[test]
fn damage_among_mixed_ranks_makes_a_hole_in_each_and_counts_once() {
    let mut events = with_ids_that_overlap_in_part();
    events.sort_by_key(|event| event["ts"].as_u64());
    events[13] = json!("damaged");
    let imported = import_events(&events);
    let counts: Vec<_> = records!(imported, Hole)
        .iter()
        .map(|hole| hole.events)
        .collect();
    assert_eq!(counts, [1, 0]);
}

#[test]
fn more_work_than_waits_in_memory_keeps_its_rank() {
    let once = labelled_on_gpu_0();
    let events: Vec<_> = once
        .iter()
        .cycle()
        .take(400 * once.len())
        .cloned()
        .collect();
    let expected = ["100: 100 on 0", "200: 200 on 1"].map(|place| (place.into(), 400 * LAUNCHES));
    assert_eq!(placement(&import_events(&events)), expected);
}

#[test]
fn work_whose_call_was_not_recorded_stays_with_its_rank() {
    let mut events = FIRST.events();
    // The first two events are the name and a kernel. Its call follows, and is left out.
    events.extend(FIRST.events().into_iter().skip(3));
    events.remove(2);
    events.extend(SECOND.events());
    let expected = [
        ("100: 100 on 0".to_owned(), 2 * LAUNCHES - 1),
        ("200: 200 on 1".to_owned(), LAUNCHES),
    ];
    assert_eq!(placement(&import_events(&events)), expected);
}

#[test]
fn the_rank_that_a_file_states_is_kept_unless_it_merges_several() {
    let ranks_of = |events: Vec<Value>| {
        let info = json!({"backend": "nccl", "rank": 5, "world_size": 8});
        let imported = import(json!({"distributedInfo": info, "traceEvents": events}).to_string());
        let processes = imported.records.iter().filter_map(|record| match record {
            wire::Record::Process(process) => Some((process.rank, process.rank_count)),
            _ => None,
        });
        processes.collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(ranks_of(FIRST.events()), [(Some(5), 8)].into());
    assert_eq!(ranks_of(joined([FIRST, SECOND])), [(None, 0)].into());
}
