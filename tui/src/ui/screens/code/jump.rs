//! Finds a moment on the timeline that shows the selected code.

use std::cmp::Reverse;
use std::collections::HashSet;

use analysis::code::Measure;
use trace::{Direction, Selectable, Span, StackId, Totals};
use wire::{DeviceId, Kind};

use super::outline::Outline;
use crate::ui::state::{State, Target, Topic, Zoom};

/// Goes to the longest gap that is mostly the selected code's, or else to one of its events: in a
/// tree of GPU time its work, and in one of idle time a call or a sample.
pub fn to_timeline(outline: &Outline, state: &mut State) {
    if outline.is_empty() {
        return;
    }
    let stacks = outline.tree.stacks_under(outline.selected);
    let wants_work = outline.tree.measure == Measure::GpuTime;
    if !wants_work && let Some(gap) = longest_gap(&outline.analysis.totals, &stacks) {
        return state.jump(gap);
    }

    // The numbers of stacks are those of the analysis, whose view may be older than the state's.
    let analysis = outline.analysis.clone();
    state.wanted_topic = Some(Topic::Events);
    state.selection = None;
    let notice = "no event of this line is in the trace any more";
    state.look_up(notice, Zoom::ToFit, move |view, job| {
        let is_wanted =
            |kind: Kind, stack| kind.is_gpu_work() == wants_work && stacks.contains(&stack);
        // The first run of a line is often a warm-up, and unlike the rest.
        let span = analysis.totals.span;
        let middle = Selectable::Gap(DeviceId(0), Span::new(span.middle(), span.middle()));
        let found = [Direction::Later, Direction::Earlier]
            .into_iter()
            .filter_map(|direction| analysis.view.with_stack(is_wanted, &middle, direction, job))
            .find(|found| found.span().falls_in(span));
        match found? {
            Selectable::Event(_, item) => view.event_like(&item),
            gap @ Selectable::Gap(..) => Some(gap),
        }
    });
}

/// Finds the longest gap for which one of `stacks` is most to blame, among those that totals keep.
fn longest_gap(totals: &Totals, stacks: &HashSet<StackId>) -> Option<Target> {
    let mut gaps = Vec::new();
    for (&id, device) in &totals.devices {
        let longest = device.longest.iter().map(|gap| (gap.stack, gap.span));
        let repeating = device.pairs.values().map(|pair| (pair.stack, pair.longest));
        for (stack, span) in longest.chain(repeating) {
            if stack.is_some_and(|stack| stacks.contains(&stack)) {
                gaps.push((id, span));
            }
        }
    }
    let (id, span) = gaps
        .into_iter()
        .max_by_key(|&(_, span)| (span.duration(), Reverse(span.start)))?;
    Some(Target::Gap(id, span))
}
