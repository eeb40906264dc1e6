//! Answers as `libnvidia-ml.so.1` does, with fixed values. `harness::nvml_folder` gives it that
//! name.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_NVML` | `server` (default), `old` (no instant power), `orin` or `thor` (their dummies), `mismatch` (does not start) |
//! | `STAND_IN_NVML_GPUS` | How many GPUs; 1 by default. GPU `i` has the UUID bytes `[i + 1; 16]` |
//! | `STAND_IN_NVML_CC` | Compute capability; `9.0` by default |
//! | `STAND_IN_NVML_LOAD` | The load in percent; `40 + i` by default |
//! | `STAND_IN_NVML_THROTTLE` | The bits of the reasons for a low clock; 4, the power cap, by default |
//! | `STAND_IN_NVML_MIG` | Splits GPU 0: the indices of its instances, such as `0,2`. Instance `j` has the UUID bytes `[101 + j; 16]` |
//! | `STAND_IN_NVML_MPS` | If set, process 4200 is a client of MPS |
//! | `STAND_IN_NVML_HANG` | The function that never returns |
//! | `STAND_IN_NVML_LOG` | A file to which each call appends its function's name |
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

use std::ffi::{c_char, c_int, c_uint};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nvml_wrapper_sys::bindings::{
    field_id::NVML_FI_DEV_POWER_INSTANT, nvmlFieldValue_t, nvmlMemory_v2_t, nvmlProcessInfo_t,
    nvmlProcessUtilizationSample_t, nvmlUtilization_t,
};

type Status = c_uint;
const NOT_SUPPORTED: Status = 3;
const NO_PERMISSION: Status = 4;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const VERSION_MISMATCH: Status = 18;

/// A device handle: the GPU's index plus one, or a MIG instance's index plus `FIRST_INSTANCE`.
type Gpu = usize;

const FIRST_INSTANCE: Gpu = 101;

const PID: u32 = 4121;
const MPS_CLIENT_PID: u32 = 4200;

/// The real library's start writes 13 MiB of these, nearly all zeros. Here one word holds the
/// number of GPUs.
static TABLES: [AtomicU64; 13 << 17] = [const { AtomicU64::new(0) }; 13 << 17];
const GPU_COUNT: usize = 1 << 20;
const WORDS_IN_A_PAGE: usize = 512;

/// The variable whose name is `STAND_IN_NVML` and this suffix.
fn setting(suffix: &str) -> Option<String> {
    std::env::var(format!("STAND_IN_NVML{suffix}")).ok()
}

fn number_setting<T: std::str::FromStr>(suffix: &str) -> Option<T> {
    setting(suffix)?.parse().ok()
}

/// Whether this is the kind of machine that `STAND_IN_NVML` names.
fn is(kind: &str) -> bool {
    setting("").is_some_and(|set| set == kind)
}

fn is_instance(gpu: Gpu) -> bool {
    gpu >= FIRST_INSTANCE
}

/// Whether it is a card that MIG has split.
fn is_split(gpu: Gpu) -> bool {
    gpu == 1 && setting("_MIG").is_some()
}

/// Logs the call, and hangs in it if the settings say so.
fn enter(function: &str) {
    if let Some(path) = setting("_LOG")
        && let Ok(mut log) = std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)
    {
        let _ = log.write_all(format!("{function}\n").as_bytes());
    }
    while setting("_HANG").is_some_and(|name| name == function) {
        std::thread::park();
    }
}

/// Exports functions. Each is refused on the machines listed after `unless`, and otherwise runs its
/// body.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(unless $($kind:literal)+)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unreachable_code)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            enter(stringify!($name));
            $(if $(is($kind))||+ {
                return NOT_SUPPORTED;
            })?
            // SAFETY: NVML's callers pass pointers to as much writable memory as its header asks
            // for.
            unsafe { $body };
            0
        }
    )*};
}

/// Writes `text` as a C string, cut to fit.
///
/// # Safety
/// `room` bytes must be writable at `to`.
unsafe fn copy_text(text: &str, to: *mut c_char, room: c_uint) {
    let bytes: Vec<u8> = text.bytes().take(room as usize - 1).chain([0]).collect();
    // SAFETY: the caller has `room` bytes at `to`.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to.cast(), bytes.len()) }
}

