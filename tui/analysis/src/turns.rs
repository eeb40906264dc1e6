//! What is said of a recording in turns.

use trace::{Span, View};

use crate::units::{counted, duration};

/// How much of a window was recorded.
#[derive(Clone, Copy)]
pub struct Recorded {
    pub ns: u64,
    /// The number of turns, or `None` if the trace was not recorded in turns.
    pub turns: Option<u64>,
}

impl Recorded {
    /// Measures `span`, which must lie within the trace.
    pub fn within(view: &View, span: Span) -> Self {
        let turns = view.turns();
        let count = if view.facts().is_in_turns() {
            Some(turns.within(span).len() as u64)
        } else {
            None
        };
        Recorded {
            ns: turns.recorded_ns(span),
            turns: count,
        }
    }

    /// Puts it into words, such as `11.8 s recorded in 12 turns`, if the trace is in turns.
    pub fn describe(self) -> Option<String> {
        Some(format!(
            "{} recorded in {}",
            duration(self.ns),
            counted(self.turns?, "turn")
        ))
    }
}

/// Says how much of `span` was recorded and what follows from that, if the trace is in turns.
pub fn note(view: &View, span: Span) -> Option<String> {
    let span = span.clip(view.span());
    let recorded = Recorded::within(view, span).describe()?;
    let period = duration(view.facts().header.every_ns);
    let whole = duration(span.duration());
    Some(format!(
        "{recorded}, one every {period}, out of {whole}. Counts and shares are of the recorded time"
    ))
}
