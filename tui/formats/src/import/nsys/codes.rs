//! What the numbers and names in an export's rows stand for.

use wire::codes::{Direction, Memory, Overhead, Route};

/// The values of `copyKind` that nsys adds to CUPTI's, for migrations of unified memory.
const MIGRATION_TO_DEVICE: i64 = 11;
const MIGRATION_TO_HOST: i64 = 12;
const MIGRATION_BETWEEN_DEVICES: i64 = 13;

/// What a row of `NVTX_EVENTS` is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NvtxRow {
    Mark,
    /// A range on its thread's stack.
    PushedRange,
    /// A range that need not nest.
    StartedRange,
    ThreadName,
    DomainName,
    /// The end of a domain, or the name of a category, process, file or CUDA object.
    OtherDefinition,
    Unknown,
}

impl NvtxRow {
    /// Reads an `eventType`, as an export's table `ENUM_NSYS_EVENT_TYPE` lists them. Of two types
    /// with one meaning, the second is for events that nsys read from an NVTXT file.
    pub fn from_event_type(event_type: i64) -> Self {
        match event_type {
            34 | 65 => NvtxRow::Mark,
            59 | 70 => NvtxRow::PushedRange,
            60 | 71 => NvtxRow::StartedRange,
            39 | 72 => NvtxRow::ThreadName,
            75 => NvtxRow::DomainName,
            33 | 64 | 73 | 74 | 76 | 97 | 98 | 99 => NvtxRow::OtherDefinition,
            _ => NvtxRow::Unknown,
        }
    }
}

/// Reads a kind of memory. nsys counts them from 0 where CUPTI counts from 1.
pub fn memory(kind: i64) -> Memory {
    if (0..7).contains(&kind) {
        Memory(kind as u8 + 1)
    } else {
        Memory::default()
    }
}

/// Whether a `copyKind` is past CUPTI's, and so a migration of unified memory.
pub fn is_migration(copy_kind: i64) -> bool {
    copy_kind > Direction::PEER_TO_PEER.0.into()
}

pub fn route(copy_kind: i64, source: Memory, destination: Memory) -> Route {
    let direction = match copy_kind {
        MIGRATION_TO_DEVICE => Direction::HOST_TO_DEVICE,
        MIGRATION_TO_HOST => Direction::DEVICE_TO_HOST,
        MIGRATION_BETWEEN_DEVICES => Direction::DEVICE_TO_DEVICE,
        _ => {
            return Route {
                direction: Direction(copy_kind as u8),
                source,
                destination,
            };
        }
    };
    Route {
        direction,
        source: Memory::MANAGED,
        destination: Memory::MANAGED,
    }
}

/// The overhead that a row stands for. Its name counts too, because old exports have no
/// `overheadType`, and list CUDA's own costs among the profiler's.
pub fn overhead(overhead_type: i64, name: &str, is_listed_as_profiler: bool) -> Overhead {
    let name = name.to_ascii_lowercase();
    if overhead_type == 2 || name.contains("jit") || name.contains("compil") {
        Overhead::JIT
    } else if overhead_type == 6 || name.contains("module load") {
        Overhead::MODULE_LOAD
    } else if overhead_type == 7 || name.contains("function load") {
        Overhead::FUNCTION_LOAD
    } else if overhead_type == 8 || name.contains("command buffer") {
        Overhead::COMMAND_BUFFER_FULL
    } else if overhead_type == 3 || name.contains("flush") {
        Overhead::FLUSH
    } else if overhead_type == 4 || name.contains("instrumentation") {
        Overhead::INSTRUMENTATION
    } else if overhead_type == 5 || (is_listed_as_profiler && name != "unknown") {
        Overhead::RESOURCE
    } else {
        Overhead::default()
    }
}

/// A call's name without the CUDA release that brought the function, as in `cudaMalloc_v3020`. The
/// suffix of `cuMemAlloc_v2` is part of the function's own name, and stays.
pub fn without_release(name: &str) -> &str {
    match name.rsplit_once("_v") {
        Some((function, release))
            if release.len() >= 4 && release.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            function
        }
        _ => name,
    }
}
