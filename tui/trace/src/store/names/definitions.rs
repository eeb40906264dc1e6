//! What the ids of a stream stand for.
//!
//! A writer that has forgotten a name, a shape or a stack defines it again under a new id, so there can be
//! many more ids than things. Each thing is kept once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::DefinitionId;
use wire::Overrides;
use wire::record::Shape;
use wire::stack::{self, Entry};

use super::shapes::{NO_SHAPE, Shapes};

/// Writers count ids up, so the ids of shapes are kept in pages of this many neighbours.
const PAGE_IDS: u32 = 64;

/// The most entries that all distinct stacks have together. Later stacks are left out.
const MAX_STACK_ENTRIES: usize = 1 << 23;

/// The entries of a stack, with the ids of their names.
pub(super) type StackDefinition = Arc<[Entry<DefinitionId>]>;

/// The names, shapes and stacks that a stream has defined. Of two definitions with one id, the
/// first counts.
#[derive(Clone, Default)]
pub(crate) struct Definitions {
    names: FxHashMap<DefinitionId, Arc<str>>,
    /// The first id of each text. Shapes refer to their name by it, so that equal shapes compare
    /// equal.
    first_name_ids: HashMap<Arc<str>, DefinitionId>,
    /// The first id of the text of each name that repeats an earlier one.
    repeated_names: FxHashMap<DefinitionId, DefinitionId>,
    stacks: FxHashMap<DefinitionId, StackDefinition>,
    distinct_stacks: HashSet<StackDefinition>,
    /// How many entries `distinct_stacks` have.
    stack_entries: usize,
    has_left_out_stacks: bool,
    /// For each page of ids, their numbers in `shapes`.
    shape_numbers: FxHashMap<u32, Box<[u32; PAGE_IDS as usize]>>,
    shapes: Shapes,
}

impl Definitions {
    /// Returns whether the id is new.
    pub fn define_name(&mut self, id: DefinitionId, text: &str) -> bool {
        if self.names.contains_key(&id) {
            return false;
        }
        let text = self
            .first_name_ids
            .get_key_value(text)
            .map_or_else(|| text.into(), |(known, _)| known.clone());
        let first_id = *self.first_name_ids.entry(text.clone()).or_insert(id);
        if first_id != id {
            self.repeated_names.insert(id, first_id);
        }
        self.names.insert(id, text);
        true
    }

    /// Returns whether the shape's id is new.
    pub fn define_shape(&mut self, shape: &Shape) -> bool {
        if self.shape_number(shape.id) != NO_SHAPE {
            return false;
        }
        let name = self.first_name_id(shape.name);
        let page = self.shape_numbers.entry(shape.id.0 / PAGE_IDS);
        let page = page.or_insert_with(|| Box::new([NO_SHAPE; PAGE_IDS as usize]));
        page[(shape.id.0 % PAGE_IDS) as usize] = self.shapes.intern(&Shape { name, ..*shape });
        true
    }

    /// Returns whether the id is new, and the stack has found room.
    pub fn define_stack(&mut self, id: DefinitionId, entries: &[Entry<DefinitionId>]) -> bool {
        if self.stacks.contains_key(&id) {
            return false;
        }
        let mut entries = self.with_first_name_ids(entries);
        stack::shorten(&mut entries);
        let shared = match self.distinct_stacks.get(&entries[..]) {
            Some(known) => known.clone(),
            None if self.stack_entries + entries.len() > MAX_STACK_ENTRIES => {
                self.has_left_out_stacks = true;
                return false;
            }
            None => {
                self.stack_entries += entries.len();
                let new = StackDefinition::from(entries);
                self.distinct_stacks.insert(new.clone());
                new
            }
        };
        self.stacks.insert(id, shared);
        true
    }

    /// The stack with this id, whose names are given by their first ids. The error is the id of a
    /// definition that it still lacks.
    pub(super) fn whole_stack(&self, id: DefinitionId) -> Result<StackDefinition, DefinitionId> {
        let stack = self.stacks.get(&id).ok_or(id)?;
        if let Some(missing) = name_ids(stack).find(|&name| self.name(name).is_none()) {
            return Err(missing);
        }
        // A name that came after the stack may have turned out to repeat a text.
        if name_ids(stack).any(|name| self.repeated_names.contains_key(&name)) {
            return Ok(self.with_first_name_ids(stack).into());
        }
        Ok(stack.clone())
    }

