//! Allocations and page faults. No memory is behind the addresses.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use activity::{Activity, ActivityKind, now};

use crate::standInReport;

/// CUPTI's numbers for an operation, a kind of memory, and a counter of managed memory.
const ALLOCATE: u8 = 1;
const FREE: u8 = 2;
const MANAGED: u8 = 5;
const PINNED: u8 = 2;
const TO_DEVICE: u8 = 1;
const TO_HOST: u8 = 2;
const GPU_FAULT: u8 = 4;

/// As much as the NVML stand-in says.
const CAPACITY_BYTES: u64 = 80 << 30;
const OUT_OF_MEMORY: u64 = 2;

static USED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Reports a call, with the record of what it did to memory before its own. It gives the call's
/// correlation id.
fn call(name: &'static CStr, status: u64, change: Option<Activity>) -> u32 {
    // They stay apart from those of the launches.
    static NEXT_CORRELATION: AtomicU32 = AtomicU32::new(1 << 30);
    crate::report_entry();
    let start = now();
    let correlation = NEXT_CORRELATION.fetch_add(1, Ordering::Relaxed);
    if let Some(change) = change {
        standInReport(&Activity {
            kind: ActivityKind::Memory,
            start: start + 1,
            correlation,
            ..change
        });
    }
    standInReport(&Activity {
        kind: ActivityKind::Call,
        start,
        end: start + 2,
        lane: activity::thread_id(),
        correlation,
        name: name.as_ptr(),
        amount: status,
        ..Activity::default()
    });
    correlation
}

/// Allocates memory of one of CUPTI's kinds. It gives the address, or 0 if there is no room.
#[unsafe(no_mangle)]
pub extern "C" fn standInAllocate(kind: u8, bytes: u64) -> u64 {
    static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1 << 40);
    let name = match kind {
        MANAGED => c"cuMemAllocManaged",
        PINNED => c"cuMemHostAlloc",
        _ => c"cuMemAlloc_v2",
    };
    if USED_BYTES.load(Ordering::Relaxed) + bytes > CAPACITY_BYTES {
        call(name, OUT_OF_MEMORY, None);
        return 0;
    }
    USED_BYTES.fetch_add(bytes, Ordering::Relaxed);
    let address = NEXT_ADDRESS.fetch_add(bytes, Ordering::Relaxed);
    let change = Activity {
        address,
        amount: bytes,
        route: [ALLOCATE, kind, 0],
        ..Activity::default()
    };
    call(name, 0, Some(change));
    address
}

#[unsafe(no_mangle)]
pub extern "C" fn standInFree(kind: u8, address: u64, bytes: u64) {
    USED_BYTES.fetch_sub(bytes, Ordering::Relaxed);
    let change = Activity {
        address,
        amount: bytes,
        route: [FREE, kind, 0],
        ..Activity::default()
    };
    call(c"cuMemFree_v2", 0, Some(change));
}

/// Ends the context, whose blocks go without a record.
#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxReset() {
    USED_BYTES.store(0, Ordering::Relaxed);
    call(c"cuDevicePrimaryCtxReset", 0, None);
}

/// Runs a kernel that waits 100 µs for each of its pages, which the host then takes back.
#[unsafe(no_mangle)]
pub extern "C" fn standInFault(kernel: *const c_char, pages: u64) {
    const PAGE_NS: u64 = 100_000;
    let correlation = call(c"cuLaunchKernel", 0, None);
    let start = now();
    let end = start + pages * PAGE_NS;
    std::thread::sleep(std::time::Duration::from_nanos(end - start));
    standInReport(&Activity {
        start,
        end,
        lane: 7,
        correlation,
        name: kernel,
        ..Activity::default()
    });
    for page_start in (start..end).step_by(PAGE_NS as usize) {
        for (counter, amount) in [(GPU_FAULT, 1), (TO_DEVICE, 4096), (TO_HOST, 4096)] {
            standInReport(&Activity {
                kind: ActivityKind::Paging,
                start: page_start,
                end: page_start + PAGE_NS,
                amount,
                route: [counter, 0, 0],
                ..Activity::default()
            });
        }
    }
}
