//! The clock of CUPTI's records.
//!
//! CUPTI reads the wall clock unless it is given another. Ours is the monotonic clock plus a constant, chosen so
//! that it looks like the wall clock: steps cannot bend it, and a profiler inside the program that takes CUPTI
//! over still gets the times it expects.
//!
//! A CUPTI before 11.6 cannot be given a clock. It is asked for its time once, in case it reads a hardware counter.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// CUPTI's clock minus the monotonic one, wrapping.
static OFFSET: AtomicU64 = AtomicU64::new(0);

/// If CUPTI's clock is not the wall clock: its time minus that of the raw monotonic clock, wrapping.
static COUNTER_OFFSET: OnceLock<u64> = OnceLock::new();

/// A clock that is this far from the wall clock is another.
const OTHER_CLOCK_NS: u64 = 1_000_000_000;

/// More than reading two clocks can plausibly disagree by.
const STEP_NS: u64 = 200_000;

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn monotonic_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// `theirs` minus `ours`. It takes the tightest of a few readings, since the thread can be preempted between two clocks.
fn difference(theirs: impl Fn() -> u64, ours: libc::clockid_t) -> u64 {
    let reading = |_| {
        let (before, time, after) = (read(ours), theirs(), read(ours));
        (after.wrapping_sub(before), time.wrapping_sub(before.midpoint(after)))
    };
    (0..5).map(reading).min().map_or(0, |(_, offset)| offset)
}

/// Finds out which clock a CUPTI without ours reads. It keeps to the wall clock if CUPTI does not say.
pub(crate) fn identify(cuptis: impl Fn() -> Option<u64>) {
    let time = || cuptis().unwrap_or_else(|| read(libc::CLOCK_REALTIME));
    if (difference(time, libc::CLOCK_REALTIME) as i64).unsigned_abs() > OTHER_CLOCK_NS {
        COUNTER_OFFSET.get_or_init(|| difference(time, libc::CLOCK_MONOTONIC_RAW));
    }
}

/// Follows CUPTI's clock, and says whether that has been stepped. A counter is never stepped, but drifts.
pub(crate) fn align() -> bool {
    if let Some(counter) = COUNTER_OFFSET.get() {
        let raw = difference(|| read(libc::CLOCK_MONOTONIC_RAW), libc::CLOCK_MONOTONIC);
        OFFSET.store(counter.wrapping_add(raw), Relaxed);
        return false;
    }
    let offset = difference(|| read(libc::CLOCK_REALTIME), libc::CLOCK_MONOTONIC);
    let stepped = (offset.wrapping_sub(OFFSET.load(Relaxed)) as i64).unsigned_abs() > STEP_NS;
    if stepped {
        OFFSET.store(offset, Relaxed);
    }
    stepped
}

pub(crate) extern "C" fn timestamp() -> u64 {
    monotonic_ns().wrapping_add(OFFSET.load(Relaxed))
}

/// A time from a record, on the monotonic clock. One that CUPTI left at 0 comes out absurd.
pub(crate) fn to_monotonic(time: u64) -> u64 {
    if time == 0 { u64::MAX } else { time.wrapping_sub(OFFSET.load(Relaxed)) }
}
