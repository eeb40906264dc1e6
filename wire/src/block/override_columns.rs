//! The two columns that hold the overrides of a block's kernels.
//!
//! Each kernel has a mask. It is 0 if the kernel has no overrides. Otherwise it is one more than
//! the set of fields that differ from the previous overrides in the block, and the values of those
//! fields follow in the other column.

use crate::Overrides;
#[cfg(feature = "std")]
use crate::{Batch, Error, Event, Kind};

#[cfg(feature = "std")]
use super::bits::{ByteReader, push_varint};

/// The difference between one kernel's overrides and the previous ones.
pub(super) struct Change<'a> {
    /// A bit for each field that differs.
    fields: u32,
    next: &'a Overrides,
}

impl<'a> Change<'a> {
    pub fn between(previous: &Overrides, next: &'a Overrides) -> Self {
        let mut fields = 0;
        for (field, value) in next.0.iter().enumerate() {
            fields |= u32::from(*value != previous.0[field]) << field;
        }
        Change { fields, next }
    }

    /// The kernel's entry in the column of masks.
    pub fn mask(&self) -> u32 {
        self.fields + 1
    }

    /// The kernel's entries in the column of values.
    pub fn values(&self) -> impl Iterator<Item = u32> {
        let changed = (0..self.next.0.len()).filter(|field| self.fields >> field & 1 == 1);
        changed.map(|field| self.next.0[field])
    }
}

/// Fills the two columns for the events of `batch`, which are coded in the order of `events`.
#[cfg(feature = "std")]
pub(super) fn write<'a>(
    batch: &Batch,
    events: impl Iterator<Item = &'a Event>,
    masks: &mut Vec<u8>,
    values: &mut Vec<u8>,
) {
    let mut previous = &Overrides::NONE;
    for kernel in events.filter(|event| event.kind == Kind::Kernel) {
        let Some(overrides) = batch.overrides_of(kernel) else {
            masks.push(0);
            continue;
        };
        let change = Change::between(previous, overrides);
        push_varint(masks, change.mask().into());
        for value in change.values() {
            push_varint(values, value.into());
        }
        previous = overrides;
    }
}

/// Gives the kernels of `batch` their overrides. Kernels beyond the end of `masks` have none.
#[cfg(feature = "std")]
pub(super) fn read(masks: &[u8], values: &[u8], batch: &mut Batch) -> Result<(), Error> {
    let mut masks = ByteReader::new(masks);
    let mut values = ByteReader::new(values);
    let mut current = Overrides::NONE;
    for kernel in batch
        .events
        .iter_mut()
        .filter(|event| event.kind == Kind::Kernel)
    {
        let Some(changed) = masks.varint().checked_sub(1) else {
            continue;
        };
        if changed >> current.0.len() != 0 {
            return Err(Error::Malformed("override mask"));
        }
        if changed != 0 || batch.overrides.is_empty() {
            for field in (0..current.0.len()).filter(|field| changed >> field & 1 == 1) {
                current.0[field] =
                    u32::try_from(values.varint()).map_err(|_| Error::Malformed("override"))?;
            }
            batch.overrides.push(current);
        }
        kernel.overrides = batch.overrides.len() as u32;
    }
    if values.overran() {
        Err(Error::Malformed("column"))
    } else {
        Ok(())
    }
}
