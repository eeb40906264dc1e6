//! A stream without end, of which only the newest part is kept.

use std::sync::Arc;

use recordings::DynamicRun;
use trace::{Feed, Job, ThreadKey, TileSize, Trace, View, Window};
use wire::record::{Checkpoint, Counts, Header, Name, Process, ProcessEnd, Shape, Thread};
use wire::{Batch, DefinitionId, Encoder, Event, Kind, ProcessId, Record, ThreadId};

use crate::support::{PROCESS, all_events, event};

const MS: u64 = 1_000_000;

/// Feeds `bytes` to a trace that keeps about `history` of them, and computes its totals now and
/// then, as a viewer does.
fn follow(bytes: &[u8], history: usize) -> Feed {
    let (_, mut feed) = Trace::new(TileSize::default());
    feed.keep_newest(history as u64);
    for stretch in bytes.chunks(history / 4) {
        push_in_pieces(&mut feed, stretch);
        feed.view().try_totals(Window::ALL, &Job::painting());
    }
    feed
}

fn push_in_pieces(feed: &mut Feed, bytes: &[u8]) {
    for piece in bytes.chunks(4096) {
        feed.push(piece).unwrap();
    }
}

/// Asserts that every kernel and range of `view` has the name and the shape that `run` gave it.
/// Returns how many kernels there are.
fn assert_named_as_in(run: &DynamicRun, view: &View) -> usize {
    let events = all_events(view);
    let names = view.names();
    for item in events.iter().filter(|item| item.event.kind != Kind::Call) {
        let launch = u64::from(item.event.correlation) - 1;
        if item.event.kind == Kind::Kernel {
            assert_eq!(names.raw(item.name), run.kernel_name(launch));
            let shape = view.shape(item.event.op).unwrap();
            assert_eq!(
                Shape {
                    id: DefinitionId(0),
                    name: DefinitionId(0),
                    ..shape
                },
                run.shape(launch)
            );
        } else {
            assert_eq!(names.raw(item.name), run.range_name(launch));
        }
    }
    events
        .iter()
        .filter(|item| item.event.kind == Kind::Kernel)
        .count()
}

#[test]
fn names_and_overridden_shapes_go_with_their_events() {
    let run = DynamicRun {
        lengths: 100_000,
        ..DynamicRun::with_range_names(300_000, 300_000)
    };
    let bytes = run.to_trace();
    let view = follow(&bytes, bytes.len() / 8).view();

    let kernels = assert_named_as_in(&run, &view);
    assert!((20_000..60_000).contains(&kernels), "{kernels} kernels");
    assert_eq!(
        view.names().ids().count(),
        kernels + 12,
        "a name for each range, ten kernels and two calls"
    );
    assert!(
        view.definition_count() <= kernels + 4200,
        "{} definitions",
        view.definition_count()
    );
}

#[test]
fn definitions_go_once_no_event_can_refer_to_them() {
    let run = DynamicRun {
        defines_every_shape: true,
        ..DynamicRun::with_shapes(300_000, 300_000)
    };
    let bytes = run.to_trace();
    let view = follow(&bytes, bytes.len() / 8).view();

    let kernels = assert_named_as_in(&run, &view);
    assert!((20_000..60_000).contains(&kernels), "{kernels} kernels");
    let max_definitions = kernels + 3 * wire::limits::DEFINITIONS;
    assert!(
        view.definition_count() <= max_definitions,
        "{} definitions",
        view.definition_count()
    );
}

#[test]
fn a_view_that_is_held_keeps_what_the_trace_forgets() {
    let run = DynamicRun {
        lengths: 5000,
        ..DynamicRun::with_range_names(100_000, 100_000)
    };
    let bytes = run.to_trace();
    let (early, late) = bytes.split_at(bytes.len() / 2);
    let mut feed = follow(early, bytes.len() / 4);
    let held = feed.view();
    let events_before = all_events(&held);

    push_in_pieces(&mut feed, late);
    let newest = feed.view();
    assert!(newest.span().start > held.span().end);
    assert!(!newest.shares_names_with(&held));
    assert!(assert_named_as_in(&run, &newest) > 0);
    assert!(assert_named_as_in(&run, &held) > 0);
    assert!(all_events(&held) == events_before);
}

/// A stream in which something happens every millisecond.
struct Node {
    encoder: Encoder,
    now: u64,
}

impl Node {
    /// A stream with one process, whose main thread has a name.
    fn new() -> Self {
        let mut node = Node {
            encoder: Encoder::new(1, Default::default()),
            now: 0,
        };
        node.record(Header::new());
        node.record(Name {
            id: DefinitionId(1),
            text: "cuLaunchKernel".into(),
        });
        node.start_process(PROCESS);
        node.name_thread(main_thread(PROCESS));
        node
    }

