//! What it takes to finalize CUPTI in a program that runs on, and where that is known to be safe.
#![allow(unsafe_code)]

use crate::error::Error;
use crate::tracing::Tracing;
use crate::version::Release;

/// The releases that have been finalized over a thousand times each under stress on a real GPU, with
/// no fault. Releases 13.2 to 13.4 crashed the program about once in 300 times.
const SAFE_RELEASES: [Release; 3] = [Release(12, 6), Release(13, 0), Release(13, 5)];

/// What one finalization is taken to add to a process. CUPTI leaks 75 to 105 KiB, whatever it was
/// asked to record. With the heap's fragments, a process has grown by up to 306 KiB a time, and by
/// more only in its first turns.
const LEAKED_BYTES: u32 = 384 << 10;

/// How often CUPTI may be finalized in one process, so that the process grows by under 64 MiB.
pub const MAX_FINALIZATIONS: u32 = (56 << 20) / LEAKED_BYTES;

/// Tells the user that CUPTI will stay in a program, and what that costs.
pub fn staying_notice(reason: &str) -> String {
    format!(
        "CUPTI stays on after a recording, because {reason}. So a program that launches many short \
         kernels runs 15 to 30% slower until it is restarted"
    )
}

/// Says why this release must stay in a program after a recording, in words that follow "because".
pub fn reason_to_stay(release: Release) -> Option<String> {
    if !cfg!(target_arch = "x86_64") {
        return Some("taking it out has not been shown to be safe on Arm".to_owned());
    }
    if !SAFE_RELEASES.contains(&release) {
        return Some(format!(
            "taking release {release} out has not been shown to be safe"
        ));
    }
    None
}

/// The functions that finalize CUPTI. They are looked up beforehand, since that takes the loader's
/// lock, which a thread that is held later may have.
pub struct Finalizer {
    tracing: &'static Tracing,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    finalize: unsafe extern "C" fn() -> u32,
}

impl Finalizer {
    pub fn new(tracing: &'static Tracing) -> Result<Self, Error> {
        // SAFETY: this is the signature in cupti_activity.h.
        let flush_all = unsafe { tracing.cupti.function(c"cuptiActivityFlushAll") }?;
        // SAFETY: this is the signature in cupti_activity.h.
        let finalize = unsafe { tracing.cupti.function(c"cuptiFinalize") }?;
        Ok(Finalizer {
            tracing,
            flush_all,
            finalize,
        })
    }

    /// Takes CUPTI out of the program. All traced work must have ended, and no other thread may be
    /// running CUPTI's code or begin a CUDA call.
    ///
    /// No kind of record is turned off first, since graphs would then fault.
    pub fn run(&self) -> Result<(), Error> {
        const FORCED: u32 = 1;
        // SAFETY: both functions have these signatures, and take no pointers.
        let status = unsafe {
            (self.flush_all)(FORCED);
            (self.finalize)()
        };
        self.tracing.cupti.check("cuptiFinalize", status)?;
        self.tracing.note_finalized();
        Ok(())
    }
}
