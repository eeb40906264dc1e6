//! The real `sampler` and its probe, recording the stand-in program.

mod clock;
mod collectors;
mod command;
mod contents;
mod descendants;
mod endings;
mod faults;
mod libraries;
mod moments;
mod nvtx_payloads;
mod nvtx_releases;
mod options;
mod output;
mod releases;
mod signals;
mod stacks;
mod stream_events;
mod terminal;
mod unreported;

use recordings::{Decoded, records_of};
use wire::ProcessId;
use wire::codes::HoleCause;

/// Each of the first process's `events` is in the trace or counted in a hole, and a hole has
/// `cause`.
///
/// The probe's samples of a thread's wait for a CPU would be lost and counted with the rest. So a
/// program that calls CUDA must take the step `unsampled-thread` first.
#[track_caller]
fn assert_accounted_for(recorded: &Decoded, events: u64, cause: HoleCause) {
    let mut holes = records_of!(recorded, Hole);
    holes.retain(|hole| hole.process == ProcessId(1));
    assert!(holes.iter().any(|hole| hole.cause == cause), "{holes:?}");

    let kept = recorded
        .events
        .iter()
        .filter(|resolved| resolved.process == ProcessId(1))
        .count() as u64;
    let lost: u64 = holes.iter().map(|hole| hole.events).sum();
    assert_eq!(kept + lost, events, "{kept} are kept, beside {holes:?}");
    assert_eq!(records_of!(recorded, End).len(), 1);
    assert_eq!(recorded.skipped, 0);
}
