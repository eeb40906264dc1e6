//! Starting late and `cuptiFinalize`, which abort wherever the real ones are unsafe.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_FINALIZED` | Each finalization adds a line to the file of this name |
//! | `STAND_IN_FINALIZING` | A finalization takes long, and the file of this name exists meanwhile |
//! | `STAND_IN_CALLS_SLEEP` | A long call sleeps, in place of working |
//! | `STAND_IN_SLOW_START` | Subscribing takes a while, in which no thread may use CUDA |
//! | `STAND_IN_FINALIZE_FAILS` | It returns an error and does nothing |

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use activity::{Activity, ActivityKind, Report};

use crate::counters;

/// How long finalizing takes, in which a thread that is not held has the time to come by.
const FINALIZING_TIME: Duration = Duration::from_millis(20);
const SLOW_FINALIZING_TIME: Duration = Duration::from_millis(500);

const STARTING_TIME: Duration = Duration::from_millis(5);

static IS_FINALIZING: AtomicBool = AtomicBool::new(false);
static IS_CAPTURING: AtomicBool = AtomicBool::new(false);

/// How many threads are inside a call.
static INSIDE: AtomicU32 = AtomicU32::new(0);

/// Runs `record` for an activity, as a thread that is inside CUDA.
pub fn around(activity: &Activity, record: impl FnOnce(&Activity)) {
    INSIDE.fetch_add(1, SeqCst);
    assert!(
        !IS_FINALIZING.load(SeqCst),
        "a thread that enters CUDA while CUPTI is finalized faults"
    );
    if activity.kind == ActivityKind::LongCall {
        if std::env::var_os("STAND_IN_CALLS_SLEEP").is_some() {
            std::thread::sleep(Duration::from_nanos(activity.end - activity.start));
        } else {
            work_until(activity.end);
        }
        record(&Activity {
            kind: ActivityKind::Call,
            ..*activity
        });
    } else {
        record(activity);
    }
    if activity.kind == ActivityKind::Call {
        follow_capture(activity);
    }
    INSIDE.fetch_sub(1, SeqCst);
}

/// Aborts if another thread uses CUDA while CUPTI hooks into the driver.
pub fn check_start() {
    if std::env::var_os("STAND_IN_SLOW_START").is_none() {
        return;
    }
    // SAFETY: this is the signature in the stand-in driver.
    let activities: extern "C" fn() -> u64 =
        unsafe { activity::driver_function(c"standInActivities") };
    let before = activities();
    std::thread::sleep(STARTING_TIME);
    assert_eq!(
        activities(),
        before,
        "a call that meets a CUPTI which is half set up faults"
    );
}

/// Keeps a CPU busy, and calls the driver now and then.
fn work_until(end: u64) {
    const PERIOD_NS: u64 = 20_000_000;
    // SAFETY: this is the signature in the stand-in driver.
    let get_context: extern "C" fn(&mut usize) -> u32 =
        unsafe { activity::driver_function(c"cuCtxGetCurrent") };
    while activity::now() < end {
        get_context(&mut 0);
        let pause_end = activity::now() + PERIOD_NS;
        while activity::now() < pause_end {}
    }
}

fn follow_capture(call: &Activity) {
    // SAFETY: a call's name is a C string that lives for ever.
    let name = unsafe { std::ffi::CStr::from_ptr(call.name) };
    if name == c"cuStreamBeginCapture_v2" {
        IS_CAPTURING.store(true, SeqCst);
    } else if name == c"cuStreamEndCapture" {
        IS_CAPTURING.store(false, SeqCst);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiFinalize() -> u32 {
    if std::env::var_os("STAND_IN_FINALIZE_FAILS").is_some() {
        return crate::NOT_COMPATIBLE;
    }
    IS_FINALIZING.store(true, SeqCst);
    assert_eq!(
        INSIDE.load(SeqCst),
        0,
        "a thread that is inside a call goes on into freed state"
    );
    assert!(
        !IS_CAPTURING.load(SeqCst),
        "finalizing is not safe during a graph capture"
    );
    assert!(!crate::pc_sampling::is_enabled(), "sampling must end first");
    let mut tracing = crate::tracing();
    assert!(
        !tracing.buffers.was_forced && tracing.buffers.is_empty(),
        "work is under way"
    );
    assert!(
        !tracing.was_taken_over,
        "the other profiler would lose its records"
    );
    std::thread::sleep(FINALIZING_TIME);
    if let Some(path) = std::env::var_os("STAND_IN_FINALIZING") {
        std::fs::write(&path, "").expect("a file");
        std::thread::sleep(SLOW_FINALIZING_TIME);
        std::fs::remove_file(path).expect("the same file");
    }

    *tracing = crate::Tracing::default();
    counters::subscribe(None);
    // SAFETY: this is the signature in the stand-in driver.
    let attach: extern "C" fn(Option<Report>) =
        unsafe { activity::driver_function(c"standInAttach") };
    attach(None);
    IS_FINALIZING.store(false, SeqCst);

    if let Some(path) = std::env::var_os("STAND_IN_FINALIZED") {
        let mut log = std::fs::File::options()
            .append(true)
            .create(true)
            .open(path)
            .expect("a log");
        log.write_all(b"finalized\n").expect("room for a line");
    }
    0
}
