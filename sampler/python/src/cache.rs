//! Turns chains of frames into stacks with names, and remembers them.

use rustc_hash::{FxHashMap, FxHashSet};
use wire::stack::{SharedStack, shorten};

use crate::code::Code;
use crate::evidence::Evidence;
use crate::frames::Frame;
use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::memory::Memory;

/// What a chain of frames stands for, as long as its evidence holds.
pub struct KnownStack {
    /// `None` if there is no frame to show.
    pub stack: Option<SharedStack>,
    pub evidence: Evidence,
}

/// The number of a [`KnownStack`]. It is valid until the cache is next trimmed.
#[derive(Clone, Copy)]
pub struct StackIndex(usize);

#[derive(Default)]
pub struct Cache {
    codes: FxHashMap<usize, Code>,
    indexes: FxHashMap<Box<[Frame]>, StackIndex>,
    stacks: Vec<KnownStack>,
    /// Different instructions of one line give equal stacks, which share one allocation.
    distinct: FxHashSet<SharedStack>,
    /// Roughly the bytes that were added since the cache was empty.
    size: usize,
}

impl Cache {
    #[inline]
    pub fn find(&self, frames: &[Frame]) -> Option<StackIndex> {
        self.indexes.get(frames).copied()
    }

    #[inline]
    pub fn stack(&self, index: StackIndex) -> &KnownStack {
        &self.stacks[index.0]
    }

    pub fn code(&self, frame: Frame) -> Option<&Code> {
        self.codes.get(&frame.code)
    }

    #[inline]
    pub fn is_larger_than(&self, bytes: usize) -> bool {
        self.size > bytes
    }

    /// Empties the cache if it has grown beyond `limit` bytes.
    pub fn trim(&mut self, limit: usize) {
        if self.is_larger_than(limit) {
            *self = Cache::default();
        }
    }

    /// Forgets the stack of `frames`, and copies those of their code objects that are new or have
    /// been replaced. `None` if one cannot be read.
    pub fn renew(
        &mut self,
        interpreter: &Interpreter,
        memory: &mut impl Memory,
        frames: &[Frame],
    ) -> Option<()> {
        self.indexes.remove(frames);
        for &frame in frames {
            if self.code(frame).is_some_and(|code| code.is_current(memory)) {
                continue;
            }
            self.codes.remove(&frame.code);
            let code = Code::read(interpreter, memory, frame.code)?;
            self.size += code.size();
            self.codes.insert(frame.code, code);
        }
        Some(())
    }

    /// Makes the stack of `frames` from our copies of their code. `None` if one is missing.
    pub fn add(&mut self, layout: &Layout, frames: &[Frame]) -> Option<StackIndex> {
        let mut entries = Vec::with_capacity(frames.len());
        let mut evidence = Evidence::default();
        // Frames share code, and code shares file names.
        let mut words = FxHashSet::default();
        let mut spans = FxHashSet::default();
        for &frame in frames.iter().rev() {
            let code = self.code(frame)?;
            let described = code.describe(&layout.code, frame.offset(layout));
            entries.extend(described.entry);
            let new_words = code
                .evidence
                .words
                .iter()
                .filter(|&word| words.insert(word));
            evidence.words.extend(new_words);
            spans.extend(code.evidence.spans.iter().cloned());
            spans.extend(described.line_evidence);
        }
        evidence.spans.extend(spans);
        shorten(&mut entries);
        self.size += size_of::<KnownStack>() + size_of_val(frames);
        self.size += size_of_val(&*entries) + evidence.size();

        let index = StackIndex(self.stacks.len());
        let stack = (!entries.is_empty()).then(|| self.share(entries.into()));
        self.stacks.push(KnownStack { stack, evidence });
        self.indexes.insert(frames.into(), index);
        Some(index)
    }

    fn share(&mut self, stack: SharedStack) -> SharedStack {
        if let Some(known) = self.distinct.get(&stack) {
            return known.clone();
        }
        self.distinct.insert(stack.clone());
        stack
    }
}
