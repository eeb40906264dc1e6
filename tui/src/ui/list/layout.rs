//! Decides which columns of a table fit in the terminal, and how wide each is.

use analysis::text;

use super::listing::ListColumn;
use super::sorted::SortedRows;

/// Optional columns give way to keep this width for a column of text, and half for each further
/// one.
const MIN_TEXT_WIDTH: u16 = 30;

/// From this width of the terminal on, all columns have two spaces between them.
const WIDE_TERMINAL: u16 = 110;

/// The width that a column of text needs is judged by this many first rows.
const MAX_MEASURED_ROWS: usize = 1000;

/// A column that is in view.
#[derive(Clone, Copy)]
pub struct PlacedColumn {
    /// The column's index in its listing.
    pub index: usize,
    /// The column's distance from the left edge of the table.
    pub offset: u16,
    pub width: u16,
}

/// Places the columns that fit in `total_width`, from left to right.
pub fn place(columns: &[ListColumn], rows: &SortedRows, total_width: u16) -> Vec<PlacedColumn> {
    let mut shown: Vec<usize> = (0..columns.len()).collect();
    let count_texts = |shown: &[usize]| {
        let texts = shown
            .iter()
            .filter(|&&index| columns[index].width.is_none());
        texts.count() as u16
    };
    while width_for_text(columns, &shown, total_width)
        < MIN_TEXT_WIDTH * (count_texts(&shown) + 1) / 2
    {
        let optional = shown
            .iter()
            .copied()
            .filter(|&index| columns[index].drop_rank.is_some());
        let Some(dropped) = optional.max_by_key(|&index| columns[index].drop_rank) else {
            break;
        };
        shown.retain(|&index| index != dropped);
    }

    let mut texts_left = count_texts(&shown);
    let mut width_left = width_for_text(columns, &shown, total_width);
    let mut placed = Vec::new();
    let mut end = 0;
    for index in shown {
        let column = &columns[index];
        let width = match column.width {
            Some(width) => width,
            None if texts_left == 1 => width_left,
            None => {
                let width =
                    needed_width(column, index, rows, width_left).min(width_left / texts_left);
                width_left -= width;
                texts_left -= 1;
                width
            }
        };
        let offset = end + spaces_before(column, total_width);
        placed.push(PlacedColumn {
            index,
            offset,
            width,
        });
        end = offset + width;
    }
    placed
}

fn spaces_before(column: &ListColumn, total_width: u16) -> u16 {
    if column.width.is_none() || total_width >= WIDE_TERMINAL {
        2
    } else {
        1
    }
}

/// Gives the width that the columns of text can share, if those with the indexes `shown` are shown.
fn width_for_text(columns: &[ListColumn], shown: &[usize], total_width: u16) -> u16 {
    // The last cell of each line stays empty.
    let mut used = 1;
    for &index in shown {
        used += spaces_before(&columns[index], total_width) + columns[index].width.unwrap_or(0);
    }
    total_width.saturating_sub(used)
}

/// Measures a column of text, with the arrow that its heading can have.
fn needed_width(column: &ListColumn, index: usize, rows: &SortedRows, max_width: u16) -> u16 {
    let mut needed = column.heading().len() + 1;
    for row in rows.range(0..MAX_MEASURED_ROWS) {
        needed = needed.max(text::width(&text::cut(
            &row.cells[index].for_people(),
            max_width.into(),
        )));
    }
    needed as u16
}
