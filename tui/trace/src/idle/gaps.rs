//! Describes single gaps, and sums up what the host did in them.

use wire::codes::{CallClass, Direction, Memory, Route};
use wire::measure::Span;
use wire::{DeviceId, Kind};

use super::blame::Blame;
use super::causes::{Activities, Cursor, GapPart, Host};
use super::stacks::GapStacks;
use super::time::{ByCause, Idle};
use crate::ids::{NameId, StackId, ThreadKey};
use crate::item::Work;
use crate::lane::Cause;
use crate::store::names::is_pageable_copy;
use crate::tracks::calls::Call;

/// Time in which a device did nothing, clipped to the window asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub device: DeviceId,
    pub span: Span,
    pub causes: ByCause,
    /// The work before the gap, which is not looked for outside the window.
    pub before: Option<NameId>,
    /// The work that ends the gap.
    pub after: Option<NameId>,
    /// The thread that launched the work that ends the gap.
    pub launcher: Option<ThreadKey>,
    /// The first call in which the launching thread waited for the GPU during the gap, which is why
    /// nothing was queued.
    pub after_wait: Option<Wait>,
    /// The costliest stack of the location that caused the most of the gap. It is `None` if more of
    /// the gap than that has no stack to blame.
    pub stack: Option<StackId>,
}

impl Gap {
    /// A gap of which only the time is known.
    pub(crate) fn unexplained(device: DeviceId, span: Span) -> Gap {
        let causes = ByCause::unknown(span.duration());
        Gap {
            device,
            span,
            causes,
            before: None,
            after: None,
            launcher: None,
            after_wait: None,
            stack: None,
        }
    }
}

/// A synchronising call or a blocking copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wait {
    pub call: NameId,
    /// The innermost range around the call.
    pub range: Option<NameId>,
}

/// Explains gaps one after the other, and sums up their idle time.
#[derive(Default)]
pub(super) struct Explainer {
    idle: Idle,
    /// The range that the program's own code last ran in. Such code comes in long runs within one
    /// range, so the range's sum is looked up only when the range changes.
    own_code_range: Option<NameId>,
    /// The time in own code that has not been added to the sum of `own_code_range` yet.
    own_code_ns: u64,
}

impl Explainer {
    #[inline(always)]
    pub fn explain(
        &mut self,
        host: &Host<'_>,
        device: DeviceId,
        gap: &GapPart<'_>,
        cursors: &mut [Cursor],
    ) -> Gap {
        let mut causes = ByCause::default();
        let mut observer = GapObserver {
            explainer: self,
            gap,
            first_wait: None,
        };
        host.for_each_cause(
            gap,
            #[inline(always)]
            |piece, cause| {
                causes.add(cause, piece.duration());
                observer.explainer.idle.causes[cause] += piece.duration();
                if cause == Cause::Host {
                    host.follow_thread(gap, piece, cursors, &mut observer);
                }
            },
        );

        let after = gap.after;
        Gap {
            device,
            span: gap.span,
            causes,
            before: gap.before.map(|work| work.name),
            after: Some(after.name),
            launcher: after.launch().map(|launch| ThreadKey {
                process: after.process,
                thread: launch.thread,
            }),
            after_wait: observer.first_wait,
            stack: None,
        }
    }

    /// The sum of the gaps so far.
    pub fn finish(mut self) -> Idle {
        self.flush_own_code();
        self.idle
    }

    fn flush_own_code(&mut self) {
        *self.idle.own_code.entry(self.own_code_range, u64::default) += self.own_code_ns;
        self.own_code_ns = 0;
    }
}

/// Replaces `stacks` with those that are to blame for the `host` time of a gap. It must come before
/// the gap is explained, which moves the cursors past it.
#[inline(never)]
pub(super) fn find_stacks(
    host: &Host<'_>,
    blame: &Blame<'_>,
    gap: &GapPart<'_>,
    cursors: &mut [Cursor],
    stacks: &mut GapStacks,
) {
    stacks.clear();
    let Some(launch) = gap.after.launch() else {
        return;
    };
    let thread = ThreadKey {
        process: gap.after.process,
        thread: launch.thread,
    };
    let mut calls = host.calls_from(gap, gap.span.start, cursors);
    host.for_each_cause(gap, |piece, cause| {
        if cause == Cause::Host {
            let ended = calls.iter().take_while(|call| call.span.end <= piece.start);
            calls = &calls[ended.count()..];
            blame.divide(piece, thread, calls, stacks);
        }
    });
}

/// Notes what the launching thread does during one gap.
struct GapObserver<'a, 'w> {
    explainer: &'a mut Explainer,
    gap: &'a GapPart<'w>,
    first_wait: Option<Wait>,
}

impl Activities for GapObserver<'_, '_> {
    #[inline(always)]
    fn in_call(&mut self, call: &Call, range: Option<NameId>, ns: u64) {
        let idle = &mut self.explainer.idle;
        idle.add_call_time(call.class(), ns);

        let mut waits = call.class() == CallClass::WAIT;
        if call.class() == CallClass::COPY {
            waits = self
                .gap
                .before
                .is_some_and(|before| waits_for_copy(call, before));
            let after = self.gap.after;
            if is_pageable_copy(after.kind, after.op) && call.launched(after) {
                idle.staging_ns += ns;
            }
        }
        if waits && self.first_wait.is_none() {
            self.first_wait = Some(Wait {
                call: call.name,
                range,
            });
        }
    }

    #[inline(always)]
    fn in_own_code(&mut self, range: Option<NameId>, ns: u64) {
        if range != self.explainer.own_code_range {
            self.explainer.flush_own_code();
            self.explainer.own_code_range = range;
        }
        self.explainer.own_code_ns += ns;
    }
}

/// Whether `call` launched `work` as a copy that it then had to wait for.
#[inline]
fn waits_for_copy(call: &Call, work: &Work) -> bool {
    let route = Route::from_op(work.op);
    let involves_host = !matches!(
        route.direction,
        Direction::DEVICE_TO_DEVICE | Direction::PEER_TO_PEER
    );
    let is_synchronous = (call.blocks() && involves_host) || route.destination == Memory::PAGEABLE;
    work.kind == Kind::Copy && call.launched(work) && is_synchronous
}
