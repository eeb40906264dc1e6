//! Stands in for `libcuda.so.1`: it loads the injected library, and passes what the program does on to CUPTI.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_DRIVER` | What `cuDriverGetVersion` says; `13000` by default |
//! | `STAND_IN_DRIVER_QUIET` | `cuDriverGetVersion` leaves no record |
//! | `STAND_IN_DEVICES` | The machine's GPUs that this process sees, in its order; `0` by default. Empty for none. `100 + j` is MIG instance `j` of GPU 0 |
#![allow(unsafe_code, non_snake_case)]

#[path = "../../activity.rs"]
mod activity;
mod counters;
mod launches;

use std::ffi::{CString, c_int};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use activity::{Activity, Report, What};

/// The one that attached itself last.
static CUPTI: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
static HAS_LAUNCHED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: u32) -> u32 {
    static INJECTED: Once = Once::new();
    INJECTED.call_once(|| {
        let path = std::env::var("CUDA_INJECTION64_PATH").ok().and_then(|path| CString::new(path).ok());
        // SAFETY: this is the signature that CUDA documents for the entry point.
        let inject = path.and_then(|path| unsafe { activity::function(&path, c"InitializeInjection") });
        inject.map(|inject: extern "C" fn() -> c_int| inject());
    });
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(version: &mut c_int) -> u32 {
    *version = std::env::var("STAND_IN_DRIVER").map_or(13_000, |text| text.parse().expect("a number"));
    let (start, lane, name) = (activity::now(), activity::thread_id(), c"cuDriverGetVersion".as_ptr());
    if std::env::var_os("STAND_IN_DRIVER_QUIET").is_none() {
        standInReport(&Activity { what: What::Call, start, end: start, lane, name, ..Activity::default() });
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn standInAttach(cupti: Report) {
    CUPTI.store(cupti as *mut (), Relaxed);
}

#[unsafe(no_mangle)]
pub extern "C" fn standInHasLaunched() -> bool {
    HAS_LAUNCHED.load(Relaxed)
}

#[unsafe(no_mangle)]
pub extern "C" fn standInReport(activity: &Activity) {
    if activity.what == What::Kernel {
        HAS_LAUNCHED.store(true, Relaxed);
    }
    // SAFETY: it is null, or the function that `standInAttach` was given.
    if let Some(cupti) = unsafe { std::mem::transmute::<*mut (), Option<Report>>(CUPTI.load(Relaxed)) } {
        cupti(activity);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn standInReportDevices() {
    let devices = std::env::var("STAND_IN_DEVICES").unwrap_or_else(|_| "0".into());
    for (device, place) in (0..).zip(devices.split(',')) {
        let amount = place.parse().expect("a number");
        standInReport(&Activity { what: What::Device, device, amount, ..Activity::default() });
    }
}
