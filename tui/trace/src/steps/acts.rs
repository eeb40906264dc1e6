//! Reads what a program does to its GPU from a slice: it launches work, and waits.

use loops::{Act, Deed, Owner, UNKNOWN_THREAD};

use crate::item::Work;
use crate::slice::Slice;

#[inline]
fn act_of(work: &Work) -> Act {
    let launch = work.launch();
    let deed = Deed::of_work(work.name, work.kind, work.op, work.value);
    Act {
        time: launch.map_or(work.span.start, |launch| launch.span.start),
        work: work.span,
        deed,
        thread: launch.map_or(UNKNOWN_THREAD, |launch| launch.thread),
        correlation: work.correlation,
        stack: work.stack(),
        shape: if matches!(deed, Deed::Kernel(_)) {
            work.op
        } else {
            0
        },
    }
}

/// The owner's launches whose work starts in the slice, and its waits that end there, in order.
pub(super) fn of_slice(slice: &Slice, owner: Owner) -> Vec<Act> {
    let all_work = slice.tracks.work.on(owner.device);
    let mut acts = Vec::with_capacity(all_work.len());
    for work in all_work {
        if work.process == owner.process && work.span.start >= slice.span.start {
            acts.push(act_of(work));
        }
    }

    let threads = slice.tracks.calls.threads.iter();
    for (key, calls) in threads.filter(|(key, _)| key.process == owner.process) {
        for call in calls.iter().filter(|call| call.waits()) {
            if slice.span.contains(call.span.end) {
                acts.push(Act::wait(
                    call.span.end,
                    key.thread,
                    call.correlation,
                    call.stack(),
                ));
            }
        }
    }
    loops::put_in_order(&mut acts);
    acts
}
