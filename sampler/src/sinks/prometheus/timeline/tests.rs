//! What only a long recording shows: time is counted as it settles, in bounded memory.

use wire::DefinitionId;
use wire::record::{Checkpoint, Header, Hole, Name, Process, Shape};

use super::*;

const PROCESS: ProcessId = ProcessId(1);
const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

/// The ids of a launch's name, a wait's name, and the first of three shapes.
const LAUNCH: u32 = 1;
const WAIT: u32 = 2;
const FIRST_SHAPE: u32 = 10;

/// A made-up process, and the timeline that follows it.
struct Run {
    timeline: Timeline,
    metadata: Metadata,
    kernels: Kernels,
    batch: Batch,
    correlation: u32,
}

impl Run {
    fn new(every_ns: u64) -> Self {
        let mut run = Run {
            timeline: Timeline::default(),
            metadata: Metadata::default(),
            kernels: Kernels::default(),
            batch: Batch::new(PROCESS),
            correlation: 0,
        };
        run.record(Header {
            every_ns,
            ..Header::new()
        });
        run.record(Process {
            id: PROCESS,
            cuda_since_ns: Some(0),
            ..Process::default()
        });
        for (id, text) in (1..).zip(["cuLaunchKernel", "cuStreamSynchronize", "a", "b", "c"]) {
            let id = DefinitionId(id);
            let text = text.to_owned();
            run.record(Name { id, text });
        }
        for index in 0..3 {
            run.record(Shape {
                id: DefinitionId(FIRST_SHAPE + index),
                name: DefinitionId(3 + index),
                ..Shape::default()
            });
        }
        run
    }

    fn record(&mut self, record: impl Into<Record>) {
        let record = record.into();
        self.metadata.absorb(&record);
        self.timeline.add_record(&record);
    }

    fn push(&mut self, kind: Kind, op: u32, start: u64, end: u64) {
        self.batch.events.push(Event {
            kind,
            op,
            start,
            end,
            lane: 7,
            correlation: self.correlation,
            ..Event::default()
        });
    }

    /// A call that returns at `time`, and a kernel that runs from 5 µs to 25 µs after that.
    fn launch(&mut self, kernel: u32, time: u64) {
        self.correlation += 1;
        self.push(Kind::Call, LAUNCH, time - 1000, time);
        self.push(
            Kind::Kernel,
            FIRST_SHAPE + kernel,
            time + 5000,
            time + 25_000,
        );
    }

    /// Three launches 100 µs apart, and a wait.
    fn step(&mut self, time: u64) {
        for kernel in 0..3 {
            self.launch(kernel, time + u64::from(kernel) * 100_000);
        }
        self.correlation += 1;
        self.push(Kind::Call, WAIT, time + 201_000, time + 230_000);
    }

    fn hole(&mut self, process: ProcessId, cause: HoleCause, start_ns: u64, end_ns: u64) {
        self.record(Hole {
            process,
            start_ns,
            end_ns,
            cause,
            events: 0,
        });
    }

    /// Sends the events so far, and says that all is complete up to `complete_ns`.
    fn complete_to(&mut self, complete_ns: u64) {
        let batch = std::mem::replace(&mut self.batch, Batch::new(PROCESS));
        self.timeline
            .add_events(&batch, &self.metadata, &mut self.kernels);
        for process in [PROCESS, ProcessId::NODE] {
            self.record(Checkpoint {
                process,
                complete_ns,
                ..Checkpoint::default()
            });
        }
        self.timeline.advance(&self.kernels);
    }

    /// The value of the series whose name and labels start like this, after `gptui_`.
    fn value(&self, series: &str) -> Option<f64> {
        let mut page = Page::default();
        self.timeline.write_totals(&mut page);
        self.timeline.write_present(&mut page);
        let text = page.into_text();
        let start = format!("gptui_{series}");
        let line = text.lines().find(|line| line.starts_with(&start))?;
        line.rsplit(' ').next()?.parse().ok()
    }
}

const HOST_TIME: &str = r#"gpu_idle_seconds_total{gpu="0",cause="host"}"#;

#[test]
fn each_step_of_a_long_run_counts_once_as_the_window_moves_on() {
    const STEPS: u64 = 40_000;
    let mut run = Run::new(0);
    for step in 1..=STEPS {
        run.step(step * MS);
        if step % 500 == 0 {
            run.complete_to(step * MS + MS / 2);
        }
    }
    let counted = run.value("step_duration_seconds_count").unwrap();
    assert!((28_000.0..38_000.0).contains(&counted), "{counted}");

    run.timeline.finish(&run.kernels);
    assert_eq!(run.value("step_duration_seconds_count"), Some(40_000.0));
    // The last step ends with its own work.
    assert_eq!(run.value("step_duration_seconds_sum"), Some(39.99922));
    assert_eq!(run.value("gpu_busy_seconds_total"), Some(2.4));
    assert_eq!(run.value("gpu_unknown_seconds_total"), Some(0.0));
}

