//! Walks through the records of one of CUPTI's buffers, whatever their kinds.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::fields::Fields;

/// The values of `CUPTI_ACTIVITY_KIND_*`.
mod kind {
    /// The kind of a record that CUPTI has not finished.
    pub const INVALID: u32 = 0;
}

/// The signature of `cuptiActivityGetNextRecord`.
pub(crate) type NextRecord = unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32;

/// The undecoded records of a buffer, up to the first that is unfinished.
pub(super) struct RawRecords<'a> {
    next_record: NextRecord,
    version: u32,
    pub start: *mut u8,
    length: usize,
    current: *mut u8,
    /// How many more records may be read.
    remaining: usize,
    buffer: PhantomData<&'a [u8]>,
}

impl RawRecords<'_> {
    /// # Safety
    /// `length` bytes at `start` must be records of the library of `next_record` and `version`, and
    /// then zeros. The result must be dropped before that buffer is taken back.
    pub unsafe fn new(
        next_record: NextRecord,
        version: u32,
        start: *mut u8,
        length: usize,
    ) -> Self {
        RawRecords {
            next_record,
            version,
            start,
            length,
            current: null_mut(),
            remaining: usize::MAX,
            buffer: PhantomData,
        }
    }

    /// The records that have their kind now, in a buffer that CUPTI is still filling. No other
    /// field is read.
    pub fn finished_part(mut self) -> Self {
        let remaining = self.by_ref().count();
        RawRecords {
            current: null_mut(),
            remaining,
            ..self
        }
    }
}

impl<'a> Iterator for RawRecords<'a> {
    type Item = Fields<'a>;

    #[inline]
    fn next(&mut self) -> Option<Fields<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        if self.length == 0 {
            return None;
        }
        // SAFETY: `new` was promised such a buffer, and `current` is null or what the last call
        // left there.
        if unsafe { (self.next_record)(self.start, self.length, &mut self.current) } != 0 {
            return None;
        }

        let offset = self.current.addr().checked_sub(self.start.addr())?;
        let available_bytes = self.length.checked_sub(offset)?;
        if available_bytes < size_of::<u32>() {
            return None;
        }
        // SAFETY: a record begins with its kind, and is aligned. CUPTI may be writing it, so it is
        // read atomically.
        let kind = unsafe { AtomicU32::from_ptr(self.current.cast()) }.load(Relaxed);
        if kind == kind::INVALID {
            return None;
        }
        // SAFETY: the record lies in the buffer that `new` was promised, as was just checked.
        Some(unsafe { Fields::new(kind, self.current, available_bytes, self.version) })
    }
}
