//! What the module for a kind of record implements.

use cupti::records::Work;
use cupti::records::call::Call;
use wire::{DeviceId, Event, Kind};

use crate::collectors::gpu::sink::Sink;
use crate::outbox::Outbox;

/// Turns one kind of record into events. It lives as long as the process, so whatever it remembers
/// between records must be bounded.
pub trait Translate: Default {
    /// What the record's variant of [`Record`](cupti::records::Record) holds.
    type Record<'a>;

    /// Runs as each recording begins. The records since the last one were not passed on.
    fn begin_recording(&mut self, _outbox: &Outbox) {}

    /// Runs before each buffer. The ids of names and the addresses of CUPTI's strings only hold
    /// within one buffer.
    fn begin_buffer(&mut self) {}

    /// Runs after each buffer, for a kind that holds events back.
    fn end_buffer(&mut self, _sink: &mut Sink<'_>) {}

    /// Gives [`Sink::emit`] the events that the record stands for, if any. Their times are checked
    /// there. This must not call CUDA or CUPTI.
    fn translate(&mut self, record: Self::Record<'_>, sink: &mut Sink<'_>);

    /// Runs for the record of every call, for a kind that needs something from the call that
    /// caused it.
    #[inline]
    fn see_call(&mut self, _call: &Call, _sink: &mut Sink<'_>) {}
}

/// An event on a stream, with its `op` and `value` left at 0.
#[inline]
pub fn work_event(kind: Kind, work: Work) -> Event {
    Event {
        kind,
        start: work.start,
        end: work.end,
        lane: work.stream,
        correlation: work.correlation,
        device: DeviceId(work.device as u16),
        ..Event::default()
    }
}
