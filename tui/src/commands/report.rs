//! The options and the steps that all reports share.
//!
//! A report is written for one recording. [`ReportOptions::for_each`] runs it on each of several,
//! joins their tables, and adds the columns that tell them apart.

use std::cell::RefCell;
use std::io;

use analysis::session::{self, Recording};
use analysis::table::{Column, Table};
use analysis::turns;
use anyhow::Result;
use trace::{View, Window};
use wire::ProcessId;

use crate::loading;
use crate::messages::{Warnings, say};
use crate::output::{Format, JoinedTable, PartWriter};
use crate::sources::Sources;
use crate::window::Bounds;

/// The options that all reports take.
#[derive(clap::Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub bounds: Bounds,
    /// Print in this format
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// The recordings that have been read for a report.
pub struct Opened {
    /// There is at least one.
    pub recordings: Vec<Recording>,
    pub window: Window,
    pub format: Format,
    /// Whether the user has named several sources, or a folder.
    pub is_several: bool,
}

impl ReportOptions {
    /// Reads the sources, and finds the window in them.
    pub fn open(&self) -> Result<Opened> {
        let recordings = loading::read_all(&self.sources, &self.bounds)?;
        Ok(Opened {
            window: self.bounds.resolve_among(&recordings)?,
            recordings,
            format: self.format,
            is_several: self.sources.only().is_none(),
        })
    }

    /// Reads the sources, and has `print` print its table for each recording.
    pub fn for_each(&self, print: impl FnMut(&Report<'_>) -> Result<()>) -> Result<()> {
        self.open()?.for_each(print)
    }
}

impl Opened {
    /// Has `print` print its table for each recording.
    pub fn for_each(&self, mut print: impl FnMut(&Report<'_>) -> Result<()>) -> Result<()> {
        let table = RefCell::new(JoinedTable::new(self.format));
        let said = RefCell::default();
        for recording in &self.recordings {
            print(&Report {
                view: recording.view.clone(),
                window: self.window,
                format: self.format,
                recording,
                opened: self,
                table: &table,
                said: &said,
            })?;
        }
        table.into_inner().finish()?;
        self.warn();
        for note in session::clock_notes(&self.recordings) {
            say(&note);
        }
        Ok(())
    }

    /// Says something about one of the recordings. Among several, it is named.
    pub fn say_of(&self, recording: &Recording, text: &str) {
        if self.is_several {
            say(&format!("{}: {text}", recording.name));
        } else {
            say(text);
        }
    }

    /// Says what is wrong with the recordings, if anything is.
    pub fn warn(&self) {
        Warnings::of(&self.recordings).say(self.is_several);
    }
}

/// One recording's part of a report.
pub struct Report<'a> {
    pub view: View,
    pub window: Window,
    pub format: Format,
    pub recording: &'a Recording,
    opened: &'a Opened,
    table: &'a RefCell<JoinedTable>,
    /// The hints that have been given.
    said: &'a RefCell<Vec<String>>,
}

impl Report<'_> {
    /// Prints a table, and [finishes](Self::finish) the report.
    pub fn print(&self, table: &impl Table) -> Result<()> {
        self.print_first(table, usize::MAX)
    }

    /// Prints up to `max_rows` of a table, and [finishes](Self::finish) the report.
    pub fn print_first(&self, table: &impl Table, max_rows: usize) -> Result<()> {
        let row_count = self.print_rows(table, max_rows)?;
        self.finish(row_count, || table.why_empty());
        Ok(())
    }

    /// Prints up to `max_rows` of a table, and returns how many.
    pub fn print_rows<T: Table>(&self, table: &T, max_rows: usize) -> io::Result<u64> {
        let mut rows = table.rows().take(max_rows);
        self.stream(
            table.columns(),
            |_| None,
            |out| rows.try_for_each(|row| out.push(&row)),
        )
    }

    /// Prints the rows that `write` pushes as they come, and returns how many. `process_of` gives
    /// a row's process, for its rank.
    pub fn stream<Row>(
        &self,
        columns: Vec<Column<Row>>,
        process_of: impl Fn(&Row) -> Option<ProcessId> + Send + Sync + 'static,
        write: impl FnOnce(&mut PartWriter<Row>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let columns = self.with_origin(columns, process_of);
        self.table.borrow_mut().add(columns, write)
    }

    /// Among several recordings, adds the columns that name this one. People read them first, and
    /// programs get them after the released ones.
    fn with_origin<Row>(
        &self,
        mut columns: Vec<Column<Row>>,
        process_of: impl Fn(&Row) -> Option<ProcessId> + Send + Sync + 'static,
    ) -> Vec<Column<Row>> {
        if self.opened.is_several {
            let place = if self.format == Format::Table {
                0
            } else {
                columns.len()
            };
            columns.splice(place..place, self.recording.columns(process_of));
        }
        columns
    }

    /// Says something about the recording.
    pub fn say(&self, text: &str) {
        self.opened.say_of(self.recording, text);
    }

    /// Says how to read the table. That is said once, however many recordings there are.
    pub fn hint(&self, text: &str) {
        let mut said = self.said.borrow_mut();
        if !said.iter().any(|earlier| earlier == text) {
            say(text);
            said.push(text.to_owned());
        }
    }

    /// Ends the report with a note on its turns, and with the reason if it has no rows.
    pub fn finish(&self, row_count: u64, why_empty: impl FnOnce() -> String) {
        if let Some(note) = turns::note(&self.view, self.window.span()) {
            self.say(&note);
        }
        if row_count == 0 {
            self.say(&why_empty());
        }
    }
}
