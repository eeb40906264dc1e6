//! Bounds the memory of a slice. Blocks compress so well that a small file can put any number of
//! events in one moment.

/// The memory that one slice may take. That is about 3.7 million kernels, where a slice is planned
/// to hold 65,536 events.
pub const SLICE_BYTES: usize = 256 << 20;

/// About what a thread or a device costs a slice, apart from its events.
pub(super) const LANE_BYTES: usize = 256;

/// The memory that a slice has taken so far.
#[derive(Default)]
pub(crate) struct MemoryBudget {
    used: usize,
}

impl MemoryBudget {
    pub fn charge(&mut self, bytes: usize) {
        self.used += bytes;
    }

    pub fn is_spent(&self) -> bool {
        self.used >= SLICE_BYTES
    }
}
