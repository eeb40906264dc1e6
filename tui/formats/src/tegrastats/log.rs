//! Writes a log's readings as samples, with notes on what had to be assumed.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use wire::codes::Level;
use wire::record::{End, Header, Metric};
use wire::{Batch, Event, MetricId, ProcessId};

use super::Line;
use super::calendar::{Doubt, Order};
use super::clock::Clock;
use super::fields::{Caveat, Fields};
use super::stamp::{SECOND, Stamps};
use super::time_source::TimeSource;
use crate::Error;
use crate::output::{Metrics, Output, Tally};

/// Samples that may wait for the end of their second. tegrastats cannot print a hundredth of this.
const WAITING_SAMPLES: usize = 1 << 22;

/// What the note on unknown fields calls the pieces of lines that were wrapped or garbled.
const BROKEN_LINES: &str = "lines with fields that do not start at RAM";

/// The ids of notes. Those of caveats follow.
#[derive(Clone, Copy)]
enum Subject {
    Interval = 1,
    Spread,
    Jumps,
    Unknown,
    DateOrder,
    SummerTimeBegan,
    SummerTimeEnded,
    Increments,
    FirstCaveat,
}

/// A metric's id and its value.
type Sample = (MetricId, i64);

pub struct Log<'a> {
    output: Output<'a>,
    time_source: TimeSource,
    /// The first line's times, which date the recording.
    first_stamps: Option<Stamps>,
    /// What stands before the first line's fields, if it has digits but is not a time.
    unread_prefix: Option<String>,
    clock: Clock,
    metrics: Metrics,
    /// The metrics that the last line written had.
    present: BTreeSet<MetricId>,
    /// Lines that repeat the last stamp.
    waiting: Vec<Vec<Sample>>,
    batch: Batch,
    caveats: BTreeSet<Caveat>,
    unknown: Tally,
    /// How many names the note on unknown fields has.
    unknown_told: usize,
}

impl<'a> Log<'a> {
    pub fn new(first: &Line, time_source: TimeSource, interval: Option<Duration>, out: &'a mut dyn Write) -> Self {
        let clock = Clock::new(interval);
        let may_be_time = first.stamps.is_none() && first.prefix.contains(|c: char| c.is_ascii_digit());
        Log {
            output: Output::new(header(first.stamps, &clock), first.fields.trim_end(), out),
            time_source,
            first_stamps: first.stamps,
            unread_prefix: if may_be_time { Some(first.prefix.trim().chars().take(40).collect()) } else { None },
            clock,
            metrics: Metrics::default(),
            present: BTreeSet::new(),
            waiting: Vec::new(),
            batch: Batch::new(ProcessId::NODE),
            caveats: BTreeSet::new(),
            unknown: Tally::default(),
            unknown_told: 0,
        }
    }

    pub fn count_broken_lines(&mut self, count: u64) {
        self.unknown.add(BROKEN_LINES, count);
    }

    pub fn add(&mut self, line: &Line) -> Result<(), Error> {
        let stamp = self.time_source.pick(line.stamps);
        let fields = Fields::parse(&line.fields);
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
        let present: BTreeSet<MetricId> = samples.iter().map(|&(id, _)| id).collect();
        let gone = self.present.difference(&present).map(|&id| (id, Event::NO_READING));
        self.batch.events.extend(samples.into_iter().chain(gone).map(|(id, value)| Event::sample(id, time, value)));
        self.present = present;
        Ok(())
    }

    /// The encoder writes a repeated record only if it has changed.
    pub fn flush(&mut self) -> Result<(), Error> {
        // Later dates can show that the first one had its day first.
        self.output.record(header(self.first_stamps, &self.clock));
        let interval_ns = self.clock.interval();
        self.metrics.all.iter().for_each(|metric| self.output.record(Metric { interval_ns, ..metric.clone() }));
        self.output.batch(&self.batch);
        self.batch.events.clear();
        for &caveat in &self.caveats {
            self.output.note(Subject::FirstCaveat as u32 + caveat as u32, Level::INFO, caveat.text());
        }
        self.note_interval();
        self.note_clock_changes();
        if self.unknown.names() > self.unknown_told
            && let Some(list) = self.unknown.list()
        {
            self.unknown_told = self.unknown.names();
            self.note(Subject::Unknown, Level::WARNING, &format!("Unknown fields that were left out: {list}."));
        }
        self.output.flush()
    }

