//! Tells the gate of each thread that comes to the driver.
//!
//! Before it reports a call to CUPTI or does any work, the driver looks up its state for the
//! calling thread with `pthread_getspecific`. A thread that waits there holds none of the driver's
//! locks, and has none of CUPTI's code on its stack.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use cupti::Tracing;
use cupti::driver::Driver;
use cupti::profiler_start::{self, StartListener};

use super::gate::GATE;
use super::stack;
use crate::imports::Redirection;

/// Leads the driver's look-ups through the gate, until it is dropped.
pub struct Entrance {
    _redirections: Vec<Redirection<'static>>,
}

impl Entrance {
    /// Begins an attempt of the gate's. It gives `None` unless a call of this thread's is seen to
    /// pass through.
    pub fn guard(tracing: &Tracing, driver: Driver) -> Option<Self> {
        stack::learn_libraries(&tracing.cupti.path);
        GATE.begin_attempt();
        let mut redirections = Vec::new();
        for library in stack::driver_libraries() {
            // SAFETY: the probe keeps the driver loaded and is never unloaded itself, and the hook
            // does what the function does.
            redirections.push(unsafe {
                Redirection::new(library, c"pthread_getspecific", look_up as *const ())
            });
        }
        // The heartbeat's call is traced, and has no look-up of its own when CUPTI is off.
        let traced = GATE.first_look_up_in(|| _ = driver.release());
        GATE.set_traced_entrance(traced.unwrap_or_default());
        GATE.first_look_up_in(|| _ = driver.current_context())?;
        Some(Entrance {
            _redirections: redirections,
        })
    }
}

/// A listener for `cuProfilerStart`, and the addresses of that function.
struct ProfilerStart {
    addresses: Range<usize>,
    listener: &'static dyn StartListener,
}

static PROFILER_START: OnceLock<ProfilerStart> = OnceLock::new();

/// Has `listener` told of each thread that is held in `cuProfilerStart`, as it is let go. CUPTI
/// misses a call that begins while it is finalized. Returns whether the function was found.
pub fn watch_profiler_start(driver: Driver, listener: &'static dyn StartListener) -> bool {
    let Some(addresses) = profiler_start::addresses(driver) else {
        return false;
    };
    PROFILER_START.get_or_init(|| ProfilerStart {
        addresses,
        listener,
    });
    true
}

extern "C" fn look_up(key: libc::pthread_key_t) -> *mut c_void {
    if let Some(held_at) = GATE.thread_is_in_driver()
        && let Some(start) = PROFILER_START.get()
        && start.addresses.contains(&held_at.entry)
    {
        start.listener.profiler_starts();
    }
    // SAFETY: this is the call that the driver made.
    unsafe { libc::pthread_getspecific(key) }
}
