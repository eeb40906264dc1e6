//! Sums by stack against a plain model, and stacks whose definitions are late, repeated or many.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use trace::{Item, Lane, Selectable, Span, StackId, TileSize, Trace, View, Window};
use wire::record::{Header, Name, Stack};
use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};
use wire::{Batch, Catalog, DefinitionId, Encoder, Event, Kind, Record, ThreadId};

use crate::support::{
    GPU, PROCESS, RECORDING, all_events, closed_stream, event, found_event, open, open_with,
    push_block, span_of,
};

/// The time in which the events of a random run lie.
const LENGTH: u64 = 1000;

/// The threads 1 and 2 launch work. This one is a forked worker.
const WORKER: u32 = 3;

const CALL_NAMES: [&str; 2] = ["cuLaunchKernel", "cuStreamSynchronize"];

fn entry_at(line: u32) -> Entry<&'static str> {
    Entry {
        kind: EntryKind::PYTHON,
        function: "step",
        file: "train.py",
        line,
    }
}

fn line_of(view: &View, stack: StackId) -> u32 {
    view.names().stack(stack).location().line
}

/// Events whose `stack` is a line, or 0. The `op` of a call is an index of [`CALL_NAMES`].
#[derive(Debug, Default)]
struct Model {
    calls: Vec<Event>,
    work: Vec<Event>,
    samples: Vec<Event>,
}

/// The next call of a thread, with the copy that it launches if it is no wait.
#[derive(Debug)]
struct Step {
    pause_ns: u64,
    call_ns: u64,
    line: u32,
    is_wait: bool,
    queued_ns: u64,
    work_ns: u64,
    own_line: u32,
}

/// The next run of a thread's samples.
#[derive(Debug)]
struct Sampled {
    pause_ns: u64,
    period_ns: u64,
    count: u64,
    line: u32,
    state: ThreadState,
    holds_gil: bool,
}

prop_compose! {
    fn step()(
        pause_ns in 0..40u64, call_ns in 1..9u64, line in 0..5u32, is_wait in prop::bool::weighted(0.2),
        queued_ns in 0..9u64, work_ns in 1..12u64, own_line in prop_oneof![3 => Just(0), 1 => 5..7u32],
    ) -> Step {
        Step { pause_ns, call_ns, line, is_wait, queued_ns, work_ns, own_line }
    }
}

prop_compose! {
    fn sampled()(
        pause_ns in prop_oneof![3 => Just(0), 1 => 0..30u64], period_ns in 3..12u64, count in 1..5u64,
        line in 1..9u32, state in 1..=7u8, holds_gil in any::<bool>(),
    ) -> Sampled {
        Sampled { pause_ns, period_ns, count, line, state: ThreadState(state), holds_gil }
    }
}

prop_compose! {
    fn model()(
        steps in prop::collection::vec(prop::collection::vec(step(), 1..18), 2),
        samples in prop::collection::vec(prop::collection::vec(sampled(), 0..14), 3),
    ) -> Model {
        let mut model = Model::default();
        for (thread, steps) in (1..).zip(steps) {
            model.add_steps(thread, &steps);
        }
        for (thread, runs) in (1..).zip(samples) {
            model.add_samples(thread, &runs);
        }
        model
    }
}

prop_compose! {
    fn window()(a in 0..LENGTH / 2, b in 0..LENGTH / 2, has_from in any::<bool>(), has_to in any::<bool>()) -> Window {
        Window { from: has_from.then_some(a.min(b)), to: has_to.then_some(a.max(b) + 1) }
    }
}

/// What one line costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Sums {
    gpu_ns: u64,
    launches: u64,
    bytes: u64,
    waits: u64,
    call_ns: u64,
    samples: u64,
}

/// The sums of a window by line.
#[derive(Default)]
struct Answer {
    exact: BTreeMap<u32, Sums>,
    sampled_ns: BTreeMap<u32, f64>,
}

/// The idle time outside calls that one launching thread was sampled in.
#[derive(Default)]
struct SampledIdle {
    covered_ns: u64,
    periods_ns: BTreeMap<u32, u64>,
}

