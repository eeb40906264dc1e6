//! Lets calls have stacks under a CUPTI before 11.6, as JetPack 4 and 5 have. It cannot be given our
//! clock, so its readings of the system's are led through the probe.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use cupti::{Tracing, clock, readings};

use crate::elf::objects;
use crate::imports::Redirection;

/// Says whether CUPTI's readings come to the observer from now on.
pub fn watch(tracing: &Tracing) -> bool {
    static IS_WATCHED: OnceLock<bool> = OnceLock::new();
    clock::is_wall_clock() && *IS_WATCHED.get_or_init(|| redirect(tracing))
}

fn redirect(tracing: &Tracing) -> bool {
    let address = tracing.cupti.address();
    let mut objects = objects().into_iter();
    let Some(library) = objects.find(|object| object.addresses.contains(&address)) else {
        return false;
    };
    let hook = readings::read_system_clock as *const ();
    // SAFETY: neither CUPTI nor the probe is ever unloaded, and the hook does what the function does.
    let redirection = unsafe { Redirection::new(&library, c"clock_gettime", hook) };
    redirection.keep()
}
