//! Draws a kernel's place under the roofline.
//!
//! Counting operations would take rewriting the kernel. So both axes are relative: upwards is the
//! share of the busiest arithmetic pipe's peak, and to the right is its work for each byte of DRAM,
//! in multiples of that at which the two peaks meet. Both are logarithmic.

use super::derive;
use super::profile::Profile;

/// Each axis reaches this many powers of ten from the ridge.
const DECADES: f64 = 2.0;

/// The columns of the labels of the vertical axis.
const LABEL_COLUMNS: usize = 5;

const KERNEL: char = '*';

/// Draws the plot in this many lines, of which the last is its caption. It is empty if either share
/// is not known.
pub fn draw(profile: &Profile, columns: usize, lines: usize) -> Vec<String> {
    let Some(pipe) = derive::busiest_pipe(&profile.loads) else {
        return Vec::new();
    };
    let Some(memory) = derive::main_memory(&profile.loads) else {
        return Vec::new();
    };
    let width = columns.saturating_sub(LABEL_COLUMNS);
    let height = lines - 1;
    if width < 3 {
        return Vec::new();
    }

    // Each turns a power of ten into a position.
    let column_of =
        |power: f64| ((power / DECADES + 1.0) / 2.0 * (width - 1) as f64).round() as usize;
    let row_of = |power: f64| (-power / DECADES * (height - 1) as f64).round() as usize;
    let roof_at = |row: usize, column: usize| {
        let power = (column as f64 / (width - 1) as f64 * 2.0 - 1.0) * DECADES;
        if row != row_of(power.min(0.0)) {
            ' '
        } else if power < 0.0 {
            '·'
        } else {
            '─'
        }
    };
    let roof_in = |row| (0..width).map(|column| roof_at(row, column)).collect();
    let mut cells: Vec<Vec<char>> = (0..height).map(roof_in).collect();
    let speed = power_of(pipe.share()).clamp(-DECADES, 0.0);
    let intensity = (power_of(pipe.share()) - power_of(memory.share())).clamp(-DECADES, DECADES);
    cells[row_of(speed)][column_of(intensity)] = KERNEL;

    let mut plot = Vec::new();
    for (row, cells) in cells.into_iter().enumerate() {
        let label = match row {
            0 => "100%",
            _ if row == height - 1 => "1%",
            _ => "",
        };
        plot.push(format!("{label:>4} {}", String::from_iter(cells)));
    }
    plot.push(format!("{KERNEL} {}, work/byte", pipe.short_name()));
    plot
}

fn power_of(share: f64) -> f64 {
    share.max(1e-6).log10()
}
