//! Turns activity records on, and gets them out of CUPTI.
//!
//! CUPTI 13.0 stops reusing its device buffers once one slot in them is never settled, and the
//! program then grows with every kernel. Such a slot is left by a graph that runs while copies are
//! traced and kernels are not, by a forced flush of unfinished work, and by `cuptiActivityDisable`
//! if a graph was made while tracing was on. That call can also deadlock
//! before CUPTI 13.0 Update 1, and it leaves 5 to 10% of overhead on a graph's step.
//!
//! So records are never turned off, except all at once by [`finalize`](crate::finalize). Switching
//! calls that are under way can also hide a thread's later ones.
#![allow(unsafe_code)]

mod delivery;
mod thread_ids;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard};

pub use self::delivery::Receiver;
use self::delivery::{Delivery, deliver, lend};
pub use self::thread_ids::ThreadIds;
use crate::buffers::{Buffers, RawBuffer};
use crate::calls::{Api, Calls};
use crate::clock;
use crate::driver::Driver;
use crate::error::Error;
use crate::library::{Cupti, call};
use crate::readings;
use crate::records::{self, Request, Wanted};
use crate::subscriber::Subscriber;
use crate::version::Release;

/// The values of `CUPTI_ACTIVITY_ATTR_*`.
mod attribute {
    pub const DEVICE_BUFFER_POOL_LIMIT: u32 = 2;
    pub const ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
    pub const MEM_ALLOCATION_TYPE_HOST_PINNED: u32 = 8;
}

/// How many device buffers of about 3 MB a context may hold. The default allows 800 MB, which on a
/// Jetson is system RAM.
const MAX_DEVICE_BUFFERS: usize = 32;

/// The size of a call's record in every release.
const CALL_RECORD_BYTES: usize = 40;

/// The activity interface of the one CUPTI in this process.
pub struct Tracing {
    pub cupti: Cupti,
    pub calls: Calls,
    /// Whether the driver calls that CUDA's runtime makes may go unreported, so that the runtime's
    /// own calls are recorded too.
    pub is_blind_below_runtime: bool,
    finalizations: AtomicU32,
    delivery: Delivery,
    /// Whether CUPTI reads our clock, and so tells its [`Observer`](readings::Observer) of calls.
    pub has_own_clock: bool,
    /// When CUPTI was last told to deliver here, or 0. A buffer from before that may have gone to
    /// another profiler.
    started_ns: AtomicU64,
    records_runtime: AtomicBool,
}

static INSTALLED: AtomicPtr<Tracing> = AtomicPtr::new(null_mut());

