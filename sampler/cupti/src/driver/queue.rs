//! Waits for all the work that a process has queued, without spoiling a graph capture as a
//! synchronisation would. Both ways hold the program's calls meanwhile.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Duration;

use super::api::{Driver, DriverError};
use super::context::Context;
use crate::library::call;
use crate::version::Release;

const NOT_READY: u32 = 600;

/// The driver whose lock for checkpoints has been tried, which is 580. That of driver 610 has been
/// reported to crash a service.
const TRIED_DRIVER: Release = Release(13, 0);

/// How a wait for the queued work has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueuedWork {
    Ended,
    StillRunning,
    /// The driver cannot tell: it has not been tried, or CUPTI has been in this process before.
    Unknown,
}

/// `CUcheckpointLockArgs` and `CUcheckpointUnlockArgs`. The first word of the former is its timeout
/// in ms, and all the rest is reserved.
type Arguments = [u64; 8];

type ContextWork<'a> = dyn FnMut(Context) -> Result<(), DriverError> + 'a;

impl Driver {
    /// Waits within a limit until the GPUs have finished all that this process has given them. It
    /// takes the lock that the driver offers for checkpoints.
    pub fn wait_for_queued_work(self, timeout: Duration) -> QueuedWork {
        type Unlock = unsafe extern "C" fn(c_int, *mut Arguments) -> u32;
        if !cfg!(target_arch = "x86_64") || self.release() != Some(TRIED_DRIVER) {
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

    /// Waits without a limit for the work of the primary contexts. Call it on a thread of ours.
    pub fn drain_queues(self) -> Result<(), DriverError> {
        self.in_primary_contexts(&mut |_| self.free_a_byte())
    }

    /// Runs `work` with each of the primary contexts current, which are those that CUDA's runtime
    /// uses. Call it on a thread of ours.
    pub fn in_primary_contexts(self, work: &mut ContextWork<'_>) -> Result<(), DriverError> {
        let mut gpus = 0;
        self.spare_captures()?;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuDeviceGetCount(&mut gpus => *mut c_int)) }?;
        (0..gpus).try_for_each(|gpu| self.in_primary_context(gpu, work))
    }

    /// Keeps this thread's allocations from spoiling a capture of the program's.
    fn spare_captures(self) -> Result<(), DriverError> {
        const RELAXED: u32 = 2;
        let mut capture_mode = RELAXED;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&mut capture_mode => *mut u32)) }
    }

    fn in_primary_context(self, gpu: c_int, work: &mut ContextWork<'_>) -> Result<(), DriverError> {
        let mut flags = 0;
        let mut is_active = 0;
        let mut context = 0;
        // SAFETY: the types are those of cuda.h, and the context is given back once it was had.
        unsafe {
            call!(self, cuDevicePrimaryCtxGetState(
                gpu => c_int,
                &mut flags => *mut u32,
                &mut is_active => *mut c_int
            ))?;
            if is_active == 0 {
                return Ok(());
            }
            call!(self, cuDevicePrimaryCtxRetain(&mut context => *mut usize, gpu => c_int))?;
            let outcome = self.within(Context(context), || work(Context(context)));
            call!(self, cuDevicePrimaryCtxRelease_v2(gpu => c_int))?;
            outcome
        }
    }

    /// Freeing memory waits for all work of the current context.
    fn free_a_byte(self) -> Result<(), DriverError> {
        let mut address = 0;
        // SAFETY: the types are those of cuda.h, and the memory is ours.
        unsafe {
            call!(self, cuMemAlloc_v2(&mut address => *mut u64, 1 => usize))?;
            call!(self, cuMemFree_v2(address => u64))
        }
    }
}