    fn record(&mut self, record: impl Into<Record>) {
        self.encoder.push_record(&record.into());
    }

    fn start_process(&mut self, id: ProcessId) {
        self.record(Process {
            id,
            pid: id.0,
            start_ns: self.now,
            cuda_since_ns: Some(self.now),
            ..Process::default()
        });
    }

    fn name_thread(&mut self, key: ThreadKey) {
        self.record(Thread {
            process: key.process,
            id: key.thread,
            name: format!("worker {}", key.thread),
        });
    }

    fn checkpoint(&mut self, process: ProcessId) {
        self.record(Checkpoint {
            process,
            complete_ns: self.now,
            ..Checkpoint::default()
        });
    }

    fn call(&mut self, key: ThreadKey) {
        let call = Event {
            op: 1,
            lane: key.thread.0,
            ..event(Kind::Call, self.now, self.now + 9)
        };
        self.now += MS;
        self.encoder.push_batch(&Batch {
            events: vec![call],
            ..Batch::new(key.process)
        });
        self.checkpoint(key.process);
        self.encoder.flush();
    }

    fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(self.encoder.output())
    }
}

/// The thread that has the number of its process.
fn main_thread(process: ProcessId) -> ThreadKey {
    ThreadKey {
        process,
        thread: ThreadId(process.0),
    }
}

#[test]
fn processes_that_ended_go_with_their_threads_and_counts_and_do_not_come_back() {
    let mut node = Node::new();
    for process in (2..=3000).map(ProcessId) {
        node.start_process(process);
        node.name_thread(main_thread(process));
        node.record(Counts {
            process,
            ..Counts::default()
        });
        node.call(main_thread(process));
        node.record(ProcessEnd::flushed(process, node.now));
        node.checkpoint(PROCESS);
    }
    // A writer repeats the processes that it remembers.
    node.record(Process {
        id: ProcessId(2),
        pid: 2,
        cuda_since_ns: Some(0),
        ..Process::default()
    });
    node.encoder.flush();

    let bytes = node.take_bytes();
    let view = follow(&bytes, bytes.len() / 10).view();
    let mut expected: Vec<ProcessId> = all_events(&view).iter().map(|item| item.process).collect();
    assert!(
        (200..400).contains(&expected.len()),
        "{} calls",
        expected.len()
    );
    expected.push(PROCESS);

    let facts = view.facts();
    for &process in &expected {
        assert!(facts.processes.contains_key(&process));
        assert!(facts.threads.contains_key(&main_thread(process)));
    }
    for kept in [
        facts.processes.len(),
        facts.threads.len(),
        facts.counts.len(),
    ] {
        assert!(kept <= expected.len() + 2, "{kept} of {}", expected.len());
    }
    assert!(
        view.unknown()
            .iter()
            .all(|unknown| unknown.clip(view.span()).is_empty()),
        "{:?}",
        view.unknown()
    );
}

#[test]
fn threads_that_came_and_went_are_forgotten_and_one_that_works_on_is_not() {
    let main = main_thread(PROCESS);
    let mut node = Node::new();
    for number in 2..=20_000 {
        let passing = ThreadKey {
            process: PROCESS,
            thread: ThreadId(number),
        };
        node.name_thread(passing);
        let caller = if number % 10 == 0 { main } else { passing };
        node.call(caller);
    }

    let bytes = node.take_bytes();
    let view = follow(&bytes, bytes.len() / 20).view();
    let threads = &view.facts().threads;
    let calls = all_events(&view);
    assert!(calls.iter().any(|call| call.event.thread() == main.thread));
    assert!(calls.iter().all(|call| threads.contains_key(&ThreadKey {
        process: PROCESS,
        thread: call.event.thread()
    })));
    assert!(threads.len() <= 2500, "{} threads", threads.len());
}

#[test]
fn a_record_copies_only_the_facts_that_it_changes() {
    let (trace, mut feed) = Trace::new(TileSize::default());
    let mut node = Node::new();
    feed.push(&node.take_bytes()).unwrap();
    let before = trace.view();

    node.start_process(ProcessId(2));
    feed.push(&node.take_bytes()).unwrap();
    let after = trace.view();
    assert_eq!(before.facts().processes.len(), 1);
    assert_eq!(after.facts().processes.len(), 2);
    assert!(Arc::ptr_eq(&before.facts().threads, &after.facts().threads));

    // A new encoder begins by repeating the metadata.
    feed.push(&Node::new().take_bytes()).unwrap();
    assert!(std::ptr::eq(after.facts(), trace.view().facts()));
}
