//! The parts of a launch shape that travel with a kernel's event instead of in a definition.
//!
//! A program with dynamic sequence lengths launches each kernel with ever new grids. A definition
//! for each would be most of its trace, so such launches share one shape in which those fields are
//! 0, and override them.

use crate::record::Shape;

/// The number of fields in a shape, apart from its id and its name.
const FIELDS: usize = 14;

/// Values that replace those of a [`Shape`] for one launch, in the order of the shape's fields.
/// A 0 leaves the shape's value as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Overrides(pub [u32; FIELDS]);

impl Overrides {
    /// Overrides that change nothing.
    pub const NONE: Overrides = Overrides([0; FIELDS]);

    /// Every field of `shape`.
    pub fn from_shape(shape: &Shape) -> Self {
        Overrides([
            shape.grid[0],
            shape.grid[1],
            shape.grid[2],
            shape.block[0],
            shape.block[1],
            shape.block[2],
            shape.registers,
            shape.static_shared_bytes,
            shape.dynamic_shared_bytes,
            shape.local_bytes,
            shape.cluster[0],
            shape.cluster[1],
            shape.cluster[2],
            shape.shared_carveout_bytes,
        ])
    }

    /// A grid, and nothing else.
    pub fn from_grid(grid: [u32; 3]) -> Self {
        Self::from_shape(&Shape {
            grid,
            ..Shape::default()
        })
    }

    /// Whether these overrides change nothing.
    #[inline]
    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }

    /// These overrides, with the values of `fallback` in the fields that they leave alone.
    #[inline]
    pub fn or(&self, fallback: &Overrides) -> Overrides {
        Overrides(core::array::from_fn(|field| {
            if self.0[field] == 0 {
                fallback.0[field]
            } else {
                self.0[field]
            }
        }))
    }

    /// The shape of a launch that refers to `shape` and has these overrides.
    pub fn apply(&self, shape: &Shape) -> Shape {
        let Overrides(fields) = self.or(&Self::from_shape(shape));
        Shape {
            id: shape.id,
            name: shape.name,
            grid: [fields[0], fields[1], fields[2]],
            block: [fields[3], fields[4], fields[5]],
            registers: fields[6],
            static_shared_bytes: fields[7],
            dynamic_shared_bytes: fields[8],
            local_bytes: fields[9],
            cluster: [fields[10], fields[11], fields[12]],
            shared_carveout_bytes: fields[13],
        }
    }
}
