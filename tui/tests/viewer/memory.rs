//! The findings, the report and the screen of memory, on runs whose every byte is planted.

use harness::assert_has;
use insta::assert_snapshot;
use serde_json::Value;
use wire::codes::Scope;
use wire::memory::{Heap, HeapPeak, Holder, Holdings, Owner, Refusal};
use wire::record::Device;
use wire::stack::{Entry, EntryKind};
use wire::{DefinitionId, DeviceId, ProcessId};

use crate::planted::Found;
use crate::runs::{MS, PID, Run};
use crate::{TraceFile, press};

const MIB: u64 = 1 << 20;
const GPU_MIB: u64 = 16_384;
const CONTEXT_MIB: u64 = 500;
const WEIGHTS_MIB: u64 = 1000;
const STEPS: u64 = 100;
const STEP_NS: u64 = 100 * MS;

const WEIGHTS_LINE: u32 = 10;
const KEPT_LINE: u32 = 20;
const REQUEST_LINE: u32 = 30;

/// A loop beside its weights, with one table for each step.
struct Job {
    /// How many MiB the line that is being tested holds, by the step.
    kept_mib: fn(u64) -> u64,
    /// In how many blocks it holds them.
    blocks: fn(u64) -> u64,
    reserve_mib: u64,
    /// What the process has beside its allocations, by the step.
    unexplained_mib: fn(u64) -> u64,
    /// The pids on the GPU, which all hold as much as this process.
    pids: &'static [u32],
    /// The size of a request that fails in the last step.
    refused_mib: Option<u64>,
    has_tables: bool,
}

const HEALTHY: Job = Job {
    kept_mib: |_| 64,
    blocks: |_| 1,
    reserve_mib: 8,
    unexplained_mib: |_| CONTEXT_MIB,
    pids: &[PID],
    refused_mib: None,
    has_tables: true,
};

const LEAKING: Job = Job {
    kept_mib: |step| 10 * step,
    blocks: |step| step,
    ..HEALTHY
};

fn stack_at(run: &mut Run, line: u32) -> DefinitionId {
    run.at(&[Entry {
        kind: EntryKind::PYTHON,
        function: "train",
        file: "/app/train.py",
        line,
    }]);
    std::mem::take(&mut run.stack)
}

fn holder(stack: DefinitionId, mib: u64) -> Holder {
    Holder {
        heap: Heap::TENSORS,
        stack,
        live_bytes: mib * MIB,
        floor_bytes: mib * MIB,
        at_peak_bytes: mib * MIB,
        blocks: 1,
        ..Holder::default()
    }
}

impl Job {
    fn reserved_mib(&self, step: u64) -> u64 {
        WEIGHTS_MIB + (self.kept_mib)(step) + self.reserve_mib
    }

    fn table(&self, run: &mut Run, step: u64) -> Holdings {
        let kept = Holder {
            blocks: (self.blocks)(step),
            allocations: 1,
            ..holder(stack_at(run, KEPT_LINE), (self.kept_mib)(step))
        };
        let reserve = Holder {
            owner: Owner::RESERVE,
            ..holder(DefinitionId::NONE, self.reserve_mib)
        };
        let weights = holder(stack_at(run, WEIGHTS_LINE), WEIGHTS_MIB);
        let reserved_bytes = self.reserved_mib(step) * MIB;
        let peak = HeapPeak {
            heap: Heap::TENSORS,
            used_bytes: reserved_bytes - self.reserve_mib * MIB,
            reserved_bytes,
        };
        Holdings {
            process: ProcessId(1),
            since_ns: step * STEP_NS,
            peak_ns: step * STEP_NS,
            time_ns: (step + 1) * STEP_NS,
            least_taken_bytes: reserved_bytes,
            most_taken_bytes: reserved_bytes,
            peaks: [peak].into_iter().collect(),
            holders: [weights, kept, reserve].into_iter().collect(),
            ..Holdings::default()
        }
    }

