//! The fields that kernels, copies, memsets and graphs have in common.

/// When and where a piece of work ran on a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub start: u64,
    pub end: u64,
    /// The device's ordinal in this process.
    pub device: u32,
    pub stream: u32,
    pub correlation: u32,
}

impl Work {
    /// The device of a graph whose first node runs on the host.
    pub const NO_DEVICE: u32 = i32::MAX as u32;

    /// Whether CUPTI could time the work. Otherwise it leaves the end out.
    pub fn is_timed(&self) -> bool {
        self.end != u64::MAX
    }
}

/// `read_work!(fields, Name)` reads a [`Work`] from a record with the caller's `layout::Name`.
macro_rules! read_work {
    ($fields:expr, $record:ident) => {
        Work {
            start: $fields.time(layout::$record::start),
            end: $fields.time(layout::$record::end),
            device: $fields.get(layout::$record::deviceId),
            stream: $fields.get(layout::$record::streamId),
            correlation: $fields.get(layout::$record::correlationId),
        }
    };
}
pub(super) use read_work;
