//! The summary of a window: as text for people, and as fields or a table for programs.

mod fields;
mod levels;
mod steps;
mod table;
mod words;

pub use fields::Summary;
pub use table::{DeviceRow, DeviceTable};
pub use words::text;
