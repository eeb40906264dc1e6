//! Stands in for CUPTI's activity interface. The name under which it is loaded, such as `libcupti.so.11.4`, chooses
//! the release. What would crash or hang the real one, or make it leak, aborts here.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_CUPTI_SUBSCRIBED` | Another tool has subscribed |
//! | `STAND_IN_CUPTI_NEEDS_ROOT` | As on a Jetson, other users are refused (`refuse`) or crash (`crash`) |
//! | `STAND_IN_RUNTIME` | The program calls CUDA's runtime, whose calls into the driver are `seen` or `unseen`. As after a late start, a selected call also needs its kind |
//! | `STAND_IN_CUPTI_BROKEN` | The release with this suffix does not suit the driver, which shows only when kernels are turned on |
//! | `STAND_IN_CUPTI_COUNTER` | Its own clock is a counter that began an hour before the boot, and not the wall clock |
//! | `STAND_IN_CUPTI_NO_RUNTIME` | The runtime's calls are never reported |
//! | `STAND_IN_NVML_CC` | The GPU's compute capability, as for the NVML stand-in. From 8.0, release 10.2 crashes |
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

#[path = "../../activity.rs"]
mod activity;
mod buffers;
mod counters;
mod layout;

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{LazyLock, Mutex, MutexGuard};

use activity::{Activity, Report, What};
use buffers::{Buffers, Complete, Request};
use layout::Release;

const INVALID_PARAMETER: u32 = 1;
const MAX_LIMIT_REACHED: u32 = 12;
const NOT_COMPATIBLE: u32 = 14;
const NOT_INITIALIZED: u32 = 15;
const INVALID_KIND: u32 = 21;
const INSUFFICIENT_PRIVILEGES: u32 = 35;
const MULTIPLE_SUBSCRIBERS: u32 = 39;

static RELEASE: LazyLock<&Release> = LazyLock::new(|| {
    // SAFETY: the address is that of a function in this library, so `dladdr` fills in the library's name.
    let name = unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(cuptiGetVersion as *const c_void, &mut library);
        CStr::from_ptr(library.dli_fname).to_string_lossy()
    };
    let suffix = name.rsplit(".so.").next();
    layout::RELEASES.iter().find(|release| Some(release.suffix) == suffix).expect("a known file name")
});

static RUNTIME: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("STAND_IN_RUNTIME").ok());

#[derive(Default)]
struct State {
    buffers: Buffers,
    kinds: BTreeSet<u32>,
    /// The kind of record, and the callback id.
    calls: BTreeSet<(u32, u32)>,
    /// The client's clock minus the monotonic one.
    clock_offset: Option<u64>,
    /// Likewise for the wall clock, which stands in until the client gives one.
    wall_offset: u64,
    dropped: usize,
    has_pinned_buffers: bool,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<(u32, Mutex<State>)> = LazyLock::new(|| (std::process::id(), Mutex::default()));
    assert_eq!(STATE.0, std::process::id(), "CUPTI hangs in a forked child");
    STATE.1.lock().expect("no panic gets this far")
}

