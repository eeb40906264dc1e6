//! Activity records. Times are on the monotonic clock, and not yet checked.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::Api;
use crate::clock::to_monotonic;
use crate::layout::{self, Field, Plain};

/// `CUPTI_ACTIVITY_KIND_*`. `MEMCPY2` is a copy between two GPUs, and `CDP` is dynamic parallelism.
pub(crate) mod kind {
    pub const INVALID: u32 = 0;
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const DRIVER: u32 = 4;
    pub const RUNTIME: u32 = 5;
    pub const DEVICE: u32 = 8;
    pub const CONCURRENT_KERNEL: u32 = 10;
    pub const OVERHEAD: u32 = 17;
    pub const CDP_KERNEL: u32 = 18;
    pub const MEMCPY2: u32 = 22;
    pub const INTERNAL_LAUNCH_API: u32 = 48;
    pub const GRAPH_TRACE: u32 = 51;
    pub const GRAPH_HOST_NODE: u32 = 56;
    pub const HOST_LAUNCH: u32 = 58;
}

/// What all work on a GPU has.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub start: u64,
    pub end: u64,
    /// The ordinal in this process.
    pub device: u32,
    pub stream: u32,
    pub correlation: u32,
}

impl Work {
    /// The device of a graph whose first node runs on the host.
    pub const NO_DEVICE: u32 = i32::MAX as u32;

    /// CUPTI leaves out the end of work that it could not time.
    pub fn is_timed(&self) -> bool {
        self.end != u64::MAX
    }
}

pub struct Kernel<'a> {
    pub name: Text<'a>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub shared_carveout_bytes: u32,
    pub local_bytes: u32,
    /// 0 outside a graph.
    pub graph: u32,
}

pub struct Device<'a> {
    pub ordinal: u32,
    /// The instance's, under MIG.
    pub uuid: [u8; 16],
    pub name: Text<'a>,
    pub compute_capability: [u32; 2],
    pub memory_bytes: u64,
    pub memory_kilobytes_per_second: u64,
    pub l2_bytes: u32,
    pub sm_count: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub shared_bytes_per_sm: u32,
    pub registers_per_sm: u32,
}

pub enum Record<'a> {
    Kernel(Work, Kernel<'a>),
    Copy {
        work: Work,
        direction: u8,
        source: u8,
        destination: u8,
        bytes: u64,
    },
    Memset {
        work: Work,
        memory: u8,
        bytes: u64,
    },
    Graph {
        work: Work,
        graph: u32,
    },
    Call {
        api: Api,
        callback: u32,
        start: u64,
        end: u64,
        thread: u32,
        correlation: u32,
        status: u32,
    },
    /// A function that a stream or a graph ran on the host.
    HostFunction {
        start: u64,
        end: u64,
        thread: u32,
        correlation: u32,
    },
    /// `thread` and `correlation` are 0 where CUPTI does not say. For `thread`, see [`ThreadIds`](crate::ThreadIds).
    Overhead {
        kind: u32,
        start: u64,
        end: u64,
        thread: u32,
        correlation: u32,
    },
    Device(Device<'a>),
}

/// A string that CUPTI owns. Records share it, so within one buffer its address identifies it.
#[derive(Clone, Copy)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn read(self) -> std::borrow::Cow<'a, str> {
        // SAFETY: it came from a record, whose strings stay valid while the buffer that `'a` stands for is lent.
        if self.0.is_null() { "".into() } else { unsafe { CStr::from_ptr(self.0) }.to_string_lossy() }
    }
}

pub(crate) type NextRecord = unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32;

/// The records of one buffer that are of a kind known here.
pub struct Records<'a> {
    next_record: NextRecord,
    version: u32,
    buffer: *mut u8,
    length: usize,
    current: *mut u8,
    /// How many more records of any kind may be read.
    left: usize,
    callback: PhantomData<&'a [u8]>,
}

