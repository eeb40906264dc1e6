//! Logs of NVIDIA's tegrastats, saved or piped live. Metrics get the names that the sampler gives them.

mod calendar;
mod clock;
mod fields;
mod journal;
mod lines;
mod log;
mod stamp;
mod time_source;

use std::io::{Read, Write};
use std::time::Duration;

use self::lines::Lines;
use self::log::Log;
use self::stamp::Stamps;
use self::time_source::TimeSource;
use crate::Error;

/// Whether `line` holds tegrastats' readings.
pub fn is_reading(line: &str) -> bool {
    split(&lines::plain(line.as_bytes())).is_some()
}

/// Whether `line` is an entry of `journalctl --output json` that holds tegrastats' readings.
pub fn is_journal_entry(line: &str) -> bool {
    journal::as_plain_line(line).is_some_and(|line| is_reading(&line))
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
    let mut importer =
        Importer { interval, out: Some(out), log: None, held: Vec::new(), stamp_above: None, broken_lines: 0 };
    let mut words = 0;
    while lines.read(|line, is_cut| {
        words = if split(line).is_some() { line.split_whitespace().count() } else { words };
        importer.add(if is_cut { without_cut_number(line) } else { line })
    })? {
        importer.flush()?;
    }
    // A whole last line may lack its line end too, but is then no shorter than the one before.
    let last = lines.rest();
    importer.add(if last.split_whitespace().count() < words { without_cut_number(&last) } else { &last })?;
    importer.begin(true)?;
    importer.flush()?;
    importer.log.map_or(Ok(()), Log::finish)
}

/// A line that was cut may end inside a number, which would then read too low.
fn without_cut_number(line: &str) -> &str {
    match line.rsplit_once(' ') {
        Some((start, last)) if !last.contains(['/', 'C']) && last.ends_with(|c: char| c.is_ascii_digit()) => start,
        _ => line,
    }
}

/// A line with readings.
struct Line {
    prefix: String,
    stamps: Option<Stamps>,
    fields: String,
}

/// Sorts a log's lines, and holds the first readings back until it is clear what their times mean.
struct Importer<'a> {
    interval: Option<Duration>,
    /// The log takes this when it begins.
    out: Option<&'a mut dyn Write>,
    log: Option<Log<'a>>,
    held: Vec<Line>,
    /// A time on a line of its own, which belongs to the next readings.
    stamp_above: Option<Stamps>,
    /// The lines with pieces of readings that the log has not been told of.
    broken_lines: u64,
}

impl Importer<'_> {
    fn add(&mut self, text: &str) -> Result<(), Error> {
        let entry = journal::as_plain_line(text);
        let text = entry.as_deref().unwrap_or(text);
        let Some((prefix, fields)) = split(text) else {
            let has_fields = ["%@", "C/", "mW/", "MB ("].iter().any(|mark| text.contains(mark));
            let has_begun = self.log.is_some() || !self.held.is_empty();
            self.broken_lines += u64::from(has_fields && has_begun);
            self.stamp_above = stamp::alone(text).or(self.stamp_above);
            return Ok(());
        };
        let stamps = stamp::find(prefix).or(self.stamp_above.take());
        let line = Line { prefix: prefix.to_owned(), stamps, fields: fields.to_owned() };
        if let Some(log) = &mut self.log {
            return log.add(&line);
        }
        self.held.push(line);
        self.begin(false)
    }

    /// Begins the log with the held lines, if they are enough. `is_all` says that no more will come.
    fn begin(&mut self, is_all: bool) -> Result<(), Error> {
        let stamps: Vec<_> = self.held.iter().map(|line| line.stamps).collect();
        if let Some(first) = self.held.first()
            && let Some(time_source) = TimeSource::choose(&stamps, is_all)
            && let Some(out) = self.out.take()
        {
            let log = self.log.insert(Log::new(first, time_source, self.interval, out));
            self.held.drain(..).try_for_each(|line| log.add(&line))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        let Some(log) = &mut self.log else { return Ok(()) };
        if self.broken_lines > 0 {
            log.count_broken_lines(std::mem::take(&mut self.broken_lines));
        }
        log.flush()
    }
}
