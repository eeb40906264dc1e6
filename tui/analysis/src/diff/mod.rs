//! Compares two runs, A and B.
//!
//! Runs differ in length and in start-up, so totals would mislead. The steady state stands for a
//! run that has one, and all is compared by medians or by the step. Only the pace is a mean, since rare
//! pauses cost time too.

mod basis;
mod change;
mod lines;
mod measured;
mod pace;
mod pairing;
mod run;
mod table;
mod variants;
mod verdict;
mod whole;

pub use change::Change;
pub use run::Run;
pub use table::ChangeTable;
pub use verdict::Verdict;
