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

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

pub use self::delivery::Receiver;
use self::delivery::{deliver, lend};
use crate::library::call;
use crate::records::{NextRecord, kind};
use crate::{Api, Buffers, Calls, Cupti, Error, Release, clock};

/// `CUPTI_ACTIVITY_ATTR_*`.
mod attribute {
    pub const DEVICE_BUFFER_POOL_LIMIT: u32 = 2;
    pub const ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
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
        let (buffers, started_ns, records_runtime, delivery) = Default::default();
        Ok(TRACING.get_or_init(|| Tracing {
            cupti,
            buffers,
            receiver,
            next_record,
            calls,
            is_blind_below_runtime,
            has_own_clock,
            started_ns,
            records_runtime,
            delivery,
        }))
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
            clock::align_with_wall();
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
        // No selection undoes it if another profiler has turned a whole kind off.
        if self.is_blind_below_runtime || self.has_started() {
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
        !self.has_own_clock && clock::align_with_wall()
    }
}
