//! Compares two runs, A and B.
//!
//! Runs differ in length and in start-up, so totals would mislead. The steady state stands for a
//! run that has one, and all is compared by medians or by the step.

mod change;
mod pairing;
mod run;
mod table;
mod variants;

pub use change::{Change, MIN_RUNS};
pub use run::Run;
pub use table::ChangeTable;
