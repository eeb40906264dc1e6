//! What the screens with a time axis share: their keys, and the drawing of a row of cells.

mod cells;
mod keys;
mod scene;

pub use cells::{Cells, WAITING, idle_legend, legend, overall_level};
pub use keys::{
    AxisAction, PLOT_KEYS, PlotAction, RowAction, axis_help, enter_help, help, mark_hint,
    move_hint, show_all_hint, zoom_hint,
};
pub use scene::Scene;
