//! The little of CUDA's driver API that tracing, counters and the built-in workload need.
#![allow(unsafe_code)]

mod bench;
mod context;

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::Release;
use crate::library::{call, text};
pub use bench::{Bench, Kernel, Runtime};
pub use context::Context;

const NAME: &str = "libcuda.so.1";

/// The driver's error numbers are not CUPTI's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error("the CUDA driver cannot be loaded: {0}")]
    Missing(String),
    #[error("CUDA sees no GPU")]
    NoGpu,
    #[error("the CUDA driver has no {0}")]
    TooOld(&'static str),
    #[error("{call} failed with error {code} ({name})")]
    Call { call: &'static str, code: u32, name: String },
}

#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub ordinal: usize,
    pub name: String,
    pub uuid: [u8; 16],
    pub compute_capability: [u32; 2],
    /// Whether it shares the machine's memory, as a Jetson's does.
    pub is_integrated: bool,
    sm_count: u32,
}

/// Never unloaded, since the driver leaves threads behind.
#[derive(Clone, Copy)]
pub struct Driver(&'static Library);

impl Driver {
    /// Loads the driver, unless the process already has.
    pub fn load() -> Result<Self, DriverError> {
        Self::open(RTLD_LAZY).map_err(|error| DriverError::Missing(error.to_string()))
    }

    /// `None` unless the process has loaded the driver.
    pub fn loaded() -> Option<Self> {
        Self::open(RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    fn open(flags: c_int) -> Result<Self, libloading::Error> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        // SAFETY: the driver does nothing until it is initialised.
        let library = unsafe { Library::open(Some(NAME), flags) }?;
        Ok(Driver(LIBRARY.get_or_init(|| library)))
    }

    /// # Safety
    /// `F` must be the function's signature.
    unsafe fn function<F: Copy>(self, name: &'static CStr) -> Result<F, DriverError> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for ever.
        let symbol = unsafe { self.0.get::<F>(name.to_bytes_with_nul()) };
        symbol.map(|symbol| *symbol).map_err(|_| DriverError::TooOld(name.to_str().unwrap_or_default()))
    }

    fn check(self, call: &'static str, code: u32) -> Result<(), DriverError> {
        const NO_DEVICE: u32 = 100;
        match code {
            0 => Ok(()),
            NO_DEVICE => Err(DriverError::NoGpu),
            _ => Err(DriverError::Call { call, code, name: self.error_name(code).unwrap_or_else(|| "unknown".into()) }),
        }
    }

    /// Not through `call!`, whose failure would come back here.
    fn error_name(self, code: u32) -> Option<String> {
        let mut name = std::ptr::null();
        // SAFETY: the signature is that of cuda.h, and `name` is then null or a static string.
        unsafe {
            let get = self.function::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>(c"cuGetErrorName").ok()?;
            (get(code, &mut name) == 0).then(|| text(name))
        }
    }

    /// The newest CUDA that it supports. This works on any thread and at any time, even inside `cuInit`.
    pub fn release(self) -> Option<Release> {
        let mut version = 0;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuDriverGetVersion(&mut version => *mut u32)) }.ok()?;
        Some(Release(version / 1000, version % 1000 / 10))
    }

    /// Starts CUDA, without making a context, and lists its GPUs. There is at least one.
    pub fn start(self) -> Result<Vec<Gpu>, DriverError> {
        let mut count = 0;
        // SAFETY: the types are those of cuda.h.
        unsafe {
            call!(self, cuInit(0 => u32))?;
            call!(self, cuDeviceGetCount(&mut count => *mut c_int))?;
        }
        if count > 0 { (0..count).map(|ordinal| self.gpu(ordinal)).collect() } else { Err(DriverError::NoGpu) }
    }

    /// A `CUdevice` is its ordinal.
    fn gpu(self, ordinal: c_int) -> Result<Gpu, DriverError> {
        const SM_COUNT: u32 = 16;
        const INTEGRATED: u32 = 18;
        const MAJOR: u32 = 75;
        const MINOR: u32 = 76;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the types are those of cuda.h.
            unsafe { call!(self, cuDeviceGetAttribute(&mut value => *mut u32, attribute => u32, ordinal => c_int)) }
                .map(|()| value)
        };
        let (mut name, mut uuid) = ([0 as c_char; 128], [0; 16]);
        // SAFETY: the types are those of cuda.h, and the name's last byte stays zero.
        let name = unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut c_char, 127 => c_int, ordinal => c_int))?;
            // Only the second form, from CUDA 11.4, gives a MIG instance its own UUID.
            if call!(self, cuDeviceGetUuid_v2(&mut uuid => *mut [u8; 16], ordinal => c_int)).is_err() {
                call!(self, cuDeviceGetUuid(&mut uuid => *mut [u8; 16], ordinal => c_int))?;
            }
            text(name.as_ptr())
        };
        Ok(Gpu {
            ordinal: ordinal as usize,
            name,
            uuid,
            compute_capability: [attribute(MAJOR)?, attribute(MINOR)?],
            is_integrated: attribute(INTEGRATED)? != 0,
            sm_count: attribute(SM_COUNT)?,
        })
    }
}
