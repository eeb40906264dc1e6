//! Turning activity records on, and having them delivered.
//!
//! They are never turned off. CUPTI 13.0 corrupts the heap if unfinished records are flushed around
//! `cuptiActivityDisable`, which before 13.0 Update 1 can also deadlock. After `cuptiFinalize` a graph in use can fault.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::library::call;
use crate::records::{NextRecord, Records, kind};
use crate::{Api, Buffers, Calls, Cupti, Error, Release, clock};

/// `CUPTI_ACTIVITY_ATTR_*`.
mod attribute {
    pub const DEVICE_BUFFER_POOL_LIMIT: u32 = 2;
    pub const ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
}

/// Device buffers of about 3 MB that a context may hold. The default allows 800 MB, which on a Jetson is system RAM.
const DEVICE_BUFFERS: usize = 32;

/// Gets records, on CUPTI's thread or on the one that flushes. It must not call CUDA.
pub trait Receiver: Sync {
    fn receive(&self, records: Records<'_>);
}

/// The activity interface of the one CUPTI in this process.
pub struct Tracing {
    pub cupti: Cupti,
    pub buffers: Buffers,
    pub calls: Calls,
    /// Whether the driver calls that CUDA's runtime makes may go unreported, so that its own calls are recorded too.
    pub is_blind_below_runtime: bool,
    receiver: &'static dyn Receiver,
    next_record: NextRecord,
    has_own_clock: bool,
    has_started: AtomicBool,
    records_runtime: AtomicBool,
}

/// CUPTI's callbacks take no argument of ours.
static TRACING: OnceLock<Tracing> = OnceLock::new();

impl Tracing {
    /// The one that [`install`](Self::install) made, in this process or in the one it was forked from.
    pub fn installed() -> Option<&'static Self> {
        TRACING.get()
    }

