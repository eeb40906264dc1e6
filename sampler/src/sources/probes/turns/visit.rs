//! One process's part in one turn: which of its records belong to the turn, and when it is told to
//! stop.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wire::kinds::CorrelationField;
use wire::measure::Span;
use wire::probe::Stop;
use wire::{Batch, Event, Kind};

use super::Turns;
use super::member::{Member, Recorded};
use crate::sources::probes::protocol;
use crate::system::wait;

/// How long a probe gets to hand over its last records. Nobody waits for this, and a probe may be
/// in the middle of loading CUPTI for the first time.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// What the visits of one turn share.
pub(super) struct Turn {
    /// The time from when the turn was started to its end.
    pub span: Span,
    /// The time from which GPU work is seen, once a probe has said so.
    traced_ns: OnceLock<u64>,
}

impl Turn {
    pub fn new(span: Span) -> Self {
        Turn {
            span,
            traced_ns: OnceLock::new(),
        }
    }
}

/// A connection that lasts for one turn. All times here are the recording's, except in events.
pub struct Visit {
    turns: Arc<Turns>,
    turn: Arc<Turn>,
    member: Member,
    /// The time until which the process was held up by the waking of its probe.
    awake_ns: u64,
    /// When the probe was told to stop, if it has been.
    stopped: Option<Instant>,
    /// Whether the probe has failed to stop in time.
    pub is_overdue: bool,
}

impl Visit {
    pub(super) fn new(turns: Arc<Turns>, turn: Arc<Turn>, mut member: Member) -> Self {
        member.correlations.start_turn();
        Visit {
            turns,
            turn,
            member,
            awake_ns: 0,
            stopped: None,
            is_overdue: false,
        }
    }

    /// Takes what the last visit of the process has left, if this is not its first.
    pub fn take_recorded(&mut self) -> Option<Recorded> {
        self.member.recorded.take()
    }

    /// The time of the turn. The probe speaks for no other.
    pub fn span(&self) -> Span {
        self.turn.span
    }

    /// Waits until the socket can be read, and stops the probe when the turn is over. Returns
    /// `false` if the probe is to be given up.
    pub fn wait_for_bytes(&mut self, socket: &UnixStream) -> bool {
        let stopped = match self.stopped {
            Some(stopped) => stopped,
            None => {
                let left = Duration::from_nanos(
                    self.turn
                        .span
                        .end
                        .saturating_sub(self.turns.hub.clock.now()),
                );
                if !left.is_zero() && wait::until_readable([socket.as_fd()], left) {
                    return true;
                }
                protocol::send(socket, &Stop);
                *self.stopped.insert(Instant::now())
            }
        };
        self.is_overdue = !wait::until_readable(
            [socket.as_fd()],
            STOP_TIMEOUT.saturating_sub(stopped.elapsed()),
        );
        !self.is_overdue
    }

    /// Notes that the process's GPU work is seen from `traced_ns` on. If CUDA ran before the turn
    /// and no other process is traced yet, the turn starts only then.
    pub fn start_tracing(&mut self, cuda_since_ns: u64, traced_ns: u64) {
        let span = self.turn.span;
        if traced_ns > cuda_since_ns {
            self.awake_ns = traced_ns;
        }
        let start_ns = if cuda_since_ns < span.start {
            traced_ns.clamp(span.start, span.end)
        } else {
            span.start
        };
        if self.turn.traced_ns.set(start_ns).is_ok() {
            self.turns
                .start_late(&self.turn, Span::new(span.start, start_ns));
        }
    }

    /// Leaves only the turn's events in a batch, which is in the probe's times and ids.
    pub fn trim(&mut self, batch: &mut Batch) {
        let clock = &self.turns.hub.clock;
        let start_ns = self
            .turn
            .traced_ns
            .get()
            .copied()
            .unwrap_or(self.turn.span.start);
        let recorded = Span::new(
            clock.to_monotonic(start_ns),
            clock.to_monotonic(self.turn.span.end),
        );
        let awake_ns = clock.to_monotonic(self.awake_ns);
        batch
            .events
            .retain_mut(|event| fit(event, recorded, awake_ns));
        self.member.correlations.renumber(&mut batch.events);
    }

    /// Ends the visit of a process that may be in a later turn. Its records are complete up to
    /// `complete_ns`.
    pub fn leave(mut self, recorded: Recorded, complete_ns: u64) {
        self.member.recorded = Some(recorded);
        self.member.complete_ns = self
            .member
            .complete_ns
            .max(complete_ns.min(self.turn.span.end));
        self.turns.put_to_sleep(self.member);
    }
}

/// Fits an event into the `recorded` time, and says whether it has a place there.
///
/// A range must not reach into time that was not recorded, since it would lack the work that was
/// launched there. One that starts too early is left out, and one that ends too late is still open.
fn fit(event: &mut Event, recorded: Span, awake_ns: u64) -> bool {
    if event.kind.info().correlation != CorrelationField::Range {
        return !recorded.is_empty() && Span::new(event.start, event.end).falls_in(recorded);
    }
    if event.end > recorded.end {
        event.kind = Kind::OpenRange;
        event.end = recorded.end;
    }
    recorded.contains(event.start) && event.start >= awake_ns
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(kind: Kind, start: u64, end: u64) -> Option<Event> {
        let mut event = Event {
            kind,
            start,
            end,
            ..Event::default()
        };
        if fit(&mut event, Span::new(100, 200), 110) {
            Some(event)
        } else {
            None
        }
    }

    #[test]
    fn a_range_never_reaches_out_of_its_turn() {
        assert_eq!(fitted(Kind::Range, 110, 200).unwrap().kind, Kind::Range);
        assert_eq!(fitted(Kind::Range, 105, 150), None);
        assert_eq!(fitted(Kind::Range, 200, 210), None);

        let open = Event {
            kind: Kind::OpenRange,
            start: 150,
            end: 200,
            ..Event::default()
        };
        assert_eq!(fitted(Kind::Range, 150, 230), Some(open));
        assert_eq!(fitted(Kind::OpenRange, 150, 230), Some(open));
    }

    #[test]
    fn work_is_kept_whole_if_any_of_it_is_in_the_turn() {
        assert_eq!(fitted(Kind::Kernel, 190, 230).unwrap().end, 230);
        assert_eq!(fitted(Kind::Kernel, 90, 105).unwrap().start, 90);
        assert_eq!(fitted(Kind::Kernel, 200, 230), None);
        assert_eq!(fitted(Kind::Kernel, 80, 100), None);
    }
}