    /// A number that all ids of one stack share, while these definitions live.
    pub fn stack_identity(&self, id: DefinitionId) -> Option<usize> {
        Some(Arc::as_ptr(self.stacks.get(&id)?).addr())
    }

    /// Whether any stack is defined.
    pub fn has_stacks(&self) -> bool {
        !self.stacks.is_empty()
    }

    /// Whether a stack has found no room.
    pub fn has_left_out_stacks(&self) -> bool {
        self.has_left_out_stacks
    }

    fn first_name_id(&self, id: DefinitionId) -> DefinitionId {
        self.repeated_names.get(&id).copied().unwrap_or(id)
    }

    fn with_first_name_ids(&self, entries: &[Entry<DefinitionId>]) -> Vec<Entry<DefinitionId>> {
        entries
            .iter()
            .map(|entry| entry.map(|&id| self.first_name_id(id)))
            .collect()
    }

    /// The text of the name with this id.
    pub fn name(&self, id: DefinitionId) -> Option<&Arc<str>> {
        self.names.get(&id)
    }

    /// The number of the shape with this id, or [`NO_SHAPE`].
    pub fn shape_number(&self, id: DefinitionId) -> u32 {
        self.shape_numbers
            .get(&(id.0 / PAGE_IDS))
            .map_or(NO_SHAPE, |page| page[(id.0 % PAGE_IDS) as usize])
    }

    /// The number of the shape of a launch that refers to `id` and has `overrides`, or
    /// [`NO_SHAPE`].
    pub fn overridden_shape_number(&mut self, id: DefinitionId, overrides: &Overrides) -> u32 {
        match self.shape(self.shape_number(id)) {
            Some(shape) => self.shapes.intern(&overrides.apply(&shape)),
            None => NO_SHAPE,
        }
    }

    /// The shape with this number.
    pub fn shape(&self, number: u32) -> Option<Shape> {
        self.shapes.get(number)
    }

    /// The distinct shapes, in order of their numbers.
    pub(super) fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.shapes.all()
    }

    /// The same definitions, in which the [`shapes`](Self::shapes) of others have the numbers that
    /// they had there.
    pub(super) fn with_shapes_first(&self, first: &[Shape]) -> Definitions {
        let mut shapes = Shapes::default();
        for shape in first {
            shapes.intern(shape);
        }
        let mut renumbered = self.clone();
        let pages = renumbered.shape_numbers.values_mut();
        for number in pages.flat_map(|page| page.iter_mut()) {
            *number = self
                .shape(*number)
                .map_or(NO_SHAPE, |shape| shapes.intern(&shape));
        }
        renumbered.shapes = shapes;
        renumbered
    }

    /// How many ids of names and stacks, and how many distinct shapes, are kept.
    pub fn len(&self) -> usize {
        self.names.len() + self.stacks.len() + self.shapes.len()
    }

    /// The definitions with these ids, and the names of those that are shapes or stacks.
    pub fn subset(&self, ids: impl Iterator<Item = DefinitionId>) -> Definitions {
        let mut subset = Definitions::default();
        for id in ids {
            if let Some(text) = self.name(id) {
                subset.define_name(id, text);
            }
            if let Some(shape) = self.shape(self.shape_number(id)) {
                if let Some(text) = self.name(shape.name) {
                    subset.define_name(shape.name, text);
                }
                subset.define_shape(&Shape { id, ..shape });
            }
            if let Some(stack) = self.stacks.get(&id) {
                for name in name_ids(stack) {
                    if let Some(text) = self.name(name) {
                        subset.define_name(name, text);
                    }
                }
                subset.define_stack(id, stack);
            }
        }
        subset
    }
}

/// The ids of the names that a stack refers to.
fn name_ids(stack: &[Entry<DefinitionId>]) -> impl Iterator<Item = DefinitionId> {
    stack
        .iter()
        .flat_map(|entry| [entry.function, entry.file])
        .filter(|&id| id != DefinitionId::NONE)
}
