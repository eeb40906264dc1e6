//! Gives every nanosecond of a gap one cause.

use serde::{Deserialize, Serialize};

use super::Span;

/// Far more than starting queued work takes. A call that makes a stream wait does not say which
/// stream, so only work that was queued for this long is taken to have waited.
const LONG_QUEUED_NS: u64 = 100_000;

/// Why a device was idle. The first that fits is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// Data is missing there, the work that ends the gap has no known launch call, or its stream
    /// was waiting for something outside the GPU.
    Unknown,
    /// The profiler was holding up the launching thread.
    Profiler,
    /// The call that launched the next work had not returned yet.
    Host,
    /// The next work was already queued.
    Launch,
}

impl Cause {
    /// Every cause, in the order in which reports list them.
    pub const ALL: [Cause; 4] = [Cause::Host, Cause::Launch, Cause::Profiler, Cause::Unknown];

    /// What reports call the cause.
    pub const fn name(self) -> &'static str {
        match self {
            Cause::Unknown => "unknown",
            Cause::Profiler => "profiler",
            Cause::Host => "host",
            Cause::Launch => "launch",
        }
    }
}

/// A gap that is ended by work whose launch call is known.
#[derive(Clone, Copy, Debug)]
pub struct LaunchedGap {
    /// The gap, or the part of it that is to be explained.
    pub span: Span,
    /// When the launch call returned.
    pub returned: u64,
    /// When the work started.
    pub work_start: u64,
    /// Whether the work's stream had just been told to wait for something outside the GPU.
    pub is_held_back: bool,
}

/// What can make a gap's cause another than the host or the launch.
#[derive(Clone, Copy, Debug)]
pub struct Disturbances<'a> {
    /// The end of the last pause between turns before the work, or 0. Work explains no idle time of
    /// an earlier turn.
    pub resumed: u64,
    /// The union of the time in which work may be missing, or a stream waited for a host function.
    pub unknown: &'a [Span],
    /// The union of the time in which the profiler held the launching thread up.
    pub stalls: &'a [Span],
}

impl LaunchedGap {
    /// The cause from the return of the launch call on.
    #[inline(always)]
    fn cause_once_queued(&self) -> Cause {
        let has_waited = self.is_held_back
            && self.work_start > self.returned.max(self.span.start) + LONG_QUEUED_NS;
        if has_waited {
            Cause::Unknown
        } else {
            Cause::Launch
        }
    }

    /// Divides a gap that meets no disturbance, and gives the pieces in order.
    #[inline(always)]
    pub fn divide(&self, mut each: impl FnMut(Span, Cause)) {
        let Span { start, end } = self.span;
        let returned = self.returned.max(start).min(end);
        if start < returned {
            each(Span::new(start, returned), Cause::Host);
        }
        if returned < end {
            each(Span::new(returned, end), self.cause_once_queued());
        }
    }

    /// Divides any gap, and gives the pieces in order.
    pub fn divide_among(&self, disturbances: Disturbances<'_>, mut each: impl FnMut(Span, Cause)) {
        let Span { start, end } = self.span;
        let resumed = disturbances.resumed.clamp(start, end);
        if start < resumed {
            each(Span::new(start, resumed), Cause::Unknown);
        }
        Span::new(resumed, end).split(disturbances.unknown, |part, is_unknown| {
            if is_unknown {
                return each(part, Cause::Unknown);
            }
            let returned = self.returned.clamp(part.start, part.end);
            Span::new(part.start, returned).split(disturbances.stalls, |span, is_stalled| {
                let cause = if is_stalled {
                    Cause::Profiler
                } else {
                    Cause::Host
                };
                each(span, cause);
            });
            if returned < part.end {
                each(Span::new(returned, part.end), self.cause_once_queued());
            }
        });
    }
}
