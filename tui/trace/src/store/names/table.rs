//! The names of a trace at one moment, for looking up without a lock.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

use super::short::{self, Parsed};
use super::signature;
use super::stacks::{Stack, StackList};
use super::texts::Texts;
use crate::ids::{NameId, StackId};

/// A kernel's name, which is demangled when it is first shown.
pub(super) type Kernel = (NameId, Arc<OnceLock<Parsed>>);

/// The names that are those of kernels. Tables share them until another kernel turns up.
#[derive(Default)]
pub(super) struct Kernels {
    /// In order of id.
    pub all: Vec<Kernel>,
    /// The short name of each.
    pub short: OnceLock<Vec<String>>,
}

/// The names and stacks read so far. Take it after the answer whose names it should know. The texts are not
/// made safe to print.
#[derive(Default)]
pub struct Names {
    pub(super) texts: Texts,
    pub(super) kernels: Arc<Kernels>,
    pub(super) counted: Arc<FxHashSet<NameId>>,
    pub(super) stacks: StackList,
}

impl Names {
    pub fn ids(&self) -> impl Iterator<Item = NameId> + use<> {
        (0..self.texts.len() as u32).map(NameId)
    }

    /// As it was recorded.
    pub fn raw(&self, name: NameId) -> &str {
        self.texts.text(name)
    }

    /// Demangled, whole.
    pub fn full(&self, name: NameId) -> &str {
        match self.kernel_index(name) {
            Some(index) => &self.parsed(index).full,
            None => self.raw(name),
        }
    }

    /// A kernel's name and template arguments, the same whichever tool demangled it. Overloads
    /// share it.
    pub fn signature(&self, name: NameId) -> String {
        signature::of(self.full(name))
    }

    /// Demangled and shortened. No two kernels of a trace have the same.
    pub fn short(&self, name: NameId) -> &str {
        match self.kernel_index(name) {
            Some(index) => &self.kernels.short.get_or_init(|| self.shorten_kernels())[index],
            None => self.raw(name),
        }
    }

    /// The name with `#` for its numbers, shared by `Frame=17` and `Frame=18`.
    pub fn family(&self, name: NameId) -> NameId {
        self.texts.entry(name).family
    }

    /// Whether a family has so many members that not all have names of their own.
    pub fn is_counted(&self, family: NameId) -> bool {
        self.counted.contains(&family)
    }

    /// A number that depends on the family's text alone.
    pub fn hash(&self, name: NameId) -> u64 {
        self.texts.entry(name).hash
    }

    /// The entries and the location of a stack.
    pub fn stack(&self, stack: StackId) -> &Arc<Stack> {
        self.stacks.get(stack)
    }

    /// Whether any event that has been read has a stack.
    pub(crate) fn has_stacks(&self) -> bool {
        self.stacks.len() > 0
    }

    fn kernel_index(&self, name: NameId) -> Option<usize> {
        self.kernels
            .all
            .binary_search_by_key(&name, |&(id, _)| id)
            .ok()
    }

    fn parsed(&self, kernel_index: usize) -> &Parsed {
        let (name, parsed) = &self.kernels.all[kernel_index];
        parsed.get_or_init(|| Parsed::new(self.raw(*name)))
    }

    /// Kernels are taken in order of their texts, so that the result does not depend on which was
    /// read first.
    fn shorten_kernels(&self) -> Vec<String> {
        let mut indexes: Vec<usize> = (0..self.kernels.all.len()).collect();
        indexes.sort_by_key(|&index| self.raw(self.kernels.all[index].0));
        let parsed: Vec<&Parsed> = indexes.iter().map(|&index| self.parsed(index)).collect();
        let mut short_names = vec![String::new(); indexes.len()];
        for (index, short_name) in indexes.into_iter().zip(short::distinguish(&parsed)) {
            short_names[index] = short_name;
        }
        short_names
    }
}

impl loops::Vocabulary for Names {
    fn text(&self, name: NameId) -> &str {
        self.raw(name)
    }

    fn line(&self, stack: StackId) -> u32 {
        self.stack(stack).location_id().0
    }
}
