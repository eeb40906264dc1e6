//! Writes a window of an indexed trace, in our own format, in Perfetto's, as sums by stack, or into a
//! Parquet data set.
//!
//! The first two read what an event's fields mean from [`wire::Kind::info`], so a new kind of event needs no
//! code here.

mod cut;
mod data_set;
mod holes;
mod perfetto;
mod stacks;

pub use cut::write_cut;
pub use data_set::{Addition, DataSet};
pub use perfetto::{PERFETTO_EXTENSIONS, write_perfetto};
pub use stacks::{write_folded, write_pprof};
