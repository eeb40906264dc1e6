//! The ids that the index adds to those of the format.

use wire::{ProcessId, ThreadId};

/// The number of a text in [`Names`](crate::Names).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(pub(crate) u32);

/// A thread of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey {
    pub process: ProcessId,
    pub thread: ThreadId,
}