    fn note(&mut self, subject: Subject, level: Level, text: &str) {
        self.output.note(subject as u32, level, text);
    }

    fn note_interval(&mut self) {
        if self.clock.is_assumed() {
            let cause = match &self.unread_prefix {
                Some(prefix) => format!("`{prefix}` is not a time that gptui can read, so the log's lines"),
                None => "The log has no times, so its lines".to_owned(),
            };
            let text = format!(
                "{cause} are taken to be 1 s apart, tegrastats' default. If it ran with another interval, give that, \
                 as in `--interval 100ms`."
            );
            self.note(Subject::Interval, Level::WARNING, &text);
        } else if self.clock.counted {
            let interval = humantime::format_duration(Duration::from_nanos(self.clock.interval()));
            self.note(Subject::Interval, Level::INFO, &format!("Lines without a time are placed {interval} apart."));
        }
        if self.clock.spread {
            let text = "The log's times are whole seconds, so lines that share one are spread evenly over it.";
            self.note(Subject::Spread, Level::INFO, text);
        }
        let has_whole_seconds = self.first_stamps.is_some_and(|stamps| stamps.first.resolution_ns == SECOND);
        if has_whole_seconds && matches!(self.time_source, TimeSource::Increments { total_ns: 1.. }) {
            let text = "Each line gives the time since the one before, without its fraction of a second, so the log \
                        may be longer than shown. Use `ts %.s` in place of `ts -i`.";
            self.note(Subject::Increments, Level::WARNING, text);
        }
    }

    fn note_clock_changes(&mut self) {
        if self.clock.jumps > 0 {
            let text = "The log's clock jumps back, or ahead by over a year. Lines after a jump follow on directly.";
            self.note(Subject::Jumps, Level::WARNING, text);
        }
        if self.clock.calendar.summer_time_began {
            let text = "The log's times have no zone, and skip one hour of the night. That is taken as the start of \
                        summer time. If tegrastats paused for that hour instead, the log is an hour longer than shown.";
            self.note(Subject::SummerTimeBegan, Level::WARNING, text);
        }
        if self.clock.calendar.summer_time_ended {
            let text = "The log's times repeat one hour of the night. That is taken as the end of summer time.";
            self.note(Subject::SummerTimeEnded, Level::INFO, text);
        }
        if let Some(Doubt { order, pause_ns, other_pause_ns }) = self.clock.calendar.doubt {
            let first = if order == Order::DayFirst { "day" } else { "month" };
            let text = format!(
                "The log's dates do not show whether the day or the month comes first. They are read with the {first} \
                 first, which makes a pause {} long, and not {}. Dates such as 2026-03-04 leave no doubt.",
                days_and_hours(pause_ns),
                days_and_hours(other_pause_ns),
            );
            self.note(Subject::DateOrder, Level::WARNING, &text);
        }
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.place_waiting()?;
        self.unknown_told = 0;
        self.flush()?;
        self.output.record(End::at(self.clock.last()));
        self.output.flush()
    }
}

fn header(first: Option<Stamps>, clock: &Clock) -> Header<String> {
    let wall_ns = first.and_then(|stamps| clock.calendar.wall_ns(stamps.first).or(clock.calendar.wall_ns(stamps.last)));
    Header { producer: "tegrastats".into(), wall_ns: wall_ns.unwrap_or(0), ..Header::new() }
}

fn days_and_hours(ns: u64) -> String {
    let hours = ns as f64 / (3600 * SECOND) as f64;
    if hours < 48.0 { format!("{hours:.1} hours") } else { format!("{:.0} days", hours / 24.0) }
}
