//! Writes a window of an indexed trace, in our own format, in Perfetto's, as sums by stack, or into a
//! Parquet data set.
//!
//! The first two read what an event's fields mean from [`wire::Kind::info`], so a new kind of event needs no
//! code here.

mod cut;
mod data_set;
mod holes;
mod part;
mod perfetto;
mod stacks;

pub use cut::write_cut;
pub use data_set::{Addition, DataSet};
pub use part::Part;
pub use perfetto::{PERFETTO_EXTENSIONS, write_perfetto, write_perfetto_of};
pub use stacks::{write_folded, write_folded_of, write_pprof, write_pprof_of};
