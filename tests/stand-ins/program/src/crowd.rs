//! Threads that come to CUDA at any moment, and one that must notice nothing.

use std::time::{Duration, Instant};

use crate::gpu::Gpu;

/// Starts the threads, which run until the process ends.
pub fn start() {
    std::thread::spawn(|| come_and_go(Duration::from_millis(1)));
    std::thread::spawn(|| come_and_go(Duration::from_millis(7)));
    std::thread::spawn(sleep_without_retrying);
}

/// Makes each launch from a new thread.
fn come_and_go(pause: Duration) {
    loop {
        std::thread::sleep(pause);
        std::thread::spawn(|| Gpu::default().launch(Duration::ZERO))
            .join()
            .expect("no panic");
    }
}

/// Aborts if a wait is cut short, as a signal or a debugger would do to this one.
fn sleep_without_retrying() {
    const MILLISECONDS: u8 = 50;
    // SAFETY: the call takes no pointers.
    let poller = unsafe { libc::epoll_create1(0) };
    loop {
        let began = Instant::now();
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        // SAFETY: there is room for one event.
        let ready = unsafe { libc::epoll_wait(poller, &mut event, 1, MILLISECONDS.into()) };
        if ready != 0 || began.elapsed() < Duration::from_millis(MILLISECONDS.into()) {
            std::process::abort();
        }
    }
}
