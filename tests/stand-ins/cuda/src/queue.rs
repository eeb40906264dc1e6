//! The end of the work that has been queued, and the calls that wait for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const NOT_READY: u32 = 600;
const NOT_SUPPORTED: u32 = 801;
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
    if crate::HAS_HAD_CUPTI.load(Relaxed) {
        return NOT_SUPPORTED;
    }
    let rest = Duration::from_nanos(rest_ns());
    let timeout = Duration::from_millis((*timeout_ms).into());
    std::thread::sleep(rest.min(timeout));
    if rest > timeout { NOT_READY } else { 0 }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCheckpointProcessUnlock() -> u32 {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxGetState(_gpu: u32, _flags: &u32, is_active: &mut u32) -> u32 {
    *is_active = 1;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2() -> u32 {
    assert!(!has_endless_work(), "the program's calls wait with a free");
    std::thread::sleep(Duration::from_nanos(rest_ns()));
    0
}
