//! Stands in for CUPTI's activity interface. The name under which it is loaded, such as
//! `libcupti.so.11.4`, chooses the release. What would crash or hang the real one, or make it leak,
//! aborts here.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_CUPTI_SUBSCRIBED` | Another tool has subscribed |
//! | `STAND_IN_CUPTI_NEEDS_ROOT` | As on a Jetson, other users are refused (`refuse`) or crash (`crash`) |
//! | `STAND_IN_RUNTIME` | The program calls CUDA's runtime, whose calls into the driver are `seen` or `unseen`. As after a late start, a selected call also needs its kind. `early` is `seen` without that need |
//! | `STAND_IN_CUPTI_BROKEN` | The release with this suffix does not suit the driver, which shows only when kernels are turned on |
//! | `STAND_IN_CUPTI_COUNTER` | Its own clock is a counter that began an hour before the boot, and not the wall clock |
//! | `STAND_IN_CUPTI_NO_RUNTIME` | The runtime's calls are never reported |
//! | `STAND_IN_CUPTI_NO_PAGING` | As on a Jetson, there are no records of page faults |
//! | `STAND_IN_NVML_CC` | The GPU's compute capability, as for the NVML stand-in. From 8.0, release 10.2 crashes |
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod buffers;
mod counters;
mod layout;
mod leaving;
mod pc_sampling;
mod readings;

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{LazyLock, Mutex, MutexGuard};

use activity::{Activity, ActivityKind, Report};
use buffers::{Buffers, Callbacks, Complete, Request};
use layout::{CallId, Release};

const INVALID_PARAMETER: u32 = 1;
const MAX_LIMIT_REACHED: u32 = 12;
const NOT_COMPATIBLE: u32 = 14;
const NOT_INITIALIZED: u32 = 15;
const INVALID_KIND: u32 = 21;
const INSUFFICIENT_PRIVILEGES: u32 = 35;
const MULTIPLE_SUBSCRIBERS: u32 = 39;

/// The release that this library plays, by the name under which it was loaded.
static RELEASE: LazyLock<&Release> = LazyLock::new(|| {
    // SAFETY: the address is that of a function in this library, so `dladdr` fills in the library's
    // name.
    let name = unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(cuptiGetVersion as *const c_void, &mut library);
        CStr::from_ptr(library.dli_fname).to_string_lossy()
    };
    let suffix = name.rsplit(".so.").next();
    layout::RELEASES
        .iter()
        .find(|release| Some(release.suffix) == suffix)
        .expect("a known file name")
});

static RUNTIME: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("STAND_IN_RUNTIME").ok());

/// What the client has turned on, and what has been recorded for it.
#[derive(Default)]
struct Tracing {
    buffers: Buffers,
    /// The kinds of record that are on.
    kinds: BTreeSet<u32>,
    /// The calls that are on.
    calls: BTreeSet<CallId>,
    clock: Option<extern "C" fn() -> u64>,
    /// The client's clock minus the monotonic one.
    clock_offset: Option<u64>,
    /// The wall clock minus the monotonic one. It is used until the client gives a clock.
    wall_offset: u64,
    dropped: usize,
    has_pinned_buffers: bool,
    /// Whether the callbacks are another profiler's.
    was_taken_over: bool,
    leaves_out_failed_queries: bool,
    /// The runtime's functions that are hooked for other kinds of record.
    hooked_runtime_calls: BTreeSet<u32>,
}

fn tracing() -> MutexGuard<'static, Tracing> {
    static FIRST_USER: LazyLock<u32> = LazyLock::new(std::process::id);
    static TRACING: LazyLock<Mutex<Tracing>> = LazyLock::new(Mutex::default);
    assert_eq!(
        *FIRST_USER,
        std::process::id(),
        "CUPTI hangs in a forked child"
    );
    TRACING.lock().expect("no panic gets this far")
}

