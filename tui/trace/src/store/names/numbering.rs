//! The numbers that a dictionary has given out. They follow the order in which blocks were unpacked,
//! so saved results mean nothing without them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wire::record::Shape;
use wire::stack::Entry;
use wire::{DefinitionId, Kind};

use super::{Definitions, Dictionary};
use crate::ids::{NameId, StackId};

/// The names, shapes and stacks of a dictionary, each in order of their numbers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Numbering {
    names: Vec<Name>,
    shapes: Vec<Shape>,
    stacks: Vec<Vec<Entry<DefinitionId>>>,
}

#[derive(Serialize, Deserialize)]
struct Name {
    kind: Kind,
    text: String,
    family: NameId,
}

impl Dictionary {
    pub fn numbering(&self) -> Numbering {
        let names = (0..self.texts.len() as u32).map(NameId).map(|id| Name {
            kind: self.texts.entry(id).kind,
            text: self.texts.text(id).to_owned(),
            family: self.family(id),
        });
        let stacks = self.stacks.definitions().into_iter();
        Numbering {
            names: names.collect(),
            shapes: self.definitions.shapes().collect(),
            stacks: stacks.map(|stack| stack.to_vec()).collect(),
        }
    }

    /// A dictionary with this numbering, or `None` if that cannot be one of these `definitions`.
    pub fn numbered(numbering: Numbering, definitions: &Definitions) -> Option<Dictionary> {
        let mut dictionary = Dictionary::new(definitions.with_shapes_first(&numbering.shapes));
        for (id, Name { kind, text, family }) in (0..).map(NameId).zip(numbering.names) {
            if family > id {
                return None;
            }
            let interned = if family == id {
                dictionary.intern(kind, &text, None)
            } else {
                dictionary.add_member(kind, &text, family)
            };
            if interned != id {
                return None;
            }
        }
        for (number, stack) in (1..).zip(numbering.stacks) {
            let Dictionary {
                stacks,
                definitions,
                ..
            } = &mut dictionary;
            if stacks.intern(Arc::from(stack), definitions) != StackId::from_word(number) {
                return None;
            }
        }
        Some(dictionary)
    }
}