impl Model {
    fn add_steps(&mut self, thread: u32, steps: &[Step]) {
        let mut now = 0;
        for step in steps {
            let start = now + step.pause_ns;
            now = start + step.call_ns;
            let correlation = self.calls.len() as u32 + 1;
            self.calls.push(Event {
                op: step.is_wait.into(),
                lane: thread,
                correlation,
                stack: DefinitionId(step.line),
                ..event(Kind::Call, start, now)
            });
            if !step.is_wait {
                let start = now + step.queued_ns;
                self.work.push(Event {
                    correlation,
                    value: correlation.into(),
                    stack: DefinitionId(step.own_line),
                    ..event(Kind::Copy, start, start + step.work_ns)
                });
            }
        }
    }

    fn add_samples(&mut self, thread: u32, runs: &[Sampled]) {
        let mut now = 0;
        for run in runs {
            let start = now + run.pause_ns;
            now = start + run.period_ns * run.count;
            let activity = HostActivity {
                state: run.state,
                holds_gil: run.holds_gil,
                is_collecting: false,
                is_in_worker: thread == WORKER,
            };
            self.samples.push(Event {
                op: activity.to_op(),
                lane: thread,
                value: run.count as i64,
                stack: DefinitionId(run.line),
                ..event(Kind::HostSample, start, now)
            });
        }
    }

    /// The stream, in blocks of `block_events` that part most work from its call.
    fn encode(&self, block_events: usize) -> Vec<u8> {
        closed_stream("test", |encoder| {
            let mut catalog = Catalog::default();
            let mut events = [&self.calls[..], &self.work, &self.samples].concat();
            events.sort_by_key(|event| event.end);
            for event in &mut events {
                let mut define = |record| encoder.push_record(&record);
                if event.kind == Kind::Call {
                    event.op = catalog.name(CALL_NAMES[event.op as usize], &mut define).0;
                }
                if event.stack != DefinitionId::NONE {
                    event.stack = catalog.stack(&[entry_at(event.stack.0)], define);
                }
            }
            for block in events.chunks(block_events) {
                push_block(encoder, block.to_vec());
            }
        })
    }

    fn call_of(&self, work: &Event) -> &Event {
        &self.calls[work.correlation as usize - 1]
    }

    fn sample_at(&self, thread: u32, time: u64) -> Option<&Event> {
        let mut runs = self.samples.iter();
        runs.find(|run| run.lane == thread && span_of(run).contains(time))
    }

    /// The thread that the GPU is waiting for at `time`.
    fn awaited_thread(&self, time: u64) -> Option<u32> {
        if self.work.iter().any(|work| span_of(work).contains(time)) {
            return None;
        }
        let later = self.work.iter().filter(|work| work.start > time);
        let next = later.min_by_key(|work| (work.start, work.end, work.correlation))?;
        let call = self.call_of(next);
        (time < call.end).then_some(call.lane)
    }

    /// The line to blame for a sample of a launching thread.
    fn blamed_line(&self, run: &Event, time: u64) -> u32 {
        let activity = |run: &&Event| HostActivity::from_op(run.op);
        let other = match activity(&run).state {
            ThreadState::GIL => self
                .sample_at(3 - run.lane, time)
                .filter(|other| activity(other).holds_gil),
            ThreadState::LOCK | ThreadState::SOCKET | ThreadState::BLOCKED => self
                .sample_at(WORKER, time)
                .filter(|other| activity(other).state == ThreadState::RUNNING),
            _ => None,
        };
        other.unwrap_or(run).stack.0
    }

    fn answer(&self, window: Window) -> Answer {
        let mut answer = Answer::default();
        let is_inside = |event: &&Event| window.span().contains(event.start);
        for work in self.work.iter().filter(is_inside) {
            let line = match work.stack.0 {
                0 => self.call_of(work).stack.0,
                own => own,
            };
            let sums = answer.exact.entry(line).or_default();
            sums.gpu_ns += work.duration();
            sums.launches += 1;
            sums.bytes += work.value as u64;
        }
        for wait in self
            .calls
            .iter()
            .filter(is_inside)
            .filter(|call| call.op == 1)
        {
            answer.exact.entry(wait.stack.0).or_default().waits += 1;
        }
        answer.exact.remove(&0);
        self.add_idle_time(window, &mut answer);
        answer
    }

