//! How fast a run gets its work done.

use trace::{Distribution, Span, Step, StepKind, StepList, Total, View};

use crate::steps::{Requests, pace};

/// The figures of a run's steps, as its GPU saw them.
pub struct Pace {
    /// The times from the start of each step of the main kind to that of the next step.
    pub periods: Distribution,
    /// The time that the steps fill with all that lies between them, other than waiting for a
    /// request and what was not recorded.
    pub spans: Vec<Span>,
    /// How many steps of the main kind begin in `spans`.
    pub count: u64,
    /// Each step's time from its first call to its last work, if the steps keep a steady pace.
    pub latencies: Option<Distribution>,
    pub requests: Option<Requests>,
}

impl Pace {
    /// Measures steps, if a step of the main kind is followed by another.
    pub fn of(view: &View, list: &StepList) -> Option<Pace> {
        let holes = view.unknown();
        let mut periods_ns = Vec::new();
        let mut spans = Vec::new();
        for pair in list.steps.windows(2) {
            let [step, next] = [pair[0], pair[1]];
            let mut span = Span::new(step.span.start, next.span.start.max(step.span.start));
            if step.request != next.request {
                span.end = span.end.min(step.span.end);
            }
            // A step that spans a hole may be two.
            if step.is_cut || span.meets(&holes) {
                continue;
            }
            spans.push(span);
            if step.kind == StepKind::Main {
                periods_ns.push(step.span.duration());
            }
        }
        if periods_ns.is_empty() {
            return None;
        }

        let whole = list.steps.iter().filter(|step| !step.is_cut);
        let latency_ns = |step: &Step| step.latency.duration();
        let is_paced = pace::period_ns(&list.steps).is_some();
        Some(Pace {
            count: periods_ns.len() as u64,
            periods: periods_ns.into_iter().collect(),
            spans: Span::union(spans),
            latencies: is_paced.then(|| whole.map(latency_ns).collect()),
            requests: Requests::of(list),
        })
    }

    /// The time of all `spans`.
    pub fn total_ns(&self) -> u64 {
        self.spans.iter().map(|span| span.duration()).total()
    }

    /// Whether the middle half of the periods are alike. Otherwise their median may jump between
    /// two runs of one program.
    pub fn is_regular(&self) -> bool {
        let low_ns = self.periods.percentile(25).unwrap_or(0);
        self.periods.percentile(75) <= Some(low_ns + low_ns / 4)
    }
}