functions! {
    fn nvmlInit_v2() {
        if is("mismatch") {
            return VERSION_MISMATCH;
        }
        for word in TABLES.iter().step_by(WORDS_IN_A_PAGE) {
            word.store(0, Relaxed);
        }
        TABLES[GPU_COUNT].store(number_setting("_GPUS").unwrap_or(1), Relaxed);
    }
    fn nvmlShutdown() {}
    fn nvmlSystemGetDriverVersion(text: *mut c_char, room: c_uint) { copy_text("580.95.05", text, room) }
    fn nvmlDeviceGetCount_v2(count: *mut c_uint) { *count = TABLES[GPU_COUNT].load(Relaxed) as c_uint }
    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, gpu: *mut Gpu) { *gpu = index as Gpu + 1 }
    fn nvmlDeviceGetMaxMigDeviceCount(gpu: Gpu, count: *mut c_uint) { *count = if is_split(gpu) { 7 } else { 0 } }
    fn nvmlDeviceGetMigDeviceHandleByIndex(_gpu: Gpu, index: c_uint, instance: *mut Gpu) {
        if !setting("_MIG").unwrap_or_default().split(',').any(|listed| listed.parse() == Ok(index)) {
            return NOT_FOUND;
        }
        *instance = FIRST_INSTANCE + index as Gpu
    }
    fn nvmlDeviceGetName(gpu: Gpu, text: *mut c_char, room: c_uint) {
        let card = if is("orin") { "Orin (nvgpu)" } else if is("thor") { "NVIDIA Thor" } else { "Stand-in GPU" };
        let profile = if is_instance(gpu) { " MIG 1g.10gb" } else { "" };
        copy_text(&format!("{card}{profile}"), text, room)
    }
    fn nvmlDeviceGetUUID(gpu: Gpu, text: *mut c_char, room: c_uint) {
        let groups = [4, 2, 2, 2, 6].map(|bytes| format!("{gpu:02x}").repeat(bytes));
        let kind = if is_instance(gpu) { "MIG" } else { "GPU" };
        copy_text(&format!("{kind}-{}", groups.join("-")), text, room)
    }
    fn nvmlDeviceGetCudaComputeCapability(gpu: Gpu, major: *mut c_int, minor: *mut c_int) {
        if is_instance(gpu) {
            return NOT_SUPPORTED;
        }
        let capability = setting("_CC").unwrap_or_else(|| "9.0".to_owned());
        let (before_dot, after_dot) = capability.split_once('.').expect("major.minor");
        *major = before_dot.parse().expect("a number");
        *minor = after_dot.parse().expect("a number")
    }
    fn nvmlDeviceGetUtilizationRates(gpu: Gpu, rates: *mut nvmlUtilization_t) {
        if is_split(gpu) || is_instance(gpu) {
            return NOT_SUPPORTED;
        }
        let load = number_setting("_LOAD").unwrap_or(39 + gpu as c_uint);
        (*rates).gpu = if is("orin") { 0 } else { load };
        (*rates).memory = if is("orin") || is("thor") { 0 } else { 12 }
    }
    fn nvmlDeviceGetMemoryInfo_v2(gpu: Gpu, memory: *mut nvmlMemory_v2_t) unless "orin" "thor" {
        if is_split(gpu) {
            return NO_PERMISSION;
        }
        (*memory).total = if is_instance(gpu) { 10 << 30 } else { 80 << 30 };
        (*memory).used = if is_instance(gpu) { (gpu as u64) << 20 } else { 2 << 30 };
        (*memory).free = (*memory).total - (*memory).used
    }
    fn nvmlDeviceGetClockInfo(gpu: Gpu, clock: c_uint, megahertz: *mut c_uint) unless "orin" {
        if is_instance(gpu) {
            return NOT_SUPPORTED;
        }
        const MEMORY: c_uint = 2;
        *megahertz = if clock == MEMORY { 2619 } else { 1980 }
    }
    fn nvmlDeviceGetTemperature(_gpu: Gpu, _sensor: c_uint, degrees: *mut c_uint) unless "orin" { *degrees = 55 }
    fn nvmlDeviceGetPowerUsage(_gpu: Gpu, milliwatts: *mut c_uint) unless "orin" { *milliwatts = 90_000 }
    fn nvmlDeviceGetEnforcedPowerLimit(_gpu: Gpu, milliwatts: *mut c_uint) unless "orin" "thor" { *milliwatts = 700_000 }
    fn nvmlDeviceGetFieldValues(gpu: Gpu, count: c_int, fields: *mut nvmlFieldValue_t) unless "orin" {
        const UNSIGNED_INT: c_uint = 1;
        for field in std::slice::from_raw_parts_mut(fields, count as usize) {
            let is_known = field.fieldId == NVML_FI_DEV_POWER_INSTANT && !is("old");
            field.nvmlReturn = if is_known { 0 } else { NOT_SUPPORTED };
            field.valueType = UNSIGNED_INT;
            field.value.uiVal = 100_500 * gpu as c_uint;
        }
    }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(_gpu: Gpu, reasons: *mut u64) unless "orin" "thor" {
        const POWER_CAP: u64 = 4;
        *reasons = number_setting("_THROTTLE").unwrap_or(POWER_CAP)
    }
    fn nvmlDeviceGetEncoderUtilization(_gpu: Gpu, load: *mut c_uint, period_us: *mut c_uint) unless "orin" {
        *load = 7;
        *period_us = 167_000
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(gpu: Gpu, count: *mut c_uint, list: *mut nvmlProcessInfo_t) {
        if is_split(gpu) {
            return NO_PERMISSION;
        }
        if std::ptr::replace(count, 1) == 0 {
            return INSUFFICIENT_SIZE;
        }
        (*list).pid = if is("orin") { 0x5eed_beef } else { PID };
        (*list).usedGpuMemory = 512 << 20
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
        _gpu: Gpu, count: *mut c_uint, list: *mut nvmlProcessInfo_t
    ) unless "orin" {
        if setting("_MPS").is_none() {
            *count = 0;
            return 0;
        }
        if std::ptr::replace(count, 1) == 0 {
            return INSUFFICIENT_SIZE;
        }
        (*list).pid = MPS_CLIENT_PID;
        (*list).usedGpuMemory = 256 << 20
    }
    fn nvmlDeviceGetProcessUtilization(
        _gpu: Gpu, list: *mut nvmlProcessUtilizationSample_t, count: *mut c_uint, since_us: u64
    ) unless "orin" {
        if std::ptr::replace(count, 1) == 0 {
            return INSUFFICIENT_SIZE;
        }
        (*list).pid = PID;
        (*list).smUtil = 35;
        (*list).timeStamp = since_us + 1
    }
}
