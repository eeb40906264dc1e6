//! Makes the steps of a window that has been cut into pieces.

use wire::measure::Span;

use super::cache::CutWindow;
use super::step::{StepList, StepSource, Steps};
use crate::store::state::State;

/// Finds the steps of the window that covers `span`, if it has at least two.
pub(super) fn steps(window: CutWindow, span: Span, state: &State) -> Option<Steps> {
    let CutWindow { pattern, pieces } = window;
    let source = if pattern.is_of_graph() {
        StepSource::Graph
    } else {
        StepSource::Work
    };
    let list = StepList {
        device: pattern.owner.device,
        steps: loops::assemble(&pattern, pieces, state.turns().pauses()).into(),
    };
    let last_start = list.steps.last()?.span.start;
    let mut steps = Steps::of_list(source, list)?;

    // A last step that the window has cut short does not show that those before it are start-up.
    let ends_early = state.gpu_span().is_some_and(|work| span.end < work.end);
    if ends_early && steps.steady.start == last_start {
        steps.steady = steps.span;
    }
    Some(steps)
}
