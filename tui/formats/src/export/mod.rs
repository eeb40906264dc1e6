//! Writes a window of an indexed trace, in our own format or in Perfetto's.
//!
//! Both read what an event's fields mean from [`wire::Kind::info`], so a new kind of event needs no
//! code here.

mod cut;
mod holes;
mod perfetto;

pub use cut::write_cut;
pub use perfetto::{PERFETTO_EXTENSIONS, write_perfetto};