    /// Prepares `cupti` to deliver to `receiver`, once for each process. Nothing is recorded until [`start`](Self::start).
    pub fn install(
        cupti: Cupti,
        is_blind_below_runtime: bool,
        receiver: &'static dyn Receiver,
    ) -> Result<&'static Self, Error> {
        // SAFETY: `NextRecord` is this function's signature.
        let next_record = unsafe { cupti.function(c"cuptiActivityGetNextRecord") }?;
        let calls = Calls::new(&cupti);
        let has_own_clock = cupti.release >= Release(11, 6);
        let (buffers, has_started, records_runtime) = Default::default();
        Ok(TRACING.get_or_init(|| Tracing {
            cupti,
            buffers,
            receiver,
            next_record,
            calls,
            is_blind_below_runtime,
            has_own_clock,
            has_started,
            records_runtime,
        }))
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Relaxed)
    }

    /// Whether a call can come twice: as the runtime's, and as the one that this made into the driver.
    pub fn records_runtime(&self) -> bool {
        self.records_runtime.load(Relaxed)
    }

    /// Fails if another tool has subscribed to CUPTI. The subscription is given back at once, so that a profiler
    /// inside the program can still have it. Once tracing has run, this is not tried again.
    pub fn check_alone(&self) -> Result<(), Error> {
        if self.has_started() {
            return Ok(());
        }
        type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);
        extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
        const MULTIPLE_SUBSCRIBERS_ON_10_2: u32 = 12;
        let mut subscriber = null_mut();
        // SAFETY: the types are those of cupti_callbacks.h, and the handle is the one that was just given out.
        let result = unsafe {
            call!(self.cupti, cuptiSubscribe(&mut subscriber => *mut *mut c_void, ignore => Callback, null_mut() => *mut c_void))
                .and_then(|()| call!(self.cupti, cuptiUnsubscribe(subscriber => *mut c_void)))
        };
        result.map_err(|error| match error.code {
            MULTIPLE_SUBSCRIBERS_ON_10_2 => Error { code: Error::MULTIPLE_SUBSCRIBERS, ..error },
            _ => error,
        })
    }

    /// Records GPU work, overhead, and the calls whose names `wanted` accepts. Without it the calls stay as they are,
    /// which is better: switching a call that is under way can silence its thread for ever.
    ///
    /// With `whole_graphs`, a graph is one record where CUPTI can do that. The program must have no graph yet: CUPTI 13.0
    /// crashes on the next launch of one.
    pub fn start(&self, wanted: Option<fn(&str) -> bool>, whole_graphs: bool) -> Result<(), Error> {
        type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
        type Complete = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
        const SYSTEM_THREAD_IDS: u32 = 1;
        let is_restart = self.has_started();
        if is_restart {
            // Those of the time between two recordings are no loss.
            self.take_dropped();
        }
        // Our own clock must not move under the records that CUPTI holds.
        if !(is_restart && self.has_own_clock) {
            clock::align_with_wall();
        }
        self.set_attribute(attribute::DEVICE_BUFFER_POOL_LIMIT, DEVICE_BUFFERS);
        if self.cupti.release >= Release(11, 7) {
            self.set_attribute(attribute::ZEROED_OUT_ACTIVITY_BUFFER, 1u8);
        }
        // SAFETY: the types are those of cupti_activity.h, and the callbacks live as long as the process.
        unsafe {
            call!(self.cupti, cuptiSetThreadIdType(SYSTEM_THREAD_IDS => u32))?;
            if self.has_own_clock {
                call!(self.cupti, cuptiActivityRegisterTimestampCallback(clock::timestamp => extern "C" fn() -> u64))?;
            }
            call!(self.cupti, cuptiActivityRegisterCallbacks(lend => Request, deliver => Complete))?;
        }
        self.enable_all(wanted, whole_graphs).inspect(|()| self.has_started.store(true, Relaxed))
    }

    /// Asks for the records of devices that CUDA set up before tracing began. A CUPTI before 11.7 has no such call.
    pub fn describe_existing_devices(&self) {
        // SAFETY: the type is that of cupti_activity.h.
        let _ = unsafe { call!(self.cupti, cuptiActivityEnableAndDump(kind::DEVICE => u32)) };
    }

    /// Only kernels are essential: a kind that some release refuses must not cost the rest.
    fn enable_all(&self, wanted: Option<fn(&str) -> bool>, whole_graphs: bool) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h.
        let enable = |kind| unsafe { call!(self.cupti, cuptiActivityEnable(kind => u32)) };
        let graphs = whole_graphs.then_some(kind::GRAPH_TRACE);
        for kind in [kind::DEVICE, kind::MEMCPY, kind::MEMCPY2, kind::MEMSET, kind::OVERHEAD].into_iter().chain(graphs)
        {
            let _ = enable(kind);
        }
        match wanted {
            // No selection undoes it if another profiler has turned a whole kind off.
            Some(wanted) if self.is_blind_below_runtime || self.has_started() => {
                self.records_runtime.store(true, Relaxed);
                self.calls.enable_whole(&self.cupti, Api::Driver, wanted);
                self.calls.enable_whole(&self.cupti, Api::Runtime, wanted);
            }
            Some(wanted) => self.calls.select(&self.cupti, wanted),
            None => {}
        }
        enable(kind::CONCURRENT_KERNEL)
    }

    /// Attributes are tuning, so a refusal is no reason to stop.
    fn set_attribute<T>(&self, attribute: u32, mut value: T) {
        let mut size = size_of::<T>();
        // SAFETY: the types are those of cupti_activity.h, and `size` bytes at `value` are valid for the call.
        let _ = unsafe {
            call!(self.cupti, cuptiActivitySetAttribute(attribute => u32, &mut size => *mut usize, &mut value => *mut T))
        };
    }

    /// Delivers every buffer whose records have all finished, or with `force` every buffer. Neither waits for the GPU.
    pub fn flush(&self, force: bool) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h.
        let flushed = unsafe { call!(self.cupti, cuptiActivityFlushAll(force.into() => u32)) };
        self.buffers.adapt();
        flushed
    }

    /// How many records CUPTI has dropped since the last call.
    pub fn take_dropped(&self) -> u64 {
        let mut dropped = 0;
        // SAFETY: the types are those of cupti_activity.h; a null context means the global queue.
        let _ = unsafe {
            call!(self.cupti, cuptiActivityGetNumDroppedRecords(null_mut() => *mut c_void, 0 => u32, &mut dropped => *mut usize))
        };
        dropped as u64
    }

    /// Whether records are timed by the wall clock, and it has been stepped since the last call.
    pub fn clock_was_stepped(&self) -> bool {
        !self.has_own_clock && clock::align_with_wall()
    }
}

/// Always gives a real buffer: declining can crash CUPTI before 12.9, and makes a program grow with 13.0.
unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    let (address, length) = TRACING.get().map_or((null_mut(), 0), |tracing| tracing.buffers.lend());
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe { (*buffer, *size, *most_records) = (address, length, 0) };
}

unsafe extern "C" fn deliver(_context: *mut c_void, _stream: u32, buffer: *mut u8, _size: usize, used: usize) {
    let Some(tracing) = TRACING.get() else { return };
    // SAFETY: CUPTI is delivering this buffer now, and the receiver cannot keep the records past its call.
    let records = unsafe { Records::new(tracing.next_record, tracing.cupti.version, buffer, used) };
    let _ = catch_unwind(AssertUnwindSafe(|| tracing.receiver.receive(records)));
    tracing.buffers.take_back(buffer, used);
}
