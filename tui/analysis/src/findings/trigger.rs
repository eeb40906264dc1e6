//! The finding `trigger`: why a snapshot was taken, and what caused that.

use trace::{Facts, Span};
use wire::codes::TriggerKind;
use wire::record::Trigger;

use super::evidence::Evidence;
use super::finding::Finding;
use super::steps::explain_excess;
use crate::describe::quoted;
use crate::units::{self, counted, duration};

/// The kind of the finding.
pub const TRIGGER: &str = "trigger";

/// How much is shown around a trigger that has no length.
const MOMENT_MARGIN_NS: u64 = 100_000_000;

/// Gives the span that the timeline of a snapshot shows first. Other traces have none.
pub fn opening_span(facts: &Facts) -> Option<Span> {
    let span = span_of(facts.triggers.first()?);
    if span.is_empty() {
        Some(span.widen(MOMENT_MARGIN_NS))
    } else {
        Some(span)
    }
}

fn span_of(trigger: &Trigger<String>) -> Span {
    Span::new(trigger.start_ns, trigger.end_ns)
}

/// Reports a snapshot's first trigger, if it lies in the window.
pub fn trigger(run: &Evidence) -> Option<Finding> {
    let (first, others) = run.facts.triggers.split_first()?;
    let moment = opening_span(run.facts)?;
    if !moment.falls_in(run.totals.span) {
        return None;
    }

    let mut text = String::from("Snapshot");
    if !first.rule.is_empty() {
        text += &format!(" for {}", first.rule);
    }
    text += &format!(
        ": {}{}.",
        what_happened(first),
        explain(run, span_of(first))
    );
    if !others.is_empty() {
        text += &format!(
            " {} followed.",
            counted(others.len() as u64, "more trigger")
        );
    }
    let advice = format!(
        "Look at it with --from {}ns --to {}ns.",
        moment.start, moment.end
    );
    // Only a failure comes before it.
    Some(Finding::new(TRIGGER, f64::MAX / 2.0, text, &advice).at(Some(moment)))
}

fn what_happened(trigger: &Trigger<String>) -> String {
    let span = span_of(trigger);
    let start = units::time(span.start);
    let length = duration(span.duration());
    let subject = &trigger.subject;
    match trigger.kind {
        TriggerKind::RANGE => format!("{} at {start} took {length}", quoted(subject)),
        TriggerKind::PERIOD => {
            format!("the frame at {start} took {length}, from one such kernel to the next")
        }
        TriggerKind::GAP => format!("{subject} was idle for {length} from {start}"),
        TriggerKind::REQUEST => format!("it was asked for by {subject} at {start}"),
        _ => format!("{subject} at {start}"),
    }
}

/// Compares the span with a usual step or, where there is no shorter one, with an equally long
/// piece of the rest. The text is empty if there is nothing to say.
fn explain(run: &Evidence, span: Span) -> String {
    let mut text = String::new();
    if span.duration() == 0 {
        return text;
    }

    let mut piece_ns = span.duration();
    if let Some(median_ns) = run.steps.and_then(|steps| steps.durations.median())
        && (1..span.duration()).contains(&median_ns)
    {
        piece_ns = median_ns;
        text += &format!(", where a frame usually takes {}", duration(median_ns));
    }

    let piece_count = run.usual().recorded_ns() / piece_ns;
    if let Some(cause) = explain_excess(run, &run.view.totals(span.into()), piece_count) {
        text += &format!(", because {cause}");
    }
    text
}
