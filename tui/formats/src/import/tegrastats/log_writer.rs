//! Writes a log's readings as samples, with notes on what had to be assumed.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use wire::codes::Level;
use wire::record::{Header, Metric};
use wire::{Event, MetricId};

use super::fields::{Caveat, Fields, Reading};
use super::line::Line;
use super::time_source::TimeSource;
use crate::Error;
use crate::import::log::clock::Clock;
use crate::import::log::handover::LineWriter;
use crate::import::log::sample_writer::SampleWriter;
use crate::import::log::stamp::{SECOND, Stamps};
use crate::import::name_counts::NameCounts;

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
    UnknownFields,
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
    writer: SampleWriter<'a>,
    time_source: TimeSource,
    /// The first line's times, which date the recording.
    first_stamps: Option<Stamps>,
    /// The text before the first line's fields, if it has digits but is not a time.
    unread_prefix: Option<String>,
    /// The metrics of the latest line that was given a time.
    last_metrics: BTreeSet<MetricId>,
    /// The lines that repeat the last stamp. Their times depend on how many more do.
    waiting_lines: Vec<Vec<UntimedSample>>,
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
            writer: SampleWriter::new(
                header(first.stamps, &clock),
                first.fields.trim_end(),
                clock,
                out,
            ),
            time_source,
            first_stamps: first.stamps,
            unread_prefix,
            last_metrics: BTreeSet::new(),
            waiting_lines: Vec::new(),
            caveats: BTreeSet::new(),
            unknown_fields: NameCounts::default(),
            noted_unknown_fields: 0,
        }
    }

    pub fn count_broken_lines(&mut self, count: u64) {
        self.unknown_fields.add(BROKEN_LINES, count);
    }

    fn metric_id(&mut self, reading: &Reading) -> Result<MetricId, Error> {
        self.writer.metrics.id(&reading.name, || Metric {
            unit: reading.unit.symbol.into(),
            decimals: reading.unit.decimals,
            source: wire::limits::clip(&reading.source).to_owned(),
            ..Metric::default()
        })
    }

    fn place_waiting_lines(&mut self) -> Result<(), Error> {
        let lines = std::mem::take(&mut self.waiting_lines);
        for samples in &lines {
            self.writer.clock.next_repeat(lines.len());
            self.place_line(samples)?;
        }
        Ok(())
    }

    /// Adds the samples of the line that the clock has just given its time.
    fn place_line(&mut self, samples: &[UntimedSample]) -> Result<(), Error> {
        self.writer.time()?;
        for sample in samples {
            self.writer.add(sample.metric, sample.value)?;
        }

        // tegrastats leaves out what is powered down, so a series that stops is marked as missing.
        let metrics: BTreeSet<MetricId> = samples.iter().map(|sample| sample.metric).collect();
        for &stopped in self.last_metrics.difference(&metrics) {
            self.writer.add(stopped, Event::NO_READING)?;
        }
        self.last_metrics = metrics;
        Ok(())
    }

    /// Writes the new samples, and all records again. The encoder passes on only those that
    /// changed.
    pub fn flush(&mut self) -> Result<(), Error> {
        // Later dates can show that the first one had its day first.
        self.writer
            .trace
            .record(header(self.first_stamps, &self.writer.clock));
        for &caveat in &self.caveats {
            self.writer.trace.note(
                NoteId::FirstCaveat as u32 + caveat as u32,
                Level::INFO,
                caveat.text(),
            );
        }
        self.note_interval();
        self.note_unknown_fields();
        self.writer.flush()
    }

    fn note(&mut self, id: NoteId, level: Level, text: &str) {
        self.writer.trace.note(id as u32, level, text);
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
        if self.writer.clock.is_interval_assumed() {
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
        } else if self.writer.clock.has_unstamped_lines {
            let interval =
                humantime::format_duration(Duration::from_nanos(self.writer.clock.interval_ns()));
            self.note(
                NoteId::Interval,
                Level::INFO,
                &format!("Lines without a time are placed {interval} apart."),
            );
        }
        if self.writer.clock.has_spread_lines {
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

    pub fn finish(mut self) -> Result<(), Error> {
        self.place_waiting_lines()?;
        // The last note on unknown fields gets the final counts.
        self.noted_unknown_fields = 0;
        self.flush()?;
        self.writer.close()
    }
}

impl LineWriter for LogWriter<'_> {
    type Line = Line;

    fn add(&mut self, line: &Line) -> Result<(), Error> {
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

        let has_room =
            self.waiting_lines.len() * self.writer.metrics.all().len() < MAX_WAITING_SAMPLES;
        if self.writer.clock.is_repeat(stamp) && has_room {
            self.waiting_lines.push(samples);
            return Ok(());
        }
        self.place_waiting_lines()?;
        self.writer.clock.next(stamp);
        self.place_line(&samples)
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
