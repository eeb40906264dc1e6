//! What the reports make of a recording with hostile contents.

use std::io::sink;
use std::sync::Arc;

use analysis::Analysis;
use analysis::memory::Statement;
use analysis::ranks::{LateStepTable, RankTable};
use analysis::summary::Summary;
use analysis::table::Table;
use analysis::tables::gaps::GapTable;
use analysis::tables::kernels::{By, KernelTable};
use analysis::tables::lines::LineTable;
use analysis::tables::memory::{MemoryOrder, MemoryReport};
use trace::{Job, View, Window};

const DEADLINE_NS: u64 = 500_000;

/// How many rows of each table are put into words.
const MAX_ROWS: usize = 4;

/// Makes the summary, the tables and the exports of stacks. It leaves out the summary's page, which
/// would read the source files that the recording names.
pub fn check(view: &View) {
    let window = Window::ALL;
    let analysis = Analysis::with_deadline(view, window, Some(DEADLINE_NS), &Job::painting());
    let analysis = analysis.unwrap();
    serde_json::to_writer(sink(), &Summary::new(&analysis)).unwrap();

    let totals = &analysis.totals;
    let steady_totals = analysis.steady_totals.as_ref();
    read_cells(&LineTable::new(view, totals, steady_totals, None));
    read_cells(&GapTable::repeating(view, totals));
    read_cells(&RankTable::new(&analysis.ranks));
    read_cells(&LateStepTable(Arc::clone(&analysis.ranks)));

    let kernels = KernelTable::kernels(view, totals, &analysis.counters, By::Name);
    read_cells(&kernels);
    for row in kernels.rows().take(MAX_ROWS) {
        let profile = &row.usage().profile;
        let _ = profile.describe_stalls();
        let _ = profile.describe_lines();
    }

    let statements = Statement::all(view, window, 0);
    read_cells(&MemoryReport::by_layer(view, &statements));
    read_cells(&MemoryReport::by_line(
        view,
        &statements,
        MemoryOrder::Growth,
    ));

    // These refuse a recording without stacks.
    let _ = formats::write_folded(view, window, &mut sink());
    let _ = formats::write_pprof(view, window, &mut sink());
}

fn read_cells(table: &impl Table) {
    let columns = table.columns();
    for row in table.rows().take(MAX_ROWS) {
        for column in &columns {
            column.cell(&row).for_people();
        }
    }
}