fn is_root() -> bool {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

fn assert_exists_since(version: u32) {
    assert!(
        RELEASE.version >= version,
        "this release lacks the function"
    );
}

/// `clock` minus the monotonic clock. It takes the tightest of a few readings, so that a preempted
/// thread does not shift every time.
fn offset_of(clock: impl Fn() -> u64) -> u64 {
    let mut tightest_ns = u64::MAX;
    let mut offset = 0;
    for _ in 0..9 {
        let before = activity::now();
        let reading = clock();
        let after = activity::now();
        if after - before < tightest_ns {
            tightest_ns = after - before;
            offset = reading.wrapping_sub(after);
        }
    }
    offset
}

/// The clock that CUPTI uses unless it is given another.
extern "C" fn own_clock() -> u64 {
    static IS_COUNTER: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("STAND_IN_CUPTI_COUNTER").is_some());
    if *IS_COUNTER {
        activity::now() + 3_600_000_000_000
    } else {
        std::time::UNIX_EPOCH
            .elapsed()
            .expect("a sane clock")
            .as_nanos() as u64
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetTimestamp(time: &mut u64) -> u32 {
    *time = own_clock();
    0
}

/// Updates the wall clock's `offset` and returns it. Only steps count, so that the noise of reading
/// two clocks does not shake the times.
fn follow_wall_clock(offset: &mut u64) -> u64 {
    const MIN_STEP_NS: u64 = 1_000_000;
    let quick_reading = own_clock().wrapping_sub(activity::now());
    if quick_reading.abs_diff(*offset) > MIN_STEP_NS {
        let careful_reading = offset_of(|| own_clock());
        if careful_reading.abs_diff(*offset) > MIN_STEP_NS {
            *offset = careful_reading;
        }
    }
    *offset
}

/// Takes an activity from the driver.
extern "C" fn report(activity: &Activity) {
    leaving::around(activity, record_with_runtime_call);
}

fn record_with_runtime_call(activity: &Activity) {
    let clock = tracing().clock.unwrap_or(own_clock);
    if activity.kind == ActivityKind::Entry {
        return readings::begin_call(clock);
    }
    let timed_call = readings::end_call(activity, clock, || tracing().offset());
    let activity = timed_call.as_ref().unwrap_or(activity);
    // A call in which tracing starts has no record.
    let was_tracing = !tracing().kinds.is_empty();
    let was_measured = counters::call_back(activity);
    if !was_tracing && activity.kind == ActivityKind::Call {
        return;
    }
    if was_measured {
        record(&Activity {
            name: c"WaitNs".as_ptr(),
            grid: [1; 3],
            block: [1; 3],
            lane: 6,
            ..*activity
        });
    }
    let runtime_call = if RUNTIME.is_some() {
        layout::runtime_call(activity)
    } else {
        None
    };
    let is_hidden = runtime_call.is_some_and(|outer| tracing().hides_calls_below(&outer));
    if !is_hidden {
        record(activity);
    }
    if let Some(runtime_call) = runtime_call
        && std::env::var_os("STAND_IN_CUPTI_NO_RUNTIME").is_none()
    {
        record(&runtime_call);
    }
}

impl Tracing {
    /// The clock of the records minus the monotonic one.
    fn offset(&mut self) -> u64 {
        self.clock_offset
            .unwrap_or_else(|| follow_wall_clock(&mut self.wall_offset))
    }

    /// Whether the driver call inside this call of the runtime leaves no record.
    fn hides_calls_below(&self, outer: &Activity) -> bool {
        let is_hooked = self
            .hooked_runtime_calls
            .contains(&layout::callback_id(outer));
        RUNTIME.as_deref() == Some("unseen")
            || (is_hooked && !self.kinds.contains(&layout::RUNTIME))
    }

    /// Whether the client has asked for records of this activity.
    fn is_enabled(&self, activity: &Activity) -> bool {
        let has_kind = self.kinds.contains(&layout::enabling_kind(activity));
        if !matches!(
            activity.kind,
            ActivityKind::Call | ActivityKind::RuntimeCall
        ) {
            return has_kind;
        }
        (has_kind || matches!(RUNTIME.as_deref(), None | Some("early")))
            && self.calls.contains(&CallId {
                kind: layout::record_kind(activity),
                id: layout::callback_id(activity),
            })
    }
}

fn record(activity: &Activity) {
    let mut tracing = tracing();
    let is_kernel = activity.kind == ActivityKind::Kernel;
    assert!(
        !tracing.buffers.was_forced || !is_kernel,
        "after a forced flush CUPTI leaks"
    );
    let is_graph_node = is_kernel && activity.amount != 0;
    assert!(
        RELEASE.version != 130_000 || tracing.has_pinned_buffers || !is_graph_node,
        "CUPTI crashes in a graph"
    );
    if activity.kind == ActivityKind::Dropped {
        tracing.dropped += activity.amount as usize;
    } else if activity.kind == ActivityKind::TakeOver {
        tracing.buffers.take_over();
        tracing.was_taken_over = true;
        // The other profiler leaves everything off when it stops.
        tracing.kinds.clear();
        tracing.calls.clear();
    } else if activity.kind == ActivityKind::EventQuery && tracing.is_enabled(activity) {
        let has_switch = RELEASE.version >= 26;
        assert!(
            !has_switch || tracing.leaves_out_failed_queries,
            "polling floods CUPTI's buffers"
        );
    } else if tracing.is_enabled(activity) {
        let offset = tracing.offset();
        let times = [activity.start, activity.end].map(|time| {
            if time == 0 {
                0
            } else {
                time.wrapping_add(offset)
            }
        });
        tracing.buffers.record(&RELEASE, activity, times);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetVersion(version: &mut u32) -> u32 {
    *version = RELEASE.version;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetCallbackName(domain: u32, id: u32, name: &mut *const c_char) -> u32 {
    let index = (id as usize).wrapping_sub(1);
    let known = if domain == layout::DRIVER_DOMAIN {
        layout::CALLS.get(index).copied()
    } else {
        layout::RUNTIME_CALLS.get(index).map(|call| call.name)
    };
    let Some(known) = known else {
        return INVALID_PARAMETER;
    };
    *name = known.as_ptr();
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiSubscribe(
    _subscriber: *mut *mut c_void,
    callback: counters::Callback,
    data: usize,
) -> u32 {
    if let Some(reaction) = std::env::var_os("STAND_IN_CUPTI_NEEDS_ROOT")
        && !is_root()
    {
        assert!(reaction != "crash", "CUPTI crashes without permission");
        return INSUFFICIENT_PRIVILEGES;
    }
    leaving::check_start();
    if counters::has_subscriber() || std::env::var_os("STAND_IN_CUPTI_SUBSCRIBED").is_some() {
        return MULTIPLE_SUBSCRIBERS;
    }
    counters::subscribe(Some(counters::Subscriber { callback, data }));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiUnsubscribe(_subscriber: *mut c_void) -> u32 {
    counters::subscribe(None);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiSetThreadIdType(_kind: u32) -> u32 {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivitySetAttribute(attribute: u32, size: &usize, first_byte: &u8) -> u32 {
    const ALLOCATE_HOST_PINNED: u32 = 8;
    if attribute == ALLOCATE_HOST_PINNED && *size == 1 && *first_byte == 1 {
        tracing().has_pinned_buffers = true;
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityRegisterTimestampCallback(clock: extern "C" fn() -> u64) -> u32 {
    assert_exists_since(17);
    let mut tracing = tracing();
    // The newest 13.x refuses a clock once anything is on.
    if RELEASE.version >= 130_000 && !tracing.kinds.is_empty() {
        return NOT_COMPATIBLE;
    }
    tracing.clock = Some(clock);
    tracing.clock_offset = Some(offset_of(|| clock()));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityRegisterCallbacks(request: Request, complete: Complete) -> u32 {
    tracing().buffers.callbacks = Some(Callbacks { request, complete });
    tracing().was_taken_over = false;
    // SAFETY: this is the signature in the stand-in driver.
    let attach: extern "C" fn(Report) = unsafe { activity::driver_function(c"standInAttach") };
    attach(report);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnable(kind: u32) -> u32 {
    if kind == layout::KERNEL
        && std::env::var("STAND_IN_CUPTI_BROKEN").is_ok_and(|broken| broken == RELEASE.suffix)
    {
        return NOT_INITIALIZED;
    }
    if kind == layout::MEMORY && RELEASE.version < 14 {
        return INVALID_KIND;
    }
    let is_old_gpu = std::env::var("STAND_IN_NVML_CC")
        .is_ok_and(|capability| capability.parse::<f32>().is_ok_and(|cc| cc < 8.0));
    assert!(
        RELEASE.version > 12 || is_old_gpu,
        "CUPTI 10.2 crashes on this GPU"
    );
    // SAFETY: this is the signature in the stand-in driver.
    let has_launched: extern "C" fn() -> bool =
        unsafe { activity::driver_function(c"standInHasLaunched") };
    assert!(
        kind != layout::GRAPH_TRACE || !has_launched(),
        "CUPTI crashes on a graph that exists already"
    );
    let is_too_soon = [layout::MEMCPY, layout::MEMSET].contains(&kind)
        && !tracing().kinds.contains(&layout::KERNEL);
    assert!(
        !is_too_soon,
        "a graph that ran before kernels are enabled would make CUPTI leak"
    );
    let times_events = match kind {
        layout::CUDA_EVENT => (26..130_000).contains(&RELEASE.version),
        layout::SYNCHRONIZATION => RELEASE.version == 26,
        _ => false,
    };
    assert!(
        !times_events,
        "timing events makes streams wait for each other"
    );
    if [layout::CUDA_EVENT, layout::SYNCHRONIZATION, layout::MEMORY].contains(&kind) {
        tracing()
            .hooked_runtime_calls
            .extend(1..=layout::RUNTIME_CALLS.len() as u32);
    }
    let was_off = tracing().kinds.insert(kind);
    if [layout::DRIVER, layout::RUNTIME].contains(&kind) {
        assert!(
            was_off || RELEASE.version < 130_000,
            "switching calls again can silence a thread"
        );
        tracing()
            .calls
            .extend((1..=layout::CALLS.len() as u32).map(|id| CallId { kind, id }));
    }
    if kind == layout::DEVICE {
        // SAFETY: this is the signature in the stand-in driver.
        let report_devices: extern "C" fn() =
            unsafe { activity::driver_function(c"standInReportDevices") };
        report_devices();
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityConfigureUnifiedMemoryCounter() -> u32 {
    const NOT_SUPPORTED: u32 = 28;
    match std::env::var_os("STAND_IN_CUPTI_NO_PAGING") {
        Some(_) => NOT_SUPPORTED,
        None => 0,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableAllSyncRecords(on: u8) -> u32 {
    assert_exists_since(26);
    tracing().leaves_out_failed_queries = on == 0;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityDisable(kind: u32) -> u32 {
    let mut tracing = tracing();
    assert!(
        !tracing.kinds.contains(&layout::KERNEL),
        "CUPTI leaks once it has been turned off"
    );
    tracing.kinds.remove(&kind);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableDriverApi(id: u32, on: u8) -> u32 {
    select(
        CallId {
            kind: layout::DRIVER,
            id,
        },
        on,
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableRuntimeApi(id: u32, on: u8) -> u32 {
    select(
        CallId {
            kind: layout::RUNTIME,
            id,
        },
        on,
    )
}

/// Turns one call on or off.
fn select(call: CallId, on: u8) -> u32 {
    assert_exists_since(23);
    if on == 0 {
        tracing().calls.remove(&call);
        if call.kind == layout::RUNTIME {
            tracing().hooked_runtime_calls.remove(&call.id);
        }
    } else {
        tracing().calls.insert(call);
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityFlushAll(force: u32) -> u32 {
    tracing().buffers.flush(force != 0);
    // SAFETY: this is the signature in the stand-in driver.
    let count_flush: extern "C" fn() = unsafe { activity::driver_function(c"standInCountFlush") };
    count_flush();
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityGetNumDroppedRecords(
    _context: *mut c_void,
    _stream: u32,
    dropped: &mut usize,
) -> u32 {
    *dropped = std::mem::take(&mut tracing().dropped);
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiActivityGetNextRecord(
    buffer: *mut u8,
    length: usize,
    record: &mut *mut u8,
) -> u32 {
    let next = if record.is_null() {
        buffer
    } else {
        // SAFETY: `record` is a record of this buffer, which begins with its kind.
        unsafe { record.add(RELEASE.size(record.cast::<u32>().read())) }
    };
    if next.addr() >= buffer.addr() + length {
        return MAX_LIMIT_REACHED;
    }
    // SAFETY: a record begins here, or the zeros of a buffer that is still being filled.
    if unsafe { next.cast::<u32>().read() } == 0 {
        return INVALID_KIND;
    }
    *record = next;
    0
}
