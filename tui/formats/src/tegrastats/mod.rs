//! Logs of NVIDIA's tegrastats, saved or piped live. Metrics get the names that the sampler gives them.

mod clock;
mod fields;
mod lines;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::time::Duration;

use wire::codes::Level;
use wire::record::{End, Header, Metric};
use wire::{Batch, Event, NODE};

use self::clock::Clock;
use self::fields::{Caveat, Fields};
use self::lines::Lines;
use crate::Error;
use crate::output::{Metrics, Output, Tally};

/// Samples that may wait for the end of their second. tegrastats cannot print a hundredth of this.
const WAITING_SAMPLES: usize = 1 << 22;

/// What the note on unknown fields calls the pieces of lines that were wrapped or garbled.
const BROKEN_LINES: &str = "lines with fields that do not start at RAM";

/// Whether `line` holds tegrastats' readings.
pub fn is_reading(line: &str) -> bool {
    split(&lines::plain(line.as_bytes())).is_some()
}

/// What stands before the fields, and the fields. They begin like `RAM 1501/3956MB`.
fn split(line: &str) -> Option<(&str, &str)> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut starts = line.match_indices("RAM ").map(|(start, _)| line.split_at(start));
    starts.find(|(_, fields)| {
        let value = fields[4..].split([' ', '(']).next().and_then(|value| value.strip_suffix("MB")?.split_once('/'));
        value.is_some_and(|(used, total)| is_number(used) && is_number(total))
    })
}

pub fn import(reader: &mut dyn Read, interval: Option<Duration>, out: &mut dyn Write) -> Result<(), Error> {
    let mut lines = Lines::new(reader);
    let (mut log, mut out) = (None, Some(out));
    let mut add = |log: &mut Option<_>, line: &str| {
        let Some((prefix, fields)) = split(line) else {
            let has_fields = ["%@", "C/", "mW/", "MB ("].iter().any(|mark| line.contains(mark));
            log.iter_mut().filter(|_| has_fields).for_each(|log: &mut Log| log.unknown.add(BROKEN_LINES, 1));
            return Ok(());
        };
        let stamp = clock::stamp(prefix);
        if let Some(out) = out.take() {
            *log = Some(Log::new(stamp, fields, interval, out));
        }
        log.as_mut().map_or(Ok(()), |log: &mut Log| log.add(stamp, Fields::parse(fields)))
    };
    let mut words = 0;
    while lines.read(|line, is_cut| {
        words = if split(line).is_some() { line.split_whitespace().count() } else { words };
        add(&mut log, if is_cut { without_cut_number(line) } else { line })
    })? {
        log.as_mut().map_or(Ok(()), Log::flush)?;
    }
    // A whole last line may lack its line end too, but is then no shorter than the one before.
    let last = lines.rest();
    add(&mut log, if last.split_whitespace().count() < words { without_cut_number(&last) } else { &last })?;
    log.map_or(Ok(()), Log::finish)
}

/// A line that was cut may end inside a number, which would then read too low.
fn without_cut_number(line: &str) -> &str {
    match line.rsplit_once(' ') {
        Some((start, last)) if !last.contains(['/', 'C']) && last.ends_with(|c: char| c.is_ascii_digit()) => start,
        _ => line,
    }
}

/// The ids of notes. Those of caveats follow.
#[derive(Clone, Copy)]
enum Subject {
    Interval = 1,
    Spread,
    Jumps,
    Unknown,
    FirstCaveat,
}

/// A metric's id and its value.
type Sample = (u32, i64);

struct Log<'a> {
    output: Output<'a>,
    clock: Clock,
    metrics: Metrics,
    /// The metrics that the last line written had.
    present: BTreeSet<u32>,
    /// Lines that repeat the last stamp.
    waiting: Vec<Vec<Sample>>,
    batch: Batch,
    caveats: BTreeSet<Caveat>,
    unknown: Tally,
    /// How many names the note on unknown fields has.
    unknown_told: usize,
}