impl Records<'_> {
    /// # Safety
    /// `length` bytes at `buffer` must be records of the library of `next_record` and `version`, and then zeros. The
    /// result must be dropped before that buffer is taken back.
    pub(crate) unsafe fn new(next_record: NextRecord, version: u32, buffer: *mut u8, length: usize) -> Self {
        let current = std::ptr::null_mut();
        Records { next_record, version, buffer, length, current, left: usize::MAX, callback: PhantomData }
    }

    pub(crate) fn buffer(&self) -> *const u8 {
        self.buffer
    }

    /// The records that have their kind now, in a buffer that CUPTI is still filling. No other field is read.
    pub(crate) fn finished_part(mut self) -> Self {
        let left = std::iter::from_fn(|| self.next_fields().map(drop)).count();
        Records { current: std::ptr::null_mut(), left, ..self }
    }
}

impl<'a> Records<'a> {
    fn next_fields(&mut self) -> Option<Fields<'a>> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: `new` was promised such a buffer, and `current` is null or what the last call left there.
        if self.length == 0 || unsafe { (self.next_record)(self.buffer, self.length, &mut self.current) } != 0 {
            return None;
        }
        let left = self.length.checked_sub(self.current.addr().checked_sub(self.buffer.addr())?)?;
        // SAFETY: a record begins with its kind, and is aligned. CUPTI may be writing it, so it is read atomically.
        let kind = (left >= 4).then(|| unsafe { AtomicU32::from_ptr(self.current.cast()) }.load(Relaxed))?;
        (kind != kind::INVALID).then_some(Fields {
            start: self.current,
            left,
            version: self.version,
            buffer: PhantomData,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            if let Some(record) = self.next_fields()?.record() {
                return Some(record);
            }
        }
    }
}

/// One finished record. It is no slice, since CUPTI may be writing the records behind it.
struct Fields<'a> {
    start: *const u8,
    /// Bytes from there to the end of the buffer.
    left: usize,
    version: u32,
    buffer: PhantomData<&'a [u8]>,
}

/// The fields that all GPU work has, each record in its own places.
macro_rules! work {
    ($fields:expr, $record:ident) => {
        Work {
            start: $fields.time(layout::$record::start),
            end: $fields.time(layout::$record::end),
            device: $fields.get(layout::$record::deviceId),
            stream: $fields.get(layout::$record::streamId),
            correlation: $fields.get(layout::$record::correlationId),
        }
    };
}

macro_rules! copy {
    ($fields:expr, $record:ident) => {
        Record::Copy {
            work: work!($fields, $record),
            direction: $fields.get(layout::$record::copyKind),
            source: $fields.get(layout::$record::srcKind),
            destination: $fields.get(layout::$record::dstKind),
            bytes: $fields.get(layout::$record::bytes),
        }
    };
}

macro_rules! host_function {
    ($fields:expr, $record:ident) => {
        Record::HostFunction {
            start: $fields.time(layout::$record::start),
            end: $fields.time(layout::$record::end),
            thread: $fields.get(layout::$record::threadId),
            correlation: $fields.get(layout::$record::correlationId),
        }
    };
}

impl<'a> Fields<'a> {
    /// 0 for a field that this version lacks.
    fn get<T: Plain>(&self, field: Field<T>) -> T {
        if self.version < field.since || self.left < field.offset + size_of::<T>() {
            return T::default();
        }
        // SAFETY: the field lies inside the buffer, and any bytes are a value of a `Plain` type.
        unsafe { self.start.add(field.offset).cast::<T>().read_unaligned() }
    }

    fn time(&self, field: Field<u64>) -> u64 {
        to_monotonic(self.get(field))
    }

