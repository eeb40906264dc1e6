//! What the screens with a time axis share: their keys, and the drawing of a row of cells.

mod cells;
mod keys;
mod scene;

pub use cells::{Cells, WAITING, cause_glyph, legend, overall_level};
pub use keys::{
    AxisAction, PLOT_KEYS, PlotAction, RowAction, help, mark_hint, move_hint, zoom_hint,
};
pub use scene::Scene;
