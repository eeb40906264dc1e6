//! Limits on imported files. Input past one is refused as soon as it is met. A file's own size has
//! no limit.

/// The size of one event in a JSON trace, or of any other value beside the list of events.
pub const JSON_VALUE_BYTES: usize = 64 << 20;

/// How deep arrays and objects may be nested inside one event or other value of a JSON trace.
pub const JSON_NESTING: usize = 128;

/// The length of one line of a log.
pub const LINE_BYTES: usize = 1 << 20;

/// The number of layers of compression around a file.
pub const COMPRESSION_LAYERS: usize = 3;

/// The number of processes in a file.
pub const PROCESSES: usize = 4096;

/// The number of GPUs in a JSON trace or a log.
pub const GPUS: usize = 4096;

/// The number of metrics in a file.
pub const METRICS: usize = 4096;

/// The number of ranges in a JSON trace that have begun and not yet ended.
pub const OPEN_RANGES: usize = 1 << 18;

/// The number of Python functions in a JSON trace that run at once, with their threads. Past it the
/// file is not refused, but has no more stacks.
pub const RUNNING_FUNCTIONS: usize = 1 << 14;

/// The number of calls that GPU work is compared with, to find work with wrong times. Later calls
/// are not refused.
pub const CHECKED_CALLS: usize = 1 << 22;
