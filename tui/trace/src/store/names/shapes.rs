//! Gives each distinct launch shape one number, whether a stream defined it once, many times, or by overrides.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::DefinitionId;
use wire::record::Shape;

/// The number that stands for a shape that is not known.
pub(crate) const NO_SHAPE: u32 = 0;

/// Numbers are given out in pages of this many, each for one kernel. Totals pack a kernel's numbers by their
/// differences, which this keeps small.
const PAGE_SHAPES: u32 = 64;

/// The fields of a shape that follow the size of a kernel's input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Sizes {
    grid: [u32; 3],
    dynamic_shared_bytes: u32,
}

/// Shapes that differ only in their sizes.
struct Page {
    /// All that they share.
    base: Shape,
    /// Each with the id of the first definition that gave it.
    shapes: Vec<(Sizes, DefinitionId)>,
}

/// Distinct shapes, numbered from 1.
#[derive(Default)]
pub(super) struct Shapes {
    pages: Vec<Page>,
    /// For each base, the index of its latest page.
    latest_pages: FxHashMap<Shape, u32>,
    /// Finds the number of a shape.
    index: HashTable<u32>,
}

impl Shapes {
    /// The number of `shape`. Shapes that differ only in their ids have the same.
    pub fn intern(&mut self, shape: &Shape) -> u32 {
        let base = Shape { id: DefinitionId(0), grid: [0; 3], dynamic_shared_bytes: 0, ..*shape };
        let sizes = Sizes { grid: shape.grid, dynamic_shared_bytes: shape.dynamic_shared_bytes };
        let hash = FxBuildHasher.hash_one((&base, &sizes));
        if let Some(&number) = self.index.find(hash, |&number| parts(&self.pages, number) == (&base, &sizes)) {
            return number;
        }
        let has_room = |&page: &u32| self.pages[page as usize].shapes.len() < PAGE_SHAPES as usize;
        let page = self.latest_pages.get(&base).copied().filter(has_room).unwrap_or_else(|| self.add_page(base));
        let shapes = &mut self.pages[page as usize].shapes;
        shapes.push((sizes, shape.id));
        let number = page * PAGE_SHAPES + shapes.len() as u32;
        self.index.insert_unique(hash, number, |&number| FxBuildHasher.hash_one(parts(&self.pages, number)));
        number
    }

    /// Returns the page's index.
    fn add_page(&mut self, base: Shape) -> u32 {
        let page = self.pages.len() as u32;
        self.pages.push(Page { base, shapes: Vec::with_capacity(1) });
        self.latest_pages.insert(base, page);
        page
    }

    /// The shape with this number.
    pub fn get(&self, number: u32) -> Option<Shape> {
        let index = number.checked_sub(1)?;
        let page = self.pages.get((index / PAGE_SHAPES) as usize)?;
        let &(Sizes { grid, dynamic_shared_bytes }, id) = page.shapes.get((index % PAGE_SHAPES) as usize)?;
        Some(Shape { id, grid, dynamic_shared_bytes, ..page.base })
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }
}

/// The base and the sizes of a shape that is in `pages`.
fn parts(pages: &[Page], number: u32) -> (&Shape, &Sizes) {
    let page = &pages[((number - 1) / PAGE_SHAPES) as usize];
    (&page.base, &page.shapes[((number - 1) % PAGE_SHAPES) as usize].0)
}
