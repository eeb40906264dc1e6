//! The end of the work that has been queued, and the lock that waits for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const NOT_READY: u32 = 600;
const HOUR_NS: u64 = 3_600_000_000_000;

static END_NS: AtomicU64 = AtomicU64::new(0);

pub fn add(end_ns: u64) {
    END_NS.fetch_max(end_ns, Relaxed);
}

fn rest_ns() -> u64 {
    END_NS.load(Relaxed).saturating_sub(activity::now())
}

pub fn has_endless_work() -> bool {
    rest_ns() > HOUR_NS
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCheckpointProcessLock(pid: u32, timeout_ms: &u32) -> u32 {
    assert!(pid == std::process::id() && *timeout_ms > 0);
    let rest = Duration::from_nanos(rest_ns());
    let timeout = Duration::from_millis((*timeout_ms).into());
    std::thread::sleep(rest.min(timeout));
    if rest > timeout { NOT_READY } else { 0 }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCheckpointProcessUnlock() -> u32 {
    0
}
