//! Reads the clock as a call begins and ends, in the way that the real CUPTI does: from two
//! functions, through one that keeps a frame pointer.

use std::cell::Cell;
use std::hint::black_box;

use activity::{Activity, ActivityKind};

type Clock = extern "C" fn() -> u64;

thread_local! {
    /// What the clock said as this thread's current call began.
    static START: Cell<Option<u64>> = const { Cell::new(None) };
}

/// To align this on the stack, a function needs a frame pointer.
#[repr(align(32))]
struct Aligned(u64);

#[inline(never)]
fn read(clock: Clock) -> u64 {
    black_box(&Aligned(clock())).0
}

#[inline(never)]
pub fn begin_call(clock: Clock) {
    START.set(Some(read(clock)));
}

/// Gives a call that has been begun the times of the clock, less its `offset`.
#[inline(never)]
pub fn end_call(
    activity: &Activity,
    clock: Clock,
    offset: impl FnOnce() -> u64,
) -> Option<Activity> {
    if activity.kind != ActivityKind::Call {
        return None;
    }
    let start = START.take()?;
    let offset = offset();
    Some(Activity {
        start: start.wrapping_sub(offset),
        end: read(clock).wrapping_sub(offset),
        ..*activity
    })
}
