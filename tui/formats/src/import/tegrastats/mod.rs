//! Logs of NVIDIA's tegrastats, saved or piped live. Metrics get the names that the sampler gives
//! them.

mod fields;
mod journal;
mod line;
mod log_writer;
mod time_source;
mod values;

use std::io::{Read, Write};
use std::time::Duration;

use self::line::{Line, find_fields, has_pieces_of_fields, without_cut_number};
use self::log_writer::LogWriter;
use self::time_source::TimeSource;
use crate::Error;
use crate::import::log::handover::Handover;
use crate::import::log::line_reader::{LineEnd, LineReader, plain_text};
use crate::import::log::stamp::{self, Stamps};

/// Whether any line of `text` holds tegrastats' readings.
pub fn has_readings(text: &str) -> bool {
    text.split(['\n', '\r']).any(is_reading)
}

/// Whether `line` is an entry of `journalctl --output json` that holds tegrastats' readings.
pub fn is_journal_entry(line: &str) -> bool {
    journal::as_plain_line(line).is_some_and(|line| is_reading(&line))
}

fn is_reading(line: &str) -> bool {
    find_fields(&without_tabs(&plain_text(line))).is_some()
}

fn without_tabs(line: &str) -> String {
    line.replace('\t', " ")
}

/// Writes a log as frames, line by line. `interval` is the time between lines that have no times.
pub fn import(
    reader: &mut dyn Read,
    interval: Option<Duration>,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut lines = LineReader::new(reader);
    let mut importer = Importer::new(interval, out);
    while lines.read(|line, end| importer.add_ended_line(&without_tabs(line), end))? {
        importer.flush()?;
    }
    importer.finish(&without_tabs(&lines.partial_line()))
}

/// Tells readings from other lines, and holds the first back until it is clear what their times
/// mean.
struct Importer<'a> {
    interval: Option<Duration>,
    lines: Handover<'a, LogWriter<'a>>,
    /// A time on a line of its own, which belongs to the next readings.
    stamp_above: Option<Stamps>,
    /// How many lines had only pieces of readings, and have not been reported to the writer.
    broken_lines: u64,
    /// The number of words in the latest line with readings.
    last_word_count: usize,
}

impl<'a> Importer<'a> {
    fn new(interval: Option<Duration>, out: &'a mut dyn Write) -> Self {
        Importer {
            interval,
            lines: Handover::new(out),
            stamp_above: None,
            broken_lines: 0,
            last_word_count: 0,
        }
    }

    fn add_ended_line(&mut self, text: &str, end: LineEnd) -> Result<(), Error> {
        if find_fields(text).is_some() {
            self.last_word_count = text.split_whitespace().count();
        }
        match end {
            LineEnd::LineBreak => self.add_line(text),
            LineEnd::Zeros => self.add_line(without_cut_number(text)),
        }
    }

    fn add_line(&mut self, text: &str) -> Result<(), Error> {
        let journal_entry = journal::as_plain_line(text);
        let text = journal_entry.as_deref().unwrap_or(text);
        let Some(fields_start) = find_fields(text) else {
            self.add_other_line(text);
            return Ok(());
        };

        let (prefix, fields) = text.split_at(fields_start);
        let stamp_above = self.stamp_above.take();
        let stamps = stamp::find(prefix).or(stamp_above);
        let line = Line {
            prefix: prefix.to_owned(),
            stamps,
            fields: fields.to_owned(),
        };
        self.lines.add(line)?;
        self.try_begin(false)
    }

    /// Takes a line without readings, which may still have a time for the next one.
    fn add_other_line(&mut self, text: &str) {
        if self.lines.has_lines() && has_pieces_of_fields(text) {
            self.broken_lines += 1;
        }
        self.stamp_above = stamp::alone(text).or(self.stamp_above);
    }

    /// Begins to write if the held lines show what their times mean. `is_all` says that no more
    /// will come.
    fn try_begin(&mut self, is_all: bool) -> Result<(), Error> {
        let choose = |held: &[Line]| {
            let stamps: Vec<_> = held.iter().map(|line| line.stamps).collect();
            TimeSource::choose(&stamps, is_all)
        };
        self.lines.try_begin(choose, |time_source, first, out| {
            LogWriter::new(first, time_source, self.interval, out)
        })
    }

    fn flush(&mut self) -> Result<(), Error> {
        let Some(writer) = &mut self.lines.writer else {
            return Ok(());
        };
        if self.broken_lines > 0 {
            writer.count_broken_lines(self.broken_lines);
            self.broken_lines = 0;
        }
        writer.flush()
    }

    /// Takes the text after the last line end, and closes the recording.
    fn finish(mut self, last_line: &str) -> Result<(), Error> {
        // A whole last line may lack its line end too, but is then no shorter than the one before.
        let is_cut_short = last_line.split_whitespace().count() < self.last_word_count;
        let last_line = if is_cut_short {
            without_cut_number(last_line)
        } else {
            last_line
        };
        self.add_line(last_line)?;
        self.try_begin(true)?;
        self.flush()?;
        self.lines.writer.map_or(Ok(()), LogWriter::finish)
    }
}
