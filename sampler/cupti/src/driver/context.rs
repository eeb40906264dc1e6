//! Works in one of the program's contexts, from a thread of ours.
#![allow(unsafe_code)]

use std::ffi::c_int;

use super::api::{Driver, DriverError, Gpu};
use crate::library::call;

/// The handle of a `CUcontext`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context(pub(crate) usize);

impl Driver {
    /// Runs `work` with `context` current, on a thread that otherwise has none.
    pub fn within<T, E: From<DriverError>>(
        self,
        context: Context,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.make_current(context)?;
        let outcome = work();
        let _ = self.make_current(Context(0));
        outcome
    }

    pub(super) fn make_current(self, context: Context) -> Result<(), DriverError> {
        // SAFETY: the type is that of cuda.h, and the driver checks the handle.
        unsafe { call!(self, cuCtxSetCurrent(context.0 => usize)) }
    }

    /// The calling thread's context.
    pub fn current_context(self) -> Result<Context, DriverError> {
        let mut context = 0;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuCtxGetCurrent(&mut context => *mut usize)) }?;
        Ok(Context(context))
    }

    /// The GPU of the current context.
    pub fn current_gpu(self) -> Result<Gpu, DriverError> {
        let mut ordinal = 0;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuCtxGetDevice(&mut ordinal => *mut c_int)) }?;
        self.gpu(ordinal)
    }

    /// Waits for all work of the current context. This would break a graph capture in progress.
    pub fn synchronize(self) -> Result<(), DriverError> {
        // SAFETY: it takes no arguments.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    /// Has CUDA load a kernel now, as its launch would. Of the calls that do so, only this one
    /// takes both a `CUfunction` and a `CUkernel`.
    pub fn load_kernel(self, function: usize) {
        let mut blocks = 0;
        // SAFETY: the types are those of cuda.h, and the program is about to pass the same handle.
        let _ = unsafe {
            call!(self, cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks => *mut c_int,
                function => usize,
                1 => c_int,
                0 => usize
            ))
        };
    }

    /// Whether a graph is being captured on `stream`. It is also true if the driver will not say.
    pub fn is_capturing(self, stream: usize) -> bool {
        let mut status = 0;
        // SAFETY: the types are those of cuda.h, and the program is about to pass the same handle.
        let asked =
            unsafe { call!(self, cuStreamIsCapturing(stream => usize, &mut status => *mut u32)) };
        asked.is_err() || status != 0
    }
}
