//! The tables of one recording, and the columns that each has beyond its report's.

use std::borrow::Borrow;
use std::io;
use std::sync::Arc;

use analysis::Analysis;
use analysis::session::Recording;
use analysis::summary::{DeviceTable, Summary};
use analysis::table::{Column, Table};
use analysis::tables::events::{self, EventRow};
use analysis::tables::gaps::{self, GapTable};
use analysis::tables::kernels::{By, KernelTable};
use analysis::tables::lines::LineTable;
use analysis::tables::steps::{self, StepRow};
use analysis::tables::{findings, metrics};
use trace::{Job, Window};
use wire::{Kind, ProcessId};

use super::folder::{Draft, INDEX_TABLE};
use super::row_group::{RowGroups, signed};
use super::streams::{
    PartWriter, StreamFiles, VARYING_IN_EVENTS, VARYING_IN_GAPS, VARYING_IN_STEPS,
};
use super::table_file::{TIMESTAMP_FIELD, TableFile};

/// Of a window that a link has reduced, the longest gaps are written, as many as a report lists.
const MAX_REDUCED_GAPS: usize = 1_000_000;

/// Writes every table of a window. If the job is cancelled, some lack rows.
pub fn write(
    recording: &Recording,
    analysis: &Analysis,
    window: Window,
    draft: &mut Draft,
    job: &Job,
) -> io::Result<()> {
    let mut writer = TableWriter { recording, draft };
    writer.write_streams(analysis, window, job)?;
    writer.write_metrics(window, job)?;
    writer.write_sums(analysis)
}

struct TableWriter<'a> {
    recording: &'a Recording,
    draft: &'a mut Draft,
}

impl TableWriter<'_> {
    /// Begins a table's file, with the columns that say where its rows are from.
    fn create<Row, const VARYING: usize>(
        &mut self,
        table: &'static str,
        mut columns: Vec<Column<Row>>,
        varying: &[&str; VARYING],
        process_of: impl Fn(&Row) -> Option<ProcessId> + Send + Sync + 'static,
    ) -> io::Result<TableFile<Row, VARYING>> {
        let facts = self.recording.view.facts();
        let wall_ns = Some(facts.header.wall_ns).filter(|&ns| ns > 0);
        let start_us = wall_ns.map(|ns| (ns / 1000) as i64);
        columns.extend(self.recording.columns(process_of));
        columns.extend([
            constant("job", facts.job().unwrap_or_default()),
            constant("recording", &self.draft.entry.recording),
            Column::id(TIMESTAMP_FIELD, "recorded at", move |_: &Row| start_us),
        ]);
        TableFile::new(self.draft.create(table)?, columns, varying)
    }

    /// Writes a table that is small beside the events.
    fn write_rows<Row>(
        &mut self,
        table: &'static str,
        columns: Vec<Column<Row>>,
        rows: impl Iterator<Item = impl Borrow<Row>>,
    ) -> io::Result<()> {
        let file = self.create(table, columns, &[], |_| None)?;
        push_all(&file, rows);
        file.close()
    }

    fn write_streams(&mut self, analysis: &Analysis, window: Window, job: &Job) -> io::Result<()> {
        let view = &analysis.view;
        let mut event_columns = events::columns(view);
        event_columns.extend(kernel_columns());
        let files = StreamFiles {
            events: self.create("events", event_columns, &VARYING_IN_EVENTS, |row| {
                Some(row.item.process)
            })?,
            gaps: self.create("gaps", gaps::columns(view, false), &VARYING_IN_GAPS, |_| {
                None
            })?,
            steps: self.create(
                "steps",
                steps::columns(analysis),
                &VARYING_IN_STEPS,
                |row| row.process,
            )?,
        };

        view.visit(window, &analysis.totals, job, || {
            PartWriter::new(analysis, &files, job)
        });
        push_all::<StepRow, _>(&files.steps, StepRow::of_launches(analysis));
        if analysis.totals.lacks_work {
            let totals = Arc::new(view.totals_with_gaps(window, MAX_REDUCED_GAPS));
            push_all(&files.gaps, GapTable::longest(view, &totals).rows());
        }
        files.events.close()?;
        files.gaps.close()?;
        files.steps.close()
    }

    fn write_metrics(&mut self, window: Window, job: &Job) -> io::Result<()> {
        let view = &self.recording.view;
        let file = self.create("metrics", metrics::columns(), &["time_ns"], |_| None)?;
        let mut groups = RowGroups::new(&file);
        // The only error is that the job is cancelled.
        let _ = metrics::for_each_row(view, window.span(), |row| {
            groups.push_alike(row.without_time(), [signed(row.time_ns())], || row);
            if job.is_cancelled() { Err(()) } else { Ok(()) }
        });
        groups.finish();
        file.close()
    }

    fn write_sums(&mut self, analysis: &Analysis) -> io::Result<()> {
        let Analysis { view, totals, .. } = analysis;
        let kernels = KernelTable::kernels(view, totals, &analysis.counters, By::Device);
        self.write_rows("kernels", kernels.columns(), kernels.rows())?;
        let lines = LineTable::new(view, totals, None, None);
        self.write_rows("lines", lines.columns(), lines.rows())?;
        self.write_rows("findings", findings::columns(), analysis.findings.iter())?;

        let summary = Summary::new(analysis);
        let devices = DeviceTable(&summary);
        let header = &view.facts().header;
        let mut columns = devices.columns();
        columns.extend([
            constant("command", &header.command),
            constant("board", &header.board),
            constant("driver", &header.driver),
        ]);
        self.write_rows(INDEX_TABLE, columns, devices.rows())
    }
}

fn push_all<Row, const VARYING: usize>(
    file: &TableFile<Row, VARYING>,
    rows: impl Iterator<Item = impl Borrow<Row>>,
) {
    let mut groups = RowGroups::<Row, (), VARYING>::new(file);
    for row in rows {
        groups.push(row.borrow());
    }
    groups.finish();
}

/// Makes a column with the same text in every row. An empty text is missing.
fn constant<Row>(field: &'static str, text: &str) -> Column<Row> {
    let text = Some(text.to_owned()).filter(|text| !text.is_empty());
    Column::optional_text(field, field, move |_| Some(text.clone()?.into()))
}

/// Lists the columns by which a query matches kernels across recordings, and passes over those that
/// spin while they wait for other ranks.
fn kernel_columns() -> [Column<EventRow>; 2] {
    fn raw_name(row: &EventRow) -> Option<&str> {
        (row.item.event.kind == Kind::Kernel).then(|| row.names.raw(row.item.name))
    }
    [
        Column::optional_text("raw_name", "raw name", |row| Some(raw_name(row)?.into())),
        Column::id("collective", "collective", |row: &EventRow| {
            Some(wire::is_collective(raw_name(row)?))
        }),
    ]
}
