//! Waits, within a limit, for all the work that a process has queued.
//!
//! A synchronisation has no limit, and spoils a graph capture. The lock that the driver offers for
//! checkpoints has a limit, and leaves a capture alone. It holds the program's calls meanwhile.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Duration;

use super::api::{Driver, DriverError};
use crate::library::call;

const NOT_READY: u32 = 600;

/// How a wait for the queued work has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueuedWork {
    Ended,
    StillRunning,
    /// The driver cannot tell. It is older than release 570, or the machine is an Arm, where this
    /// has not been tried.
    Unknown,
}

/// `CUcheckpointLockArgs` and `CUcheckpointUnlockArgs`. The first word of the former is its timeout
/// in ms, and all the rest is reserved.
type Arguments = [u64; 8];

impl Driver {
    /// Waits until the GPUs have finished all that this process has given them.
    pub fn wait_for_queued_work(self, timeout: Duration) -> QueuedWork {
        type Unlock = unsafe extern "C" fn(c_int, *mut Arguments) -> u32;
        if !cfg!(target_arch = "x86_64") {
            return QueuedWork::Unknown;
        }
        // It is looked up beforehand, since that takes the loader's lock, which a thread that is
        // held later may have.
        // SAFETY: this is the signature in cuda.h.
        let Ok(unlock) = (unsafe { self.function::<Unlock>(c"cuCheckpointProcessUnlock") }) else {
            return QueuedWork::Unknown;
        };

        let pid = std::process::id() as c_int;
        let mut arguments = Arguments::default();
        // A timeout of 0 would mean none.
        arguments[0] = timeout.as_millis().clamp(1, u32::MAX.into()) as u64;
        // SAFETY: the types are those of cuda.h, and the arguments are valid for the call.
        let locked = unsafe {
            call!(self, cuCheckpointProcessLock(pid => c_int, &mut arguments => *mut Arguments))
        };
        match locked {
            Ok(()) => {
                // SAFETY: the arguments are valid for the call.
                unsafe { unlock(pid, &mut Arguments::default()) };
                QueuedWork::Ended
            }
            Err(DriverError::Call {
                code: NOT_READY, ..
            }) => QueuedWork::StillRunning,
            Err(_) => QueuedWork::Unknown,
        }
    }
}
