//! The calls of the sampler's built-in workload. Nothing is computed, and all work is over as its
//! call returns.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use crate::standInReport;
use activity::{Activity, ActivityKind, now};

const STREAM: u32 = 7;

/// Reports a call of this name, and the work that it gave to the GPU.
fn call(name: &'static CStr, work: Activity) -> u32 {
    static NEXT_CORRELATION: AtomicU32 = AtomicU32::new(1);
    crate::report_entry();
    let start = now();
    let correlation = NEXT_CORRELATION.fetch_add(1, Ordering::Relaxed);
    standInReport(&Activity {
        start: start + 1,
        end: start + 20,
        lane: STREAM,
        correlation,
        ..work
    });
    standInReport(&Activity {
        kind: ActivityKind::Call,
        start,
        end: start + 1,
        lane: activity::thread_id(),
        correlation,
        name: name.as_ptr(),
        ..Activity::default()
    });
    0
}

/// Exports functions that only succeed. Their callers pass arguments, which C allows a callee to
/// ignore.
macro_rules! succeed {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> u32 {
            0
        }
    )*};
}

succeed!(cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent cuCtxSynchronize cuMemAlloc_v2 cuModuleLoadData);
succeed!(cuStreamCreate cuGraphInstantiate cuThreadExchangeStreamCaptureMode cuDevicePrimaryCtxRelease_v2);

/// The name of the kernel that was last captured into a graph.
static CAPTURED: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());
static IS_CAPTURING: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamBeginCapture_v2() -> u32 {
    IS_CAPTURING.store(true, Ordering::Relaxed);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamEndCapture() -> u32 {
    IS_CAPTURING.store(false, Ordering::Relaxed);
    0
}

/// This library is also the runtime, if it is given that name.
#[unsafe(no_mangle)]
pub extern "C" fn cudaGraphLaunch() -> u32 {
    call(
        c"cuGraphLaunch",
        Activity {
            name: CAPTURED.load(Ordering::Relaxed),
            amount: 1,
            ..Activity::default()
        },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: &mut c_int) -> u32 {
    const NOT_INITIALIZED: u32 = 3;
    if !crate::HAS_STARTED.load(Ordering::Relaxed) {
        return NOT_INITIALIZED;
    }
    *count = std::env::var("STAND_IN_DEVICES")
        .map_or(1, |list| list.split_terminator(',').count() as c_int);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetName(name: &mut [u8; 13]) -> u32 {
    *name = *b"Stand-in GPU\0";
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(value: &mut c_int, attribute: c_int) -> u32 {
    const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
    const COMPUTE_CAPABILITY_MINOR: c_int = 76;
    let capability = std::env::var("STAND_IN_NVML_CC").unwrap_or_else(|_| "9.0".into());
    let (major, minor) = capability.split_once('.').expect("major.minor");
    let text = match attribute {
        COMPUTE_CAPABILITY_MAJOR => major,
        COMPUTE_CAPABILITY_MINOR => minor,
        _ => "8",
    };
    *value = text.parse().expect("a number");
    0
}

/// The function's handle is its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(
    function: &mut *const c_char,
    _module: *mut c_void,
    name: *const c_char,
) -> u32 {
    // SAFETY: the caller passes a C string.
    *function = unsafe { CStr::from_ptr(name) }.to_owned().into_raw();
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuLaunchKernel(
    name: *const c_char,
    blocks: u32,
    _y: u32,
    _z: u32,
    threads: u32,
) -> u32 {
    if IS_CAPTURING.load(Ordering::Relaxed) {
        CAPTURED.store(name.cast_mut(), Ordering::Relaxed);
        return 0;
    }
    call(
        c"cuLaunchKernel",
        Activity {
            name,
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            ..Activity::default()
        },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyHtoD_v2(_to: u64, _from: *const c_void, amount: u64) -> u32 {
    call(
        c"cuMemcpyHtoD_v2",
        Activity {
            kind: ActivityKind::Copy,
            amount,
            route: [1, 1, 3],
            ..Activity::default()
        },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyDtoH_v2(_to: *mut c_void, _from: u64, amount: u64) -> u32 {
    call(
        c"cuMemcpyDtoH_v2",
        Activity {
            kind: ActivityKind::Copy,
            amount,
            route: [2, 3, 1],
            ..Activity::default()
        },
    )
}
