//! CUPTI's records, byte for byte, in the size that each release gives them.

use std::ffi::{CStr, c_char};

use activity::{Activity, ActivityKind};

/// The domain of the driver's callbacks.
pub const DRIVER_DOMAIN: u32 = 1;

// CUPTI's numbers for the kinds of record.
pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
pub const DRIVER: u32 = 4;
pub const RUNTIME: u32 = 5;
pub const DEVICE: u32 = 8;
const CONTEXT: u32 = 9;
pub const KERNEL: u32 = 10;
pub const OVERHEAD: u32 = 17;
const CDP_KERNEL: u32 = 18;
pub const UNIFIED_MEMORY: u32 = 25;
pub const CUDA_EVENT: u32 = 36;
pub const SYNCHRONIZATION: u32 = 38;
pub const MEMORY: u32 = 49;
pub const GRAPH_TRACE: u32 = 51;
const HOST_LAUNCH: u32 = 58;

/// One release of CUPTI.
pub struct Release {
    /// What follows `libcupti.so.` in the name under which the stand-in is loaded.
    pub suffix: &'static str,
    pub version: u32,
    /// The bytes of a kernel's, a copy's, a memset's, an overhead's and a device's record.
    sizes: [usize; 5],
}

pub static RELEASES: [Release; 10] = [
    Release {
        suffix: "10.2",
        version: 12,
        sizes: [144, 64, 64, 40, 144],
    },
    Release {
        suffix: "11.4",
        version: 14,
        sizes: [168, 80, 80, 40, 144],
    },
    Release {
        suffix: "11.8",
        version: 18,
        sizes: [200, 88, 88, 40, 176],
    },
    Release {
        suffix: "12.2",
        version: 20,
        sizes: [208, 88, 88, 40, 184],
    },
    Release {
        suffix: "12",
        version: 24,
        sizes: [208, 88, 88, 56, 184],
    },
    Release {
        suffix: "12.8",
        version: 26,
        sizes: [216, 96, 88, 56, 184],
    },
    Release {
        suffix: "12.9",
        version: 28,
        sizes: [216, 96, 88, 56, 184],
    },
    Release {
        suffix: "13.0",
        version: 130_000,
        sizes: [216, 96, 88, 56, 184],
    },
    Release {
        suffix: "13.1",
        version: 130_100,
        sizes: [216, 96, 88, 56, 184],
    },
    Release {
        suffix: "13",
        version: 130_001,
        sizes: [216, 96, 88, 56, 184],
    },
];

/// The driver functions that tests use. A function's callback id is its place here, plus one.
pub const CALLS: [&CStr; 37] = [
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
    c"cuEventRecord",
    c"cuStreamWaitEvent",
    c"cuMemAllocManaged",
    c"cuDevicePrimaryCtxReset",
    c"cuGraphInstantiate",
];

/// A function of CUDA's runtime, and the driver function that it calls.
pub struct RuntimeCall {
    pub name: &'static CStr,
    driver_call: &'static CStr,
}

/// The runtime functions that tests use. A function's callback id is its place here, plus one.
pub const RUNTIME_CALLS: [RuntimeCall; 5] = [
    RuntimeCall {
        name: c"__cudaLaunchKernel_v13000",
        driver_call: c"cuLaunchKernel",
    },
    RuntimeCall {
        name: c"cudaProfilerStart_v4000",
        driver_call: c"cuProfilerStart",
    },
    RuntimeCall {
        name: c"cudaProfilerStop_v4000",
        driver_call: c"cuProfilerStop",
    },
    RuntimeCall {
        name: c"cudaGraphLaunch_v10000",
        driver_call: c"cuGraphLaunch",
    },
    RuntimeCall {
        name: c"cudaMalloc_v3020",
        driver_call: c"cuMemAlloc_v2",
    },
];

/// A function of the driver or the runtime, as a client names it to turn its records on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    /// [`DRIVER`] or [`RUNTIME`].
    pub kind: u32,
    /// The function's callback id.
    pub id: u32,
}

/// The call of the runtime that would have made this call of the driver.
pub fn runtime_call(call: &Activity) -> Option<Activity> {
    if call.kind != ActivityKind::Call {
        return None;
    }
    let name = CALLS[callback_id(call) as usize - 1];
    let outer = RUNTIME_CALLS
        .iter()
        .find(|outer| outer.driver_call == name)?;
    Some(Activity {
        kind: ActivityKind::RuntimeCall,
        name: outer.name.as_ptr(),
        ..*call
    })
}

