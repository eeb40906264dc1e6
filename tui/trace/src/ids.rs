//! The ids that the index adds to those of the format.

pub use loops::{NameId, StackId};
use serde::{Deserialize, Serialize};
use wire::{ProcessId, ThreadId};

/// The highest number that a stack can have.
pub(crate) const MAX_STACK_ID: u32 = (1 << StackAndFlags::STACK_BITS) - 1;

/// A thread of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadKey {
    pub process: ProcessId,
    pub thread: ThreadId,
}

/// The number of a location: a file, a line and a function. Stacks share it if their
/// [`location`](crate::Stack::location) is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LocationId(pub(crate) u32);

/// A stack and a byte of flags in one word. Work and calls come in millions, and so they take no
/// more memory than they would without a stack.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StackAndFlags(u32);

impl StackAndFlags {
    const STACK_BITS: u32 = 24;

    #[inline]
    pub fn new(stack: Option<StackId>, flags: u8) -> Self {
        StackAndFlags(StackId::to_word(stack) << u8::BITS | u32::from(flags))
    }

    #[inline]
    pub fn stack(self) -> Option<StackId> {
        StackId::from_word(self.0 >> u8::BITS)
    }

    #[inline]
    pub fn flags(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    pub fn has(self, flag: u8) -> bool {
        self.flags() & flag != 0
    }

    #[inline]
    pub fn set_if(&mut self, flag: u8, is_wanted: bool) {
        self.0 |= u32::from(flag) * u32::from(is_wanted);
    }

    /// Sets the stack, unless there is one.
    #[inline]
    pub fn default_to(&mut self, stack: Option<StackId>) {
        *self = StackAndFlags::new(self.stack().or(stack), self.flags());
    }
}
