//! CUPTI's activity records. Their times are on the monotonic clock, and not yet checked.
//!
//! Each activity is one module and one row of the table below. The module has:
//!
//! - `KINDS`, the values of `CUPTI_ACTIVITY_KIND_*` that it decodes;
//! - a `layout!` with the offsets of the fields that it reads;
//! - `enable`, which turns the kinds on as a recording starts;
//! - `decode`, which reads one record, or gives `None` to leave it out.
#![allow(unsafe_code)]

mod buffer;
pub mod call;
pub mod device;
mod fields;
pub mod graph;
pub mod host_function;
pub mod kernel;
pub mod memcpy;
pub mod memory;
pub mod memset;
pub mod overhead;
pub mod paging;
mod request;
pub mod stream_event;
mod work;

pub(crate) use self::buffer::NextRecord;
use self::buffer::RawRecords;
use self::fields::Fields;
pub use self::fields::Text;
pub(crate) use self::request::Request;
pub use self::request::Wanted;
pub use self::work::Work;
use crate::error::Error;

macro_rules! activities {
    ($($module:ident => $variant:ident($($part:ident: $type:ty),+),)*) => {
        /// A decoded activity record.
        pub enum Record<'a> {
            $($variant($($type),+),)*
        }

        /// The `KINDS` of each row of the table.
        const KINDS_BY_ACTIVITY: &[&[u32]] = &[$($module::KINDS),*];

        /// Turns every activity on, in the order of the table.
        pub(crate) fn enable_all(request: &Request<'_>) -> Result<(), Error> {
            $($module::enable(request)?;)*
            Ok(())
        }

        #[inline]
        #[allow(unused_parens)]
        fn decode<'a>(fields: &Fields<'a>) -> Option<Record<'a>> {
            $(if $module::KINDS.contains(&fields.kind) {
                let ($($part),+) = $module::decode(fields)?;
                return Some(Record::$variant($($part),+));
            })*
            None
        }
    };
}

// Activities are turned on in this order, and a new one goes at the end. Kernels must come before
// all other GPU work, or a graph that ran meanwhile would make CUPTI 13.0 leak: see `tracing`.
activities! {
    device => Device(device: device::Device<'a>),
    overhead => Overhead(overhead: overhead::Overhead),
    graph => Graph(graph: graph::Graph),
    call => Call(call: call::Call),
    kernel => Kernel(work: Work, kernel: kernel::Kernel<'a>),
    memcpy => Memcpy(memcpy: memcpy::Memcpy),
    memset => Memset(memset: memset::Memset),
    host_function => HostFunction(function: host_function::HostFunction),
    stream_event => StreamEvent(event: stream_event::StreamEvent),
    memory => Memory(change: memory::MemoryChange),
    paging => Paging(paging: paging::Paging),
}

/// The kinds that may be on after CUPTI has refused to trace kernels.
pub(crate) fn kinds_before_kernels() -> impl Iterator<Item = u32> {
    let earlier = KINDS_BY_ACTIVITY
        .iter()
        .take_while(|&&kinds| kinds != kernel::KINDS);
    earlier.flat_map(|kinds| kinds.iter().copied())
}

/// The records of one buffer that are of a kind known here.
pub struct Records<'a>(RawRecords<'a>);

impl Records<'_> {
    /// # Safety
    /// `length` bytes at `start` must be records of the library of `next_record` and `version`, and
    /// then zeros. The result must be dropped before that buffer is taken back.
    pub(crate) unsafe fn new(
        next_record: NextRecord,
        version: u32,
        start: *mut u8,
        length: usize,
    ) -> Self {
        // SAFETY: the contract is the same.
        Records(unsafe { RawRecords::new(next_record, version, start, length) })
    }

    /// The address of the buffer.
    pub(crate) fn buffer(&self) -> *const u8 {
        self.0.start
    }

    /// The records that are finished now, in a buffer that CUPTI is still filling.
    pub(crate) fn finished_part(self) -> Self {
        Records(self.0.finished_part())
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        self.0.find_map(|fields| decode(&fields))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_kind_belongs_to_two_activities() {
        let mut seen = HashSet::new();
        for kind in KINDS_BY_ACTIVITY.concat() {
            assert!(seen.insert(kind), "{kind}");
        }
    }
}
