//! Long traces, made by repeating the steps of real recordings with jitter.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use wire::record::{Checkpoint, End, Metric, ProcessEnd};
use wire::{Batch, Encoder, Event, Kind, Label, MetricId, ProcessId, Record};

use crate::stacks::Stacks;

pub const PROCESS: ProcessId = ProcessId(1);

/// How often a sampler that writes a file flushes.
pub const FLUSH_NS: u64 = 250_000_000;
const SAMPLE_NS: u64 = 100_000_000;

/// The period of a GPU's timer.
const TICK_NS: u64 = 32;

/// The ids of each recording's names and shapes start at a multiple of this.
pub const IDS_PER_RECORDING: u32 = 100_000;

/// What a trace has beside its calls and its GPU work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Nothing, so that its steps must be found from the launches.
    Bare,
    Ranges,
    /// Ranges, the stack of each call, and samples of the threads.
    Stacks,
}

impl Detail {
    pub const ALL: [Detail; 3] = [Detail::Bare, Detail::Ranges, Detail::Stacks];

    /// What the names of its cases end with.
    pub fn suffix(self) -> &'static str {
        match self {
            Detail::Bare => "-bare",
            Detail::Ranges => "",
            Detail::Stacks => "-stacks",
        }
    }
}

/// A sensor whose readings lie a little above `base`.
struct Sensor {
    name: &'static str,
    unit: &'static str,
    base: i64,
}

const SENSORS: [Sensor; 4] = [
    Sensor {
        name: "gpu0.power",
        unit: "W",
        base: 200,
    },
    Sensor {
        name: "gpu0.clock",
        unit: "MHz",
        base: 1950,
    },
    Sensor {
        name: "gpu0.temp",
        unit: "C",
        base: 50,
    },
    Sensor {
        name: "cpu.load",
        unit: "%",
        base: 20,
    },
];

/// A linear congruential generator, so that the traces are the same everywhere.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

/// One step of a recording.
pub struct Step {
    /// The events in order of end. Their times and correlation ids count from the step's first.
    pub events: Vec<Event>,
    pub length_ns: u64,
}

impl Step {
    /// The step that the range `step` encloses. `first_id` is added to the ids of names and shapes.
    fn new(all_events: &[Event], step: &Event, first_id: u32) -> Step {
        let mut events = all_events.to_vec();
        events.retain(|event| {
            event.start >= step.start && event.end <= step.end && event.kind != Kind::Overhead
        });
        let calls = events.iter().filter(|event| event.kind == Kind::Call);
        let first_call = calls.map(|call| call.correlation).min().unwrap_or(0);

        for event in &mut events {
            if event.kind.is_defined() {
                event.op += first_id;
            } else if event.kind == Kind::Range {
                // The step has the first of the written labels, and all ranges in it the second.
                event.op = u32::from(event != step);
            }
            event.start -= step.start;
            event.end -= step.start;
            event.correlation = event.correlation.wrapping_sub(first_call);
        }
        events.sort_by_key(|event| event.end);
        events.shrink_to_fit();
        Step {
            events,
            length_ns: step.duration(),
        }
    }
}

/// One thread that launches onto one stream for ever.
pub struct Looper<'a> {
    pub steps: &'a [Step],
    /// The id of both the thread and the stream.
    pub lane: u32,
    pub now: u64,
    pub unwritten: Vec<Event>,
}

impl Looper<'_> {
    /// Adds a step chosen at random, in which each event moves and stretches by up to a few ticks.
    pub fn add_step(&mut self, random: &mut Random, next_correlation: &mut u32) {
        let step = &self.steps[random.below(self.steps.len() as u64) as usize];
        for event in &step.events {
            let shift = self.now + random.below(4) * TICK_NS;
            let stretch = random.below(4) * TICK_NS;
            self.unwritten.push(Event {
                start: event.start + shift,
                end: event.end + shift + stretch,
                lane: self.lane,
                correlation: event.correlation.wrapping_add(*next_correlation),
                ..*event
            });
        }
        *next_correlation = next_correlation.wrapping_add(step.events.len() as u32);
        self.now += step.length_ns + 200 + random.below(50_000);
    }
}

/// The steps of a recording. Its records go to `encoder`, with `first_id` added to their ids.
pub fn load_steps(name: &str, first_id: u32, encoder: &mut Encoder) -> Vec<Step> {
    let recording = recordings::load(name);
    for mut record in recording.records {
        match &mut record {
            Record::Name(name) => name.id.0 += first_id,
            Record::Shape(shape) => {
                shape.id.0 += first_id;
                shape.name.0 += first_id;
            }
            _ => {}
        }
        encoder.push_record(&record);
    }

    let batch = &recording.batch;
    let ranges = batch
        .events
        .iter()
        .filter(|event| batch.label(event).is_some_and(|label| label.text == "step"));
    ranges
        .map(|step| Step::new(&batch.events, step, first_id))
        .collect()
}

