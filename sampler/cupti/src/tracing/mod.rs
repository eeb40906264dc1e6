//! Turning activity records on.
//!
//! CUPTI 13.0 stops reusing its device buffers once one slot in them is never settled, and the program then grows with
//! every kernel. Such a slot is left by a graph that runs while copies are traced and kernels are not, by a forced flush
//! of unfinished work, and by `cuptiActivityDisable` if a graph was made while tracing was on.
//!
//! So records are never turned off. Switching calls that are under way can also hide a thread's later ones, and after
//! `cuptiFinalize` a graph in use can fault.
#![allow(unsafe_code)]

mod delivery;
mod thread_ids;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release as Publish};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

pub use self::delivery::Receiver;
use self::delivery::{deliver, lend};
pub use self::thread_ids::ThreadIds;
use crate::library::call;
use crate::records::{NextRecord, kind};
use crate::{Api, Buffers, Calls, Cupti, Error, Release, clock};

/// `CUPTI_ACTIVITY_ATTR_*`.
mod attribute {
    pub const DEVICE_BUFFER_POOL_LIMIT: u32 = 2;
    pub const ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
    pub const MEM_ALLOCATION_TYPE_HOST_PINNED: u32 = 8;
}

/// Device buffers of about 3 MB that a context may hold. The default allows 800 MB, which on a Jetson is system RAM.
const DEVICE_BUFFERS: usize = 32;

/// The activity interface of the one CUPTI in this process.
pub struct Tracing {
    pub cupti: Cupti,
    pub buffers: Buffers,
    pub calls: Calls,
    /// Whether the driver calls that CUDA's runtime makes may go unreported, so that its own calls are recorded too.
    pub is_blind_below_runtime: bool,
    /// Only where overhead records do not carry the thread ids of Linux.
    pub thread_ids: Option<ThreadIds>,
    receiver: &'static dyn Receiver,
    next_record: NextRecord,
    has_own_clock: bool,
    /// When CUPTI was last told to deliver here, or 0. A buffer from before may have gone to another profiler.
    started_ns: AtomicU64,
    records_runtime: AtomicBool,
    /// Held from a buffer's delivery until it has been taken back.
    delivery: Mutex<()>,
}

/// CUPTI's callbacks take no argument of ours.
static TRACING: AtomicPtr<Tracing> = AtomicPtr::new(null_mut());

