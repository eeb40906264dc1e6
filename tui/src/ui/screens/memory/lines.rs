//! Draws the list of the lines that hold memory.

use analysis::memory::signed_bytes;
use analysis::tables::memory::{MemoryOrder, MemoryRow};
use analysis::{text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::ui::canvas::{Canvas, styled};
use crate::ui::cursor::Cursor;
use crate::ui::stack_text;
use crate::ui::state::State;

const FIGURE_WIDTH: usize = 11;
const HEAP_WIDTH: usize = 8;

/// The columns of figures, from the left.
const COLUMNS: [(MemoryOrder, &str); 3] = [
    (MemoryOrder::Live, "at cursor"),
    (MemoryOrder::Peak, "at peak"),
    (MemoryOrder::Growth, "growth"),
];

/// The order of the next column.
pub fn next_order(order: MemoryOrder) -> MemoryOrder {
    let position = COLUMNS
        .iter()
        .position(|&(own, _)| own == order)
        .unwrap_or(0);
    COLUMNS[(position + 1) % COLUMNS.len()].0
}

/// Draws the headings on the first line of `area`, and the rows around the cursor below them.
pub fn draw(
    canvas: &mut Canvas<'_>,
    area: Rect,
    rows: &[MemoryRow],
    order: MemoryOrder,
    cursor: &mut Cursor,
    state: &State,
) {
    let mut headings = String::new();
    for (own, heading) in COLUMNS {
        let sign = if own == order { "▼" } else { "" };
        headings += &text::pad(&format!("{sign}{heading}"), FIGURE_WIDTH, true);
    }
    headings += &format!("  {} line", text::pad("heap", HEAP_WIDTH, false));
    canvas.pieces(area, &[styled(headings, Style::new().bold())]);

    let shown = cursor.scroll_to_fit(rows.len(), usize::from(area.height).saturating_sub(1));
    for (index, y) in shown.zip(area.y + 1..) {
        let row = &rows[index];
        let mut style = Style::new();
        if index == cursor.index {
            style = style.reversed();
        } else if row.stack.is_none() {
            style = canvas.theme.faint();
        }
        let line = text::pad(&row_text(row, state), area.width.into(), false);
        canvas.text(area.x, y, &line, area.width, style);
    }
}

fn row_text(row: &MemoryRow, state: &State) -> String {
    let figures = [
        row.live_bytes.map(units::bytes),
        row.peak_bytes.map(units::bytes),
        row.growth_bytes.map(|bytes| signed_bytes(bytes as f64)),
    ];
    let figures = figures.map(|own| text::pad(own.as_deref().unwrap_or("-"), FIGURE_WIDTH, true));
    let heap = text::pad(row.heap.map_or("", |heap| heap.name()), HEAP_WIDTH, false);
    let label = match &row.stack {
        Some(stack) => stack_text::with_source(stack.location(), &state.source_files),
        None => row.label.clone(),
    };
    format!("{}  {heap} {label}", figures.concat())
}
