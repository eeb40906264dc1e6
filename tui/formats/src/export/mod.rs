//! Writes a window of an indexed trace, in our own format, in Perfetto's, or as sums by stack.
//!
//! The first two read what an event's fields mean from [`wire::Kind::info`], so a new kind of event needs no
//! code here.

mod cut;
mod holes;
mod perfetto;
mod stacks;

pub use cut::write_cut;
pub use perfetto::{PERFETTO_EXTENSIONS, write_perfetto};
pub use stacks::{write_folded, write_pprof};
