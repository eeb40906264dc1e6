//! What is known of how kernels use the GPU: from their launch shapes, from exact counters,
//! from samples of the counters, and from samples of their stalls.

mod compare;
mod derive;
mod exact;
mod faults;
mod occupancy;
pub mod page;
mod profile;
mod prologue;
mod reading;
mod roofline;
mod stalls;
mod usage;
mod verdict;

pub(crate) use compare::compare;
pub use derive::{HEADLINES, Headline};
pub use faults::Fault;
pub use occupancy::Occupancy;
pub use profile::Profile;
pub use reading::{Method, Reading};
pub use usage::{Counters, Usage};
