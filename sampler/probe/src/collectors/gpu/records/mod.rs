//! Turns each kind of activity record into events: one module for each, and one row of the table
//! below. A variant of [`Record`] that has no row does not compile.

mod call;
mod device;
mod graph;
mod host_function;
mod kernel;
mod memcpy;
mod memory;
mod memory_calls;
mod memset;
mod overhead;
mod paging;
mod stream_event;
mod translate;

use cupti::records::Record;

pub use self::call::is_recorded_call;
pub use self::stream_event::records_event;
use self::translate::Translate;
use super::sink::Sink;
use crate::outbox::Outbox;

macro_rules! translators {
    ($($variant:ident($($part:ident),+) => $module:ident::$translator:ident,)*) => {
        /// One translator for each kind of record.
        #[derive(Default)]
        pub struct RecordTranslators {
            $($module: $module::$translator,)*
        }

        impl RecordTranslators {
            pub fn begin_recording(&mut self, outbox: &Outbox) {
                $(self.$module.begin_recording(outbox);)*
            }

            pub fn begin_buffer(&mut self) {
                $(self.$module.begin_buffer();)*
            }

            pub fn end_buffer(&mut self, sink: &mut Sink<'_>) {
                $(self.$module.end_buffer(sink);)*
            }

            #[inline]
            #[allow(unused_parens)]
            pub fn translate(&mut self, record: Record<'_>, sink: &mut Sink<'_>) {
                if let Record::Call(call) = &record {
                    $(self.$module.see_call(call, sink);)*
                }
                match record {
                    $(Record::$variant($($part),+) => self.$module.translate(($($part),+), sink),)*
                }
            }
        }
    };
}

translators! {
    Device(record) => device::DeviceTranslator,
    Overhead(record) => overhead::OverheadTranslator,
    Graph(record) => graph::GraphTranslator,
    Call(record) => call::CallTranslator,
    Kernel(work, kernel) => kernel::KernelTranslator,
    Memcpy(record) => memcpy::MemcpyTranslator,
    Memset(record) => memset::MemsetTranslator,
    HostFunction(record) => host_function::HostFunctionTranslator,
    StreamEvent(record) => stream_event::StreamEventTranslator,
    Memory(record) => memory::MemoryTranslator,
    Paging(record) => paging::PagingTranslator,
}
