//! Tests that a screen and the report of the same table say the same.

use crate::TraceFile;

/// How many of a table's first rows are compared.
const ROW_COUNT: usize = 10;

/// A table in text, whose columns are two or more spaces apart.
struct TextTable {
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl TextTable {
    /// Reads the first rows of the table whose first line has `heading`.
    fn new(text: &str, heading: &str) -> Self {
        let mut lines = text
            .lines()
            .map(cells)
            .skip_while(|cells| !cells.iter().any(|cell| cell == heading));
        let headings = lines
            .next()
            .unwrap_or_else(|| panic!("no {heading} in:\n{text}"));
        let rows: Vec<_> = lines.take(ROW_COUNT).collect();
        assert_eq!(rows.len(), ROW_COUNT, "{text}");
        TextTable { headings, rows }
    }

    fn column(&self, heading: &str) -> Vec<&str> {
        let index = self
            .headings
            .iter()
            .position(|own| own == heading)
            .unwrap_or_else(|| panic!("no {heading}"));
        self.rows.iter().map(|row| row[index].as_str()).collect()
    }
}

/// Splits a line into cells, without a screen's swatch of colour and its arrow for the order.
fn cells(line: &str) -> Vec<String> {
    let line = line.replace(['█', '▼'], " ");
    line.split("  ")
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .map(String::from)
        .collect()
}

#[test]
fn a_kernels_share_is_the_same_on_the_screen_and_in_the_report() {
    // Copies take a fifth of this recording's GPU time, so a share that counts them stands out.
    let trace = TraceFile::recording("train");
    let screen = TextTable::new(&trace.text("show --screen kernels --size 200x40"), "share");
    let report = TextTable::new(&trace.text("kernels"), "share");
    for heading in ["name", "share", "total", "count", "median", "p99", "max"] {
        assert_eq!(screen.column(heading), report.column(heading), "{heading}");
    }
}

#[test]
fn the_sides_of_a_gap_are_the_same_on_the_screen_and_in_the_report() {
    let trace = TraceFile::recording("train");
    let screen = TextTable::new(&trace.text("show --screen gaps --size 400x40"), "cause");
    let report = trace.rows("gaps");
    for side in ["before", "after"] {
        let names: Vec<&str> = report
            .iter()
            .take(ROW_COUNT)
            .map(|gap| gap[side].as_str().unwrap())
            .collect();
        assert_eq!(screen.column(side), names, "{side}");
    }
    assert_ne!(screen.column("before"), screen.column("after"));
}
