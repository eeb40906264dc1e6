//! CUPTI's records, byte for byte, in the size that each release gives them.

use std::ffi::CStr;

use crate::activity::{Activity, What};

pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
pub const DRIVER: u32 = 4;
pub const RUNTIME: u32 = 5;
pub const DEVICE: u32 = 8;
pub const KERNEL: u32 = 10;
pub const OVERHEAD: u32 = 17;
const CDP_KERNEL: u32 = 18;
pub const GRAPH_TRACE: u32 = 51;
const HOST_LAUNCH: u32 = 58;

pub struct Release {
    /// What follows `libcupti.so.` in the name under which the stand-in is loaded.
    pub suffix: &'static str,
    pub version: u32,
    /// Kernel, copy, memset, overhead and device.
    sizes: [usize; 5],
}

pub static RELEASES: [Release; 8] = [
    Release { suffix: "10.2", version: 12, sizes: [144, 64, 64, 40, 144] },
    Release { suffix: "11.4", version: 14, sizes: [168, 80, 80, 40, 144] },
    Release { suffix: "11.8", version: 18, sizes: [200, 88, 88, 40, 176] },
    Release { suffix: "12.2", version: 20, sizes: [208, 88, 88, 40, 184] },
    Release { suffix: "12", version: 24, sizes: [208, 88, 88, 56, 184] },
    Release { suffix: "13.0", version: 130_000, sizes: [216, 96, 88, 56, 184] },
    Release { suffix: "13.1", version: 130_100, sizes: [216, 96, 88, 56, 184] },
    Release { suffix: "13", version: 130_001, sizes: [216, 96, 88, 56, 184] },
];

/// The driver functions that tests use. A function's callback id is its place here, plus one.
pub const CALLS: [&CStr; 32] = [
    c"cuInit",
    c"cuProfilerStart",
    c"cuProfilerStop",
    c"cuDriverGetVersion",
    c"cuCtxGetCurrent",
    c"cuCtxSynchronize",
    c"cuCtxSynchronize_v2",
    c"cuEventSynchronize",
    c"cuGraphLaunch",
    c"cuLaunchKernel",
    c"cuLaunchKernelEx",
    c"cuLibraryLoadData",
    c"cuMemAlloc_v2",
    c"cuMemAllocHost_v2",
    c"cuMemFree_v2",
    c"cuMemHostAlloc",
    c"cuMemcpyDtoDAsync_v2",
    c"cuMemcpyDtoH_v2",
    c"cuMemcpyDtoHAsync_v2",
    c"cuMemcpyHtoD_v2",
    c"cuMemcpyHtoDAsync_v2",
    c"cuMemsetD8_v2",
    c"cuMemsetD8Async",
    c"cuModuleLoadData",
    c"cuStreamSynchronize",
    c"cuStreamBeginCapture_v2",
    c"cuStreamEndCapture",
    c"cuGraphConditionalHandleCreate",
    c"cuGraphUpload",
    c"cuLaunchHostFunc",
    c"cuWaitExternalSemaphoresAsync",
    c"cuEGLStreamConsumerAcquireFrame",
];

/// Likewise for the runtime, each with the driver function that it calls.
pub const RUNTIME_CALLS: [(&CStr, &CStr); 4] = [
    (c"__cudaLaunchKernel_v13000", c"cuLaunchKernel"),
    (c"cudaProfilerStart_v4000", c"cuProfilerStart"),
    (c"cudaProfilerStop_v4000", c"cuProfilerStop"),
    (c"cudaGraphLaunch_v10000", c"cuGraphLaunch"),
];

/// The call of the runtime that would have made this one.
pub fn runtime_call(call: &Activity) -> Option<Activity> {
    let own = (call.what == What::Call).then(|| CALLS[callback_id(call) as usize - 1])?;
    let (name, _) = RUNTIME_CALLS.iter().find(|(_, driver)| *driver == own)?;
    Some(Activity { what: What::RuntimeCall, name: name.as_ptr(), ..*call })
}

pub fn kind(activity: &Activity) -> u32 {
    match activity.what {
        What::Kernel => KERNEL,
        What::Copy => MEMCPY,
        What::Memset => MEMSET,
        What::Call => DRIVER,
        What::RuntimeCall => RUNTIME,
        What::Overhead => OVERHEAD,
        What::ChildKernel => CDP_KERNEL,
        What::WholeGraph => GRAPH_TRACE,
        What::HostFunction => HOST_LAUNCH,
        _ => DEVICE,
    }
}

/// The kind that must be on for its record to be made.
pub fn switch(activity: &Activity) -> u32 {
    if activity.what == What::ChildKernel { KERNEL } else { kind(activity) }
}