#[test]
fn a_hole_that_comes_a_second_behind_its_checkpoint_is_still_not_idle() {
    let mut run = Run::new(0);
    run.launch(0, SECOND);
    run.launch(0, 5 * SECOND);
    run.complete_to(6 * SECOND);
    run.hole(PROCESS, HoleCause::UNREPORTED, 2 * SECOND, 5 * SECOND);
    run.complete_to(20 * SECOND);
    assert_eq!(run.value("gpu_unknown_seconds_total"), Some(3.0));
    assert_eq!(run.value(HOST_TIME), Some(0.999975));
}

#[test]
fn a_process_whose_records_are_behind_leaves_no_gap() {
    let mut run = Run::new(0);
    run.launch(0, SECOND);
    run.complete_to(4 * SECOND);
    let gap = run.value("gpu_present_gap_seconds");
    assert_eq!(gap, Some(0.999975));

    run.record(Checkpoint {
        complete_ns: 100 * SECOND,
        ..Checkpoint::default()
    });
    run.timeline.advance(&run.kernels);
    assert_eq!(run.value("gpu_present_gap_seconds"), gap);
    assert_eq!(run.timeline.settled_ns(), 2 * SECOND);
}

#[test]
fn weeks_of_turns_without_work_take_bounded_memory_and_are_not_idle() {
    const TURNS: u64 = 20_000;
    let mut run = Run::new(60 * SECOND);
    run.launch(0, SECOND - 25_000);
    for turn in 0..TURNS {
        let start_ns = turn * 60 * SECOND;
        let pause = HoleCause::NOT_RECORDED;
        run.hole(
            ProcessId::NODE,
            pause,
            start_ns + SECOND,
            start_ns + 60 * SECOND,
        );
        if turn % 1000 == 999 {
            run.complete_to(start_ns + 60 * SECOND);
            assert!(run.timeline.coverage.holes().len() <= MAX_CIRCUMSTANCES);
        }
    }
    assert_eq!(run.value("gpu_present_gap_seconds"), Some(19_999.0));

    let last_turn_ns = TURNS * 60 * SECOND;
    run.launch(0, last_turn_ns + SECOND / 2);
    run.complete_to(last_turn_ns + 10 * SECOND);
    assert_eq!(run.value("gpu_unknown_seconds_total"), Some(19_999.0));
    assert_eq!(run.value(HOST_TIME), Some(0.5));
}

#[test]
fn work_that_no_checkpoint_follows_is_settled_in_bounded_memory_with_unknown_gaps() {
    let mut run = Run::new(0);
    for index in 1..=MAX_WAITING as u64 {
        run.launch(0, index * 100_000);
    }
    run.complete_to(0);
    assert!(run.timeline.waiting.len() < MAX_WAITING / 2);
    assert_eq!(run.value(HOST_TIME), Some(0.0));
    assert_eq!(run.value("gpu_unknown_seconds_total"), Some(20.97152));
}

#[test]
fn a_late_hole_is_not_idle_even_among_more_work_than_can_wait() {
    const LAST_NS: u64 = 1500 * MS;
    for has_hole in [false, true] {
        let mut run = Run::new(0);
        run.complete_to(2 * SECOND);
        run.launch(0, MS);
        run.launch(0, SECOND);
        for _ in 0..MAX_WAITING {
            run.push(Kind::Kernel, FIRST_SHAPE, SECOND + 25_000, LAST_NS);
        }
        run.complete_to(2 * SECOND);
        assert!(run.timeline.settled_ns() > SECOND);
        if has_hole {
            run.hole(PROCESS, HoleCause::UNREPORTED, 2 * MS, SECOND);
        }
        run.complete_to(10 * SECOND);

        let host = if has_hole { 0.0 } else { 0.998975 };
        let unknown = if has_hole { 0.99898 } else { 0.0 };
        assert_eq!(run.value(HOST_TIME), Some(host));
        assert_eq!(run.value("gpu_unknown_seconds_total"), Some(unknown));
    }
}

#[test]
fn a_long_gap_inside_a_graph_is_unknown() {
    let mut run = Run::new(0);
    run.launch(0, MS - 25_000);
    run.push(Kind::Memset, 0, MS + 2000, 2 * MS);
    run.push(Kind::Memset, 0, 7 * MS, 8 * MS);
    run.complete_to(10 * SECOND);
    let queued = r#"gpu_idle_seconds_total{gpu="0",cause="launch"}"#;
    assert_eq!(run.value(queued), Some(0.000002));
    assert_eq!(run.value("gpu_unknown_seconds_total"), Some(0.005));
}
