//! Loads NVIDIA's metrics library beside CUPTI, and calls the functions of both that take a struct
//! of parameters.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use super::refusal::Refusal;
use crate::driver::Gpu;
use crate::error::Error;
use crate::library::{Cupti, text};
use crate::version::Release;

/// An object that NVIDIA's libraries own.
pub(super) type Handle = *mut c_void;

/// Whether CUPTI's profiler is initialised. A second `cuptiProfilerDeInitialize` in a row would
/// crash.
static IS_AWAKE: AtomicBool = AtomicBool::new(false);

/// CUPTI together with NVIDIA's metrics library. Neither is ever unloaded.
#[derive(Clone, Copy)]
pub struct Library {
    pub cupti: &'static Cupti,
    nvperf: &'static unix::Library,
}

impl Library {
    /// Loads the metrics library that belongs to `cupti`.
    pub fn load(cupti: &'static Cupti) -> Result<Self, Refusal> {
        // Counters need 11.3, which reports the version of 11.1.
        if cupti.release < Release(11, 1) {
            return Err(Refusal::OldCupti(cupti.release));
        }
        // CUPTI asks for these two by bare name and has no search path of its own.
        let nvperf = open_beside(cupti, "libnvperf_host.so");
        open_beside(cupti, "libnvperf_target.so");
        match nvperf {
            Some(nvperf) => Ok(Library { cupti, nvperf }),
            None => Err(Refusal::NoMetricsLibrary(cupti.path.clone())),
        }
    }

    /// Readies the profiler for `gpu`, and returns the name of its chip, such as `GA10B`.
    pub fn chip_of(self, gpu: &Gpu) -> Result<String, Refusal> {
        if gpu.compute_capability < [7, 0] {
            return Err(Refusal::OldGpu(gpu.compute_capability));
        }
        self.wake()?;
        // SAFETY: it takes no pointer, and the name that comes back is static.
        unsafe {
            let chip = invoke!(self, cuptiDeviceGetChipName {
                deviceIndex: usize = gpu.ordinal,
                pChipName: *const c_char = null(),
            })?;
            Ok(text(chip.pChipName))
        }
    }

    /// Initialises CUPTI's profiler, unless that has been done.
    pub(super) fn wake(self) -> Result<(), Error> {
        if !IS_AWAKE.load(Relaxed) {
            // SAFETY: it takes no pointer.
            unsafe { invoke!(self, cuptiProfilerInitialize {}) }?;
            IS_AWAKE.store(true, Relaxed);
        }
        Ok(())
    }

    /// Whether the profiler may be shut down between passes.
    ///
    /// While it is awake, CUDA loads each module whole and not just the kernels that run, which
    /// takes megabytes of GPU memory for each. Releases before 13.0 stay awake all the same, since
    /// 12.6 loses kernels otherwise.
    pub fn can_sleep(self) -> bool {
        self.cupti.release >= Release(13, 0)
    }

    /// Shuts the profiler down until the next pass, where that is safe. No
    /// [`Profiler`](super::Profiler) may hold the counters.
    pub fn sleep(self) {
        if self.can_sleep() && IS_AWAKE.swap(false, Relaxed) {
            // SAFETY: it takes no pointer.
            let _ = unsafe { invoke!(self, cuptiProfilerDeInitialize {}) };
        }
    }

    /// Fails if this CUPTI cannot sample counters.
    pub(super) fn check_sampling(self) -> Result<(), Refusal> {
        if !self.has_function(c"cuptiPmSamplingEnable") {
            return Err(Refusal::NoSampling(self.cupti.release));
        }
        Ok(())
    }

    /// Whether this CUPTI has the newer interfaces. Its version cannot tell, because 12.6 gained
    /// them in an update.
    pub fn has_range_profiler(self) -> bool {
        self.has_function(c"cuptiRangeProfilerEnable")
    }

    fn has_function(self, function: &'static CStr) -> bool {
        // SAFETY: the function is not called.
        unsafe { self.cupti.function::<*const c_void>(function) }.is_ok()
    }

    /// Calls a function of either library, and checks its result.
    ///
    /// # Safety
    /// `name` must end in a zero, and `params` must be the struct that the function takes.
    pub(super) unsafe fn call(self, name: &'static str, params: *mut c_void) -> Result<(), Error> {
        type Function = unsafe extern "C" fn(*mut c_void) -> u32;
        let call = name.trim_end_matches('\0');
        // SAFETY: every function of these interfaces takes one pointer, and the caller vouches for
        // the rest.
        unsafe {
            let function = if name.starts_with("NVPW") {
                self.nvperf
                    .get::<Function>(name.as_bytes())
                    .ok()
                    .map(|function| *function)
            } else {
                self.cupti
                    .function(CStr::from_bytes_with_nul_unchecked(name.as_bytes()))
                    .ok()
            };
            let code = match function {
                Some(function) => function(params),
                None => Error::NOT_IMPLEMENTED,
            };
            Error::check(call, code)
        }
    }
}

/// Loads a library for good, from CUPTI's folder if it is there, and else from the library path.
fn open_beside(cupti: &Cupti, name: &str) -> Option<&'static unix::Library> {
    let beside = cupti.path.with_file_name(name);
    let path = if beside.exists() {
        beside.as_path()
    } else {
        Path::new(name)
    };
    // SAFETY: the initialisers of NVIDIA's metrics libraries only set up their own state.
    let library = unsafe { unix::Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) }.ok()?;
    Some(Box::leak(Box::new(library)))
}

/// Gets bytes from a function that first has to be asked how many there are.
///
/// `copy` takes a buffer and its length, and returns the number of bytes. It is called with a null
/// buffer, and then with one of that size.
pub(super) fn fetch(
    copy: impl Fn(*mut u8, usize) -> Result<usize, Error>,
) -> Result<Vec<u8>, Error> {
    let size = copy(null_mut(), 0)?;
    let mut bytes = vec![0; size];
    copy(bytes.as_mut_ptr(), bytes.len())?;
    Ok(bytes)
}

/// `params!(CName { field: Type = value, ... })` builds one of NVIDIA's parameter structs, with its
/// two leading fields. Its `structSize` ends at the last field, without padding.
/// `scripts/check-headers` compares each use of this and of `invoke!` with the headers.
macro_rules! params {
    ($name:ident { $($field:ident: $type:ty = $value:expr),* $(,)? }) => {{
        #[repr(C)]
        #[allow(non_snake_case)]
        struct Params {
            size: usize,
            private: usize,
            $($field: $type,)*
        }
        let ends = [
            2 * size_of::<usize>(),
            $(std::mem::offset_of!(Params, $field) + size_of::<$type>(),)*
        ];
        Params { size: ends[ends.len() - 1], private: 0, $($field: $value,)* }
    }};
}

/// `invoke!(library, function { field: Type = value, ... })` calls a function that takes one
/// parameter struct, and gives the struct back. It needs an `unsafe` block, in which each pointer
/// must be valid for what the function does.
macro_rules! invoke {
    ($library:expr, $name:ident { $($fields:tt)* }) => {{
        let mut params = $crate::counters::library::params!($name { $($fields)* });
        let name = concat!(stringify!($name), "\0");
        $library.call(name, (&raw mut params).cast()).map(|()| params)
    }};
}
pub(super) use {invoke, params};
