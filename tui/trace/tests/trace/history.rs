//! A stream without end, of which only the newest part is kept.

use std::convert::Infallible;

use recordings::DynamicRun;
use trace::{Feed, Item, Job, Span, TileSize, Trace, View, Window};
use wire::record::{Checkpoint, Counts, Header, Name, Process, ProcessEnd, Shape, Thread};
use wire::{Batch, Encoder, Event, Kind, Record};

const MS: u64 = 1_000_000;

/// Feeds `bytes` to a trace that keeps about `history` of them, and works out its totals now and then, as a
/// viewer does.
fn follow(bytes: &[u8], history: usize) -> (Trace, Feed) {
    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.keep_newest(history as u64);
    for stretch in bytes.chunks(history / 4) {
        stretch.chunks(4096).for_each(|piece| feed.push(piece).unwrap());
        trace.view().try_totals(Window::ALL, &Job::painting());
    }
    (trace, feed)
}

fn events(view: &View) -> Vec<Item> {
    let mut events = Vec::new();
    let Ok(()) = view.for_each_event::<Infallible>(Span::ALL, |items| {
        events.extend_from_slice(items);
        Ok(())
    });
    events
}

/// Every kernel and range of `view` has the name and the shape that `run` gave it. Returns how many kernels there are.
fn assert_named_as_in(run: &DynamicRun, view: &View) -> usize {
    let events = events(view);
    let names = view.names();
    for item in events.iter().filter(|item| item.event.kind != Kind::Call) {
        let launch = u64::from(item.event.correlation) - 1;
        if item.event.kind == Kind::Kernel {
            assert_eq!(names.raw(item.name), run.kernel_name(launch));
            assert_eq!(Shape { id: 0, name: 0, ..view.shape(item.event.op).unwrap() }, run.shape(launch));
        } else {
            assert_eq!(names.raw(item.name), run.range_name(launch));
        }
    }
    events.iter().filter(|item| item.event.kind == Kind::Kernel).count()
}

#[test]
fn names_and_overridden_shapes_go_with_their_events() {
    let run = DynamicRun { lengths: 100_000, ..DynamicRun::with_range_names(300_000, 300_000) };
    let bytes = run.to_trace();
    let view = follow(&bytes, bytes.len() / 8).0.view();
    let kernels = assert_named_as_in(&run, &view);
    assert!((20_000..60_000).contains(&kernels), "{kernels} kernels");
    assert_eq!(view.names().ids().count(), kernels + 12, "a name for each range, ten kernels and two calls");
    assert!(view.definition_count() <= kernels + 4200, "{} definitions", view.definition_count());
}

#[test]
fn definitions_go_once_no_event_can_refer_to_them() {
    let run = DynamicRun { defines_every_shape: true, ..DynamicRun::with_shapes(300_000, 300_000) };
    let bytes = run.to_trace();
    let view = follow(&bytes, bytes.len() / 8).0.view();
    let kernels = assert_named_as_in(&run, &view);
    assert!((20_000..60_000).contains(&kernels), "{kernels} kernels");
    let most = kernels + 3 * wire::limits::DEFINITIONS;
    assert!(view.definition_count() <= most, "{} definitions", view.definition_count());
}

#[test]
fn a_view_that_is_held_keeps_what_the_trace_forgets() {
    let run = DynamicRun { lengths: 5000, ..DynamicRun::with_range_names(100_000, 100_000) };
    let bytes = run.to_trace();
    let (early, late) = bytes.split_at(bytes.len() / 2);
    let (trace, mut feed) = follow(early, bytes.len() / 4);
    let held = trace.view();
    let before = events(&held);
    late.chunks(4096).for_each(|piece| feed.push(piece).unwrap());
    assert!(trace.view().span().start > held.span().end && !trace.view().shares_names_with(&held));
    assert!(assert_named_as_in(&run, &trace.view()) > 0);
    assert!(assert_named_as_in(&run, &held) > 0);
    assert!(events(&held) == before);
}

/// A stream in which something happens every millisecond.
struct Node {
    encoder: Encoder,
    now: u64,
}

