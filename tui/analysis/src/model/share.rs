//! The units into which host time is divided.

use trace::StackId;

use super::activity::Activity;

/// A stretch ends at a set time if this much of it is sleep that keeps a pace.
pub(super) const MIN_PACED_SHARE: f64 = 0.25;

/// An activity at one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Share {
    pub activity: Activity,
    pub stack: Option<StackId>,
    /// Whether the code's own stack is not known, so that `stack` is that of the call after it.
    pub is_before_stack: bool,
}

/// How some time divides. The fractions add up to 1.
pub(super) type Mix = Vec<(Share, f64)>;

/// A call, or the code before one.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub call: u32,
    pub is_call: bool,
    /// The position of its mix.
    pub mix: u32,
    /// Its time, without the profiler's stalls and waits for the GPU.
    pub ns: u64,
    /// The part of that in which the process had no work running.
    pub idle_ns: u64,
}