/// CUPTI's number for the kind of the activity's record.
pub fn record_kind(activity: &Activity) -> u32 {
    match activity.kind {
        ActivityKind::Kernel => KERNEL,
        ActivityKind::Copy => MEMCPY,
        ActivityKind::Memset => MEMSET,
        ActivityKind::Call => DRIVER,
        ActivityKind::RuntimeCall => RUNTIME,
        ActivityKind::Overhead => OVERHEAD,
        ActivityKind::Device => DEVICE,
        ActivityKind::ChildKernel => CDP_KERNEL,
        ActivityKind::WholeGraph => GRAPH_TRACE,
        ActivityKind::HostFunction => HOST_LAUNCH,
        ActivityKind::Context => CONTEXT,
        ActivityKind::Memory => MEMORY,
        ActivityKind::Paging => UNIFIED_MEMORY,
        ActivityKind::EventRecord => CUDA_EVENT,
        ActivityKind::StreamWait | ActivityKind::EventQuery => SYNCHRONIZATION,
        ActivityKind::LongCall
        | ActivityKind::Entry
        | ActivityKind::Dropped
        | ActivityKind::TakeOver => {
            unreachable!("it has no record")
        }
    }
}

/// The kind of record that must be on for the activity's record to be made.
pub fn enabling_kind(activity: &Activity) -> u32 {
    if activity.kind == ActivityKind::ChildKernel {
        KERNEL
    } else {
        record_kind(activity)
    }
}

pub fn callback_id(call: &Activity) -> u32 {
    // SAFETY: a call's name is a C string that lives for ever.
    let name = unsafe { CStr::from_ptr(call.name) };
    let index = CALLS
        .iter()
        .position(|known| *known == name)
        .or_else(|| RUNTIME_CALLS.iter().position(|known| known.name == name))
        .unwrap_or_else(|| panic!("add {name:?} to the stand-in"));
    index as u32 + 1
}

/// Where the end time lies in the record of a kernel, a copy or a memset.
pub const GPU_END_OFFSET: usize = 24;

/// The bytes of one record. A field that lies beyond them is left out, as it is in a release that
/// does not have it.
struct RecordWriter<'a> {
    record: &'a mut [u8],
}

impl RecordWriter<'_> {
    fn bytes(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(field) = self.record.get_mut(offset..offset + bytes.len()) {
            field.copy_from_slice(bytes);
        }
    }

    fn u32(&mut self, offset: usize, value: u32) {
        self.bytes(offset, &value.to_ne_bytes());
    }

    fn u64(&mut self, offset: usize, value: u64) {
        self.bytes(offset, &value.to_ne_bytes());
    }

    /// Writes fields of 32 bits that follow each other.
    fn u32s(&mut self, offset: usize, values: &[u32]) {
        for (index, &value) in values.iter().enumerate() {
            self.u32(offset + 4 * index, value);
        }
    }

    /// Writes a start, and the end that follows it.
    fn times(&mut self, offset: usize, [start, end]: [u64; 2]) {
        self.u64(offset, start);
        self.u64(offset + 8, end);
    }

    fn name(&mut self, offset: usize, name: *const c_char) {
        self.u64(offset, name.expose_provenance() as u64);
    }

    /// Describes the GPU at `place` in the machine, which the process knows by the number `device`.
    fn device(&mut self, device: u32, place: u64) {
        // From 100 on they are MIG instances of GPU 0, whose own UUID stays in the usual field.
        let is_instance = place >= 100;
        let uuid = [place as u8 + 1; 16];
        self.u64(16, 80 << 30); // Memory.
        self.u32(44, 132); // SMs.
        self.u32s(52, &[64, 32, 233_472, 65_536]); // An SM's warps, blocks, shared memory and registers.
        self.u32(104, 9); // The major compute capability.
        self.u32(112, device);
        self.bytes(120, if is_instance { &[1; 16] } else { &uuid });
        self.name(136, c"Stand-in GPU".as_ptr());
        self.bytes(144, &[1]); // CUDA can see it.
        if is_instance {
            self.bytes(145, &[1]); // MIG is on.
            self.bytes(160, &uuid);
        }
    }
}

