//! The numbers by which acts name their kernels and stacks. The caller gives them out.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// The number of a text. Equal texts have the same number.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NameId(pub u32);

/// The number of a stack. Stacks with the same texts have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(NonZeroU32);

impl StackId {
    /// The stack with this number, which is 0 for none.
    #[inline]
    pub fn from_word(word: u32) -> Option<StackId> {
        NonZeroU32::new(word).map(StackId)
    }

    /// The reverse of [`from_word`](Self::from_word).
    #[inline]
    pub fn to_word(stack: Option<StackId>) -> u32 {
        stack.map_or(0, |stack| stack.0.get())
    }

    /// The position of the stack among all.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Says what the numbers stand for.
pub trait Vocabulary {
    /// A kernel's name, as it was recorded.
    fn text(&self, name: NameId) -> &str;

    /// A number that stacks share only if they lead through the same line of the user's code.
    fn line(&self, stack: StackId) -> u32;
}
