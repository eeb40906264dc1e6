//! The summary of a window: as text for people, and as fields or a table for programs.

mod fields;
mod levels;
mod steps;
mod table;
mod together;
mod words;

pub use fields::Summary;
pub use table::{DeviceRow, DeviceTable};
pub use together::{
    JobSummary, finding_lines, job_findings, job_lines, job_notes, job_title, why_no_straggler,
};
pub use words::text;
