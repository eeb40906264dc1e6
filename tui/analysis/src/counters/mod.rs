//! What is known of how kernels use the GPU: from their launch shapes, from exact counters, and
//! from samples.

mod compare;
mod derive;
mod exact;
mod occupancy;
mod profile;
mod prologue;
mod reading;
mod usage;
mod verdict;

pub(crate) use compare::compare;
pub use derive::{HEADLINES, Headline};
pub use occupancy::Occupancy;
pub use profile::Profile;
pub use reading::{Method, Reading};
pub use usage::{Counters, Usage};