impl Tracing {
    /// The one that [`install`](Self::install) made last, in this process or in the one it was forked from.
    pub fn installed() -> Option<&'static Self> {
        // SAFETY: it is null, or a box that `install` leaked.
        unsafe { TRACING.load(Acquire).as_ref() }
    }

    /// Prepares `cupti` to deliver to `receiver`, and has `start` turn it on. A library that fails to start for reasons
    /// of its own is turned off again, so that another can be installed.
    pub fn install(
        cupti: Cupti,
        is_blind_below_runtime: bool,
        receiver: &'static dyn Receiver,
        start: impl FnOnce(&'static Self) -> Result<(), Error>,
    ) -> Result<&'static Self, Error> {
        let tracing: &'static Tracing = Box::leak(Box::new(Tracing {
            // SAFETY: `NextRecord` is this function's signature.
            next_record: unsafe { cupti.function(c"cuptiActivityGetNextRecord") }?,
            calls: Calls::new(&cupti),
            has_own_clock: cupti.release >= Release(11, 6),
            thread_ids: (cupti.release < Release(12, 4)).then(ThreadIds::default),
            cupti,
            receiver,
            is_blind_below_runtime,
            buffers: Buffers::default(),
            started_ns: AtomicU64::default(),
            records_runtime: AtomicBool::default(),
            delivery: Mutex::default(),
        }));
        TRACING.store(std::ptr::from_ref(tracing).cast_mut(), Publish);
        let started = start(tracing);
        if started.is_err_and(Error::may_be_the_librarys) {
            tracing.turn_off();
        }
        started.map(|()| tracing)
    }

    /// Only for a library that has never traced a kernel. Its buffers come back before another library can be asked to
    /// read them.
    fn turn_off(&self) {
        for kind in
            [kind::DEVICE, kind::OVERHEAD, kind::GRAPH_TRACE, kind::DRIVER, kind::RUNTIME, kind::INTERNAL_LAUNCH_API]
        {
            // SAFETY: the type is that of cupti_activity.h.
            let _ = unsafe { call!(self.cupti, cuptiActivityDisable(kind => u32)) };
        }
        let _ = self.flush(true);
    }

    pub fn has_started(&self) -> bool {
        self.started_ns.load(Relaxed) != 0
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

    /// Records GPU work, overhead, and the calls whose names `wanted` accepts. If the records still come here from an
    /// earlier start, use [`resume`](Self::resume): this costs the work that is under way its times.
    ///
    /// With `whole_graphs`, a graph is one record where CUPTI can do that. The program must have no graph yet: CUPTI 13.0
    /// crashes on the next launch of one.
    pub fn start(&self, wanted: fn(&str) -> bool, whole_graphs: bool) -> Result<(), Error> {
        type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
        type Complete = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
        const SYSTEM_THREAD_IDS: u32 = 1;
        let now = clock::monotonic_ns();
        self.resume();
        // Our own clock must not move under the records that CUPTI holds.
        if !(self.has_started() && self.has_own_clock) {
            if !self.has_own_clock {
                clock::identify(|| self.cupti.timestamp());
            }
            clock::align();
        }
        self.thread_ids.iter().for_each(ThreadIds::note_this_thread);
        if self.cupti.lacks_crash_fixes() {
            // With its buffers in device memory, this release can crash a program that runs graphs for long.
            self.set_attribute(attribute::MEM_ALLOCATION_TYPE_HOST_PINNED, 1u8);
        }
        self.set_attribute(attribute::DEVICE_BUFFER_POOL_LIMIT, DEVICE_BUFFERS);
        if self.cupti.release >= Release(11, 7) {
            self.set_attribute(attribute::ZEROED_OUT_ACTIVITY_BUFFER, 1u8);
        }
        // SAFETY: the types are those of cupti_activity.h, and the callbacks live as long as the process.
        unsafe {
            call!(self.cupti, cuptiSetThreadIdType(SYSTEM_THREAD_IDS => u32))?;
            self.give_own_clock()?;
            call!(self.cupti, cuptiActivityRegisterCallbacks(lend => Request, deliver => Complete))?;
        }
        // Only kernels are essential: a kind that some release refuses must not cost the rest.
        let try_all = |kinds: &[u32]| kinds.iter().for_each(|&kind| _ = self.cupti.enable(kind));
        try_all(&[kind::DEVICE, kind::OVERHEAD]);
        try_all(whole_graphs.then_some(kind::GRAPH_TRACE).as_slice());
        self.enable_calls(wanted);
        // Before copies and memsets, or a graph that ran meanwhile would leave a slot unsettled.
        self.cupti.enable(kind::CONCURRENT_KERNEL)?;
        try_all(&[kind::MEMCPY, kind::MEMCPY2, kind::MEMSET]);
        if self.cupti.release >= Release(13, 1) {
            try_all(&[kind::GRAPH_HOST_NODE, kind::HOST_LAUNCH]);
        }
        self.started_ns.store(now, Relaxed);
        Ok(())
    }

    /// Begins another recording. Neither a drop nor a step of the clock since the last one is a loss.
    pub fn resume(&self) {
        if self.has_started() {
            self.take_dropped();
            self.clock_was_stepped();
        }
    }

    /// CUPTI 13.5 keeps its clock while any kind is on. That is ours or the wall clock, which ours is made to match; the
    /// times of any other are not believed.
    fn give_own_clock(&self) -> Result<(), Error> {
        if !self.has_own_clock {
            return Ok(());
        }
        // SAFETY: the type is that of cupti_activity.h, and the function lives as long as the process.
        let given = unsafe {
            call!(self.cupti, cuptiActivityRegisterTimestampCallback(clock::timestamp => extern "C" fn() -> u64))
        };
        given.or_else(|error| if error.code == Error::NOT_COMPATIBLE { Ok(()) } else { Err(error) })
    }

    /// Asks for the records of devices that CUDA set up before tracing began. A CUPTI before 11.7 has no such call.
    pub fn describe_existing_devices(&self) {
        // SAFETY: the type is that of cupti_activity.h.
        let _ = unsafe { call!(self.cupti, cuptiActivityEnableAndDump(kind::DEVICE => u32)) };
    }

    fn enable_calls(&self, wanted: fn(&str) -> bool) {
        // Nothing promises that an older release shows the runtime's launches among the driver's calls.
        let is_old = self.cupti.release < Release(12, 5);
        if is_old {
            let _ = self.cupti.enable(kind::INTERNAL_LAUNCH_API);
        }
        // Release 13.5 does not show them there, and those after 13.0 may not.
        let is_new = self.cupti.release >= Release(13, 1);
        // No selection undoes it if another profiler has turned a whole kind off.
        if is_old || is_new || self.is_blind_below_runtime || self.has_started() {
            self.records_runtime.store(true, Relaxed);
            self.calls.enable_whole(&self.cupti, Api::Driver, wanted);
            self.calls.enable_whole(&self.cupti, Api::Runtime, wanted);
        } else {
            self.calls.select(&self.cupti, wanted);
        }
    }

    /// Attributes are tuning, so a refusal is no reason to stop.
    fn set_attribute<T>(&self, attribute: u32, mut value: T) {
        let mut size = size_of::<T>();
        // SAFETY: the types are those of cupti_activity.h, and `size` bytes at `value` are valid for the call.
        let _ = unsafe {
            call!(self.cupti, cuptiActivitySetAttribute(attribute => u32, &mut size => *mut usize, &mut value => *mut T))
        };
    }

    /// Whether records are timed by the wall clock, and it has been stepped since the last call.
    pub fn clock_was_stepped(&self) -> bool {
        !self.has_own_clock && clock::align()
    }
}
