//! Finds a device's gaps and gives every nanosecond of them one cause.

use wire::measure::{Busy, Span};

use super::{DeviceSlice, Slice};
use crate::NameId;
use crate::item::{Call, Work};

/// Far more than starting queued work takes. A call that makes a stream wait does not say which stream.
const LONG_QUEUED_NS: u64 = 100_000;

/// Why a device was idle. The first that fits is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// Data is missing there, the work that ends the gap has no known launch call, or its stream was waiting for
    /// something outside the GPU.
    Unknown,
    /// The profiler was holding up the launching thread.
    Profiler,
    /// The call that launched the next work had not returned yet.
    Host,
    /// The next work was already queued.
    Launch,
}

impl Cause {
    pub const ALL: [Cause; 4] = [Cause::Host, Cause::Launch, Cause::Profiler, Cause::Unknown];

    pub const fn name(self) -> &'static str {
        match self {
            Cause::Unknown => "unknown",
            Cause::Profiler => "profiler",
            Cause::Host => "host",
            Cause::Launch => "launch",
        }
    }
}

/// The part of a gap that lies in a slice.
pub(crate) struct Stretch<'a> {
    pub span: Span,
    /// `None` if the gap began before the slice.
    pub before: Option<&'a Work>,
    pub after: &'a Work,
    /// The index of the thread that launched `after`.
    pub thread: Option<usize>,
}

/// Follows one launching thread through a device's gaps, in order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    /// No call before this one reaches the present gap.
    call: usize,
    /// The time for which `range` is the innermost open one.
    within: Span,
    range: Option<NameId>,
}

impl Slice {
    /// Gives, in order, the idle time that some later work ends. Returns the busy time, and the latest end of the
    /// slice's own work.
    #[inline(always)]
    pub fn stretches<'a>(&self, device: &'a DeviceSlice, mut each: impl FnMut(Stretch<'a>)) -> (u64, u64) {
        let (mut busy, mut before) = (Busy::within(self.span), None::<&Work>);
        for after in device.work.iter().chain(&device.next) {
            if let Some(span) = busy.add(after.span) {
                let thread = after.launch().and_then(|launch| self.thread_index(after.process, launch.thread));
                each(Stretch { span, before, after, thread });
            }
            if after.span.start < self.span.end && before.is_none_or(|before| after.span.end >= before.span.end) {
                before = Some(after);
            }
        }
        (busy.busy_ns(), before.map_or(0, |work| work.span.end))
    }

    /// Gives the parts of a stretch in order, each with its cause.
    #[inline(always)]
    pub fn causes(&self, stretch: &Stretch<'_>, mut each: impl FnMut(Span, Cause)) {
        let Some(launch) = stretch.after.launch() else { return each(stretch.span, Cause::Unknown) };
        let stalls = stretch.thread.map_or(&[][..], |thread| &self.threads[thread].1.stalls);
        let was_queued_long = || stretch.after.span.start > launch.span.end.max(stretch.span.start) + LONG_QUEUED_NS;
        let queued = if stretch.after.is_held_back && was_queued_long() { Cause::Unknown } else { Cause::Launch };
        if stretch.span.meets(&self.unknown) || stretch.span.meets(stalls) {
            let parts = self.disturbed_causes(stretch.span, launch.span.end, stalls, queued);
            return parts.into_iter().for_each(|(part, cause)| each(part, cause));
        }
        let Span { start, end } = stretch.span;
        let returned = launch.span.end.max(start).min(end);
        if start < returned {
            each(Span::new(start, returned), Cause::Host);
        }
        if returned < end {
            each(Span::new(returned, end), queued);
        }
    }

    #[cold]
    fn disturbed_causes(&self, span: Span, returned: u64, stalls: &[Span], queued: Cause) -> Vec<(Span, Cause)> {
        let mut parts = Vec::new();
        span.split(&self.unknown, |part, unknown| {
            if unknown {
                return parts.push((part, Cause::Unknown));
            }
            let returned = returned.clamp(part.start, part.end);
            Span::new(part.start, returned).split(stalls, |part, stalled| {
                parts.push((part, if stalled { Cause::Profiler } else { Cause::Host }));
            });
            parts.extend((returned < part.end).then_some((Span::new(returned, part.end), queued)));
        });
        parts
    }

    /// Gives the ns of `rest` that the launching thread spent in each call and in its own code, both with the
    /// innermost open range. There is a cursor for each thread.
    #[inline(always)]
    pub fn activities(
        &self,
        stretch: &Stretch<'_>,
        mut rest: Span,
        cursors: &mut [Cursor],
        mut in_call: impl FnMut(&Call, Option<NameId>, u64),
        mut in_own_code: impl FnMut(Option<NameId>, u64),
    ) {
        let mut unused = Cursor::default();
        let (calls, cursor) = match stretch.thread {
            Some(index) => (&self.threads[index].1.calls[..], &mut cursors[index]),
            None => (&[][..], &mut unused),
        };
        while !rest.is_empty() {
            if !cursor.within.contains(rest.start) {
                (cursor.within, cursor.range) = self.innermost_range(stretch, rest.start);
            }
            while calls.get(cursor.call).is_some_and(|call| call.span.end <= rest.start) {
                cursor.call += 1;
            }
            let (mut now, end) = (rest.start, rest.end.min(cursor.within.end));
            let mut own_ns = end - now;
            for call in calls[cursor.call..].iter().take_while(|call| call.span.start < end) {
                let inside = call.span.clip(Span::new(now, end));
                if !inside.is_empty() {
                    in_call(call, cursor.range, inside.duration());
                    (now, own_ns) = (inside.end, own_ns - inside.duration());
                }
            }
            in_own_code(cursor.range, own_ns);
            rest.start = end;
        }
    }

    /// With the time for which it is. A thread with no open range of its own is taken to work for those of its process.
    fn innermost_range(&self, stretch: &Stretch<'_>, time: u64) -> (Span, Option<NameId>) {
        let own = stretch.thread.map(|index| &self.threads[index].1.nest);
        let mut within = Span::new(time, u64::MAX);
        let range = own.into_iter().chain(self.processes.get(&stretch.after.process)).find_map(|nest| {
            let segment = nest.segment(time, &mut 0);
            within.end = within.end.min(nest.span_of(segment).end);
            nest.innermost(segment)
        });
        (within, range)
    }
}
