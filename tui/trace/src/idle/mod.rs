//! Explains a device's idle time. No track records it: it follows from the gaps in the work, and
//! from the calls, ranges, samples and overheads of the threads that launched the work.

pub(crate) mod blame;
pub(crate) mod causes;
mod culprits;
pub(crate) mod gaps;
pub(crate) mod pool;
pub(crate) mod stacks;
pub(crate) mod sums;
pub(crate) mod time;
