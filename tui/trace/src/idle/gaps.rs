//! Describes single gaps, and sums up what the host did in them.

use serde::{Deserialize, Serialize};
use wire::DeviceId;
use wire::measure::Span;

use super::blame::Blame;
use super::causes::{Activities, Cursor, GapPart, Host};
use super::stacks::GapStacks;
use super::time::{ByCause, Idle};
use crate::ids::{NameId, StackId, ThreadKey};
use crate::lane::Cause;
use crate::tracks::calls::Call;

/// Time in which a device did nothing, clipped to the window asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
            stack: None,
        }
    }
}

/// Describes a gap, without its stack. `on_host` gets each piece of its `host` time, in order.
#[inline(always)]
pub(super) fn describe(
    host: &Host<'_>,
    device: DeviceId,
    gap: &GapPart<'_>,
    mut on_host: impl FnMut(Span),
) -> Gap {
    let mut causes = ByCause::default();
    host.for_each_cause(
        gap,
        #[inline(always)]
        |piece, cause| {
            causes.add(cause, piece.duration());
            if cause == Cause::Host {
                on_host(piece);
            }
        },
    );
    Gap {
        device,
        span: gap.span,
        causes,
        before: gap.before.map(|work| work.name),
        after: Some(gap.after.name),
        launcher: gap.launcher(),
        stack: None,
    }
}

/// Explains gaps one after the other, and sums up their idle time.
#[derive(Default)]
pub(super) struct Explainer {
    /// The stacks that are to blame for the `host` time of the latest gap.
    pub stacks: GapStacks,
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
        blame: Option<&Blame<'_>>,
        device: DeviceId,
        part: &GapPart<'_>,
        cursors: &mut [Cursor],
    ) -> Gap {
        self.stacks.clear();
        let gap = describe(
            host,
            device,
            part,
            #[inline(always)]
            |piece| {
                // This comes first, since following the thread moves the cursors into the piece.
                if let Some(blame) = blame {
                    host.blame_thread(part, piece, cursors, blame, &mut self.stacks);
                }
                host.follow_thread(part, piece, cursors, self);
            },
        );
        self.idle.causes.merge(&gap.causes);
        gap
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

impl Activities for Explainer {
    #[inline(always)]
    fn in_call(&mut self, call: &Call, ns: u64) {
        self.idle.add_call_time(call.class(), ns);
    }

    #[inline(always)]
    fn in_own_code(&mut self, range: Option<NameId>, ns: u64) {
        if range != self.own_code_range {
            self.flush_own_code();
            self.own_code_range = range;
        }
        self.own_code_ns += ns;
    }
}
