//! The findings as rows, with the fields that they have in the summary.

use crate::code::words;
use crate::findings::Finding;
use crate::table::Column;

/// Lists the columns of the table.
pub fn columns() -> Vec<Column<Finding>> {
    type C = Column<Finding>;
    let mut columns = vec![
        C::text("kind", "kind", |row| row.kind),
        C::text("text", "finding", |row| &row.text),
        C::text("next_step", "next", |row| &row.advice),
        C::time("start_ns", "start", |row| Some(row.moment?.start)),
        C::time("end_ns", "end", |row| Some(row.moment?.end)),
        C::duration("gain_ns", "gain", |row| Some(row.gain?.ns)),
    ];
    columns.extend(words::location_columns(true, |row: &Finding| {
        row.stack.as_deref()
    }));
    columns
}
