//! What was found in the interpreter's memory, kept so as to see later whether it is still there.

use std::ops::Range;
use std::sync::Arc;

use crate::memory::{Memory, WORD};

#[derive(Default)]
pub struct Evidence {
    /// A pointer or a length always comes before the words that lie behind it.
    pub words: Vec<Word>,
    /// The pointers to these, and their lengths, are among `words`.
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Word {
    pub address: usize,
    pub value: usize,
}

/// The contents of a `str` or of `bytes`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Span {
    pub address: usize,
    pub bytes: Arc<[u8]>,
    /// How many of the bytes matter.
    pub length: usize,
}

impl Evidence {
    /// Whether memory still has all of it. This stops at the first difference, so nothing is read
    /// from an object that has gone.
    #[inline]
    pub fn holds(&self, memory: &mut impl Memory) -> bool {
        let mut words = self.words.iter();
        let mut spans = self.spans.iter();
        words.all(|word| memory.word(word.address) == Some(word.value))
            && spans.all(|span| memory.has_bytes(span.address, &span.bytes[..span.length]))
    }

    /// Reads the word at `offset` in the structure at `base`, and keeps it.
    pub fn note(&mut self, memory: &mut dyn Memory, base: usize, offset: usize) -> Option<usize> {
        let address = base.wrapping_add(offset);
        let value = memory.word(address)?;
        self.words.push(Word { address, value });
        Some(value)
    }

    /// The addresses that [`holds`](Self::holds) reads.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let words = self.words.iter();
        let spans = self.spans.iter();
        let words = words.map(|word| word.address..word.address + WORD);
        words.chain(spans.map(|span| span.address..span.address + span.length))
    }

    /// Roughly the memory that this takes, without the bytes, which are shared.
    pub fn size(&self) -> usize {
        size_of_val(&*self.words) + size_of_val(&*self.spans)
    }
}

impl Span {
    pub fn read(memory: &mut dyn Memory, address: usize, length: usize) -> Option<Span> {
        Some(Span {
            address,
            bytes: memory.bytes(address, length)?.into(),
            length,
        })
    }
}
