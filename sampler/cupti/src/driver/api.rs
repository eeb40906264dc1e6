//! Loads CUDA's driver, and asks it about its version and its GPUs.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::library::{call, text};
use crate::version::Release;

const LIBRARY_NAME: &str = "libcuda.so.1";

/// A failure of the driver. Its error numbers are not CUPTI's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error("the CUDA driver cannot be loaded: {0}")]
    Missing(String),
    #[error("CUDA sees no GPU")]
    NoGpu,
    #[error("the CUDA driver has no {0}")]
    TooOld(&'static str),
    #[error("{call} failed with error {code} ({name})")]
    Call {
        call: &'static str,
        code: u32,
        name: String,
    },
}

/// A GPU as the driver describes it.
#[derive(Clone, Debug, Default)]
pub struct Gpu {
    /// Its number among the GPUs that CUDA shows this process.
    pub ordinal: usize,
    pub name: String,
    pub uuid: [u8; 16],
    pub compute_capability: [u32; 2],
    /// Whether it shares the machine's memory, as a Jetson's does.
    pub is_integrated: bool,
    pub(crate) sm_count: u32,
}

/// The loaded driver. It is never unloaded, since it leaves threads behind.
#[derive(Clone, Copy)]
pub struct Driver(&'static Library);

impl Driver {
    /// Loads the driver, unless the process already has.
    pub fn load() -> Result<Self, DriverError> {
        Self::open(RTLD_LAZY).map_err(|error| DriverError::Missing(error.to_string()))
    }

    /// The driver, if the process has loaded it already.
    pub fn loaded() -> Option<Self> {
        Self::open(RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    fn open(flags: c_int) -> Result<Self, libloading::Error> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        // SAFETY: the driver does nothing until it is initialised.
        let library = unsafe { Library::open(Some(LIBRARY_NAME), flags) }?;
        Ok(Driver(LIBRARY.get_or_init(|| library)))
    }

    /// Looks a function up.
    ///
    /// # Safety
    /// `F` must be the function's signature.
    pub(super) unsafe fn function<F: Copy>(self, name: &'static CStr) -> Result<F, DriverError> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for ever.
        let symbol = unsafe { self.0.get::<F>(name.to_bytes_with_nul()) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|_| DriverError::TooOld(name.to_str().unwrap_or_default()))
    }

    /// The addresses of the code of one of the driver's functions.
    pub(crate) fn addresses_of(self, name: &'static CStr) -> Option<Range<usize>> {
        const WANTS_SYMBOL: c_int = 1;
        // SAFETY: any symbol can be read as an address.
        let start: *const c_void = unsafe { self.function(name) }.ok()?;
        let mut place = MaybeUninit::uninit();
        let mut symbol = std::ptr::null_mut();
        // SAFETY: both pointers are valid for the call. `symbol` is then null, or an entry of the
        // driver's table of symbols, which is never unloaded.
        let symbol = unsafe {
            libc::dladdr1(start, place.as_mut_ptr(), &mut symbol, WANTS_SYMBOL);
            symbol.cast::<libc::Elf64_Sym>().as_ref()
        }?;
        Some(start.addr()..start.addr() + symbol.st_size as usize)
    }

    /// Turns the result of the function named `call` into an error, unless it is success.
    pub(super) fn check(self, call: &'static str, code: u32) -> Result<(), DriverError> {
        const NO_DEVICE: u32 = 100;
        match code {
            0 => Ok(()),
            NO_DEVICE => Err(DriverError::NoGpu),
            _ => Err(DriverError::Call {
                call,
                code,
                name: self.error_name(code).unwrap_or_else(|| "unknown".into()),
            }),
        }
    }

    /// The driver's name for an error. It does not use `call!`, whose failure would come back here.
    fn error_name(self, code: u32) -> Option<String> {
        let mut name = std::ptr::null();
        // SAFETY: the signature is that of cuda.h, and `name` is then null or a static string.
        unsafe {
            let get = self
                .function::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>(c"cuGetErrorName")
                .ok()?;
            if get(code, &mut name) == 0 {
                Some(text(name))
            } else {
                None
            }
        }
    }

    /// The newest CUDA that the driver supports. This works on any thread and at any time, even
    /// inside `cuInit`.
    pub fn release(self) -> Option<Release> {
        let mut version = 0;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuDriverGetVersion(&mut version => *mut u32)) }.ok()?;
        Some(Release(version / 1000, version % 1000 / 10))
    }

    /// Whether the process has called `cuInit`. Asking starts nothing.
    pub fn has_started(self) -> bool {
        let mut count = 0;
        // SAFETY: the type is that of cuda.h.
        unsafe { call!(self, cuDeviceGetCount(&mut count => *mut c_int)) }.is_ok()
    }

    /// Starts CUDA, without making a context, and lists its GPUs. There is at least one.
    pub fn start(self) -> Result<Vec<Gpu>, DriverError> {
        let mut count = 0;
        // SAFETY: the types are those of cuda.h.
        unsafe {
            call!(self, cuInit(0 => u32))?;
            call!(self, cuDeviceGetCount(&mut count => *mut c_int))?;
        }
        if count <= 0 {
            return Err(DriverError::NoGpu);
        }
        (0..count).map(|ordinal| self.gpu(ordinal)).collect()
    }

    /// Describes the GPU with this ordinal, which is also its `CUdevice`.
    pub(super) fn gpu(self, ordinal: c_int) -> Result<Gpu, DriverError> {
        const SM_COUNT: u32 = 16;
        const INTEGRATED: u32 = 18;
        const MAJOR: u32 = 75;
        const MINOR: u32 = 76;
        Ok(Gpu {
            ordinal: ordinal as usize,
            name: self.gpu_name(ordinal)?,
            uuid: self.gpu_uuid(ordinal)?,
            compute_capability: [
                self.attribute(ordinal, MAJOR)?,
                self.attribute(ordinal, MINOR)?,
            ],
            is_integrated: self.attribute(ordinal, INTEGRATED)? != 0,
            sm_count: self.attribute(ordinal, SM_COUNT)?,
        })
    }

    fn gpu_name(self, ordinal: c_int) -> Result<String, DriverError> {
        let mut name: [c_char; 128] = [0; 128];
        // SAFETY: the types are those of cuda.h, and the name's last byte stays zero.
        unsafe {
            call!(self, cuDeviceGetName(
                name.as_mut_ptr() => *mut c_char,
                127 => c_int,
                ordinal => c_int
            ))?;
            Ok(text(name.as_ptr()))
        }
    }

    fn gpu_uuid(self, ordinal: c_int) -> Result<[u8; 16], DriverError> {
        let mut uuid = [0; 16];
        // SAFETY: the types are those of cuda.h.
        unsafe {
            // Only the second form, from CUDA 11.4, gives a MIG instance its own UUID.
            if call!(self, cuDeviceGetUuid_v2(&mut uuid => *mut [u8; 16], ordinal => c_int))
                .is_err()
            {
                call!(self, cuDeviceGetUuid(&mut uuid => *mut [u8; 16], ordinal => c_int))?;
            }
        }
        Ok(uuid)
    }

    /// Reads one `CU_DEVICE_ATTRIBUTE_*` of a GPU.
    fn attribute(self, ordinal: c_int, attribute: u32) -> Result<u32, DriverError> {
        let mut value = 0;
        // SAFETY: the types are those of cuda.h.
        unsafe {
            call!(self, cuDeviceGetAttribute(
                &mut value => *mut u32,
                attribute => u32,
                ordinal => c_int
            ))
        }?;
        Ok(value)
    }
}
