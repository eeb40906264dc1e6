//! The part of a launch shape that people are shown.

use serde::{Deserialize, Serialize};
use trace::{DetailKey, View};
use wire::Kind;
use wire::record::Shape;

use crate::units;

/// The fields of a launch shape that are shown, and so tell rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShownShape {
    grid: [u32; 3],
    block: [u32; 3],
    registers: u32,
    static_shared_bytes: u32,
    dynamic_shared_bytes: u32,
}

impl ShownShape {
    /// Looks up the shape of some work. Returns `None` for work that is no kernel, and if the shape
    /// is not known.
    pub fn of(view: &View, key: &DetailKey) -> Option<Self> {
        if key.kind != Kind::Kernel {
            return None;
        }
        // No launch has an empty grid. An importer writes one if its file gives none.
        let shape = view.shape(key.op).filter(|shape| shape.grid != [0; 3]);
        shape.as_ref().map(ShownShape::from)
    }

    /// Puts the shape into words, such as `grid 64x2, block 128, 32 registers`.
    pub fn describe(&self) -> String {
        let mut text = format!(
            "grid {}, block {}",
            units::dimensions(self.grid),
            units::dimensions(self.block)
        );
        if self.registers > 0 {
            text += &format!(", {} registers", self.registers);
        }
        let shared_bytes =
            u64::from(self.static_shared_bytes) + u64::from(self.dynamic_shared_bytes);
        if shared_bytes > 0 {
            text += &format!(", {} shared", units::bytes(shared_bytes));
        }
        text
    }
}

impl From<&Shape> for ShownShape {
    fn from(shape: &Shape) -> Self {
        let &Shape {
            grid,
            block,
            registers,
            static_shared_bytes,
            dynamic_shared_bytes,
            ..
        } = shape;
        ShownShape {
            grid,
            block,
            registers,
            static_shared_bytes,
            dynamic_shared_bytes,
        }
    }
}
