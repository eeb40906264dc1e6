//! What the ids of a stream stand for.
//!
//! A writer that has forgotten a name or a shape defines it again under a new id, so there can be
//! many more ids than things. Each thing is kept once.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::DefinitionId;
use wire::Overrides;
use wire::record::Shape;

use super::shapes::{NO_SHAPE, Shapes};

/// Writers count ids up, so the ids of shapes are kept in pages of this many neighbours.
const PAGE_IDS: u32 = 64;

/// The names and shapes that a stream has defined. Of two definitions with one id, the first
/// counts.
#[derive(Default)]
pub(crate) struct Definitions {
    names: FxHashMap<DefinitionId, Arc<str>>,
    /// The first id of each text. Shapes refer to their name by it, so that equal shapes compare
    /// equal.
    first_name_ids: HashMap<Arc<str>, DefinitionId>,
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
        self.first_name_ids.entry(text.clone()).or_insert(id);
        self.names.insert(id, text);
        true
    }

    /// Returns whether the shape's id is new.
    pub fn define_shape(&mut self, shape: &Shape) -> bool {
        if self.shape_number(shape.id) != NO_SHAPE {
            return false;
        }
        let name = self
            .names
            .get(&shape.name)
            .map_or(shape.name, |text| self.first_name_ids[text]);
        let page = self.shape_numbers.entry(shape.id.0 / PAGE_IDS);
        let page = page.or_insert_with(|| Box::new([NO_SHAPE; PAGE_IDS as usize]));
        page[(shape.id.0 % PAGE_IDS) as usize] = self.shapes.intern(&Shape { name, ..*shape });
        true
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

    /// How many ids of names, and how many distinct shapes, are kept.
    pub fn len(&self) -> usize {
        self.names.len() + self.shapes.len()
    }

    /// The definitions with these ids, and the names of those that are shapes.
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
        }
        subset
    }
}
