//! Writes the samples of a log as they come, with notes on what its clock did.

use std::hash::Hash;
use std::io::Write;

use wire::codes::Level;
use wire::record::{End, Header, Metric};
use wire::{Batch, Event, MetricId, ProcessId};

use super::calendar::{DateOrder, UncertainPause};
use super::clock::Clock;
use super::stamp::SECOND;
use crate::Error;
use crate::import::metric_table::MetricTable;
use crate::writer::TraceWriter;

/// The ids of the notes that any log can have. An importer's own are lower.
#[derive(Clone, Copy)]
enum NoteId {
    Jumps = 1000,
    DateOrder,
    SummerTimeBegan,
    SummerTimeEnded,
}

pub struct SampleWriter<'a> {
    pub trace: TraceWriter<'a>,
    pub clock: Clock,
    pub metrics: MetricTable,
    /// The samples since the last flush.
    batch: Batch,
}

impl<'a> SampleWriter<'a> {
    /// Begins the recording, whose id comes from the header and `identity`.
    pub fn new(
        header: Header<String>,
        identity: impl Hash,
        clock: Clock,
        out: &'a mut dyn Write,
    ) -> Self {
        SampleWriter {
            trace: TraceWriter::new(header, identity, out),
            clock,
            metrics: MetricTable::default(),
            batch: Batch::new(ProcessId::NODE),
        }
    }

    /// Adds a sample at the time of the clock's latest line.
    pub fn add(&mut self, metric: MetricId, value: i64) -> Result<(), Error> {
        let time = self.time()?;
        self.batch.events.push(Event::sample(metric, time, value));
        Ok(())
    }

    /// The time of the clock's latest line, if the format can carry it.
    pub fn time(&self) -> Result<u64, Error> {
        let time = self.clock.last_ns();
        if time >= wire::limits::TIME_NS {
            return Err(Error::limit(
                "the time from the first line to the last",
                "146 years",
            ));
        }
        Ok(time)
    }

    /// Writes the new samples, and all metrics and notes again. The encoder passes on only those
    /// that changed.
    pub fn flush(&mut self) -> Result<(), Error> {
        let interval_ns = self.clock.interval_ns();
        for metric in self.metrics.all() {
            self.trace.record(Metric {
                interval_ns,
                ..metric.clone()
            });
        }
        self.trace.batch(&self.batch);
        self.batch.events.clear();
        self.note_clock_changes();
        self.trace.flush()
    }

    /// Ends the recording, after the last flush.
    pub fn close(mut self) -> Result<(), Error> {
        self.trace.record(End::at(self.clock.last_ns()));
        self.trace.flush()
    }

    fn note(&mut self, id: NoteId, level: Level, text: &str) {
        self.trace.note(id as u32, level, text);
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
                If the logging paused for that hour instead, the log is an hour longer than shown.";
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
