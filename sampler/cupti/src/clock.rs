//! The clock of CUPTI's records.
//!
//! CUPTI reads the wall clock unless it is given another. Ours is the monotonic clock plus a
//! constant, chosen so that it looks like the wall clock: setting the date cannot bend it, and a
//! profiler inside the program that takes CUPTI over still gets the times it expects.
//!
//! A CUPTI before 11.6 cannot be given a clock. It is asked for its time once, in case it reads a
//! hardware counter.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// CUPTI's clock minus the monotonic one, wrapping.
static OFFSET: AtomicU64 = AtomicU64::new(0);

/// CUPTI's clock minus the raw monotonic one, wrapping. It is set only if CUPTI reads a hardware
/// counter and not the wall clock.
static COUNTER_OFFSET: OnceLock<u64> = OnceLock::new();

/// A clock that is further than this from the wall clock is taken for a different clock.
const MAX_WALL_CLOCK_DISTANCE_NS: u64 = 1_000_000_000;

/// The most by which two readings of an offset plausibly disagree. A larger change means that the
/// wall clock has been set.
const MAX_READING_ERROR_NS: u64 = 200_000;

/// How often two clocks are compared to find their offset.
const COMPARISONS: usize = 5;

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The time of the monotonic clock, which all events are on.
#[inline]
pub fn monotonic_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Measures `theirs` minus `ours`, wrapping. It takes the tightest of a few comparisons, since the
/// thread can be preempted between two clocks.
fn difference(theirs: impl Fn() -> u64, ours: libc::clockid_t) -> u64 {
    let comparisons = (0..COMPARISONS).map(|_| Comparison::take(&theirs, ours));
    comparisons.min().map_or(0, |tightest| tightest.offset)
}

/// One reading of a clock between two readings of another. The tightest sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Comparison {
    duration_ns: u64,
    offset: u64,
}

impl Comparison {
    fn take(theirs: impl Fn() -> u64, ours: libc::clockid_t) -> Self {
        let before = read(ours);
        let time = theirs();
        let after = read(ours);
        Comparison {
            duration_ns: after.wrapping_sub(before),
            offset: time.wrapping_sub(before.midpoint(after)),
        }
    }
}

/// The size of a wrapping difference, whichever its sign.
fn magnitude(difference: u64) -> u64 {
    (difference as i64).unsigned_abs()
}

fn wall_ns() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// Finds out which clock a CUPTI without ours reads. The wall clock is assumed if `cupti_time`
/// gives nothing.
pub(crate) fn identify(cupti_time: impl Fn() -> Option<u64>) {
    if magnitude(cupti_minus(&cupti_time, libc::CLOCK_REALTIME)) > MAX_WALL_CLOCK_DISTANCE_NS {
        COUNTER_OFFSET.get_or_init(|| cupti_minus(&cupti_time, libc::CLOCK_MONOTONIC_RAW));
    }
}

fn cupti_minus(cupti_time: impl Fn() -> Option<u64>, ours: libc::clockid_t) -> u64 {
    difference(|| cupti_time().unwrap_or_else(wall_ns), ours)
}

/// Brings the offset to CUPTI's clock up to date, and says whether that clock has jumped. A
/// hardware counter never jumps, but drifts.
pub(crate) fn align() -> bool {
    if let Some(counter) = COUNTER_OFFSET.get() {
        let raw = difference(|| read(libc::CLOCK_MONOTONIC_RAW), libc::CLOCK_MONOTONIC);
        OFFSET.store(counter.wrapping_add(raw), Relaxed);
        return false;
    }
    let offset = difference(wall_ns, libc::CLOCK_MONOTONIC);
    let has_jumped = magnitude(offset.wrapping_sub(OFFSET.load(Relaxed))) > MAX_READING_ERROR_NS;
    if has_jumped {
        OFFSET.store(offset, Relaxed);
    }
    has_jumped
}

/// Whether a CUPTI that cannot be given a clock reads the wall clock.
pub fn is_wall_clock() -> bool {
    COUNTER_OFFSET.get().is_none()
}

/// The time that a record would show, if CUPTI read the wall clock now. After a step of that clock
/// it is the monotonic time, so that times keep their order.
pub(crate) fn monotonic_by_wall_clock_ns() -> u64 {
    let by_wall_clock = to_monotonic(wall_ns());
    let now = monotonic_ns();
    if by_wall_clock.abs_diff(now) > 2 * MAX_READING_ERROR_NS {
        now
    } else {
        by_wall_clock
    }
}

/// The clock that CUPTI is given, as of this moment of the monotonic clock.
pub(crate) fn from_monotonic(time_ns: u64) -> u64 {
    time_ns.wrapping_add(OFFSET.load(Relaxed))
}

/// Moves a time from a record to the monotonic clock. One that CUPTI left at 0 becomes `u64::MAX`,
/// which no valid event has.
pub(crate) fn to_monotonic(time: u64) -> u64 {
    if time == 0 {
        u64::MAX
    } else {
        time.wrapping_sub(OFFSET.load(Relaxed))
    }
}
