//! CUPTI together with NVIDIA's metrics library, and the way that both are called.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use super::Refusal;
use super::host::{Host, Mode, NewerHost};
use super::older_host::OlderHost;
use crate::driver::Gpu;
use crate::library::text;
use crate::{Cupti, Error, Release};

/// An object that NVIDIA's libraries own.
pub(super) type Handle = *mut c_void;

/// A second `cuptiProfilerDeInitialize` in a row would crash.
static IS_AWAKE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Library {
    pub cupti: &'static Cupti,
    nvperf: &'static unix::Library,
}

impl Library {
    pub fn load(cupti: &'static Cupti) -> Result<Self, Refusal> {
        // 11.3 reports the version of 11.1.
        if cupti.release < Release(11, 1) {
            return Err(Refusal::OldCupti(cupti.release));
        }
        // CUPTI asks for these two by bare name and has no search path of its own.
        let open = |name: &str| {
            let beside = cupti.path.with_file_name(name);
            let path = if beside.exists() { beside.as_path() } else { Path::new(name) };
            // SAFETY: their initialisers only set up their own state.
            let library = unsafe { unix::Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) };
            library.ok().map(|library| &*Box::leak(Box::new(library)))
        };
        let (nvperf, _) = (open("libnvperf_host.so"), open("libnvperf_target.so"));
        nvperf.map(|nvperf| Library { cupti, nvperf }).ok_or_else(|| Refusal::NoMetricsLibrary(cupti.path.clone()))
    }

    /// Readies the profiler for `gpu`, and returns the name of its chip, such as `GA10B`.
    pub fn chip_of(self, gpu: &Gpu) -> Result<String, Refusal> {
        if gpu.compute_capability < [7, 0] {
            return Err(Refusal::OldGpu(gpu.compute_capability));
        }
        self.wake()?;
        // SAFETY: it takes no pointer, and the name that comes back is static.
        unsafe {
            let chip = invoke!(self, cuptiDeviceGetChipName { deviceIndex: usize = gpu.ordinal, pChipName: *const c_char = null() })?;
            Ok(text(chip.pChipName))
        }
    }

    pub(super) fn wake(self) -> Result<(), Error> {
        if !IS_AWAKE.load(Relaxed) {
            // SAFETY: it takes no pointer.
            unsafe { invoke!(self, cuptiProfilerInitialize {}) }?;
            IS_AWAKE.store(true, Relaxed);
        }
        Ok(())
    }

    /// While the profiler is awake, CUDA loads each module whole and not just the kernels that run, which takes
    /// megabytes of GPU memory for each. Earlier releases stay awake, since 12.6 loses kernels that way.
    pub fn can_sleep(self) -> bool {
        self.cupti.release >= Release(13, 0)
    }

    /// Until the next pass. No [`Profiler`](super::Profiler) may hold the counters.
    pub fn sleep(self) {
        if self.can_sleep() && IS_AWAKE.swap(false, Relaxed) {
            // SAFETY: it takes no pointer.
            let _ = unsafe { invoke!(self, cuptiProfilerDeInitialize {}) };
        }
    }

    /// What knows the metrics of `chip`. It needs no GPU.
    pub fn host(self, chip: &str, mode: Mode) -> Result<Box<dyn Host>, Refusal> {
        if mode == Mode::Sampled {
            self.check_sampling()?;
        } else if !self.has_range_profiler() {
            return Ok(Box::new(OlderHost::new(self, chip)?));
        }
        Ok(Box::new(NewerHost::new(self, chip, mode, Vec::new())?))
    }

    pub(super) fn check_sampling(self) -> Result<(), Refusal> {
        self.has(c"cuptiPmSamplingEnable").then_some(()).ok_or(Refusal::NoSampling(self.cupti.release))
    }

    /// The version cannot tell: 12.6 gained it in an update.
    pub fn has_range_profiler(self) -> bool {
        self.has(c"cuptiRangeProfilerEnable")
    }

    fn has(self, function: &'static CStr) -> bool {
        // SAFETY: the function is not called.
        unsafe { self.cupti.function::<*const c_void>(function) }.is_ok()
    }

    /// # Safety
    /// `name` must end in a zero, and `params` must be the struct that the function takes.
    pub(super) unsafe fn call(self, name: &'static str, params: *mut c_void) -> Result<(), Error> {
        type Function = unsafe extern "C" fn(*mut c_void) -> u32;
        let call = name.trim_end_matches('\0');
        // SAFETY: every function of these interfaces takes one pointer, and the caller vouches for the rest.
        unsafe {
            let function = if name.starts_with("NVPW") {
                self.nvperf.get::<Function>(name.as_bytes()).ok().map(|function| *function)
            } else {
                self.cupti.function(CStr::from_bytes_with_nul_unchecked(name.as_bytes())).ok()
            };
            Error::check(call, function.map_or(Error::NOT_IMPLEMENTED, |function| function(params)))
        }
    }
}

/// `params!(CName { field: Type = value, ... })` builds one of NVIDIA's parameter structs, with its two leading fields.
/// Its `structSize` ends at the last field, without padding. `scripts/check-headers` compares each use of
/// this and of `invoke!` with the headers.
macro_rules! params {
    ($name:ident { $($field:ident: $type:ty = $value:expr),* $(,)? }) => {{
        #[repr(C)]
        #[allow(non_snake_case)]
        struct Params {
            size: usize,
            private: usize,
            $($field: $type,)*
        }
        let ends = [2 * size_of::<usize>() $(, std::mem::offset_of!(Params, $field) + size_of::<$type>())*];
        Params { size: ends[ends.len() - 1], private: 0, $($field: $value,)* }
    }};
}

/// `invoke!(library, function { field: Type = value, ... })` calls a function that takes one parameter struct, and
/// gives the struct back. It needs an `unsafe` block, in which each pointer must be valid for what the function does.
macro_rules! invoke {
    ($library:expr, $name:ident { $($fields:tt)* }) => {{
        let mut params = $crate::counters::library::params!($name { $($fields)* });
        $library.call(concat!(stringify!($name), "\0"), (&raw mut params).cast()).map(|()| params)
    }};
}
pub(super) use {invoke, params};