    fn add_idle_time(&self, window: Window, answer: &mut Answer) {
        // A side that is not given is the first or the last work in the window.
        let spans = self.work.iter().map(span_of);
        let inside = spans.filter(|span| span.falls_in(window.span()));
        let extent = inside.reduce(Span::hull);
        let start = window.from.or(extent.map(|extent| extent.start));
        let end = window.to.or(extent.map(|extent| extent.end));

        let mut threads = BTreeMap::<u32, SampledIdle>::new();
        for time in start.unwrap_or(LENGTH)..end.unwrap_or(0) {
            let Some(thread) = self.awaited_thread(time) else {
                continue;
            };
            let mut calls = self.calls.iter().filter(|call| call.stack.0 != 0);
            if let Some(call) =
                calls.find(|call| call.lane == thread && span_of(call).contains(time))
            {
                answer.exact.entry(call.stack.0).or_default().call_ns += 1;
            } else if let Some(run) = self.sample_at(thread, time) {
                let idle = threads.entry(thread).or_default();
                idle.covered_ns += 1;
                let period_ns = run.duration() / run.value as u64;
                if (time + 1 - run.start).is_multiple_of(period_ns) {
                    let line = self.blamed_line(run, time);
                    *idle.periods_ns.entry(line).or_default() += period_ns;
                    answer.exact.entry(line).or_default().samples += 1;
                }
            }
        }
        for idle in threads.values() {
            let all_ns: u64 = idle.periods_ns.values().sum();
            for (&line, &ns) in &idle.periods_ns {
                let share_ns = (ns * idle.covered_ns) as f64 / all_ns as f64;
                *answer.sampled_ns.entry(line).or_default() += share_ns;
            }
        }
    }
}

fn check(model: &Model, view: &View, window: Window) {
    let totals = view.totals(window);
    let mut found = Answer::default();
    for (&stack, work) in &totals.launched {
        let sums = found.exact.entry(line_of(view, stack)).or_default();
        sums.gpu_ns = work.gpu_ns;
        sums.launches = work.count;
        sums.bytes = work.copied_bytes;
    }
    for (&stack, &waits) in &totals.waits {
        found.exact.entry(line_of(view, stack)).or_default().waits = waits;
    }
    let shares = totals.devices.get(&GPU).map(|gpu| gpu.idle_by_stack());
    let shares = shares.unwrap_or_default();
    for share in &shares {
        let line = line_of(view, share.stack.unwrap());
        let sums = found.exact.entry(line).or_default();
        sums.samples += share.samples;
        if share.samples == 0 {
            sums.call_ns += share.ns;
        } else {
            *found.sampled_ns.entry(line).or_default() += share.ns as f64;
        }
    }

    let expected = model.answer(window);
    assert_eq!(found.exact, expected.exact);
    // Each share is rounded down for each thread, and one takes what is left.
    let rounding_ns = 2.0 * shares.len() as f64;
    for (line, ns) in &expected.sampled_ns {
        assert!((found.sampled_ns[line] - ns).abs() <= rounding_ns, "{line}");
    }
    let total_ns = |answer: &Answer| answer.sampled_ns.values().sum::<f64>().round();
    assert_eq!(total_ns(&found), total_ns(&expected));
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn sums_by_stack_equal_the_models_however_the_trace_is_divided(
        model in model(),
        windows in prop::collection::vec(window(), 4),
        block_events in 1..40usize,
        tile_events in 2..60u64,
    ) {
        let bytes = model.encode(block_events);
        let size = TileSize { tile_events, section_events: tile_events * 3 };
        let view = open_with(&bytes, size);
        for window in windows {
            check(&model, &view, window);
        }

        let has_stack = |view: &View| -> Vec<bool> {
            let totals = view.totals(Window::ALL);
            let gaps = totals.devices.values().flat_map(|device| &device.longest);
            gaps.map(|gap| gap.stack.is_some()).collect()
        };
        prop_assert_eq!(has_stack(&view), has_stack(&open(&bytes)));
    }
}

fn name(id: u32, text: &str) -> Record {
    let name = Name {
        id: DefinitionId(id),
        text: text.to_owned(),
    };
    name.into()
}

/// A stack of one entry, whose function and file are both the name with the id `text`.
fn stack(id: u32, text: u32) -> Record {
    let stack = Stack {
        id: DefinitionId(id),
        entries: vec![entry_at(3).map(|_| DefinitionId(text))],
    };
    stack.into()
}

fn sample(stack: DefinitionId, start: u64) -> Event {
    Event {
        op: ThreadState::SLEEP.0.into(),
        lane: 7,
        value: 1,
        stack,
        ..event(Kind::HostSample, start, start + 1)
    }
}

