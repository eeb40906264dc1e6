//! Gives each distinct launch shape one number, whether a stream defined it once, many times, or by
//! overrides.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::DefinitionId;
use wire::record::Shape;

/// The number that stands for a shape that is not known.
pub(crate) const NO_SHAPE: u32 = 0;

/// Numbers are given out in pages of this many, each for one kernel. Totals pack a kernel's numbers
/// by their differences, which this keeps small.
const PAGE_SHAPES: u32 = 64;

/// The fields of a shape that follow the size of a kernel's input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Sizes {
    grid: [u32; 3],
    dynamic_shared_bytes: u32,
}

/// What one shape does not share with the others of its page.
#[derive(Clone, Copy)]
struct Variant {
    sizes: Sizes,
    /// The id of the first definition that gave the shape.
    id: DefinitionId,
}

/// What makes a shape distinct.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    base: &'a Shape,
    sizes: Sizes,
}

/// Shapes that differ only in their sizes.
#[derive(Clone)]
struct Page {
    /// The fields that the shapes share. Its id and its sizes are zero.
    base: Shape,
    shapes: Vec<Variant>,
}

/// Distinct shapes, numbered from 1.
#[derive(Clone, Default)]
pub(super) struct Shapes {
    pages: Vec<Page>,
    /// For each base, the index of its latest page.
    latest_pages: FxHashMap<Shape, u32>,
    /// The numbers of all shapes, by the hashes of their keys.
    index: HashTable<u32>,
}

impl Shapes {
    /// The number of `shape`. Shapes that differ only in their ids have the same number.
    pub fn intern(&mut self, shape: &Shape) -> u32 {
        let base = Shape {
            id: DefinitionId(0),
            grid: [0; 3],
            dynamic_shared_bytes: 0,
            ..*shape
        };
        let sizes = Sizes {
            grid: shape.grid,
            dynamic_shared_bytes: shape.dynamic_shared_bytes,
        };
        let key = Key { base: &base, sizes };
        let hash = FxBuildHasher.hash_one(&key);
        if let Some(&number) = self
            .index
            .find(hash, |&number| key_of(&self.pages, number) == key)
        {
            return number;
        }
        let page = match self.latest_pages.get(&base) {
            Some(&page) if self.pages[page as usize].shapes.len() < PAGE_SHAPES as usize => page,
            _ => self.add_page(base),
        };
        let shapes = &mut self.pages[page as usize].shapes;
        shapes.push(Variant {
            sizes,
            id: shape.id,
        });
        let number = page * PAGE_SHAPES + shapes.len() as u32;
        self.index.insert_unique(hash, number, |&number| {
            FxBuildHasher.hash_one(key_of(&self.pages, number))
        });
        number
    }

    /// Starts a page for the shapes with this base, and returns its index.
    fn add_page(&mut self, base: Shape) -> u32 {
        let page = self.pages.len() as u32;
        self.pages.push(Page {
            base,
            shapes: Vec::with_capacity(1),
        });
        self.latest_pages.insert(base, page);
        page
    }

    /// The shape with this number.
    pub fn get(&self, number: u32) -> Option<Shape> {
        let index = number.checked_sub(1)?;
        let page = self.pages.get((index / PAGE_SHAPES) as usize)?;
        let &Variant { sizes, id } = page.shapes.get((index % PAGE_SHAPES) as usize)?;
        Some(Shape {
            id,
            grid: sizes.grid,
            dynamic_shared_bytes: sizes.dynamic_shared_bytes,
            ..page.base
        })
    }

    /// All shapes in order of their numbers. Interning them in that order gives the same numbers,
    /// since a base gets another page only when its last is full.
    pub fn all(&self) -> impl Iterator<Item = Shape> {
        let last_number = self.pages.len() as u32 * PAGE_SHAPES;
        (1..=last_number).filter_map(|number| self.get(number))
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }
}

/// The key of a shape that is in `pages`.
fn key_of(pages: &[Page], number: u32) -> Key<'_> {
    let index = number - 1;
    let page = &pages[(index / PAGE_SHAPES) as usize];
    Key {
        base: &page.base,
        sizes: page.shapes[(index % PAGE_SHAPES) as usize].sizes,
    }
}
