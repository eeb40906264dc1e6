//! Input past these is refused as soon as it is met. A file's own size has no limit.

/// One event, or any other value beside the list of events, in a JSON trace.
pub const JSON_VALUE_BYTES: usize = 64 << 20;

/// Arrays and objects inside one such value.
pub const JSON_NESTING: usize = 128;

/// One line of a log.
pub const LINE_BYTES: usize = 1 << 20;

/// Layers of compression around a file.
pub const COMPRESSION_LAYERS: usize = 3;

pub const PROCESSES: usize = 4096;

pub const METRICS: usize = 4096;

/// Ranges of a JSON trace that have begun and not yet ended.
pub const OPEN_RANGES: usize = 1 << 18;

/// The calls that GPU work is held against, to find work with wrong times. Later calls are imported all the same.
pub const CHECKED_CALLS: usize = 1 << 22;
