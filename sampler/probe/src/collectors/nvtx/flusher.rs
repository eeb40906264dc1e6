//! A thread that flushes for those of the program which fill the journal between two periodic
//! flushes.
//!
//! To flush by itself, a thread must block its signals, and the process's signals then go to other
//! threads. One that waits here holds no lock, so its handlers may run and do anything.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use rustix::thread::futex;

use crate::system;

/// How long the thread stays without being asked.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a waiting thread makes sure that its wait can still end.
const CHECK_PERIOD: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Flusher {
    /// The number of the latest request, wrapping.
    requested: AtomicU32,
    /// The number of the latest request that a whole flush has followed.
    served: AtomicU32,
    is_running: AtomicBool,
}

impl Flusher {
    /// Waits until `flush` has run once more, or until `should_give_up` says so. Where no thread can
    /// be started, `flush` runs on this one.
    pub fn request(
        &'static self,
        flush: impl Fn() + Copy + Send + 'static,
        should_give_up: impl Fn(Duration) -> bool,
    ) {
        let began = Instant::now();
        let request = self.requested.fetch_add(1, SeqCst).wrapping_add(1);
        wake(&self.requested);
        loop {
            let served = self.served.load(SeqCst);
            let is_served = served.wrapping_sub(request) as i32 >= 0;
            if is_served || should_give_up(began.elapsed()) {
                return;
            }
            if !self.is_running.swap(true, SeqCst) && !self.start(flush) {
                return flush();
            }
            wait_while_equal(&self.served, served, CHECK_PERIOD);
        }
    }

    fn start(&'static self, flush: impl Fn() + Send + 'static) -> bool {
        let body = move || {
            system::guarded((), || self.serve(flush));
            self.is_running.store(false, SeqCst);
        };
        let has_started = system::without_signals(|| system::spawn(c"gptui-nvtx", body));
        if !has_started {
            self.is_running.store(false, SeqCst);
        }
        has_started
    }

    /// A request that comes just as this ends is not lost, since its thread then starts another.
    fn serve(&self, flush: impl Fn()) {
        loop {
            let served = self.served.load(SeqCst);
            let began = Instant::now();
            while self.requested.load(SeqCst) == served {
                let Some(rest) = IDLE_TIMEOUT.checked_sub(began.elapsed()) else {
                    return;
                };
                wait_while_equal(&self.requested, served, rest);
            }
            let requested = self.requested.load(SeqCst);
            flush();
            self.served.store(requested, SeqCst);
            wake(&self.served);
        }
    }
}

fn wait_while_equal(word: &AtomicU32, value: u32, timeout: Duration) {
    let timeout = futex::Timespec::try_from(timeout).unwrap_or_default();
    let _ = futex::wait(word, futex::Flags::PRIVATE, value, Some(&timeout));
}

fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
}
