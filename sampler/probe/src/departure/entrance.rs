//! Tells the gate of each thread that comes to the driver.
//!
//! Before it reports a call to CUPTI or does any work, the driver looks up its state for the
//! calling thread with `pthread_getspecific`. A thread that waits there holds none of the driver's
//! locks, and has none of CUPTI's code on its stack.
#![allow(unsafe_code)]

use std::ffi::c_void;

use cupti::Tracing;
use cupti::driver::Driver;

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
        let _ = driver.current_context();
        if GATE.has_seen_this_thread() {
            Some(Entrance {
                _redirections: redirections,
            })
        } else {
            None
        }
    }
}

extern "C" fn look_up(key: libc::pthread_key_t) -> *mut c_void {
    GATE.thread_is_in_driver();
    // SAFETY: this is the call that the driver made.
    unsafe { libc::pthread_getspecific(key) }
}