    fn text(&self, field: Field<u64>) -> Text<'a> {
        Text(std::ptr::with_exposed_provenance(self.get(field) as usize), PhantomData)
    }

    fn record(&self) -> Option<Record<'a>> {
        use layout::{API, GraphTrace, Memset, Overhead};
        const THREAD_OBJECT: u32 = 2;
        Some(match self.get(layout::Kernel::kind) {
            kind::CONCURRENT_KERNEL => Record::Kernel(work!(self, Kernel), self.kernel()),
            kind::CDP_KERNEL => Record::Kernel(work!(self, CdpKernel), self.cdp_kernel()),
            kind::GRAPH_HOST_NODE => host_function!(self, GraphHostNode),
            kind::HOST_LAUNCH => host_function!(self, HostLaunch),
            kind::MEMCPY => copy!(self, Memcpy),
            kind::MEMCPY2 => copy!(self, MemcpyPtoP),
            kind::MEMSET => {
                let (memory, bytes) = (self.get(Memset::memoryKind) as u8, self.get(Memset::bytes));
                Record::Memset { work: work!(self, Memset), memory, bytes }
            }
            kind::GRAPH_TRACE => Record::Graph { work: work!(self, GraphTrace), graph: self.get(GraphTrace::graphId) },
            kind @ (kind::DRIVER | kind::RUNTIME | kind::INTERNAL_LAUNCH_API) => Record::Call {
                api: match kind {
                    kind::DRIVER => Api::Driver,
                    kind::RUNTIME => Api::Runtime,
                    _ => Api::InternalLaunch,
                },
                callback: self.get(API::cbid),
                start: self.time(API::start),
                end: self.time(API::end),
                thread: self.get(API::threadId),
                correlation: self.get(API::correlationId),
                status: self.get(API::returnValue),
            },
            kind::OVERHEAD => {
                let is_of_thread = self.get(Overhead::objectKind) == THREAD_OBJECT;
                Record::Overhead {
                    kind: self.get(Overhead::overheadKind),
                    start: self.time(Overhead::start),
                    end: self.time(Overhead::end),
                    thread: if is_of_thread { self.get(Overhead::objectId_pt_threadId) } else { 0 },
                    correlation: self.get(Overhead::correlationId),
                }
            }
            kind::DEVICE => Record::Device(self.device()?),
            _ => return None,
        })
    }

    fn kernel(&self) -> Kernel<'a> {
        use layout::Kernel::*;
        Kernel {
            name: self.text(name),
            grid: [gridX, gridY, gridZ].map(|field| self.get(field)),
            block: [blockX, blockY, blockZ].map(|field| self.get(field)),
            cluster: [clusterX, clusterY, clusterZ].map(|field| self.get(field)),
            registers: self.get(registersPerThread).into(),
            static_shared_bytes: self.get(staticSharedMemory),
            dynamic_shared_bytes: self.get(dynamicSharedMemory),
            shared_carveout_bytes: self.get(sharedMemoryExecuted),
            local_bytes: self.get(localMemoryPerThread),
            graph: self.get(graphId),
        }
    }

    /// Maxwell and Pascal report the kernels of a program with dynamic parallelism in a record of their own.
    fn cdp_kernel(&self) -> Kernel<'a> {
        use layout::CdpKernel::*;
        Kernel {
            name: self.text(name),
            grid: [gridX, gridY, gridZ].map(|field| self.get(field)),
            block: [blockX, blockY, blockZ].map(|field| self.get(field)),
            cluster: [0; 3],
            registers: self.get(registersPerThread).into(),
            static_shared_bytes: self.get(staticSharedMemory),
            dynamic_shared_bytes: self.get(dynamicSharedMemory),
            shared_carveout_bytes: 0,
            local_bytes: self.get(localMemoryPerThread),
            graph: 0,
        }
    }

    /// `None` for a device that `CUDA_VISIBLE_DEVICES` hides.
    fn device(&self) -> Option<Device<'a>> {
        use layout::Device::*;
        if self.version >= isCudaVisible.since && self.get(isCudaVisible) == 0 {
            return None;
        }
        Some(Device {
            ordinal: self.get(id),
            uuid: self.get(if self.get(isMigEnabled) != 0 { migUuid } else { uuid }).to_ne_bytes(),
            name: self.text(name),
            compute_capability: [self.get(computeCapabilityMajor), self.get(computeCapabilityMinor)],
            memory_bytes: self.get(globalMemorySize),
            memory_kilobytes_per_second: self.get(globalMemoryBandwidth),
            l2_bytes: self.get(l2CacheSize),
            sm_count: self.get(numMultiprocessors),
            warps_per_sm: self.get(maxWarpsPerMultiprocessor),
            blocks_per_sm: self.get(maxBlocksPerMultiprocessor),
            shared_bytes_per_sm: self.get(maxSharedMemoryPerMultiprocessor),
            registers_per_sm: self.get(maxRegistersPerMultiprocessor),
        })
    }
}
