//! Waiting for the test, for the probe and for children.

use std::time::{Duration, Instant};

/// A wait ends the program after this long, so that a failed test leaves no process behind.
const TIMEOUT: Duration = Duration::from_secs(180);

/// Calls `meanwhile` about once a millisecond until `is_ready`.
pub fn until(what: &str, mut is_ready: impl FnMut() -> bool, mut meanwhile: impl FnMut()) {
    let began = Instant::now();
    while !is_ready() {
        assert!(began.elapsed() < TIMEOUT, "gave up waiting for {what}");
        meanwhile();
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Waits for a child, which must exit with status 0.
pub fn for_success_of(child: libc::pid_t) {
    let mut status = 0;
    // SAFETY: the pointer is valid for the call.
    let ended = unsafe { libc::waitpid(child, &mut status, 0) };
    assert!(
        ended == child && status == 0,
        "a child ended with {status:#x}"
    );
}