fn is_root() -> bool {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

fn since(version: u32) {
    assert!(RELEASE.version >= version, "this release lacks the function");
}

/// Takes the tightest of a few readings, so that a preempted thread does not shift every time.
fn offset_of(clock: impl Fn() -> u64) -> u64 {
    let reading = |_| {
        let (before, theirs, after) = (activity::now(), clock(), activity::now());
        (after - before, theirs.wrapping_sub(after))
    };
    (0..9).map(reading).min().expect("nine readings").1
}

fn own_clock() -> u64 {
    static IS_COUNTER: LazyLock<bool> = LazyLock::new(|| std::env::var_os("STAND_IN_CUPTI_COUNTER").is_some());
    match *IS_COUNTER {
        true => activity::now() + 3_600_000_000_000,
        false => std::time::UNIX_EPOCH.elapsed().expect("a sane clock").as_nanos() as u64,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetTimestamp(time: &mut u64) -> u32 {
    *time = own_clock();
    0
}

/// Follows steps only, so that the noise of reading two clocks does not shake the times.
fn follow_wall_clock(offset: &mut u64) -> u64 {
    let is_stepped = |reading: u64| reading.abs_diff(*offset) > 1_000_000;
    if is_stepped(own_clock().wrapping_sub(activity::now())) && is_stepped(offset_of(own_clock)) {
        *offset = offset_of(own_clock);
    }
    *offset
}

extern "C" fn report(activity: &Activity) {
    if counters::call_back(activity) {
        record(&Activity { name: c"WaitNs".as_ptr(), grid: [1; 3], block: [1; 3], lane: 6, ..*activity });
    }
    let outer = RUNTIME.as_ref().and_then(|_| layout::runtime_call(activity));
    if outer.is_none() || RUNTIME.as_deref() == Some("seen") {
        record(activity);
    }
    outer.filter(|_| std::env::var_os("STAND_IN_CUPTI_NO_RUNTIME").is_none()).inspect(record);
}

fn record(activity: &Activity) {
    let mut state = state();
    assert!(!state.buffers.was_forced || activity.what != What::Kernel, "after a forced flush CUPTI leaks");
    let is_graph_node = activity.what == What::Kernel && activity.amount != 0;
    assert!(RELEASE.version != 130_000 || state.has_pinned_buffers || !is_graph_node, "CUPTI crashes in a graph");
    let has_kind = state.kinds.contains(&layout::switch(activity));
    let is_enabled = if matches!(activity.what, What::Call | What::RuntimeCall) {
        (has_kind || RUNTIME.is_none())
            && state.calls.contains(&(layout::kind(activity), layout::callback_id(activity)))
    } else {
        has_kind
    };
    match activity.what {
        What::Dropped => state.dropped += activity.amount as usize,
        What::TakeOver => {
            state.buffers.take_over();
            // As the other profiler leaves them when it stops.
            state.kinds.clear();
            state.calls.clear();
        }
        _ if is_enabled => {
            let offset = state.clock_offset.unwrap_or_else(|| follow_wall_clock(&mut state.wall_offset));
            let times =
                [activity.start, activity.end].map(|time| if time == 0 { 0 } else { time.wrapping_add(offset) });
            state.buffers.record(&RELEASE, activity, times);
        }
        _ => {}
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetVersion(version: &mut u32) -> u32 {
    *version = RELEASE.version;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetCallbackName(domain: u32, id: u32, name: &mut *const c_char) -> u32 {
    let place = (id as usize).wrapping_sub(1);
    let known = if domain == 1 { layout::CALLS.get(place) } else { layout::RUNTIME_CALLS.get(place).map(|it| &it.0) };
    known.map_or(INVALID_PARAMETER, |known| {
        *name = known.as_ptr();
        0
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiSubscribe(_subscriber: *mut *mut c_void, callback: counters::Callback, data: usize) -> u32 {
    if let Some(how) = std::env::var_os("STAND_IN_CUPTI_NEEDS_ROOT").filter(|_| !is_root()) {
        assert!(how != "crash", "CUPTI crashes without permission");
        return INSUFFICIENT_PRIVILEGES;
    }
    counters::subscribe(Some((callback, data)));
    if std::env::var_os("STAND_IN_CUPTI_SUBSCRIBED").is_some() { MULTIPLE_SUBSCRIBERS } else { 0 }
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
    state().has_pinned_buffers |= (attribute, *size, *first_byte) == (8, 1, 1);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityRegisterTimestampCallback(clock: extern "C" fn() -> u64) -> u32 {
    since(17);
    let mut state = state();
    // As the newest 13.x does.
    if RELEASE.version >= 130_000 && !state.kinds.is_empty() {
        return NOT_COMPATIBLE;
    }
    state.clock_offset = Some(offset_of(|| clock()));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityRegisterCallbacks(request: Request, complete: Complete) -> u32 {
    state().buffers.callbacks = Some((request, complete));
    // SAFETY: this is the signature in the stand-in driver.
    let attach: extern "C" fn(Report) =
        unsafe { activity::function(c"libcuda.so.1", c"standInAttach") }.expect("a driver");
    attach(report);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnable(kind: u32) -> u32 {
    if kind == layout::KERNEL && std::env::var("STAND_IN_CUPTI_BROKEN").is_ok_and(|broken| broken == RELEASE.suffix) {
        return NOT_INITIALIZED;
    }
    let is_old_gpu =
        std::env::var("STAND_IN_NVML_CC").is_ok_and(|capability| capability.parse::<f32>().is_ok_and(|cc| cc < 8.0));
    assert!(RELEASE.version > 12 || is_old_gpu, "CUPTI 10.2 crashes on this GPU");
    // SAFETY: this is the signature in the stand-in driver.
    let has_launched: extern "C" fn() -> bool =
        unsafe { activity::function(c"libcuda.so.1", c"standInHasLaunched") }.expect("a driver");
    assert!(kind != layout::GRAPH_TRACE || !has_launched(), "CUPTI crashes on a graph that exists already");
    let is_too_soon = [layout::MEMCPY, layout::MEMSET].contains(&kind) && !state().kinds.contains(&layout::KERNEL);
    assert!(!is_too_soon, "a graph that ran before kernels are enabled would make CUPTI leak");
    let was_off = state().kinds.insert(kind);
    if [layout::DRIVER, layout::RUNTIME].contains(&kind) {
        assert!(was_off || RELEASE.version < 130_000, "switching calls again can silence a thread");
        state().calls.extend((1..=layout::CALLS.len() as u32).map(|id| (kind, id)));
    }
    if kind == layout::DEVICE {
        // SAFETY: this is the signature in the stand-in driver.
        let report_devices: extern "C" fn() =
            unsafe { activity::function(c"libcuda.so.1", c"standInReportDevices") }.expect("a driver");
        report_devices();
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityDisable(kind: u32) -> u32 {
    let mut state = state();
    assert!(!state.kinds.contains(&layout::KERNEL), "CUPTI leaks once it has been turned off");
    state.kinds.remove(&kind);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableDriverApi(id: u32, on: u8) -> u32 {
    select((layout::DRIVER, id), on)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableRuntimeApi(id: u32, on: u8) -> u32 {
    select((layout::RUNTIME, id), on)
}

fn select(call: (u32, u32), on: u8) -> u32 {
    since(23);
    let calls = &mut state().calls;
    let _ = if on == 0 { calls.remove(&call) } else { calls.insert(call) };
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityFlushAll(force: u32) -> u32 {
    state().buffers.flush(force != 0);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityGetNumDroppedRecords(_context: *mut c_void, _stream: u32, dropped: &mut usize) -> u32 {
    *dropped = std::mem::take(&mut state().dropped);
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiActivityGetNextRecord(buffer: *mut u8, length: usize, record: &mut *mut u8) -> u32 {
    // SAFETY: `record` is null or a record of this buffer, which begins with its kind.
    let next = if record.is_null() { buffer } else { unsafe { record.add(RELEASE.size(record.cast::<u32>().read())) } };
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
