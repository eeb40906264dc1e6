//! Says which of the program's code gave the GPU its work, and which kept it waiting.
//!
//! [`Costs`] has the sums of a window by stack. A [`CallTree`] and the
//! [table of lines](crate::tables::lines) arrange them, and a [`GapTime`] explains one gap. The
//! stack of one event is `names.stack(item.stack()?)`, which [`words`] can write.

mod costs;
mod gap;
mod runtime_names;
mod tree;
pub mod words;

pub use costs::{Cost, Costs, Measure, StackCost};
pub use gap::{GapShare, GapTime};
pub use runtime_names::{call_name, short_call_name};
pub use tree::{CallTree, Libraries, Node};
