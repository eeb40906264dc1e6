//! What the logs of sensors share: their lines, the times in them, and the writing of their samples.

pub mod calendar;
pub mod clock;
pub mod handover;
pub mod line_reader;
pub mod sample_writer;
pub mod stamp;