impl Node {
    fn new() -> Self {
        let mut node = Node { encoder: Encoder::new(1, Default::default()), now: 0 };
        node.record(Header::new());
        node.record(Name { id: 1, text: "cuLaunchKernel".into() });
        node
    }

    fn record(&mut self, record: impl Into<Record>) {
        self.encoder.push_record(&record.into());
    }

    fn start_process(&mut self, id: u32) {
        self.record(Process { id, pid: id, start_ns: self.now, cuda_since_ns: Some(self.now), ..Process::default() });
    }

    fn name_thread(&mut self, process: u32, id: u32) {
        self.record(Thread { process, id, name: format!("worker {id}") });
    }

    fn call(&mut self, process: u32, thread: u32) {
        let call =
            Event { kind: Kind::Call, op: 1, lane: thread, start: self.now, end: self.now + 9, ..Event::default() };
        self.now += MS;
        self.encoder.push_batch(&Batch { events: vec![call], ..Batch::new(process) });
        self.record(Checkpoint { process, complete_ns: self.now, ..Checkpoint::default() });
        self.encoder.flush();
    }
}

#[test]
fn processes_that_ended_go_with_their_threads_and_counts_and_do_not_come_back() {
    let mut node = Node::new();
    node.start_process(1);
    node.name_thread(1, 1);
    for process in 2..=3000 {
        node.start_process(process);
        node.name_thread(process, process);
        node.record(Counts { process, ..Counts::default() });
        node.call(process, process);
        node.record(ProcessEnd::flushed(process, node.now));
        node.record(Checkpoint { process: 1, complete_ns: node.now, ..Checkpoint::default() });
    }
    // A writer repeats the processes that it remembers.
    node.record(Process { id: 2, pid: 2, cuda_since_ns: Some(0), ..Process::default() });
    node.encoder.flush();
    let bytes = node.encoder.output();
    let view = follow(bytes, bytes.len() / 10).0.view();
    let facts = view.facts();
    let mut expected: Vec<u32> = events(&view).iter().map(|item| item.process).collect();
    assert!((200..400).contains(&expected.len()), "{} calls", expected.len());
    expected.push(1);
    assert!(expected.iter().all(|&id| facts.processes.contains_key(&id) && facts.threads.contains_key(&(id, id))));
    for kept in [facts.processes.len(), facts.threads.len(), facts.counts.len()] {
        assert!(kept <= expected.len() + 2, "{kept} of {}", expected.len());
    }
    assert!(view.unknown().iter().all(|unknown| unknown.clip(view.span()).is_empty()), "{:?}", view.unknown());
}

#[test]
fn threads_that_came_and_went_are_forgotten_and_one_that_works_on_is_not() {
    let mut node = Node::new();
    node.start_process(1);
    node.name_thread(1, 0);
    for thread in 1..20_000 {
        node.name_thread(1, thread);
        node.call(1, if thread % 10 == 0 { 0 } else { thread });
    }
    let bytes = node.encoder.output();
    let view = follow(bytes, bytes.len() / 20).0.view();
    let threads = &view.facts().threads;
    let calls = events(&view);
    assert!(calls.iter().any(|item| item.event.lane == 0));
    assert!(calls.iter().all(|item| threads.contains_key(&(1, item.event.lane))));
    assert!(threads.len() <= 2500, "{} threads", threads.len());
}

#[test]
fn a_record_copies_only_the_facts_that_it_changes() {
    let (trace, mut feed) = Trace::new(TileSize::default());
    let mut node = Node::new();
    node.start_process(1);
    node.name_thread(1, 1);
    feed.push(&std::mem::take(node.encoder.output())).unwrap();
    let before = trace.view();

    node.start_process(2);
    feed.push(&std::mem::take(node.encoder.output())).unwrap();
    let after = trace.view();
    assert_eq!((before.facts().processes.len(), after.facts().processes.len()), (1, 2));
    assert!(std::sync::Arc::ptr_eq(&before.facts().threads, &after.facts().threads));

    // A new encoder begins with the records that stand.
    let mut node = Node::new();
    node.start_process(1);
    node.name_thread(1, 1);
    feed.push(node.encoder.output()).unwrap();
    assert!(std::ptr::eq(after.facts(), trace.view().facts()));
}