    fn trace(&self) -> TraceFile {
        let mut run = Run::steps(STEPS, |run, step| {
            run.now = step * STEP_NS;
            33 * MS
        });
        run.now = STEPS * STEP_NS;
        run.record(Device {
            name: "Card 0".to_owned(),
            memory_bytes: GPU_MIB * MIB,
            ..Device::default()
        });
        for step in (0..STEPS).filter(|_| self.has_tables) {
            let table = self.table(&mut run, step);
            run.record(table);
        }
        if let Some(mib) = self.refused_mib {
            let mut table = self.table(&mut run, STEPS - 1);
            table.time_ns -= MS;
            table.refusal = Some(Refusal {
                heap: Heap::TENSORS,
                bytes: mib * MIB,
                stack: stack_at(&mut run, REQUEST_LINE),
                count: 1,
            });
            run.record(table);
        }

        let own = |time_ns| {
            let step = time_ns / STEP_NS;
            ((self.reserved_mib(step) + (self.unexplained_mib)(step)) * MIB) as i64
        };
        let all = |time_ns| own(time_ns) * self.pids.len() as i64;
        run.sensor("gpu0.process.memory", "B", Scope::PER_PID, self.pids, own);
        run.sensor("gpu0.memory.used", "B", Scope::SINGLE, &[0], all);
        run.finish()
    }

    fn finding(&self, kind: &str) -> Option<Value> {
        let summary = self.trace().json("summary");
        let mut findings = summary["findings"].as_array().unwrap().iter();
        findings.find(|finding| finding["kind"] == kind).cloned()
    }
}

fn text(finding: &Value) -> &str {
    finding["text"].as_str().unwrap()
}

#[test]
fn a_leak_has_its_line_its_rate_and_the_time_that_is_left() {
    let finding = LEAKING.finding("memory_growth").unwrap();
    assert_eq!(finding["location"]["line"], KEPT_LINE);
    assert_has(text(&finding), "about 10.0 MiB a step");
    // Some 13,900 MiB are free, and 100 MiB go each second.
    assert_has(text(&finding), "full about 139 s later");
}

#[test]
fn the_sensors_alone_show_a_leak_without_its_line() {
    let job = Job {
        has_tables: false,
        ..LEAKING
    };
    let finding = job.finding("memory_growth").unwrap();
    assert!(finding["location"].is_null());
    let after = text(&finding).split("by about ").nth(1).unwrap();
    let mib: f64 = after.split(" MiB a step").next().unwrap().parse().unwrap();
    assert!((mib - 10.0).abs() < 0.1, "{finding}");
}

#[test]
fn growth_that_no_allocation_explains_is_told_as_such() {
    let job = Job {
        unexplained_mib: |step| CONTEXT_MIB + 4 * step,
        ..HEALTHY
    };
    let finding = job.finding("memory_growth").unwrap();
    assert_has(text(&finding), "outside the allocations");
}

#[test]
fn caches_are_no_leaks() {
    let levelling_off: fn(u64) -> u64 = |step| 10 * step.min(70);
    let of_each_request = |step| 10 * (step % 30);
    for kept_mib in [levelling_off, of_each_request, |_| 64] {
        for has_tables in [true, false] {
            let job = Job {
                kept_mib,
                has_tables,
                ..LEAKING
            };
            assert_eq!(job.finding("memory_growth"), None);
        }
    }
    let replaced_with_each_token = Job {
        blocks: |_| 8,
        ..LEAKING
    };
    assert_eq!(replaced_with_each_token.finding("memory_growth"), None);
}

#[test]
fn the_advice_on_running_out_follows_its_cause() {
    let fragmented = Job {
        reserve_mib: 14_000,
        ..HEALTHY
    };
    let shared = Job {
        pids: &[PID, 99],
        kept_mib: |_| 6500,
        ..HEALTHY
    };
    for (job, refused_mib, fact, advice) in [
        (HEALTHY, 20_000, "for 19.5 GiB", "more than the GPU has"),
        (HEALTHY, 15_000, "No other process", "smaller batch or"),
        (LEAKING, 15_000, "990 MiB at train.py:20", "at train.py:20"),
        (fragmented, 1000, "13.7 GiB were reserved", "expandable"),
        (shared, 1000, "processes had 7.82 GiB", "Stop the other"),
        (HEALTHY, 100, "1.04 GiB in use", "The GPU had room"),
    ] {
        let job = Job {
            refused_mib: Some(refused_mib),
            ..job
        };
        let finding = job.finding("out_of_memory").unwrap();
        assert_eq!(finding["location"]["line"], REQUEST_LINE);
        assert_has(text(&finding), fact);
        assert_has(finding["next_step"].as_str().unwrap(), advice);
    }
}

