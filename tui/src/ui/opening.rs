//! Chooses the time that the viewer opens on.

use analysis::Analysis;
use trace::Span;

use super::recordings::Recordings;

/// The viewer opens on the whole run unless that leaves out at least one such part of it.
const MIN_LEFT_OUT_PART: u64 = 5;

/// Gives the part of the run in which the GPUs work, if much of the run lies outside it. It begins
/// after start-up if the program has a loop. `analysis` is that of the whole current recording.
pub fn working_span(recordings: &Recordings, analysis: &Analysis) -> Option<Span> {
    let mut span = analysis.view.gpu_span()?;
    if let Some(steps) = &analysis.steps {
        span.start = span.start.max(steps.steady.start);
    }

    // Recordings that work at the same time start up together. An earlier one stays in view whole.
    let start = span.start;
    for work in recordings.all.iter().filter_map(|own| own.view.gpu_span()) {
        if work.end <= start {
            span = span.hull(work);
        }
        span.end = span.end.max(work.end);
    }

    let whole_ns = recordings.span().duration();
    let left_out_ns = whole_ns.saturating_sub(span.duration());
    (span.start < span.end && left_out_ns >= whole_ns / MIN_LEFT_OUT_PART).then_some(span)
}
