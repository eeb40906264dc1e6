//! Writes a log's readings as samples, with notes on what had to be assumed.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use wire::codes::Level;
use wire::record::{End, Header, Metric};
use wire::{Batch, Event, MetricId, ProcessId};

use super::fields::{Caveat, Fields, Reading};
use super::line::Line;
use super::time_source::TimeSource;
use crate::Error;
use crate::import::log::calendar::{DateOrder, UncertainPause};
use crate::import::log::clock::Clock;
use crate::import::log::stamp::{SECOND, Stamps};
use crate::import::metric_table::MetricTable;
use crate::import::name_counts::NameCounts;
use crate::writer::TraceWriter;

/// This many samples may wait for the end of their second. tegrastats cannot print a hundredth of
/// it.
const MAX_WAITING_SAMPLES: usize = 1 << 22;

/// A note quotes no more than this many characters of a line's prefix.
const MAX_QUOTED_CHARS: usize = 40;

/// What the note on unknown fields calls the pieces of lines that were wrapped or garbled.
const BROKEN_LINES: &str = "lines with fields that do not start at RAM";

/// The ids of the notes. Those of the [`Caveat`]s follow the last.
#[derive(Clone, Copy)]
enum NoteId {
    Interval = 1,
    Spread,
    Jumps,
    UnknownFields,
    DateOrder,
    SummerTimeBegan,
    SummerTimeEnded,
    Increments,
    FirstCaveat,
}

/// A sample that has no time yet.
struct UntimedSample {
    metric: MetricId,
    value: i64,
}

/// Turns lines into a recording, once it is known where their times come from.
pub struct LogWriter<'a> {
    writer: TraceWriter<'a>,
    time_source: TimeSource,
    /// The first line's times, which date the recording.
    first_stamps: Option<Stamps>,
    /// The text before the first line's fields, if it has digits but is not a time.
    unread_prefix: Option<String>,
    clock: Clock,
    metrics: MetricTable,
    /// The metrics of the latest line that was given a time.
    last_metrics: BTreeSet<MetricId>,
    /// The lines that repeat the last stamp. Their times depend on how many more do.
    waiting_lines: Vec<Vec<UntimedSample>>,
    /// The samples since the last flush.
    batch: Batch,
    caveats: BTreeSet<Caveat>,
    unknown_fields: NameCounts,
    /// How many names the latest note on unknown fields had.
    noted_unknown_fields: usize,
}

impl<'a> LogWriter<'a> {
    pub fn new(
        first: &Line,
        time_source: TimeSource,
        interval: Option<Duration>,
        out: &'a mut dyn Write,
    ) -> Self {
        let clock = Clock::new(interval);
        let mut unread_prefix = None;
        if first.stamps.is_none() && first.prefix.contains(|c: char| c.is_ascii_digit()) {
            unread_prefix = Some(first.prefix.trim().chars().take(MAX_QUOTED_CHARS).collect());
        }
        LogWriter {
            writer: TraceWriter::new(header(first.stamps, &clock), first.fields.trim_end(), out),
            time_source,
            first_stamps: first.stamps,
            unread_prefix,
            clock,
            metrics: MetricTable::default(),
            last_metrics: BTreeSet::new(),
            waiting_lines: Vec::new(),
            batch: Batch::new(ProcessId::NODE),
            caveats: BTreeSet::new(),
            unknown_fields: NameCounts::default(),
            noted_unknown_fields: 0,
        }
    }

    pub fn count_broken_lines(&mut self, count: u64) {
        self.unknown_fields.add(BROKEN_LINES, count);
    }

    pub fn add(&mut self, line: &Line) -> Result<(), Error> {
        let stamp = self.time_source.pick(line.stamps);
        let fields = Fields::parse(&line.fields);
        for name in &fields.unknown {
            self.unknown_fields.add(name, 1);
        }
        self.caveats.extend(fields.caveats);
        let mut samples = Vec::new();
        for reading in &fields.readings {
            samples.push(UntimedSample {
                metric: self.metric_id(reading)?,
                value: reading.value,
            });
        }

        let has_room = self.waiting_lines.len() * self.metrics.all().len() < MAX_WAITING_SAMPLES;
        if self.clock.is_repeat(stamp) && has_room {
            self.waiting_lines.push(samples);
            return Ok(());
        }
        self.place_waiting_lines()?;
        let time = self.clock.next(stamp);
        self.place_line(time, &samples)
    }

    fn metric_id(&mut self, reading: &Reading) -> Result<MetricId, Error> {
        self.metrics.id(&reading.name, || Metric {
            unit: reading.unit.symbol.into(),
            decimals: reading.unit.decimals,
            source: wire::limits::clip(&reading.source).to_owned(),
            ..Metric::default()
        })
    }

    fn place_waiting_lines(&mut self) -> Result<(), Error> {
        let lines = std::mem::take(&mut self.waiting_lines);
        for samples in &lines {
            let time = self.clock.next_repeat(lines.len());
            self.place_line(time, samples)?;
        }
        Ok(())
    }

    /// Adds the samples of one line to the batch, at this time.
    fn place_line(&mut self, time: u64, samples: &[UntimedSample]) -> Result<(), Error> {
        if time >= wire::limits::TIME_NS {
            return Err(Error::limit(
                "the time from the first line to the last",
                "146 years",
            ));
        }
        for sample in samples {
            self.batch
                .events
                .push(Event::sample(sample.metric, time, sample.value));
        }

        // tegrastats leaves out what is powered down, so a series that stops is marked as missing.
        let metrics: BTreeSet<MetricId> = samples.iter().map(|sample| sample.metric).collect();
        for &stopped in self.last_metrics.difference(&metrics) {
            self.batch
                .events
                .push(Event::sample(stopped, time, Event::NO_READING));
        }
        self.last_metrics = metrics;
        Ok(())
    }

