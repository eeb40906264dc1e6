//! Numbers names, launch shapes and stacks for a writer.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use crate::record::{Name, Shape, Stack};
use crate::stack::Entry;
use crate::{DefinitionId, Overrides, Record, limits};

/// The first this many shapes each get a definition, which is all that most programs need.
const MAX_PLAIN_SHAPES: usize = 4096;

/// A kernel whose launches override the grid may refer to this many shapes that differ in something
/// else.
const MAX_GRIDLESS_SHAPES: usize = 4;

/// How a kernel's event gives the shape of its launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchShape {
    /// The id of a shape, for the event's `op`.
    pub id: DefinitionId,
    /// The values that the shape lacks.
    pub overrides: Overrides,
}

/// Which fields the launches of one kernel override. A kernel only ever moves down this list.
#[derive(Clone, Copy)]
enum Overridden {
    Nothing,
    /// The grid. The kernel has `shapes` shapes without one.
    Grid {
        shapes: usize,
    },
    Everything,
}

/// Gives equal names and shapes one id, in bounded memory.
///
/// An id is good until the next call of [`make_room`](Self::make_room) that returns `true`, and is
/// never given to anything else.
#[derive(Default)]
pub struct Catalog {
    names: HashMap<Box<str>, DefinitionId>,
    /// The id of each shape. In the keys, the id is 0.
    shapes: FxHashMap<Shape, DefinitionId>,
    stacks: FxHashMap<Vec<Entry<DefinitionId>>, DefinitionId>,
    /// What the launches of each kernel override, by the id of its name.
    kernels: FxHashMap<DefinitionId, Overridden>,
    /// Whether a kernel has begun to override more since the last call of
    /// [`make_room`](Self::make_room).
    has_outdated_ids: bool,
    /// No less than the names and stacks take in a stream.
    bytes: usize,
    last_id: u32,
}

impl Catalog {
    /// The id of `text`. If it is new, `define` gets the record that must be written before the id
    /// is used.
    pub fn name(&mut self, text: &str, define: impl FnOnce(Record)) -> DefinitionId {
        let text = limits::clip(text);
        if let Some(&id) = self.names.get(text) {
            return id;
        }
        let id = self.next_id();
        self.names.insert(text.into(), id);
        self.bytes += text.len();
        define(
            Name {
                id,
                text: text.to_owned(),
            }
            .into(),
        );
        id
    }

    /// The id of the stack with these entries. `define` gets the records of it and of its names
    /// that are new.
    pub fn stack<T: AsRef<str>>(
        &mut self,
        entries: &[Entry<T>],
        mut define: impl FnMut(Record),
    ) -> DefinitionId {
        let mut numbered = Vec::with_capacity(entries.len());
        for entry in entries {
            numbered.push(entry.map(|text| match text.as_ref() {
                "" => DefinitionId::NONE,
                text => self.name(text, &mut define),
            }));
        }
        if let Some(&id) = self.stacks.get(&numbered) {
            return id;
        }

        let id = self.next_id();
        self.bytes += size_of_val(&numbered[..]);
        self.stacks.insert(numbered.clone(), id);
        define(
            Stack {
                id,
                entries: numbered,
            }
            .into(),
        );
        id
    }

    /// The id of `shape`, whose own `id` is ignored and whose `name` came from
    /// [`name`](Self::name).
    pub fn shape(&mut self, shape: Shape, define: impl FnOnce(Record)) -> DefinitionId {
        let key = Shape {
            id: DefinitionId(0),
            ..shape
        };
        if let Some(&id) = self.shapes.get(&key) {
            return id;
        }
        let id = self.next_id();
        self.shapes.insert(key, id);
        define(Shape { id, ..shape }.into());
        id
    }

    /// Like [`shape`](Self::shape), but the number of definitions stays small however a kernel's
    /// launches vary.
    ///
    /// Once the catalog holds many shapes, a kernel that needs another one refers to a shape
    /// without a grid instead, from then on. If that is not enough, it refers to a shape that has
    /// only its name.
    #[inline]
    pub fn launch(&mut self, shape: Shape, define: impl FnOnce(Record)) -> LaunchShape {
        let shape = Shape {
            id: DefinitionId(0),
            ..shape
        };
        if self.shapes.len() < MAX_PLAIN_SHAPES {
            let known_shapes = self.shapes.len();
            let id = self.shape(shape, define);
            if self.shapes.len() > known_shapes {
                self.kernels.insert(shape.name, Overridden::Nothing);
            }
            return LaunchShape {
                id,
                overrides: Overrides::NONE,
            };
        }

        match self.choose_overridden(&shape) {
            Overridden::Nothing => LaunchShape {
                id: self.shape(shape, define),
                overrides: Overrides::NONE,
            },
            Overridden::Grid { .. } => {
                let id = self.shape(
                    Shape {
                        grid: [0; 3],
                        ..shape
                    },
                    define,
                );
                LaunchShape {
                    id,
                    overrides: Overrides::from_grid(shape.grid),
                }
            }
            Overridden::Everything => {
                let id = self.shape(
                    Shape {
                        name: shape.name,
                        ..Shape::default()
                    },
                    define,
                );
                LaunchShape {
                    id,
                    overrides: Overrides::from_shape(&shape),
                }
            }
        }
    }

    /// What a launch with this shape overrides, now that there is little room for more shapes.
    fn choose_overridden(&mut self, shape: &Shape) -> Overridden {
        let Some(overridden) = self.kernels.get_mut(&shape.name) else {
            self.kernels.insert(shape.name, Overridden::Nothing);
            return Overridden::Nothing;
        };
        match *overridden {
            Overridden::Nothing if !self.shapes.contains_key(shape) => {
                *overridden = Overridden::Grid { shapes: 1 };
                self.has_outdated_ids = true;
            }
            Overridden::Grid { shapes }
                if !self.shapes.contains_key(&Shape {
                    grid: [0; 3],
                    ..*shape
                }) =>
            {
                if shapes < MAX_GRIDLESS_SHAPES {
                    *overridden = Overridden::Grid { shapes: shapes + 1 };
                } else {
                    *overridden = Overridden::Everything;
                    self.has_outdated_ids = true;
                }
            }
            Overridden::Nothing | Overridden::Grid { .. } | Overridden::Everything => {}
        }
        *overridden
    }

    /// Forgets everything if the tables are half as large as the format allows. Call it between
    /// batches.
    ///
    /// Returns `true` if a caller that keeps ids must ask for them again: because they are
    /// forgotten, or because [`launch`](Self::launch) now has answers that pack better.
    pub fn make_room(&mut self) -> bool {
        let full = self.names.len() + self.shapes.len() + self.stacks.len()
            >= limits::DEFINITIONS / 2
            || self.bytes >= limits::DEFINITION_BYTES / 2;
        if full {
            self.clear();
        }
        let has_outdated_ids = std::mem::take(&mut self.has_outdated_ids);
        full || has_outdated_ids
    }

    /// Forgets everything, so that each name and shape is defined anew.
    pub fn clear(&mut self) {
        *self = Catalog {
            last_id: self.last_id,
            ..Self::default()
        };
    }

    fn next_id(&mut self) -> DefinitionId {
        self.last_id = self.last_id.wrapping_add(1);
        DefinitionId(self.last_id)
    }
}
