//! PC sampling, and the loading of the one module that has real code.
//!
//! Each launch gives 100 samples. Those of the kernel `total` fall on instructions of
//! `cubins/sm_90.cubin`, which is loaded at its first launch. As with the real CUPTI, samples are
//! not handed over at once, and what would harm a program aborts it.

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard};

use crate::counters::{self, field, functions};

const CUBIN: &[u8] = include_bytes!("../cubins/sm_90.cubin");
const KERNEL_WITH_CODE: &CStr = c"total";

const INVALID_OPERATION: u32 = 7;

/// If the start of sampling finds that another tool has the counters, all tracing ends there. With
/// `STAND_IN_COUNTERS_TAKEN_AT_START`, no call before the start has found that.
const HARDWARE_BUSY: u32 = 26;

/// The reasons by their index. Totals and subsets stand among them.
const REASONS: [&CStr; 5] = [
    c"smsp__pcsamp_sample_count",
    c"smsp__pcsamp_warps_issue_stalled_long_scoreboard",
    c"smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued",
    c"smsp__pcsamp_warps_issue_stalled_drain",
    c"smsp__pcsamp_warps_issue_stalled_selected",
];

/// The samples of one launch, as an offset, a reason's index and a count. In `total`, they are at
/// the use of its load, after its atomic, and at the load's address.
const SAMPLES: [(usize, u32, u32); 5] = [
    (0x80, 1, 30),
    (0x80, 2, 25),
    (0xb0, 3, 60),
    (0x50, 4, 10),
    (0x50, 0, 10),
];

/// `CUpti_PCSamplingPCData`.
#[repr(C)]
struct Record {
    size: usize,
    module: usize,
    offset: usize,
    function_index: usize,
    function: *const c_char,
    reason_count: usize,
    reasons: *mut [u32; 2],
    correlation: usize,
}

/// The start of `CUpti_PCSamplingData`.
#[repr(C)]
struct Batch {
    size: usize,
    capacity: usize,
    sample_totals: [u64; 2],
    record_count: usize,
    remaining_records: usize,
    range: u64,
    records: *mut Record,
}

struct Pending {
    function: &'static CStr,
    offset: usize,
    reason: u32,
    count: u32,
}

struct Sampling {
    is_enabled: bool,
    is_started: bool,
    is_module_loaded: bool,
    /// The indices of the reasons that were asked for.
    reasons: Vec<u32>,
    undecoded: Vec<Pending>,
    decoded: Vec<Pending>,
}

fn sampling() -> MutexGuard<'static, Sampling> {
    static SAMPLING: Mutex<Sampling> = Mutex::new(Sampling {
        is_enabled: false,
        is_started: false,
        is_module_loaded: false,
        reasons: Vec::new(),
        undecoded: Vec::new(),
        decoded: Vec::new(),
    });
    SAMPLING.lock().expect("no panic gets this far")
}

impl Sampling {
    fn decode(&mut self) {
        self.decoded.append(&mut self.undecoded);
    }
}

pub fn is_enabled() -> bool {
    sampling().is_enabled
}

/// Gives the image of the kernel's module if this launch loads it.
pub fn load_module(kernel: &CStr) -> Option<&'static [u8]> {
    let is_loaded_now =
        kernel == KERNEL_WITH_CODE && !std::mem::replace(&mut sampling().is_module_loaded, true);
    is_loaded_now.then_some(CUBIN)
}

pub fn run_kernel(function: &'static CStr) {
    let mut sampling = sampling();
    for (offset, reason, count) in SAMPLES {
        if sampling.is_started && sampling.reasons.contains(&reason) {
            sampling.undecoded.push(Pending {
                function,
                offset,
                reason,
                count,
            });
        }
    }
}

/// # Safety
/// `batch` must lead to as many records as it says, each with room for a reason.
unsafe fn fill(batch: &mut Batch) {
    let mut sampling = sampling();
    batch.record_count = batch.capacity.min(sampling.decoded.len());
    for (index, pending) in sampling.decoded.drain(..batch.record_count).enumerate() {
        // SAFETY: passed on from the caller.
        unsafe {
            let record = &mut *batch.records.add(index);
            assert_eq!(record.size, size_of::<Record>());
            record.module = if pending.function == KERNEL_WITH_CODE {
                CUBIN.len()
            } else {
                1
            };
            record.offset = pending.offset;
            record.function = pending.function.as_ptr();
            record.reason_count = 1;
            record.reasons.write([pending.reason, pending.count]);
        }
    }
    batch.remaining_records = sampling.decoded.len();
    if sampling.decoded.is_empty() {
        sampling.decode();
    }
}

/// A module's checksum is its size.
#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetCubinCrc([_, image_bytes, _, checksum]: &mut [usize; 4]) -> u32 {
    *checksum = *image_bytes;
    0
}

functions! {
    [cuptiPCSamplingEnable]() {
        assert!(!counters::has_session(), "exact counters exclude sampling");
        let status = counters::claim_counters();
        if ![0, HARDWARE_BUSY].contains(&status) {
            return status;
        }
        sampling().is_enabled = true;
    }
    [cuptiPCSamplingGetNumStallReasons](count @ 1) {
        *(*count as *mut usize) = REASONS.len();
    }
    [cuptiPCSamplingGetStallReasons](indices @ 2, names @ 3) {
        for (index, name) in REASONS.iter().enumerate() {
            *(*indices as *mut u32).add(index) = index as u32;
            let room = *(*names as *const *mut c_char).add(index);
            room.copy_from(name.as_ptr(), name.count_bytes() + 1);
        }
    }
    [cuptiPCSamplingSetConfigurationAttribute](count @ 1, settings @ 2) {
        const STALL_REASON: usize = 2;
        for &[attribute, length, address, _] in std::slice::from_raw_parts(*settings as *const [usize; 4], *count) {
            if attribute == STALL_REASON {
                sampling().reasons = std::slice::from_raw_parts(address as *const u32, length).to_vec();
            }
        }
    }
    [cuptiPmSamplingGetCounterAvailability](image_bytes @ 1, image @ 2) {
        if *image != 0 {
            return counters::claim_counters();
        }
        *image_bytes = 8;
    }
    [cuptiPCSamplingStart]() {
        let is_taken_just_now = std::env::var_os("STAND_IN_COUNTERS_TAKEN_AT_START").is_some();
        if is_taken_just_now || counters::claim_counters() == HARDWARE_BUSY {
            let mut tracing = crate::tracing();
            tracing.kinds.clear();
            tracing.calls.clear();
            return HARDWARE_BUSY;
        }
        sampling().is_started = true;
    }
    [cuptiPCSamplingStop]() {
        sampling().is_started = false;
        sampling().decode();
    }
    [cuptiPCSamplingGetData](batch @ 1) {
        if !is_enabled() {
            return INVALID_OPERATION;
        }
        fill(&mut *(*batch as *mut Batch));
    }
    [cuptiPCSamplingDisable]() {
        assert!(!counters::is_capturing(), "this breaks the program's capture");
        let mut sampling = sampling();
        sampling.is_enabled = false;
        sampling.is_started = false;
        sampling.undecoded.clear();
        sampling.decoded.clear();
    }
}