    /// Writes the new samples, and all records again. The encoder passes on only those that
    /// changed.
    pub fn flush(&mut self) -> Result<(), Error> {
        // Later dates can show that the first one had its day first.
        self.writer.record(header(self.first_stamps, &self.clock));
        let interval_ns = self.clock.interval_ns();
        for metric in self.metrics.all() {
            self.writer.record(Metric {
                interval_ns,
                ..metric.clone()
            });
        }
        self.writer.batch(&self.batch);
        self.batch.events.clear();

        for &caveat in &self.caveats {
            self.writer.note(
                NoteId::FirstCaveat as u32 + caveat as u32,
                Level::INFO,
                caveat.text(),
            );
        }
        self.note_interval();
        self.note_clock_changes();
        self.note_unknown_fields();
        self.writer.flush()
    }

    fn note(&mut self, id: NoteId, level: Level, text: &str) {
        self.writer.note(id as u32, level, text);
    }

    /// Lists the unknown fields if there is a new one. Their counts alone change with every line.
    fn note_unknown_fields(&mut self) {
        if self.unknown_fields.distinct_names() > self.noted_unknown_fields
            && let Some(list) = self.unknown_fields.list()
        {
            self.noted_unknown_fields = self.unknown_fields.distinct_names();
            let text = format!("Unknown fields that were left out: {list}.");
            self.note(NoteId::UnknownFields, Level::WARNING, &text);
        }
    }

    fn note_interval(&mut self) {
        if self.clock.is_interval_assumed() {
            let cause = match &self.unread_prefix {
                Some(prefix) => {
                    format!("`{prefix}` is not a time that gptui can read, so the log's lines")
                }
                None => "The log has no times, so its lines".to_owned(),
            };
            let text = format!(
                "{cause} are taken to be 1 s apart, tegrastats' default. \
                 If it ran with another interval, give that, as in `--interval 100ms`."
            );
            self.note(NoteId::Interval, Level::WARNING, &text);
        } else if self.clock.has_unstamped_lines {
            let interval =
                humantime::format_duration(Duration::from_nanos(self.clock.interval_ns()));
            self.note(
                NoteId::Interval,
                Level::INFO,
                &format!("Lines without a time are placed {interval} apart."),
            );
        }
        if self.clock.has_spread_lines {
            let text = "The log's times are whole seconds, \
                so lines that share one are spread evenly over it.";
            self.note(NoteId::Spread, Level::INFO, text);
        }
        let has_whole_seconds = self
            .first_stamps
            .is_some_and(|stamps| stamps.first.resolution_ns == SECOND);
        if has_whole_seconds && matches!(self.time_source, TimeSource::Increments { total_ns: 1.. })
        {
            let text = "Each line gives the time since the one before, \
                without its fraction of a second, so the log may be longer than shown. \
                Use `ts %.s` in place of `ts -i`.";
            self.note(NoteId::Increments, Level::WARNING, text);
        }
    }

    fn note_clock_changes(&mut self) {
        if self.clock.has_jumped {
            let text = "The log's clock jumps back, or ahead by over a year. \
                Lines after a jump follow on directly.";
            self.note(NoteId::Jumps, Level::WARNING, text);
        }
        if self.clock.calendar.summer_time_began {
            let text = "The log's times have no zone, and skip one hour of the night. \
                That is taken as the start of summer time. \
                If tegrastats paused for that hour instead, the log is an hour longer than shown.";
            self.note(NoteId::SummerTimeBegan, Level::WARNING, text);
        }
        if self.clock.calendar.summer_time_ended {
            let text = "The log's times repeat one hour of the night. \
                That is taken as the end of summer time.";
            self.note(NoteId::SummerTimeEnded, Level::INFO, text);
        }
        if let Some(UncertainPause {
            order,
            pause_ns,
            other_pause_ns,
        }) = self.clock.calendar.uncertain_pause
        {
            let first = if order == DateOrder::DayFirst {
                "day"
            } else {
                "month"
            };
            let text = format!(
                "The log's dates do not show whether the day or the month comes first. \
                 They are read with the {first} first, which makes a pause {} long, and not {}. \
                 Dates such as 2026-03-04 leave no doubt.",
                hours_or_days(pause_ns),
                hours_or_days(other_pause_ns),
            );
            self.note(NoteId::DateOrder, Level::WARNING, &text);
        }
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.place_waiting_lines()?;
        // The last note on unknown fields gets the final counts.
        self.noted_unknown_fields = 0;
        self.flush()?;
        self.writer.record(End::at(self.clock.last_ns()));
        self.writer.flush()
    }
}

fn header(first: Option<Stamps>, clock: &Clock) -> Header<String> {
    let wall_ns = first.and_then(|stamps| {
        clock
            .calendar
            .wall_ns(stamps.first)
            .or(clock.calendar.wall_ns(stamps.last))
    });
    Header {
        producer: "tegrastats".into(),
        wall_ns: wall_ns.unwrap_or(0),
        ..Header::new()
    }
}

/// A duration in the one unit that suits it.
fn hours_or_days(ns: u64) -> String {
    let hours = ns as f64 / (3600 * SECOND) as f64;
    if hours < 48.0 {
        format!("{hours:.1} hours")
    } else {
        format!("{:.0} days", hours / 24.0)
    }
}