impl<'a> Log<'a> {
    fn new(stamp: Option<u64>, first_line: &str, interval: Option<Duration>, out: &'a mut dyn Write) -> Self {
        let header = Header { producer: "tegrastats".into(), wall_ns: stamp.unwrap_or(0), ..Header::new() };
        Log {
            output: Output::new(header, first_line.trim_end(), out),
            clock: Clock::new(interval),
            metrics: Metrics::default(),
            present: BTreeSet::new(),
            waiting: Vec::new(),
            batch: Batch::new(NODE),
            caveats: BTreeSet::new(),
            unknown: Tally::default(),
            unknown_told: 0,
        }
    }

    fn add(&mut self, stamp: Option<u64>, fields: Fields) -> Result<(), Error> {
        fields.unknown.iter().for_each(|name| self.unknown.add(name, 1));
        self.caveats.extend(fields.caveats);
        let mut samples = Vec::new();
        for reading in fields.readings {
            let (unit, decimals) = reading.unit;
            let source = wire::limits::clip(&reading.source).to_owned();
            let describe = || Metric { unit: unit.into(), decimals, source, ..Metric::default() };
            samples.push((self.metrics.id(&reading.name, describe)?, reading.value));
        }
        if self.clock.repeats(stamp) && self.waiting.len() * self.metrics.all.len() < WAITING_SAMPLES {
            self.waiting.push(samples);
            return Ok(());
        }
        self.place_waiting()?;
        let time = self.clock.next(stamp);
        self.place(time, samples)
    }

    fn place_waiting(&mut self) -> Result<(), Error> {
        let repeats = self.waiting.len();
        std::mem::take(&mut self.waiting).into_iter().try_for_each(|samples| {
            let time = self.clock.next_repeat(repeats);
            self.place(time, samples)
        })
    }

    /// tegrastats leaves out what is powered down, so a series that stops is marked as missing from there.
    fn place(&mut self, time: u64, samples: Vec<Sample>) -> Result<(), Error> {
        if time >= wire::limits::TIME_NS {
            return Err(Error::limit("the time from the first line to the last", "146 years"));
        }
        let present: BTreeSet<u32> = samples.iter().map(|&(id, _)| id).collect();
        let gone = self.present.difference(&present).map(|&id| (id, Event::NO_READING));
        self.batch.events.extend(samples.into_iter().chain(gone).map(|(id, value)| Event::sample(id, time, value)));
        self.present = present;
        Ok(())
    }

    /// The encoder writes a repeated record only if it has changed.
    fn flush(&mut self) -> Result<(), Error> {
        let interval_ns = self.clock.interval();
        self.metrics.all.iter().for_each(|metric| self.output.record(Metric { interval_ns, ..metric.clone() }));
        self.output.batch(&self.batch);
        self.batch.events.clear();
        for &caveat in &self.caveats {
            self.output.note(Subject::FirstCaveat as u32 + caveat as u32, Level::INFO, caveat.text());
        }
        let mut note = |subject: Subject, level, text: &str| self.output.note(subject as u32, level, text);
        if self.clock.is_assumed() {
            let text = "The log has no times, so its lines are taken to be 1 s apart, tegrastats' default. \
                        If it ran with another interval, give that, as in `--interval 100ms`.";
            note(Subject::Interval, Level::WARNING, text);
        } else if self.clock.counted {
            let interval = humantime::format_duration(Duration::from_nanos(interval_ns));
            note(Subject::Interval, Level::INFO, &format!("Lines without a time are placed {interval} apart."));
        }
        if self.clock.spread {
            let text = "The log's times are whole seconds, so lines that share one are spread evenly over it.";
            note(Subject::Spread, Level::INFO, text);
        }
        if self.clock.jumps > 0 {
            let text = "The log's clock jumps back, or ahead by over a year. Lines after a jump follow on directly.";
            note(Subject::Jumps, Level::WARNING, text);
        }
        if self.unknown.names() > self.unknown_told
            && let Some(list) = self.unknown.list()
        {
            self.unknown_told = self.unknown.names();
            note(Subject::Unknown, Level::WARNING, &format!("Unknown fields that were left out: {list}."));
        }
        self.output.flush()
    }

    fn finish(mut self) -> Result<(), Error> {
        self.place_waiting()?;
        self.unknown_told = 0;
        self.flush()?;
        self.output.record(End::at(self.clock.last()));
        self.output.flush()
    }
}
