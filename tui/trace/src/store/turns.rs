//! Which time lies between the turns of a recording, and so is left out of every share.

use std::sync::Arc;

use wire::measure::Span;
use wire::record::Hole;

/// The pauses between the turns of a trace. One that was not recorded in turns has none, so all its
/// time counts as recorded. It is cheap to copy.
#[derive(Clone, Debug, Default)]
pub struct Turns {
    /// The pauses, in order and apart.
    pauses: Arc<[Span]>,
    /// For each pause, the time of it and of all before it.
    paused_sums_ns: Arc<[u64]>,
}

impl Turns {
    /// Finds the pauses among the holes of a recording in turns.
    pub(super) fn new(holes: &[Hole], unmarked: Option<Span>) -> Self {
        let marked = holes.iter().filter(|hole| hole.is_pause_in_recording());
        let mut pauses = Span::union(marked.map(|hole| Span::new(hole.start_ns, hole.end_ns)));
        if let Some(last) = pauses.last_mut()
            && let Some(unmarked) = unmarked
            && unmarked.contains(last.end)
        {
            last.end = unmarked.end;
        }

        let mut sum_ns = 0;
        let mut paused_sums_ns = Vec::with_capacity(pauses.len());
        for pause in &pauses {
            sum_ns += pause.duration();
            paused_sums_ns.push(sum_ns);
        }
        Turns {
            pauses: pauses.into(),
            paused_sums_ns: paused_sums_ns.into(),
        }
    }

    /// The pauses, in order and apart.
    pub(crate) fn pauses(&self) -> &[Span] {
        &self.pauses
    }

    /// Whether a pause has a part in `span`.
    #[inline]
    pub fn interrupt(&self, span: Span) -> bool {
        span.meets(&self.pauses)
    }

    /// The part of `span` that lies in turns.
    pub fn recorded_ns(&self, span: Span) -> u64 {
        span.duration() - self.paused_ns(span)
    }

    /// The part of `span` that lies between turns.
    pub fn paused_ns(&self, span: Span) -> u64 {
        self.paused_before(span.end)
            .saturating_sub(self.paused_before(span.start))
    }

    fn paused_before(&self, time: u64) -> u64 {
        let begun = self.pauses.partition_point(|pause| pause.start < time);
        let Some(last) = begun.checked_sub(1) else {
            return 0;
        };
        self.paused_sums_ns[last] - self.pauses[last].end.saturating_sub(time)
    }

    /// The turns, as far as they lie in `span`.
    pub fn within(&self, span: Span) -> Vec<Span> {
        let mut turns = Vec::new();
        span.split(&self.pauses, |part, is_pause| {
            if !is_pause {
                turns.push(part);
            }
        });
        turns
    }

    /// How many pauses lie between two turns of `span`.
    pub fn interruptions(&self, span: Span) -> u64 {
        self.within(span).len().saturating_sub(1) as u64
    }

    /// The end of the turn that `time` is in, which is `u64::MAX` if no pause follows.
    pub(crate) fn end_of_turn(&self, time: u64) -> u64 {
        let next = self
            .pauses
            .get(self.pauses.partition_point(|pause| pause.start <= time));
        next.map_or(u64::MAX, |pause| pause.start)
    }

    /// The end of the last pause that starts before `time`, or 0 if there is none.
    pub(crate) fn last_resumption(&self, time: u64) -> u64 {
        let begun = self.pauses.partition_point(|pause| pause.start < time);
        begun.checked_sub(1).map_or(0, |last| self.pauses[last].end)
    }
}

#[cfg(test)]
mod tests {
    use wire::ProcessId;
    use wire::codes::HoleCause;

    use super::*;

    fn hole(process: u32, start_ns: u64, end_ns: u64) -> Hole {
        Hole {
            process: ProcessId(process),
            start_ns,
            end_ns,
            cause: HoleCause::NOT_RECORDED,
            events: 0,
        }
    }

    #[test]
    fn the_recorded_time_of_any_span_is_that_of_its_turns() {
        let turns = Turns::new(
            &[
                hole(0, 10, 15),
                hole(0, 30, 40),
                hole(1, 0, 50),
                hole(0, 15, 20),
            ],
            None,
        );
        assert_eq!(
            turns.within(Span::new(5, 35)),
            [Span::new(5, 10), Span::new(20, 30)]
        );
        for start in 0..50 {
            for end in start..50 {
                let span = Span::new(start, end);
                assert_eq!(
                    turns.recorded_ns(span),
                    turns
                        .within(span)
                        .iter()
                        .map(|turn| turn.duration())
                        .sum::<u64>()
                );
            }
        }
    }

    #[test]
    fn a_pause_that_is_marked_almost_to_the_end_goes_on() {
        let holes = [hole(0, 10, 20)];
        assert_eq!(
            Turns::new(&holes, Some(Span::new(18, 22))).within(Span::new(0, 22)),
            [Span::new(0, 10)]
        );
        assert_eq!(
            Turns::new(&holes, Some(Span::new(26, 30))).interruptions(Span::new(0, 30)),
            1
        );
    }
}
