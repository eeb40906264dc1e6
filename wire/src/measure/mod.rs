//! The arithmetic that a node and a viewer must agree on: busy time, gaps, totals, and what is
//! unknown.

mod busy;
mod causes;
mod coverage;
mod long_waits;
mod losses;
mod span;
mod tally;
mod unreported;

pub use busy::Busy;
pub use causes::{Cause, Disturbances, LaunchedGap};
pub use coverage::Coverage;
pub use losses::Losses;
pub use span::Span;
pub use tally::{Tally, Total};
pub use unreported::Unreported;
