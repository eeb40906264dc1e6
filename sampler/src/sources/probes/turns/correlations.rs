//! Keeps the correlation ids of one process apart from turn to turn.
//!
//! A CUPTI that has been taken out and loaded again may count from the beginning. A reader would
//! then give work the launch call of an earlier turn, and take two runs of a graph for one.

use wire::Event;
use wire::kinds::CorrelationField;

/// The way from a probe's correlation ids to the recording's.
#[derive(Default)]
pub(super) struct Correlations {
    /// What is added to the probe's ids.
    offset: u32,
    /// The latest of the probe's ids so far.
    latest: Option<u32>,
    /// Whether `offset` has been chosen for this turn.
    is_settled: bool,
}

impl Correlations {
    pub fn start_turn(&mut self) {
        self.is_settled = false;
    }

    /// Moves the ids of the events past those of earlier turns, if they are not past them already.
    pub fn renumber(&mut self, events: &mut [Event]) {
        for event in events.iter_mut().filter(|event| has_call_id(event)) {
            if !self.is_settled {
                self.settle(event.correlation);
            }
            if self
                .latest
                .is_none_or(|latest| follows(event.correlation, latest))
            {
                self.latest = Some(event.correlation);
            }
            event.correlation = event.correlation.wrapping_add(self.offset);
        }
    }

    /// Chooses the offset from the first id of a turn.
    fn settle(&mut self, first: u32) {
        self.is_settled = true;
        if let Some(latest) = self.latest.take_if(|latest| !follows(first, *latest)) {
            self.offset = self.offset.wrapping_add(latest);
        }
    }
}

fn has_call_id(event: &Event) -> bool {
    let field = event.kind.info().correlation;
    matches!(field, CorrelationField::Call | CorrelationField::CallIfAny) && event.correlation != 0
}

/// Whether `id` was given out after `other`, allowing that ids wrap.
fn follows(id: u32, other: u32) -> bool {
    id.wrapping_sub(other).cast_signed() > 0
}

#[cfg(test)]
mod tests {
    use wire::Kind;

    use super::*;

    fn turn<const N: usize>(correlations: &mut Correlations, ids: [u32; N]) -> [u32; N] {
        let mut events = ids.map(|correlation| Event {
            kind: Kind::Kernel,
            correlation,
            ..Event::default()
        });
        correlations.start_turn();
        correlations.renumber(&mut events);
        events.map(|event| event.correlation)
    }

    #[test]
    fn ids_are_moved_only_where_they_would_come_twice() {
        let mut correlations = Correlations::default();
        assert_eq!(turn(&mut correlations, [1, 3, 2, 0]), [1, 3, 2, 0]);
        assert_eq!(turn(&mut correlations, [50, 51]), [50, 51]);
        assert_eq!(
            turn(&mut correlations, [2, 1, 60, 2, 0]),
            [53, 52, 111, 53, 0]
        );
        assert_eq!(turn(&mut correlations, [1]), [112]);
        assert_eq!(turn(&mut correlations, [9]), [120]);
    }

    #[test]
    fn ids_that_wrap_have_not_started_again() {
        let mut correlations = Correlations::default();
        assert_eq!(turn(&mut correlations, [u32::MAX - 1]), [u32::MAX - 1]);
        assert_eq!(turn(&mut correlations, [5]), [5]);
    }
}
