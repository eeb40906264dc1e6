//! Makes the steps of a window that has been cut into pieces.

use super::cache::CutWindow;
use super::step::{StepList, StepSource, Steps};
use crate::store::turns::Turns;

/// Finds the steps of a window, if it has at least two.
pub(super) fn steps(window: CutWindow, recorded: &Turns) -> Option<Steps> {
    let CutWindow { pattern, pieces } = window;
    let source = if pattern.is_of_graph() {
        StepSource::Graph
    } else {
        StepSource::Work
    };
    let list = StepList {
        device: pattern.owner.device,
        steps: loops::assemble(&pattern, pieces, recorded.pauses()).into(),
    };
    Steps::of_list(source, list)
}
