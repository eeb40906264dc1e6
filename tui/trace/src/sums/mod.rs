//! The building blocks of the tracks' sums.

pub(crate) mod distribution;
pub(crate) mod level;
pub(crate) mod merge;
pub(crate) mod packed;
