//! Waiting for something that another process brings about.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// A wait fails after this long. The limit only ends a test that hangs, and is no speed target.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `ready` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `is_ready` holds.
#[track_caller]
pub fn wait_until(what: &str, mut is_ready: impl FnMut() -> bool) {
    wait_for(what, || if is_ready() { Some(()) } else { None });
}

/// The time on the monotonic clock, which is the one that probes read.
pub fn monotonic_ns() -> u64 {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).expect("a time after the boot");
    now.as_nanos() as u64
}