/// The samples of all sensors in the flush period that ends at `now`.
fn samples(now: u64, random: &mut Random) -> Batch {
    let mut batch = Batch::new(ProcessId::NODE);
    let first_time = (now - FLUSH_NS).next_multiple_of(SAMPLE_NS);
    for time in (first_time..now).step_by(SAMPLE_NS as usize) {
        for (id, sensor) in (0..).map(MetricId).zip(SENSORS) {
            batch.events.push(Event::sample(
                id,
                time,
                sensor.base + random.below(20) as i64,
            ));
        }
    }
    batch
}

/// Takes the events that have ended by `now` from all loopers, in order of end.
pub fn take_ended(loopers: &mut [Looper<'_>], now: u64) -> Batch {
    let labels = vec![Label::new("", "step"), Label::new("", "forward")];
    let mut batch = Batch {
        labels,
        ..Batch::new(PROCESS)
    };
    for looper in loopers {
        batch
            .events
            .extend(looper.unwritten.extract_if(.., |event| event.end < now));
    }
    batch.events.sort_by_key(|event| event.end);
    batch
}

/// The checkpoint at `now`, which stops before the work that is still running.
pub fn checkpoint(loopers: &[Looper<'_>], now: u64) -> Checkpoint {
    let unwritten = loopers
        .iter()
        .flat_map(|looper| &looper.unwritten)
        .filter(|event| event.kind.is_gpu_work());
    let complete_ns = unwritten.map(|event| event.start).fold(now, u64::min);
    Checkpoint {
        process: PROCESS,
        complete_ns,
        ..Checkpoint::default()
    }
}

/// Writes a trace with at least this many GPU events. The first stream decodes with GPT-2, and the
/// others take turns at ResNet-50 and at that.
pub fn write(path: &Path, gpu_events: u64, streams: u32, detail: Detail) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    let mut encoder = Encoder::new(1, Default::default());
    let mut decode = load_steps("decode", 0, &mut encoder);
    let mut resnet = load_steps("resnet", IDS_PER_RECORDING, &mut encoder);
    let mut stacks = (detail == Detail::Stacks).then(|| Stacks::new(2 * IDS_PER_RECORDING));
    if let Some(stacks) = &mut stacks {
        for step in decode.iter_mut().chain(&mut resnet) {
            stacks.give_to_calls(&mut step.events, &mut encoder);
        }
    }
    for (id, Sensor { name, unit, .. }) in (0..).map(MetricId).zip(SENSORS) {
        let metric = Metric {
            id,
            name: name.into(),
            unit: unit.into(),
            interval_ns: SAMPLE_NS,
            ..Metric::default()
        };
        encoder.push_record(&metric.into());
    }

    let mut loopers = Vec::new();
    for lane in 0..streams {
        let steps = if lane.is_multiple_of(2) {
            &decode
        } else {
            &resnet
        };
        loopers.push(Looper {
            steps,
            lane,
            now: 0,
            unwritten: Vec::new(),
        });
    }

    let mut random = Random(1);
    let mut next_correlation = 0;
    let mut written = 0;
    let mut now = 0;
    while written < gpu_events {
        now += FLUSH_NS;
        while let Some(behind) = loopers
            .iter_mut()
            .filter(|looper| looper.now < now)
            .min_by_key(|looper| looper.now)
        {
            behind.add_step(&mut random, &mut next_correlation);
        }

        let mut batch = take_ended(&mut loopers, now);
        batch
            .events
            .retain(|event| detail != Detail::Bare || event.kind != Kind::Range);
        if let Some(stacks) = &mut stacks {
            stacks.add_samples(&mut batch.events, streams, now);
        }
        written += batch
            .events
            .iter()
            .filter(|event| event.kind.is_gpu_work())
            .count() as u64;
        encoder.push_batch(&batch);
        encoder.push_record(&checkpoint(&loopers, now).into());
        encoder.push_batch(&samples(now, &mut random));
        encoder.flush();
        file.write_all(&std::mem::take(encoder.output()))?;
    }

    encoder.push_record(&ProcessEnd::flushed(PROCESS, now).into());
    encoder.push_record(&End::at(now).into());
    file.write_all(encoder.output())
}
