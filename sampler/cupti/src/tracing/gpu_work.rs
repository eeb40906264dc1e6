//! Switching the records of GPU work on and off.
//!
//! CUPTI reuses its device buffers in order, so one slot that is never settled makes the program grow by about 80
//! bytes a kernel from then on. Before 13.4 Update 1 such a slot is left by a graph that runs while copies are traced
//! and kernels are not. So kernels are the first to be turned on and the last to be turned off.
#![allow(unsafe_code)]

use crate::library::call;
use crate::records::kind;
use crate::{Cupti, Error};

const BESIDE_KERNELS: [u32; 3] = [kind::MEMCPY, kind::MEMCPY2, kind::MEMSET];

pub(crate) fn enable(cupti: &Cupti, kind: u32) -> Result<(), Error> {
    // SAFETY: the type is that of cupti_activity.h.
    unsafe { call!(cupti, cuptiActivityEnable(kind => u32)) }
}

/// Only kernels are essential: a kind that some release refuses must not cost the rest.
pub(crate) fn start(cupti: &Cupti) -> Result<(), Error> {
    enable(cupti, kind::CONCURRENT_KERNEL)?;
    for kind in BESIDE_KERNELS {
        let _ = enable(cupti, kind);
    }
    Ok(())
}

/// Does nothing before 13.0 Update 1, where it can deadlock.
pub(crate) fn stop(cupti: &Cupti) {
    if cupti.version >= 130_001 {
        for kind in BESIDE_KERNELS.into_iter().chain([kind::CONCURRENT_KERNEL]) {
            // SAFETY: the type is that of cupti_activity.h.
            let _ = unsafe { call!(cupti, cuptiActivityDisable(kind => u32)) };
        }
    }
}
