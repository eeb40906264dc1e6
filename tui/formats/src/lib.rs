//! Other tools' files, in and out. `docs/import-export.md` says what is kept of each.
//!
//! [`Input::open`] tells a stream's format by its content. An importer writes our frames, so
//! everything that works on a recording works on its result. [`write_cut`] and [`write_perfetto`]
//! write a window of an indexed trace, and [`write_pprof`] and [`write_folded`] its sums by stack.
//! A [`DataSet`] takes the tables of any number of recordings.
#![cfg_attr(not(feature = "sqlite"), allow(dead_code))]

mod error;
mod export;
mod import;
pub mod limits;
mod progress;
mod writer;

pub use error::Error;
pub use export::{
    Addition, DataSet, PERFETTO_EXTENSIONS, Part, write_cut, write_folded, write_folded_of,
    write_perfetto, write_perfetto_of, write_pprof, write_pprof_of,
};
pub use import::{Format, ImportOptions, Input};
pub use progress::Progress;
