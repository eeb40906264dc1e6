//! The type of the lists in records, with and without an allocator.

/// The room in a list without `std`.
pub const FIXED_CAPACITY: usize = 64;

/// A list in a record.
#[cfg(feature = "std")]
pub type List<T> = Vec<T>;

/// A list in a record.
#[cfg(not(feature = "std"))]
pub type List<T> = heapless::Vec<T, FIXED_CAPACITY>;
