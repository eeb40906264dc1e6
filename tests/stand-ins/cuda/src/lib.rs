//! Stands in for `libcuda.so.1`: it loads the injected library, and passes what the program does on
//! to CUPTI.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_DRIVER` | What `cuDriverGetVersion` says; `13000` by default |
//! | `STAND_IN_DRIVER_QUIET` | `cuDriverGetVersion` leaves no record |
//! | `STAND_IN_DRIVER_NO_LOOK_UP` | Calls do not begin with `pthread_getspecific` |
//! | `STAND_IN_DRIVER_DEEP` | They do so further down the stack, as when a program uses the driver's own API |
//! | `STAND_IN_DEVICES` | The machine's GPUs that this process sees, in its order; `0` by default. Empty for none. `100 + j` is MIG instance `j` of GPU 0 |
#![allow(unsafe_code, non_snake_case)]

mod counters;
mod launches;
mod memory;
mod queue;

use std::ffi::{CStr, CString, c_int};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Once};

use activity::{Activity, ActivityKind, Report};

/// The [`Report`] of the CUPTI that attached itself last, or null.
static CUPTI: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static HAS_HAD_CUPTI: AtomicBool = AtomicBool::new(false);
static HAS_LAUNCHED: AtomicBool = AtomicBool::new(false);

/// How many activities the program has had, with or without CUPTI.
static ACTIVITIES: AtomicU64 = AtomicU64::new(0);

/// How many flushes CUPTI has finished. The count is kept here, where the program finds it
/// whichever CUPTI is in use.
static FLUSHES: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: u32) -> u32 {
    static INJECTED: Once = Once::new();
    INJECTED.call_once(inject);
    HAS_STARTED.store(true, Relaxed);
    0
}

/// Does what the real driver does first in every call, and at the same depth of its stack.
#[inline(always)]
fn look_thread_up() {
    static IS_LEFT_OUT: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("STAND_IN_DRIVER_NO_LOOK_UP").is_some());
    static IS_DEEP: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("STAND_IN_DRIVER_DEEP").is_some());
    if *IS_DEEP {
        look_thread_up_deeper();
    } else if !*IS_LEFT_OUT {
        // SAFETY: glibc gives null for a key that was never made.
        std::hint::black_box(unsafe { libc::pthread_getspecific(0) });
    }
}

#[inline(never)]
fn look_thread_up_deeper() {
    // SAFETY: glibc gives null for a key that was never made.
    std::hint::black_box(unsafe { libc::pthread_getspecific(0) });
}

/// A call that begins while CUPTI is finalized is never reported.
#[unsafe(no_mangle)]
pub extern "C" fn cuProfilerStart() -> u32 {
    let is_finalizing = std::env::var_os("STAND_IN_FINALIZING")
        .is_some_and(|file| std::path::Path::new(&file).exists());
    if is_finalizing {
        look_thread_up();
    } else {
        report_instant_call(c"cuProfilerStart");
    }
    0
}

/// Has CUPTI read its clock, as it does when a call begins.
fn report_entry() {
    standInReport(&Activity {
        kind: ActivityKind::Entry,
        ..Activity::default()
    });
}

fn report_instant_call(name: &'static CStr) {
    report_entry();
    let time = activity::now();
    standInReport(&Activity {
        kind: ActivityKind::Call,
        start: time,
        end: time,
        lane: activity::thread_id(),
        name: name.as_ptr(),
        ..Activity::default()
    });
}

/// Loads and starts the library that the environment names, if there is one.
fn inject() {
    let Ok(path) = std::env::var("CUDA_INJECTION64_PATH") else {
        return;
    };
    let path = CString::new(path).expect("a variable holds no zero byte");
    // SAFETY: this is the signature that CUDA documents for the entry point.
    let entry_point: Option<extern "C" fn() -> c_int> =
        unsafe { activity::function(&path, c"InitializeInjection") };
    if let Some(entry_point) = entry_point {
        entry_point();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(version: &mut c_int) -> u32 {
    *version =
        std::env::var("STAND_IN_DRIVER").map_or(13_000, |text| text.parse().expect("a number"));
    if std::env::var_os("STAND_IN_DRIVER_QUIET").is_none() {
        report_instant_call(c"cuDriverGetVersion");
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn standInAttach(cupti: Option<Report>) {
    HAS_HAD_CUPTI.store(true, Relaxed);
    let previous = CUPTI.swap(
        cupti.map_or(std::ptr::null_mut(), |report| report as *mut ()),
        Relaxed,
    );
    assert!(
        !previous.is_null() || !queue::has_endless_work(),
        "CUPTI waits for the queued work as it starts, and the program with it"
    );
}

#[unsafe(no_mangle)]
pub extern "C" fn standInActivities() -> u64 {
    ACTIVITIES.load(Relaxed)
}

#[unsafe(no_mangle)]
pub extern "C" fn standInIsTraced() -> bool {
    !CUPTI.load(Relaxed).is_null()
}

#[unsafe(no_mangle)]
pub extern "C" fn standInHasLaunched() -> bool {
    HAS_LAUNCHED.load(Relaxed)
}

#[unsafe(no_mangle)]
pub extern "C" fn standInReport(activity: &Activity) {
    look_thread_up();
    ACTIVITIES.fetch_add(1, Relaxed);
    if activity.kind == ActivityKind::Kernel {
        HAS_LAUNCHED.store(true, Relaxed);
        queue::add(activity.end);
    }
    // SAFETY: it is null, or the function that `standInAttach` was given.
    let cupti = unsafe { std::mem::transmute::<*mut (), Option<Report>>(CUPTI.load(Relaxed)) };
    if let Some(cupti) = cupti {
        cupti(activity);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn standInReportDevices() {
    let devices = std::env::var("STAND_IN_DEVICES").unwrap_or_else(|_| "0".into());
    for (device, place) in (0..).zip(devices.split(',')) {
        let amount = place.parse().expect("a number");
        standInReport(&Activity {
            kind: ActivityKind::Device,
            device,
            amount,
            ..Activity::default()
        });
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn standInCountFlush() {
    FLUSHES.fetch_add(1, Relaxed);
}

#[unsafe(no_mangle)]
pub extern "C" fn standInFlushes() -> u64 {
    FLUSHES.load(Relaxed)
}
