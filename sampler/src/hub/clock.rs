//! The recording's clock, which counts the monotonic clock's ns since the recording began.

use std::time::{Instant, SystemTime};

use cupti::clock::monotonic_ns;

#[derive(Clone, Copy)]
pub struct Clock {
    /// When the recording began.
    pub origin: Instant,
    /// The monotonic clock at the origin, as probes read it.
    origin_ns: u64,
    /// The wall clock at the origin, in ns since 1970.
    pub wall_ns: u64,
}

impl Clock {
    pub fn start() -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Clock {
            origin: Instant::now(),
            origin_ns: monotonic_ns(),
            wall_ns: wall.as_nanos() as u64,
        }
    }

    /// A number for the monotonic clock that this process reads, or 0 if it cannot be told. Each
    /// boot has a clock of its own, which a time namespace moves.
    pub fn id() -> u64 {
        let boot_id = local::boot_id();
        if boot_id.is_empty() {
            return 0;
        }
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        // This is FNV-1a, since the number must be the same in every build.
        let bytes = boot_id.bytes().chain(offsets.bytes());
        bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    }

    pub fn now(&self) -> u64 {
        self.since_origin(monotonic_ns())
    }

    /// Converts a probe's time. Anything before the recording counts as its start.
    pub fn since_origin(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.saturating_sub(self.origin_ns)
    }

    /// Converts a time of the recording to a probe's.
    pub fn to_monotonic(self, time_ns: u64) -> u64 {
        self.origin_ns + time_ns
    }
}
