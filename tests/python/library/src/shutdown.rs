//! Daemon threads that go on reading while the interpreter shuts down, and afterwards.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use python::{BackwardCaller, OwnStacks, ThreadReader};

use crate::INTERPRETER;

static STARTED: AtomicU32 = AtomicU32::new(0);
static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static FINISHED: AtomicU32 = AtomicU32::new(0);

/// Never returns. Each read must give the thread's stack or none, and none after the shutdown.
#[unsafe(no_mangle)]
pub extern "C" fn read_through_shutdown() {
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unloaded.
    REGISTERED.call_once(|| assert_eq!(unsafe { libc::atexit(wait_for_readers) }, 0));

    let mut own = OwnStacks::default();
    let mut others = ThreadReader::new(std::process::id());
    let mut backward = BackwardCaller::default();
    let first = own.read(&INTERPRETER).cloned().expect("there are frames");
    STARTED.fetch_add(1, SeqCst);
    loop {
        let is_last = HAS_SHUT_DOWN.load(SeqCst);
        for _ in 0..1000 {
            let stack = own.read(&INTERPRETER);
            assert!(stack.is_none_or(|stack| *stack == first && !is_last));
        }
        let threads = others.read(&INTERPRETER);
        assert!(backward.read(&INTERPRETER).is_none());
        if is_last {
            assert!(threads.is_empty(), "{threads:?}");
            break;
        }
    }
    FINISHED.fetch_add(1, SeqCst);
    loop {
        std::thread::park();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn started_readers() -> u32 {
    STARTED.load(SeqCst)
}

/// The C library calls this when the interpreter has ended.
extern "C" fn wait_for_readers() {
    HAS_SHUT_DOWN.store(true, SeqCst);
    while FINISHED.load(SeqCst) < STARTED.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(1));
    }
    println!("{} threads read on", FINISHED.load(SeqCst));
}
