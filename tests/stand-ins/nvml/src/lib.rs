//! Answers as `libnvidia-ml.so.1` does, with fixed values. `harness::nvml_folder` gives it that name.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_NVML` | `server` (default), `old` (no instant power), `orin` or `thor` (their dummies), `mismatch` (does not start) |
//! | `STAND_IN_NVML_GPUS` | How many GPUs; 1 by default. GPU `i` has the UUID bytes `[i + 1; 16]` |
//! | `STAND_IN_NVML_CC` | Compute capability; `9.0` by default |
//! | `STAND_IN_NVML_LOAD` | The load in percent; `40 + i` by default |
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
const INSUFFICIENT_SIZE: Status = 7;
const VERSION_MISMATCH: Status = 18;

/// A device handle: the GPU's index plus one.
type Gpu = usize;

const PID: u32 = 4121;

/// The real library's start writes 13 MiB of these, nearly all zeros. Here one word holds the number of GPUs.
static TABLES: [AtomicU64; 13 << 17] = [const { AtomicU64::new(0) }; 13 << 17];
const GPU_COUNT: usize = 1 << 20;

fn setting(name: &str) -> Option<String> {
    std::env::var(format!("STAND_IN_NVML{name}")).ok()
}

fn is(kind: &str) -> bool {
    setting("").is_some_and(|set| set == kind)
}

fn enter(function: &str) {
    if let Some(mut log) =
        setting("_LOG").and_then(|path| std::fs::File::options().create(true).append(true).open(path).ok())
    {
        let _ = log.write_all(format!("{function}\n").as_bytes());
    }
    while setting("_HANG").is_some_and(|name| name == function) {
        std::thread::park();
    }
}

/// Exports functions. Each is refused on the machines listed after `unless`, and otherwise runs its body.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(unless $($kind:literal)+)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unreachable_code)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            enter(stringify!($name));
            $(if $(is($kind))||+ {
                return NOT_SUPPORTED;
            })?
            // SAFETY: NVML's callers pass pointers to as much writable memory as its header asks for.
            unsafe { $body };
            0
        }
    )*};
}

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
        TABLES.iter().step_by(512).for_each(|word| word.store(0, Relaxed));
        TABLES[GPU_COUNT].store(setting("_GPUS").and_then(|n| n.parse().ok()).unwrap_or(1), Relaxed);
    }
    fn nvmlShutdown() {}
    fn nvmlSystemGetDriverVersion(text: *mut c_char, room: c_uint) { copy_text("580.95.05", text, room) }
    fn nvmlDeviceGetCount_v2(count: *mut c_uint) { *count = TABLES[GPU_COUNT].load(Relaxed) as c_uint }
    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, gpu: *mut Gpu) { *gpu = index as Gpu + 1 }
    fn nvmlDeviceGetName(_gpu: Gpu, text: *mut c_char, room: c_uint) {
        copy_text(if is("orin") { "Orin (nvgpu)" } else if is("thor") { "NVIDIA Thor" } else { "Stand-in GPU" }, text, room)
    }
    fn nvmlDeviceGetUUID(gpu: Gpu, text: *mut c_char, room: c_uint) {
        let groups = [4, 2, 2, 2, 6].map(|bytes| format!("{gpu:02x}").repeat(bytes));
        copy_text(&format!("GPU-{}", groups.join("-")), text, room)
    }
    fn nvmlDeviceGetCudaComputeCapability(_gpu: Gpu, major: *mut c_int, minor: *mut c_int) {
        let parse = |text: String| text.split_once('.').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
        (*major, *minor) = setting("_CC").and_then(parse).unwrap_or((9, 0))
    }
    fn nvmlDeviceGetUtilizationRates(gpu: Gpu, rates: *mut nvmlUtilization_t) {
        let load = setting("_LOAD").and_then(|load| load.parse().ok()).unwrap_or(39 + gpu as c_uint);
        let (gpu, memory) = if is("orin") { (0, 0) } else if is("thor") { (load, 0) } else { (load, 12) };
        *rates = nvmlUtilization_t { gpu, memory }
    }
    fn nvmlDeviceGetMemoryInfo_v2(_gpu: Gpu, memory: *mut nvmlMemory_v2_t) unless "orin" "thor" {
        ((*memory).total, (*memory).used, (*memory).free) = (80 << 30, 2 << 30, 78 << 30)
    }
    fn nvmlDeviceGetClockInfo(_gpu: Gpu, clock: c_uint, megahertz: *mut c_uint) unless "orin" {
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
            (field.nvmlReturn, field.valueType) = (if is_known { 0 } else { NOT_SUPPORTED }, UNSIGNED_INT);
            field.value.uiVal = 100_500 * gpu as c_uint;
        }
    }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(_gpu: Gpu, reasons: *mut u64) unless "orin" "thor" {
        const POWER_CAP: u64 = 4;
        *reasons = POWER_CAP
    }
    fn nvmlDeviceGetEncoderUtilization(_gpu: Gpu, load: *mut c_uint, period_us: *mut c_uint) unless "orin" {
        (*load, *period_us) = (7, 167_000)
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(_gpu: Gpu, count: *mut c_uint, list: *mut nvmlProcessInfo_t) {
        if std::ptr::replace(count, 1) == 0 {
            return INSUFFICIENT_SIZE;
        }
        ((*list).pid, (*list).usedGpuMemory) = (if is("orin") { 0x5eed_beef } else { PID }, 512 << 20)
    }
    fn nvmlDeviceGetProcessUtilization(_gpu: Gpu, list: *mut nvmlProcessUtilizationSample_t, count: *mut c_uint, since_us: u64) unless "orin" {
        if std::ptr::replace(count, 1) == 0 {
            return INSUFFICIENT_SIZE;
        }
        ((*list).pid, (*list).smUtil, (*list).timeStamp) = (PID, 35, since_us + 1)
    }
}