pub fn callback_id(call: &Activity) -> u32 {
    // SAFETY: a call's name is a C string that lives for ever.
    let name = unsafe { CStr::from_ptr(call.name) };
    let of_runtime = || RUNTIME_CALLS.iter().position(|(known, _)| *known == name);
    CALLS
        .iter()
        .position(|known| *known == name)
        .or_else(of_runtime)
        .unwrap_or_else(|| panic!("add {name:?} to the stand-in")) as u32
        + 1
}

/// Where the start of a GPU record lies. Its end follows.
pub const GPU_TIMES: usize = 16;

/// Offsets and values.
type Fields<'a, T> = &'a [(usize, T)];

impl Release {
    pub fn size(&self, kind: u32) -> usize {
        let other_size = match kind {
            CDP_KERNEL => 144,
            GRAPH_TRACE | HOST_LAUNCH => 48,
            _ => 40,
        };
        [KERNEL, MEMCPY, MEMSET, OVERHEAD, DEVICE]
            .iter()
            .position(|&known| known == kind)
            .map_or(other_size, |at| self.sizes[at])
    }

    /// The kind of object, and the thread. Before 11.0 it is the process, and before 12.4 a thread by `pthread_self`.
    fn owner_of_overhead(&self, thread: u32) -> (u32, u32) {
        match self.version {
            ..13 => (1, 0),
            // SAFETY: the call has no arguments and cannot fail.
            13..22 => (2, unsafe { libc::pthread_self() } as u32),
            _ => (2, thread),
        }
    }

    /// Fills `record`, which has this release's size, so that later fields fall away as they really do.
    pub fn write(&self, activity: &Activity, [start, end]: [u64; 2], record: &mut [u8]) {
        let mut put = |offset: usize, bytes: &[u8]| {
            if let Some(field) = record.get_mut(offset..offset + bytes.len()) {
                field.copy_from_slice(bytes);
            }
        };
        let &Activity { device, lane, correlation, amount, .. } = activity;
        let (pid, low) = (std::process::id(), amount as u32);
        let (words, wide): (Fields<u32>, Fields<u64>) = match activity.what {
            What::Kernel => {
                let ([gx, gy, gz], [bx, by, bz], [fixed, dynamic]) = (activity.grid, activity.block, activity.shared);
                put(6, &activity.registers.to_ne_bytes());
                for (offset, size) in (52..).step_by(4).zip([gx, gy, gz, bx, by, bz, fixed, dynamic]) {
                    put(offset, &size.to_ne_bytes());
                }
                let name = activity.name.expose_provenance() as u64;
                (&[(40, device), (48, lane), (92, correlation), (156, low)], &[(16, start), (24, end), (104, name)])
            }
            What::Copy | What::Memset => {
                put(4, &activity.route);
                (&[(32, device), (40, lane), (44, correlation)], &[(8, amount), (16, start), (24, end)])
            }
            What::Call | What::RuntimeCall => (
                &[(4, callback_id(activity)), (24, pid), (28, lane), (32, correlation), (36, low)],
                &[(8, start), (16, end)],
            ),
            What::Overhead => {
                let (object, thread) = self.owner_of_overhead(lane);
                (&[(4, low), (8, object), (12, pid), (16, thread), (40, correlation)], &[(24, start), (32, end)])
            }
            What::ChildKernel => {
                let name = activity.name.expose_provenance() as u64;
                (
                    &[(24, device), (32, lane), (36, activity.grid[0]), (76, correlation)],
                    &[(8, start), (16, end), (136, name)],
                )
            }
            What::WholeGraph => (&[(4, correlation), (24, device), (28, low), (36, lane)], &[(8, start), (16, end)]),
            What::HostFunction => (&[(16, correlation), (24, lane)], &[(32, start), (40, end)]),
            _ => {
                // From 100 on they are MIG instances of GPU 0, whose own UUID stays in the usual field.
                let is_instance = amount >= 100;
                put(120, &[if is_instance { 1 } else { amount as u8 + 1 }; 16]);
                put(144, &[1]);
                if is_instance {
                    put(145, &[1]);
                    put(160, &[amount as u8 + 1; 16]);
                }
                let name = c"Stand-in GPU".as_ptr().expose_provenance() as u64;
                let limits = &[(44, 132), (52, 64), (56, 32), (60, 233_472), (64, 65_536), (104, 9), (112, device)];
                (&{ *limits }, &[(16, 80 << 30), (136, name)])
            }
        };
        put(0, &kind(activity).to_ne_bytes());
        words.iter().for_each(|(offset, value)| put(*offset, &value.to_ne_bytes()));
        wide.iter().for_each(|(offset, value)| put(*offset, &value.to_ne_bytes()));
    }
}
