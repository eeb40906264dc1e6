//! Finds loops that do piece by piece what one launch could do: the same tiny work, again and again.

use std::ops::Range;

use trace::{Excerpt, GpuWork, Replay, Span};
use wire::Kind;
use wire::codes::{Direction, Route};

use super::activity::Activity;
use super::host_time::HostTime;

/// A loop has at least this many turns.
const MIN_TURNS: usize = 32;

/// A turn that copies launches at most this much. One that does not is a single kernel, since the
/// layers of a network also repeat, and no one launch can replace those.
const MAX_TURN_LAUNCHES: usize = 8;

/// Longer work is worth a launch of its own.
const MAX_WORK_NS: u64 = 20_000;

/// Launches that are further apart are not of one burst.
const MAX_DISTANCE_NS: u64 = 1_000_000;

/// What work takes on the GPU even if it does nothing.
const EMPTY_WORK_NS: u64 = 2_500;

/// What each turn of a burst does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repeated {
    Launch,
    Upload,
    ReadBack,
}

/// One run of such a loop.
pub struct Burst {
    /// The positions of its work, and of its calls.
    pub work: Range<usize>,
    pub calls: Range<usize>,
    /// The time of its calls.
    pub span: Span,
    pub turns: u64,
    pub repeated: Repeated,
    /// The position of the work that stands for it: its first copy, or else its first kernel.
    pub main: usize,
}

impl Burst {
    /// Makes one launch or one copy do the work of all. A loop that copies keeps its kernels.
    pub fn fuse(&self, excerpt: &Excerpt, replay: &mut Replay<'_>) {
        let turn_launches = self.work.len() / self.turns as usize;
        let thread = excerpt.calls[self.calls.start].thread;
        let first_kept = excerpt.work[self.work.end - turn_launches].call();
        for position in self.calls.start..first_kept.unwrap_or(0) {
            let call = &excerpt.calls[position];
            let mut launched = excerpt.work[call.work()].iter();
            if call.thread == thread && launched.all(|work| repeated_by(work) == self.repeated) {
                replay.remove_call(position);
                if position > self.calls.start {
                    replay.shorten_before(position, u64::MAX);
                }
                for work in call.work() {
                    replay.shorten_work(work, EMPTY_WORK_NS);
                }
            }
        }
    }
}

/// Lists the bursts of an excerpt, in order.
pub(super) fn find(excerpt: &Excerpt, host: &HostTime) -> Vec<Burst> {
    let mut bursts = Vec::new();
    let mut start = 0;
    while start < excerpt.work.len() {
        let mut turn_lengths = 1..=MAX_TURN_LAUNCHES;
        let Some(burst) = turn_lengths.find_map(|length| burst_at(excerpt, host, start, length))
        else {
            start += 1;
            continue;
        };
        start = burst.work.end;
        // A loop that is nearly all there is has the program's steps for its turns.
        let has_most_work = burst.work.len() >= excerpt.work.len() / 10 * 9;
        if !has_most_work || burst.span.duration() < excerpt.span.duration() / 2 {
            bursts.push(burst);
        }
    }
    bursts
}

fn burst_at(excerpt: &Excerpt, host: &HostTime, start: usize, length: usize) -> Option<Burst> {
    let work = &excerpt.work;
    let turn = work.get(start..start + length)?;
    if !is_alike(&turn[0], work.get(start + length)?) {
        return None;
    }
    let (main, repeated) = (start..)
        .zip(turn)
        .map(|(position, work)| (position, repeated_by(work)))
        .min_by_key(|&(_, repeated)| std::cmp::Reverse(repeated))?;
    if length > 1 && repeated == Repeated::Launch {
        return None;
    }

    let members = (start..work.len()).take_while(|&position| {
        let repeats =
            position < start + length || is_alike(&work[position - length], &work[position]);
        repeats
            && is_tiny(excerpt, host, position)
            && (position == start || follows_closely(excerpt, position, repeated))
    });
    let turns = members.count() / length;
    if turns < MIN_TURNS {
        return None;
    }
    let end = start + turns * length;
    let first_call = work[start].call()?;
    let last_call = work[end - 1].call()?;
    Some(Burst {
        work: start..end,
        calls: first_call..last_call + 1,
        span: excerpt.calls[first_call]
            .span
            .hull(excerpt.calls[last_call].span),
        turns: turns as u64,
        repeated,
        main,
    })
}

fn repeated_by(work: &GpuWork) -> Repeated {
    if work.kind != Kind::Copy {
        return Repeated::Launch;
    }
    match Route::from_op(work.op).direction {
        Direction::HOST_TO_DEVICE => Repeated::Upload,
        Direction::DEVICE_TO_HOST => Repeated::ReadBack,
        _ => Repeated::Launch,
    }
}

fn is_alike(a: &GpuWork, b: &GpuWork) -> bool {
    a.name == b.name && a.stack == b.stack
}

/// Whether work is short, and has a launch call of its own that is part of no larger task.
fn is_tiny(excerpt: &Excerpt, host: &HostTime, position: usize) -> bool {
    let work = &excerpt.work[position];
    work.span.duration() <= MAX_WORK_NS
        && work.call().is_some_and(|call| {
            excerpt.calls[call].work().len() == 1
                && host.call_activities[call] == Activity::Launching
        })
}

/// Whether work is launched soon after that before it. A wait between two kernels ends a loop, or
/// else is itself the fault.
fn follows_closely(excerpt: &Excerpt, position: usize, repeated: Repeated) -> bool {
    let calls = excerpt.work[position - 1]
        .call()
        .zip(excerpt.work[position].call());
    calls.is_some_and(|(earlier, later)| {
        let start = excerpt.calls[later].span.start;
        let mut between = excerpt.calls[earlier..later].iter();
        start.saturating_sub(excerpt.calls[earlier].span.end) <= MAX_DISTANCE_NS
            && (repeated != Repeated::Launch || between.all(|call| call.awaited().is_none()))
    })
}
