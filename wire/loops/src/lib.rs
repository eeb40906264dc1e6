//! Finds the steps that a program repeats. The viewer does that for any window of a trace, and the
//! sampler for the recent past, so the rules stand here once.
//!
//! ```text
//! acts ─┬ sequence ─ levels ─ choice ─ pattern ┐
//!       └──────────────────────────────────────┴ pieces ─ turns ─ steps
//! ```
//!
//! [`learn`] makes a [`Pattern`] of a sample of acts, [`cut`] applies it to any span, and
//! [`assemble`] joins the pieces into steps. [`StepRanges`] says whether a range stands for them.

mod acts;
mod assemble;
mod choice;
mod join;
mod learn;
mod level;
mod median;
mod names;
mod numbers;
mod passes;
mod pattern;
mod pieces;
mod ranges;
mod sequence;
mod serving;
mod step;

pub use acts::{Act, Deed, Owner, UNKNOWN_THREAD, put_in_order};
pub use assemble::assemble;
pub use learn::{Lesson, learn};
pub use median::median_by_rank;
pub use names::{NameId, StackId, Vocabulary};
pub use numbers::{MAX_VARIANTS, append_without_numbers, without_numbers};
pub use pattern::Pattern;
pub use pieces::{Piece, cut};
pub use ranges::{RangeSums, StepRanges, WindowSums};
pub use step::{Step, StepKind};