impl Tracing {
    /// The tracing that [`install`](Self::install) made last, in this process or in the one that it
    /// was forked from.
    pub fn installed() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or a box that `install` leaked.
        unsafe { INSTALLED.load(Ordering::Acquire).as_ref() }
    }

    /// Prepares `cupti` to deliver to `receiver`, and has `start` turn it on. A library that fails
    /// to start for reasons of its own is turned off again, so that another can be installed.
    pub fn install(
        cupti: Cupti,
        is_blind_below_runtime: bool,
        receiver: &'static dyn Receiver,
        start: impl FnOnce(&'static Self) -> Result<(), Error>,
    ) -> Result<&'static Self, Error> {
        // SAFETY: `NextRecord` is this function's signature.
        let next_record = unsafe { cupti.function(c"cuptiActivityGetNextRecord") }?;
        let thread_ids = if cupti.release < Release(12, 4) {
            Some(ThreadIds::default())
        } else {
            None
        };
        let delivery = Delivery {
            buffers: Buffers::default(),
            thread_ids,
            receiver,
            next_record,
            version: cupti.version,
            lock: Mutex::default(),
        };
        let tracing: &'static Tracing = Box::leak(Box::new(Tracing {
            calls: Calls::new(&cupti),
            has_own_clock: cupti.release >= Release(11, 6),
            cupti,
            is_blind_below_runtime,
            finalizations: AtomicU32::default(),
            delivery,
            started_ns: AtomicU64::default(),
            records_runtime: AtomicBool::default(),
        }));
        INSTALLED.store(std::ptr::from_ref(tracing).cast_mut(), Ordering::Release);
        tracing.delivery.make_current();

        if let Err(error) = start(tracing) {
            if error.may_be_the_librarys() {
                tracing.turn_off();
            }
            return Err(error);
        }
        Ok(tracing)
    }

    /// Turns off a library that has never traced a kernel; for any other that is unsafe. Its
    /// buffers come back before another library can be asked to read them.
    fn turn_off(&self) {
        for kind in records::kinds_before_kernels() {
            // SAFETY: the type is that of cupti_activity.h.
            let _ = unsafe { call!(self.cupti, cuptiActivityDisable(kind => u32)) };
        }
        let _ = self.flush(true);
    }

    pub fn buffers(&self) -> &Buffers {
        &self.delivery.buffers
    }

    /// The map of threads, where overhead records do not carry the thread ids of Linux.
    pub fn thread_ids(&self) -> Option<&ThreadIds> {
        self.delivery.thread_ids.as_ref()
    }

    /// Notes that CUPTI has forgotten everything.
    pub(crate) fn note_finalized(&self) {
        self.started_ns.store(0, Relaxed);
        self.finalizations.fetch_add(1, Relaxed);
        self.buffers().write_off(clock::monotonic_ns());
    }

    /// How many times CUPTI has been taken out of this process.
    pub fn finalizations(&self) -> u32 {
        self.finalizations.load(Relaxed)
    }

    /// Whether a subscriber is told of the runtime's launches, in a recording that began while CUDA
    /// was running.
    pub fn announces_launches_late(&self) -> bool {
        !self.is_blind_below_runtime && self.finalizations() == 0
    }

    /// Whether all that was launched by `time_ns` has ended, and its records have been delivered.
    pub fn has_delivered(&self, time_ns: u64) -> bool {
        self.buffers()
            .oldest_lent_ns()
            .is_none_or(|lent_ns| lent_ns >= time_ns)
    }

    /// Whether CUPTI has been started, and not finalized since.
    pub fn has_started(&self) -> bool {
        self.started_ns.load(Relaxed) != 0
    }

    /// Whether a call can come twice: as the runtime's, and as the one that the runtime made into
    /// the driver.
    pub fn records_runtime(&self) -> bool {
        self.records_runtime.load(Relaxed)
    }

    /// The interfaces whose calls can have records.
    pub fn recorded_apis(&self) -> Vec<Api> {
        let mut apis = vec![Api::Driver];
        if self.records_runtime() {
            apis.push(Api::Runtime);
        }
        if records::call::has_internal_launches(self.cupti.release) {
            apis.push(Api::InternalLaunch);
        }
        apis
    }

    /// Fails if another tool has subscribed to CUPTI. The subscription is given back at once, so
    /// that a profiler inside the program can still have it. Once tracing has run, this is not
    /// tried again.
    pub fn check_alone(&self) -> Result<(), Error> {
        const MULTIPLE_SUBSCRIBERS_ON_10_2: u32 = 12;
        if self.has_started() {
            return Ok(());
        }
        match self.subscribe_briefly() {
            Err(error) if error.code == MULTIPLE_SUBSCRIBERS_ON_10_2 => Err(Error {
                code: Error::MULTIPLE_SUBSCRIBERS,
                ..error
            }),
            result => result,
        }
    }

    /// Whether another tool has subscribed, even one that has not asked for records yet.
    pub fn has_other_subscriber(&self) -> bool {
        self.subscribe_briefly().is_err()
    }

    fn subscribe_briefly(&self) -> Result<(), Error> {
        extern "C" fn ignore(_: *const (), _: u32, _: u32, _: *const c_void) {}
        Subscriber::new(&self.cupti, ignore, &()).map(drop)
    }

    /// Hooks CUPTI into the driver, with no kind of record on. That waits for the queued work, and
    /// costs the program up to a third of what tracing does. A later [`start`](Self::start) then
    /// waits for nothing.
    pub fn attach(&self) -> Result<(), Error> {
        self.register_callbacks()
    }

    /// Records GPU work, overhead, and what else is `wanted`. If the records still come here from
    /// an earlier start, use [`resume`](Self::resume): starting costs the work that is under way
    /// its times.
    pub fn start(&self, wanted: Wanted) -> Result<(), Error> {
        let now = clock::monotonic_ns();
        self.resume();
        self.align_clock();
        if let Some(ids) = self.thread_ids() {
            ids.note_this_thread();
        }
        self.set_attributes();
        self.register_callbacks()?;

        let records_runtime = self.needs_runtime_calls();
        self.records_runtime.fetch_or(records_runtime, Relaxed);
        let request = Request {
            cupti: &self.cupti,
            calls: &self.calls,
            wanted,
            records_runtime,
        };
        records::enable_all(&request)?;
        self.started_ns.store(now, Relaxed);
        Ok(())
    }

    /// Begins another recording. Neither a drop nor a step of the clock since the last one is a
    /// loss.
    pub fn resume(&self) {
        // Another profiler may have had CUPTI since it was finalized.
        if self.has_started() || self.finalizations() > 0 {
            self.take_dropped();
            self.clock_was_stepped();
        }
    }

    fn align_clock(&self) {
        if !self.has_own_clock {
            clock::identify(|| self.cupti.timestamp());
            clock::align();
        } else if !self.has_started() {
            // Later on, our own clock must not move under the records that CUPTI holds.
            clock::align();
        }
    }

    fn set_attributes(&self) {
        if self.cupti.lacks_crash_fixes() {
            // With its buffers in device memory, this release can crash a program that runs graphs
            // for long.
            self.set_attribute(attribute::MEM_ALLOCATION_TYPE_HOST_PINNED, 1u8);
        }
        self.set_attribute(attribute::DEVICE_BUFFER_POOL_LIMIT, MAX_DEVICE_BUFFERS);
        if self.cupti.release >= Release(11, 7) {
            self.set_attribute(attribute::ZEROED_OUT_ACTIVITY_BUFFER, 1u8);
        }
    }

    /// Sets one attribute. Attributes are tuning, so a refusal is no reason to stop.
    fn set_attribute<T>(&self, attribute: u32, mut value: T) {
        let mut size = size_of::<T>();
        // SAFETY: the types are those of cupti_activity.h, and `size` bytes at `value` are valid
        // for the call.
        let _ = unsafe {
            call!(self.cupti, cuptiActivitySetAttribute(
                attribute => u32,
                &mut size => *mut usize,
                &mut value => *mut T
            ))
        };
    }

    fn register_callbacks(&self) -> Result<(), Error> {
        type Lend = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
        type Deliver = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
        const SYSTEM_THREAD_IDS: u32 = 1;

        // SAFETY: the type is that of cupti_activity.h.
        unsafe { call!(self.cupti, cuptiSetThreadIdType(SYSTEM_THREAD_IDS => u32)) }?;
        self.give_own_clock()?;
        // SAFETY: the types are those of cupti_activity.h, and the callbacks live as long as the
        // process.
        unsafe {
            call!(self.cupti, cuptiActivityRegisterCallbacks(lend => Lend, deliver => Deliver))
        }
    }

    /// Has CUPTI time its records by our clock, if it can.
    ///
    /// CUPTI 13.5 keeps its clock while any kind is on. That is ours or the wall clock, which ours
    /// is made to match; the times of any other are not believed.
    fn give_own_clock(&self) -> Result<(), Error> {
        if !self.has_own_clock {
            return Ok(());
        }
        match self.cupti.use_clock(readings::timestamp) {
            Err(error) if error.code == Error::NOT_COMPATIBLE => Ok(()),
            result => result,
        }
    }

    /// Whether both APIs must be turned on as wholes, because selected driver calls would not do.
    fn needs_runtime_calls(&self) -> bool {
        // Nothing promises that an older release shows the runtime's launches among the driver's
        // calls.
        let is_old = self.cupti.release < Release(12, 5);
        // Release 13.5 does not show them there, and those after 13.0 may not.
        let is_new = self.cupti.release >= Release(13, 1);
        // No selection undoes it if another profiler has turned a whole kind off, and none
        // works once CUDA has started.
        let is_restart = self.has_started() || self.finalizations() > 0;
        is_old || is_new || is_restart || self.is_blind_below_runtime
    }

    /// Asks for the records of what CUDA set up before tracing began.
    pub fn describe_existing(&self, wanted: Wanted) {
        records::device::describe_existing_devices(&self.cupti);
        if wanted.stream_events {
            records::stream_event::describe_existing_contexts(&self.cupti);
        }
    }

    /// Records the page faults and migrations of managed memory from now on.
    pub fn record_paging(&self) -> Result<(), Error> {
        records::paging::turn_on(&self.cupti)
    }

    /// Whether records are timed by the wall clock, and it has been stepped since the last call.
    pub fn clock_was_stepped(&self) -> bool {
        !self.has_own_clock && clock::align()
    }

    /// Delivers every buffer whose records have all finished, or with `force` every buffer. Neither
    /// waits for the GPU.
    ///
    /// Force only in a process that is about to exit: it would grow from then on.
    pub fn flush(&self, force: bool) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h.
        let flushed = unsafe { call!(self.cupti, cuptiActivityFlushAll(force.into() => u32)) };
        self.buffers().adapt();
        flushed
    }

    /// How many records CUPTI has dropped since the last call.
    pub fn take_dropped(&self) -> u64 {
        let mut dropped = 0;
        // SAFETY: the types are those of cupti_activity.h; a null context means the global queue.
        let _ = unsafe {
            call!(self.cupti, cuptiActivityGetNumDroppedRecords(
                null_mut() => *mut c_void,
                0 => u32,
                &mut dropped => *mut usize
            ))
        };
        dropped as u64
    }

    /// Proves that the records come here at this very moment, and not to another profiler. It needs
    /// `cuDriverGetVersion` among the recorded calls.
    pub fn delivers_here(&self, driver: Option<Driver>) -> bool {
        let exchanges_before = self.buffers().exchanges();
        let has_flushed = make_call_record(driver) && self.flush(false).is_ok();
        if has_flushed && self.cupti.release.0 < 13 {
            // All threads share one buffer, which unfinished work keeps with CUPTI. Once it is
            // full, CUPTI asks for another.
            let longest = self
                .lent_buffers()
                .iter()
                .map(|buffer| buffer.length)
                .max()
                .unwrap_or(0);
            for _ in 0..longest / CALL_RECORD_BYTES {
                if self.buffers().exchanges() != exchanges_before {
                    break;
                }
                make_call_record(driver);
            }
        }
        self.buffers().exchanges() != exchanges_before
    }

    /// Passes on the records of each buffer that CUPTI still holds, up to its first unfinished one.
    /// They come again when the buffer does, which is not before the result is dropped. Returns
    /// `None` if the records no longer come here.
    pub fn peek(&self, driver: Option<Driver>) -> Option<MutexGuard<'_, ()>> {
        if !self.delivers_here(driver) {
            return None;
        }
        let paused = self.delivery.pause();
        for buffer in self.lent_buffers() {
            // SAFETY: no other profiler has had this buffer, and it stays lent while deliveries are
            // paused.
            unsafe { self.delivery.peek(buffer) };
        }
        Some(paused)
    }

    fn lent_buffers(&self) -> Vec<RawBuffer> {
        self.buffers().lent_since(self.started_ns.load(Relaxed))
    }
}

/// Makes a harmless driver call, and says whether it could.
fn make_call_record(driver: Option<Driver>) -> bool {
    driver.and_then(Driver::release).is_some()
}
