//! The steady state of a run: its steps from the end of start-up on. A step is one turn of the
//! program's loop.

use trace::{Job, Span, Steps, Totals, View, Window};

/// The totals of a part of a run, and the steps that lie in it.
#[derive(Default)]
pub struct Phase {
    pub totals: Totals,
    pub steps: Option<Steps>,
}

impl Phase {
    /// Adds up `span`, and tells its steps apart as `steps` were. Returns `None` if the job was
    /// cancelled.
    pub fn new(view: &View, steps: &Steps, span: Span, job: &Job) -> Option<Phase> {
        let totals = view.try_totals(span.into(), job)?;
        let steps = view.steps_from(steps.source, &totals, job);
        Some(Phase { totals, steps })
    }
}

/// Finds when the whole trace's start-up ends. Returns `None` if no step repeats.
pub fn steady_start(view: &View) -> Option<u64> {
    let steps = view.steps(&view.totals(Window::ALL), &Job::default())?;
    Some(steps.steady.start)
}