impl Release {
    /// The bytes that a record of this kind takes.
    pub fn size(&self, kind: u32) -> usize {
        let [kernel, copy, memset, overhead, device] = self.sizes;
        match kind {
            KERNEL => kernel,
            MEMCPY => copy,
            MEMSET => memset,
            OVERHEAD => overhead,
            DEVICE => device,
            CDP_KERNEL => 144,
            MEMORY if self.version < 18 => 112,
            MEMORY => 120,
            UNIFIED_MEMORY => 64,
            GRAPH_TRACE | HOST_LAUNCH => 48,
            _ => 40,
        }
    }

    /// The kind of object that an overhead belongs to, the pid and the thread. Before 11.0 the
    /// object is the process, and before 12.4 a thread is named by `pthread_self`.
    fn owner_of_overhead(&self, thread: u32) -> [u32; 3] {
        const PROCESS: u32 = 1;
        const THREAD: u32 = 2;
        let pid = std::process::id();
        match self.version {
            ..13 => [PROCESS, pid, 0],
            // SAFETY: the call has no arguments and cannot fail.
            13..22 => [THREAD, pid, unsafe { libc::pthread_self() } as u32],
            _ => [THREAD, pid, thread],
        }
    }

    /// Fills `record`, which has this release's size. `times` are the start and the end on the
    /// client's clock.
    pub fn write(&self, activity: &Activity, times: [u64; 2], record: &mut [u8]) {
        let &Activity {
            device,
            lane,
            correlation,
            amount,
            name,
            ..
        } = activity;
        // Contexts are numbered from 1.
        let context = device + 1;
        let mut fields = RecordWriter { record };
        fields.u32(0, record_kind(activity));
        match activity.kind {
            ActivityKind::Kernel => {
                fields.bytes(6, &activity.registers.to_ne_bytes());
                fields.times(16, times);
                fields.u32(40, device);
                fields.u32(48, lane);
                fields.u32s(52, &activity.grid);
                fields.u32s(64, &activity.block);
                fields.u32s(76, &activity.shared);
                fields.u32(92, correlation);
                fields.name(104, name);
                fields.u32(156, amount as u32);
            }
            ActivityKind::Copy | ActivityKind::Memset => {
                fields.bytes(4, &activity.route);
                fields.u64(8, amount);
                fields.times(16, times);
                fields.u32(32, device);
                fields.u32s(40, &[lane, correlation]);
            }
            ActivityKind::Call | ActivityKind::RuntimeCall => {
                fields.u32(4, callback_id(activity));
                fields.times(8, times);
                fields.u32s(24, &[std::process::id(), lane, correlation, amount as u32]);
            }
            ActivityKind::Overhead => {
                fields.u32(4, amount as u32);
                fields.u32s(8, &self.owner_of_overhead(lane));
                fields.times(24, times);
                fields.u32(40, correlation);
            }
            ActivityKind::ChildKernel => {
                fields.times(8, times);
                fields.u32(24, device);
                fields.u32s(32, &[lane, activity.grid[0]]);
                fields.u32(76, correlation);
                fields.name(136, name);
            }
            ActivityKind::WholeGraph => {
                fields.u32(4, correlation);
                fields.times(8, times);
                fields.u32s(24, &[device, amount as u32]);
                fields.u32(36, lane);
            }
            ActivityKind::HostFunction => {
                fields.u32(16, correlation);
                fields.u32(24, lane);
                fields.times(32, times);
            }
            ActivityKind::Context => fields.u32s(4, &[context, device]),
            ActivityKind::EventRecord => {
                fields.u32s(4, &[correlation, context, lane, amount as u32])
            }
            ActivityKind::StreamWait | ActivityKind::EventQuery => {
                fields.u32(
                    4,
                    if activity.kind == ActivityKind::StreamWait {
                        2
                    } else {
                        1
                    },
                );
                fields.times(8, times);
                fields.u32s(24, &[correlation, context, lane, amount as u32]);
            }
            ActivityKind::Memory => {
                let [operation, kind, _] = activity.route.map(u32::from);
                fields.u32s(4, &[operation, kind, correlation]);
                fields.u64(16, activity.address);
                fields.u64(24, amount);
                fields.u64(32, times[0]);
                fields.u32s(52, &[device, context]);
            }
            ActivityKind::Paging => {
                fields.u32(4, activity.route[0].into());
                fields.u64(8, amount);
                fields.times(16, times);
                fields.u32s(40, &[device, device]);
            }
            ActivityKind::Device => fields.device(device, amount),
            ActivityKind::LongCall
            | ActivityKind::Entry
            | ActivityKind::Dropped
            | ActivityKind::TakeOver => {
                unreachable!("it has no record")
            }
        }
    }
}
