//! Says which table a screen shows, and how. The cells come from the typed tables that the reports
//! print, so a screen and a report cannot disagree.

use analysis::Analysis;
use analysis::counters::page::PageLine;
use analysis::source_files::SourceFiles;
use analysis::table::{Column, Table, Value};
use trace::{Distribution, NameId};

use crate::ui::state::Target;

/// A screen that is a table.
pub trait ListSource {
    /// The screen's [title](crate::ui::screen::Screen::title).
    const TITLE: &'static str;

    /// Whether a row has a [page](ListRow::page).
    const HAS_PAGES: bool = false;

    /// The words of the table that a newcomer may not know, each with its meaning for the help.
    const LEGEND: &'static [(&'static str, &'static str)];

    /// The ways to list or group the rows, which the user can switch between.
    type Mode: Copy + 'static;

    /// The modes, with the one that the screen opens in first.
    const MODES: &'static [Self::Mode];

    /// Gives what the screen calls a mode.
    fn mode_name(mode: Self::Mode) -> &'static str;

    /// Picks the table and its columns.
    fn listing(analysis: &Analysis, mode: Self::Mode) -> Listing;
}

/// What a screen needs of a row besides its cells.
pub trait ListRow {
    /// Gives the place that the user goes to from the row.
    fn target(&self) -> Option<Target>;

    /// Describes the row, with a title first. Only the row under the cursor is asked.
    fn describe(&self, analysis: &Analysis) -> Vec<String>;

    /// Lays out a whole screen about the row, with this many columns.
    fn page(&self, _files: &SourceFiles, _columns: usize) -> Vec<PageLine> {
        Vec::new()
    }

    /// Gives the name whose colour the row has.
    fn colour_name(&self) -> Option<NameId> {
        None
    }

    /// Gives the durations to draw as a histogram.
    fn durations(&self) -> Option<&Distribution> {
        None
    }
}

/// How a screen lays out one column of its table.
#[derive(Clone, Copy)]
pub struct ListColumn {
    /// The [field](Column::field) of the table's column.
    field: &'static str,
    /// The heading, if it is not the table's own.
    heading: Option<&'static str>,
    /// The width. Columns without one hold text, and share what the others leave.
    pub width: Option<u16>,
    /// A narrow terminal leaves out the column with the highest rank first, and none without one.
    pub drop_rank: Option<u8>,
}

impl ListColumn {
    /// Makes a column of this width, whose cells are aligned to the right.
    pub const fn fixed(field: &'static str, width: u16) -> Self {
        ListColumn {
            field,
            heading: None,
            width: Some(width),
            drop_rank: None,
        }
    }

    /// Makes a column of text, which is as wide as the terminal allows.
    pub const fn text(field: &'static str) -> Self {
        ListColumn {
            field,
            heading: None,
            width: None,
            drop_rank: None,
        }
    }

    /// Lets a narrow terminal leave the column out. Those with a higher rank go first.
    pub const fn optional(self, drop_rank: u8) -> Self {
        ListColumn {
            drop_rank: Some(drop_rank),
            ..self
        }
    }

    /// Gives the column a shorter heading than the report's, where that would not fit.
    pub const fn headed(self, heading: &'static str) -> Self {
        ListColumn {
            heading: Some(heading),
            ..self
        }
    }

    /// Gives the heading to draw.
    pub fn heading(&self) -> &'static str {
        self.heading.unwrap_or(self.field)
    }
}

/// A table as a screen shows it.
pub struct Listing {
    /// A line about all rows together, or the reason why there are none.
    pub(super) summary: String,
    pub(super) columns: Vec<ListColumn>,
    /// The index of the column that the rows are sorted by until the user picks another.
    pub(super) sort_column: usize,
    /// Whether the table's own order is already by that column.
    pub(super) is_sorted: bool,
    pub(super) rows: Box<dyn Rows>,
}

impl Listing {
    /// Shows some columns of a table, sorted by the one with the field `sort_field`.
    ///
    /// # Panics
    ///
    /// Panics if the table lacks one of the columns.
    pub fn new<T>(table: T, summary: String, mut columns: Vec<ListColumn>, sort_field: &str) -> Self
    where
        T: Table<Row: ListRow> + 'static,
    {
        let mut table_columns = Vec::new();
        for column in &mut columns {
            let table_column = table
                .column(column.field)
                .unwrap_or_else(|| panic!("no column {}", column.field));
            column.heading.get_or_insert(table_column.heading);
            table_columns.push(table_column);
        }
        let sort_column = columns.iter().position(|column| column.field == sort_field);
        Listing {
            summary,
            columns,
            sort_column: sort_column.expect("the rows are sorted by a column that is shown"),
            is_sorted: false,
            rows: Box::new(TableRows {
                table,
                columns: table_columns,
            }),
        }
    }

    /// Says that the table is already in the wanted order, which saves reading all its rows.
    pub fn already_sorted(self) -> Self {
        Listing {
            is_sorted: true,
            ..self
        }
    }
}

/// A row, with a cell for each column of its listing.
pub(super) struct Row {
    pub cells: Vec<Value<'static>>,
    pub subject: Box<dyn ListRow>,
}

/// The rows of any table. There can be a million, so each is made when it is needed.
pub(super) trait Rows {
    fn len(&self) -> usize;

    fn row(&self, index: usize) -> Row;

    /// Reads one cell, without the cost of the row's others.
    fn cell(&self, index: usize, column: usize) -> Value<'static>;
}

/// A table, with those of its columns that are shown.
struct TableRows<T: Table> {
    table: T,
    columns: Vec<Column<T::Row>>,
}

impl<T: Table<Row: ListRow> + 'static> Rows for TableRows<T> {
    fn len(&self) -> usize {
        self.table.len()
    }

    fn row(&self, index: usize) -> Row {
        let row = self.table.row(index);
        let cells = self
            .columns
            .iter()
            .map(|column| column.cell(&row).into_owned())
            .collect();
        Row {
            cells,
            subject: Box::new(row),
        }
    }

    fn cell(&self, index: usize, column: usize) -> Value<'static> {
        self.columns[column]
            .cell(&self.table.row(index))
            .into_owned()
    }
}