#[test]
fn the_lines_and_the_layers_each_add_up_to_the_process() {
    let trace = LEAKING.trace();
    let live_mib = |row: &Value| row["live_bytes"].as_u64().unwrap() / MIB;
    let layers = trace.rows("memory --by layer");
    let layers: Vec<_> = layers
        .iter()
        .map(|row| (row["layer"].as_str().unwrap(), live_mib(row)))
        .collect();
    let expected = [
        ("process", 2498),
        ("driver", 1998),
        ("reserved", 1998),
        ("tensors", 1990),
        ("unexplained", CONTEXT_MIB),
    ];
    assert_eq!(layers, expected);
    assert_eq!(trace.rows("memory").iter().map(live_mib).sum::<u64>(), 2498);

    let grown = &trace.rows("memory --from 2s --to 5s --sort growth")[0];
    assert_eq!(grown["line"], KEPT_LINE);
    assert_eq!(live_mib(grown), 490);
    assert_eq!(grown["allocations"], 30);
}

#[test]
fn the_screen_has_the_layers_and_the_lines() {
    let trace = LEAKING.trace();
    let screen = &mut trace.view((80, 24), &[], &[]);
    assert_snapshot!("timeline", screen.text());
    assert_snapshot!("layers", press(screen, "7", "train.py:10"));
    let at_start = press(screen, &",".repeat(80), "    0 B");
    assert_has(&at_start, "1000 MiB");
}

#[test]
fn a_leak_without_a_stack_asks_for_stacks_only_if_the_trace_has_none() {
    for has_stacks in [false, true] {
        let mut run = Run::steps(STEPS, |run, step| {
            run.now = step * STEP_NS;
            if has_stacks {
                run.stack = stack_at(run, WEIGHTS_LINE);
            }
            33 * MS
        });
        for step in 0..STEPS {
            let kept = Holder {
                heap: Heap::DEVICE,
                blocks: step,
                allocations: 1,
                ..holder(DefinitionId::NONE, 10 * step)
            };
            let taken_bytes = kept.live_bytes;
            run.record(Holdings {
                process: ProcessId(1),
                since_ns: step * STEP_NS,
                peak_ns: step * STEP_NS,
                time_ns: (step + 1) * STEP_NS,
                least_taken_bytes: taken_bytes,
                most_taken_bytes: taken_bytes,
                holders: [kept].into_iter().collect(),
                ..Holdings::default()
            });
        }
        let found = Found::of(&run.finish());
        let advice = found.get("memory_growth")["next_step"].to_string();
        assert_eq!(advice.contains("--stacks on"), !has_stacks, "{advice}");
        assert!(!advice.contains("turn"), "{advice}");
    }
}

#[test]
fn the_gpu_of_the_drivers_refusal_is_a_guess_in_a_process_with_several() {
    for (gpus, bytes, place) in [
        (1, 0, "Out of memory on GPU 0"),
        (2, 0, "Out of memory, probably on GPU 0"),
        (2, MIB, "Out of memory on GPU 0"),
    ] {
        let mut run = Run::steps(3, |_, _| STEP_NS);
        for gpu in 0..gpus {
            let mut table = HEALTHY.table(&mut run, 0);
            table.device = DeviceId(gpu);
            run.record(table);
        }
        let mut table = HEALTHY.table(&mut run, 1);
        table.refusal = Some(Refusal {
            heap: Heap::DEVICE,
            bytes,
            ..Refusal::default()
        });
        run.record(table);
        Found::of(&run.finish()).assert_says("out_of_memory", &[place]);
    }
}
