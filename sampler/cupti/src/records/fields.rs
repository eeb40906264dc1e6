//! Reads the fields of one activity record by their offsets.
//!
//! Since CUPTI 10.2 every record has only grown at its end, so one table of offsets serves all
//! versions. `scripts/check-headers` compares each use of `layout!` with NVIDIA's headers.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use crate::clock::to_monotonic;

/// The place of a field of type `T` in a record.
pub(super) struct Field<T> {
    pub offset: usize,
    /// The `cuptiGetVersion` from which records have the field.
    pub since: u32,
    value: PhantomData<T>,
}

impl<T> Field<T> {
    pub const fn new(offset: usize, since: u32) -> Self {
        Field {
            offset,
            since,
            value: PhantomData,
        }
    }
}

/// An integer type, of which any bytes are a value.
pub(super) trait Integer: Default {}
impl Integer for u8 {}
impl Integer for u16 {}
impl Integer for u32 {}
impl Integer for u64 {}
impl Integer for u128 {}

/// Makes a module `layout::NAME` for each struct `CUpti_Activity<NAME>`, with a [`Field`] under
/// each of NVIDIA's names. A field that came after 10.2 is followed by `since VERSION`.
macro_rules! layout {
    ($($record:ident {
        $($field:ident: $type:ty = $offset:literal $(since $since:literal)?,)*
    })*) => {
        #[allow(non_snake_case, non_upper_case_globals)]
        mod layout {$(
            pub(super) mod $record {
                use crate::records::fields::Field;
                $(pub(in crate::records) const $field: Field<$type> =
                    Field::new($offset, 0 $(+ $since)?);)*
            }
        )*}
    };
}
pub(super) use layout;

/// A string that CUPTI owns. Records share it, so within one buffer its address identifies it.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    start: *const c_char,
    buffer: PhantomData<&'a CStr>,
}

impl<'a> Text<'a> {
    pub fn address(self) -> usize {
        self.start.addr()
    }

    pub fn read(self) -> Cow<'a, str> {
        if self.start.is_null() {
            return Cow::Borrowed("");
        }
        // SAFETY: the pointer came from a record, whose strings stay valid while the buffer that
        // `'a` stands for is lent.
        unsafe { CStr::from_ptr(self.start) }.to_string_lossy()
    }
}

/// One finished record. It is not a slice, since CUPTI may be writing the records behind it.
pub(super) struct Fields<'a> {
    /// The record's `CUPTI_ACTIVITY_KIND_*`.
    pub kind: u32,
    start: *const u8,
    /// The bytes from `start` to the end of the buffer.
    available_bytes: usize,
    version: u32,
    buffer: PhantomData<&'a [u8]>,
}

impl<'a> Fields<'a> {
    /// # Safety
    /// `start` must be a record of this `kind` and CUPTI `version`, in a buffer that goes on for
    /// `available_bytes` and stays lent for `'a`.
    pub unsafe fn new(kind: u32, start: *const u8, available_bytes: usize, version: u32) -> Self {
        Fields {
            kind,
            start,
            available_bytes,
            version,
            buffer: PhantomData,
        }
    }

    /// Whether this version of CUPTI writes the field.
    pub fn has<T>(&self, field: &Field<T>) -> bool {
        self.version >= field.since
    }

    /// Reads a field, or gives 0 for one that this version lacks.
    pub fn get<T: Integer>(&self, field: Field<T>) -> T {
        if !self.has(&field) || self.available_bytes < field.offset + size_of::<T>() {
            return T::default();
        }
        // SAFETY: the field lies inside the buffer, and any bytes are a value of an `Integer`.
        unsafe { self.start.add(field.offset).cast::<T>().read_unaligned() }
    }

    /// Reads a timestamp as a time on the monotonic clock.
    pub fn time(&self, field: Field<u64>) -> u64 {
        to_monotonic(self.get(field))
    }

    /// Reads a field that holds the address of a C string.
    pub fn text(&self, field: Field<u64>) -> Text<'a> {
        let address = self.get(field) as usize;
        Text {
            start: std::ptr::with_exposed_provenance(address),
            buffer: PhantomData,
        }
    }
}
