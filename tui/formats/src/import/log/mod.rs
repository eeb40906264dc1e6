//! What the logs of sensors share: their lines, and the times in them.

pub mod calendar;
pub mod clock;
pub mod line_reader;
pub mod stamp;
