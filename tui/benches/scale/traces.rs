//! Long traces, made by repeating the steps of real recordings with jitter.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use wire::record::{Checkpoint, End, Metric, ProcessEnd};
use wire::{Batch, Encoder, Event, Kind, Label, MetricId, ProcessId, Record};

/// As a sampler that writes a file.
const FLUSH_NS: u64 = 250_000_000;
const SAMPLE_NS: u64 = 100_000_000;
const METRICS: [(&str, &str, i64); 4] =
    [("gpu0.power", "W", 200), ("gpu0.clock", "MHz", 1950), ("gpu0.temp", "C", 50), ("cpu.load", "%", 20)];

/// The ids of each recording's names and shapes start at a multiple of this.
const IDS: u32 = 100_000;

/// The events of each step of a recording, in order of end and timed from its start, with the step's length.
type Steps = Vec<(Vec<Event>, u64)>;

/// One thread that launches onto one stream for ever.
struct Looper<'a> {
    steps: &'a Steps,
    lane: u32,
    now: u64,
    waiting: Vec<Event>,
}

struct Shared {
    random: u64,
    correlation: u32,
}

impl Shared {
    fn below(&mut self, limit: u64) -> u64 {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) % limit
    }
}

impl Looper<'_> {
    /// Adds a step chosen at random, in which each event moves and stretches by up to a few ticks.
    fn step(&mut self, shared: &mut Shared) {
        let (events, length) = &self.steps[shared.below(self.steps.len() as u64) as usize];
        for event in events {
            let (shift, stretch) = (self.now + shared.below(4) * 32, shared.below(4) * 32);
            let (start, end, lane) = (event.start + shift, event.end + shift + stretch, self.lane);
            self.waiting.push(Event {
                start,
                end,
                lane,
                correlation: event.correlation.wrapping_add(shared.correlation),
                ..*event
            });
        }
        shared.correlation = shared.correlation.wrapping_add(events.len() as u32);
        self.now += length + 200 + shared.below(50_000);
    }
}

fn load_steps(name: &str, first_id: u32, encoder: &mut Encoder) -> Steps {
    let recording = recordings::load(name);
    for mut record in recording.records {
        match &mut record {
            Record::Name(name) => name.id.0 += first_id,
            Record::Shape(shape) => (shape.id.0, shape.name.0) = (shape.id.0 + first_id, shape.name.0 + first_id),
            _ => {}
        }
        encoder.push_record(&record);
    }
    let batch = &recording.batch;
    let step = |step: &Event| {
        let inside =
            batch.events.iter().filter(|it| it.start >= step.start && it.end <= step.end && it.kind != Kind::Overhead);
        let calls = inside.clone().filter(|event| event.kind == Kind::Call);
        let first = calls.map(|call| call.correlation).min().unwrap_or(0);
        let rebase = |event: &Event| {
            let op = match event.kind {
                Kind::Kernel | Kind::Call => event.op + first_id,
                Kind::Range => u32::from(event != step),
                _ => event.op,
            };
            let (start, end) = (event.start - step.start, event.end - step.start);
            Event { start, end, op, correlation: event.correlation.wrapping_sub(first), ..*event }
        };
        let mut events: Vec<Event> = inside.map(rebase).collect();
        events.sort_by_key(|event| event.end);
        (events, step.duration())
    };
    batch.events.iter().filter(|event| batch.label(event).is_some_and(|label| label.text == "step")).map(step).collect()
}

/// The first stream decodes with GPT-2, and the others take turns at that and at ResNet-50.
pub fn write(path: &Path, gpu_events: u64, streams: u32) -> std::io::Result<()> {
    let (mut file, mut encoder) = (File::create(path)?, Encoder::new(1, Default::default()));
    let programs = [load_steps("decode", 0, &mut encoder), load_steps("resnet", IDS, &mut encoder)];
    for (id, (name, unit, _)) in (0..).map(MetricId).zip(METRICS) {
        let metric = Metric { id, name: name.into(), unit: unit.into(), interval_ns: SAMPLE_NS, ..Metric::default() };
        encoder.push_record(&metric.into());
    }
    let looper = |lane: u32| Looper { steps: &programs[lane as usize % 2], lane, now: 0, waiting: Vec::new() };
    let (mut loopers, mut shared): (Vec<_>, _) =
        ((0..streams).map(looper).collect(), Shared { random: 1, correlation: 0 });
    let mut batch =
        Batch { labels: ["step", "forward"].map(|text| Label::new("", text)).to_vec(), ..Batch::new(ProcessId(1)) };
    let (mut written, mut now) = (0, 0);
    while written < gpu_events {
        now += FLUSH_NS;
        while let Some(behind) = loopers.iter_mut().filter(|looper| looper.now < now).min_by_key(|looper| looper.now) {
            behind.step(&mut shared);
        }
        batch.events.clear();
        loopers
            .iter_mut()
            .for_each(|looper| batch.events.extend(looper.waiting.extract_if(.., |event| event.end < now)));
        batch.events.sort_by_key(|event| event.end);
        written += batch.events.iter().filter(|event| event.kind.is_gpu_work()).count() as u64;
        encoder.push_batch(&batch);
        let unsent = loopers.iter().flat_map(|looper| &looper.waiting).filter(|event| event.kind.is_gpu_work());
        let complete_ns = unsent.map(|event| event.start).fold(now, u64::min);
        encoder.push_record(&Checkpoint { process: ProcessId(1), complete_ns, ..Checkpoint::default() }.into());

        let mut samples = Batch::new(ProcessId::NODE);
        for time in ((now - FLUSH_NS).next_multiple_of(SAMPLE_NS)..now).step_by(SAMPLE_NS as usize) {
            samples.events.extend(
                (0..)
                    .map(MetricId)
                    .zip(METRICS)
                    .map(|(id, (.., base))| Event::sample(id, time, base + shared.below(20) as i64)),
            );
        }
        encoder.push_batch(&samples);
        encoder.flush();
        file.write_all(&std::mem::take(encoder.output()))?;
    }
    encoder.push_record(&ProcessEnd::flushed(ProcessId(1), now).into());
    encoder.push_record(&End::at(now).into());
    file.write_all(encoder.output())
}