fn function_of(view: &View, item: &Item) -> Option<String> {
    let names = view.names();
    Some(names.stack(item.stack()?).location().function.to_string())
}

#[test]
fn a_stack_shows_once_it_and_its_names_have_arrived_and_equal_ones_share_a_number() {
    let mut encoder = Encoder::new(RECORDING, Default::default());
    encoder.push_record(&Header::new().into());
    let samples = [(11, 0), (12, 5)].map(|(id, start)| sample(DefinitionId(id), start));
    push_block(&mut encoder, samples.to_vec());
    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.push(encoder.output()).unwrap();

    let stages = [
        (name(1, "load"), [None, None]),
        (stack(11, 1), [Some("load"), None]),
        (stack(12, 2), [Some("load"), None]),
        (name(2, "load"), [Some("load"), Some("load")]),
    ];
    for (sequence, (record, expected)) in (2..).zip(stages) {
        let mut frame = Vec::new();
        wire::frame::append(RECORDING, sequence, &record, &mut frame).unwrap();
        feed.push(&frame).unwrap();
        let view = trace.view();
        for (item, function) in all_events(&view).iter().zip(expected) {
            assert_eq!(function_of(&view, item).as_deref(), function);
            assert_eq!(view.names().raw(item.name), function.unwrap_or("sleep"));
        }
    }

    let view = trace.view();
    let events = all_events(&view);
    assert_eq!(events[0].stack(), events[1].stack());
    let lane = Lane::Samples {
        process: PROCESS,
        thread: ThreadId(7),
    };
    let selected = view.longest_in(lane, Span::new(4, 9));
    assert!(matches!(selected, Some(Selectable::Event(own, _)) if own == lane));
    assert_eq!(found_event(selected), events[1]);
}

/// A stream of `count` samples, each with the stack at the line that `line_at` gives for its start.
fn stream_of_samples(count: u64, line_at: fn(u64) -> u32) -> Vec<u8> {
    let mut encoder = Encoder::new(RECORDING, Default::default());
    encoder.push_record(&Header::new().into());
    let mut catalog = Catalog::default();
    for start in 0..count {
        catalog.make_room();
        let entries = [entry_at(line_at(start))];
        let stack = catalog.stack(&entries, |record| encoder.push_record(&record));
        encoder.push_batch(&Batch {
            events: vec![sample(stack, start)],
            ..Batch::new(PROCESS)
        });
        if start % 100 == 99 {
            encoder.flush();
        }
    }
    std::mem::take(encoder.output())
}

#[track_caller]
fn assert_lines(view: &View, line_at: fn(u64) -> u32) -> usize {
    let events = all_events(view);
    let names = view.names();
    for item in &events {
        let location = names.stack(item.stack().unwrap()).location();
        assert_eq!(location.line, line_at(item.event.start));
        assert_eq!(&*location.file, "train.py");
    }
    events.len()
}

#[test]
fn a_history_keeps_the_stacks_that_its_events_use_and_forgets_the_rest() {
    const COUNT: u64 = 200_000;
    let line_at = |start| if start % 4 == 0 { 1 } else { start as u32 + 1 };
    let bytes = stream_of_samples(COUNT, line_at);
    let (trace, mut feed) = Trace::new(TileSize::default());
    feed.keep_newest(bytes.len() as u64 / 8);
    for piece in bytes.chunks(4096) {
        feed.push(piece).unwrap();
    }

    let view = trace.view();
    let kept = assert_lines(&view, line_at);
    assert!((10_000..40_000).contains(&kept), "{kept} samples");
    assert!(view.definition_count() <= kept + 2 * wire::limits::DEFINITIONS);
}

#[test]
fn a_viewer_that_joins_late_gets_the_stacks_from_their_repetitions() {
    let line_at = |start| start as u32 % 5 + 1;
    let bytes = stream_of_samples(100_000, line_at);
    let (trace, mut feed) = Trace::new(TileSize::default());
    for piece in bytes[bytes.len() / 2..].chunks(4096) {
        feed.push(piece).unwrap();
        // Events that are read before their definitions must be read again.
        trace.view().totals(Window::ALL);
    }
    assert!(assert_lines(&trace.view(), line_at) > 40_000);
}
