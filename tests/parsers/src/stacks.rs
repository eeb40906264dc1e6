//! A made-up recording with stacks and host samples, for the fuzzers to start from.

use wire::record::{End, Header, Process, ProcessEnd};
use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};
use wire::{Batch, Catalog, Encoder, Event, Kind, ProcessId};

use crate::frames::{RawFrame, unseal};

const PROCESS: ProcessId = ProcessId(1);
const STEP_NS: u64 = 1_000_000;

/// The thread that launches the work. The next holds the GIL, and the one after it is a worker.
const LAUNCHER: u32 = 1;

/// The frames of a recording whose launching thread is found in each state in turn.
pub(crate) fn frames() -> Vec<RawFrame> {
    let mut encoder = Encoder::new(1, Default::default());
    encoder.push_record(&Header::new().into());
    let process = Process {
        id: PROCESS,
        cuda_since_ns: Some(0),
        ..Process::default()
    };
    encoder.push_record(&process.into());

    let mut catalog = Catalog::default();
    let mut batch = Batch::new(PROCESS);
    for step in 0..14 {
        let stack = catalog.stack(&entries(step % 3), |record| encoder.push_record(&record));
        let name = catalog.name("cuMemsetD8Async", |record| encoder.push_record(&record));
        let start = u64::from(step) * STEP_NS;
        let call = Event {
            kind: Kind::Call,
            start: start + STEP_NS / 2,
            end: start + STEP_NS * 5 / 8,
            op: name.0,
            lane: LAUNCHER,
            correlation: step + 1,
            stack,
            ..Event::default()
        };
        let work = Event {
            kind: Kind::Memset,
            start: call.end,
            end: start + STEP_NS,
            correlation: call.correlation,
            ..Event::default()
        };
        batch.events.extend([call, work]);
        for (lane, activity) in (LAUNCHER..).zip(activities(step)) {
            batch.events.push(Event {
                kind: Kind::HostSample,
                start,
                end: start + STEP_NS,
                op: activity.to_op(),
                lane,
                value: 4,
                stack,
                ..Event::default()
            });
        }
    }
    encoder.push_batch(&batch);
    encoder.push_record(&ProcessEnd::flushed(PROCESS, 14 * STEP_NS).into());
    encoder.push_record(&End::at(14 * STEP_NS).into());
    unseal(encoder.output())
}

/// A stack with every kind of entry.
fn entries(line: u32) -> [Entry<&'static str>; 4] {
    let parts = [
        (EntryKind::PYTHON, "step", "train.py"),
        (EntryKind::OMITTED, "", ""),
        (EntryKind::RANGE, "layer", ""),
        (
            EntryKind::NATIVE,
            "_ZN5torch8autograd6Engine4stopEv",
            "a.so",
        ),
    ];
    parts.map(|(kind, function, file)| Entry {
        kind,
        function,
        file,
        line,
    })
}

/// What each thread does in a step.
fn activities(step: u32) -> [HostActivity; 3] {
    let running = HostActivity {
        state: ThreadState::RUNNING,
        ..HostActivity::default()
    };
    [
        HostActivity::from_op(step % 7 + 1),
        HostActivity {
            holds_gil: true,
            ..running
        },
        HostActivity {
            is_in_worker: true,
            ..running
        },
    ]
}
