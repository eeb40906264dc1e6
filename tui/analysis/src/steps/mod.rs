//! What a run's steps say: its steady state, its kinds of step, its requests and its deadlines. A
//! step is one turn of the program's loop.

mod deadline;
pub(crate) mod excess;
mod kinds;
pub(crate) mod pace;
mod requests;

use trace::{Job, Span, Steps, Totals, View, Window};

pub use deadline::{Deadline, LateStep};
pub use kinds::{KindTotals, Kinds};
pub use requests::{Request, Requests};

/// The totals of a part of a run, and the steps that lie in it.
#[derive(Default)]
pub struct Phase {
    pub totals: Totals,
    pub steps: Option<Steps>,
}

impl Phase {
    /// Adds up `span`, and those of `steps` that start in it. Returns `None` if the job was
    /// cancelled.
    pub fn new(view: &View, steps: &Steps, span: Span, job: &Job) -> Option<Phase> {
        let totals = view.try_totals(span.into(), job)?;
        let steps = view.steps_within(steps, &totals);
        Some(Phase { totals, steps })
    }

    /// Adds up a window, and finds its steps. Returns `None` if the job was cancelled.
    pub fn of_window(view: &View, window: Window, job: &Job) -> Option<Phase> {
        view.expect_steps(window, job);
        let totals = view.try_totals(window, job)?;
        let steps = view.steps(&totals, job);
        Some(Phase { totals, steps })
    }

    /// The part of a window that follows start-up. Returns `None` if the window has no `steps`, or
    /// if the job was cancelled.
    pub fn steady(view: &View, totals: &Totals, steps: Option<&Steps>, job: &Job) -> Option<Phase> {
        let steps = steps?;
        Phase::new(view, steps, steps.steady.clip(totals.span), job)
    }
}

/// How long those wait who depend on the program.
#[derive(Default)]
pub struct Latencies {
    /// The requests, if the program generates tokens.
    pub requests: Option<Requests>,
    /// How the steps keep their deadline, if one is given or their pace implies one.
    pub deadline: Option<Deadline>,
}

impl Latencies {
    /// Measures the steps of a window against `deadline_ns`, or else against their own pace.
    pub fn new(view: &View, window: &Phase, deadline_ns: Option<u64>, job: &Job) -> Self {
        let Some(steps) = &window.steps else {
            return Latencies::default();
        };
        Latencies {
            requests: steps.list.as_ref().and_then(Requests::of),
            deadline: Deadline::check(view, &window.totals, steps, deadline_ns, job),
        }
    }
}

/// Finds when the whole trace's start-up ends. Returns `None` if no step repeats.
pub fn steady_start(view: &View) -> Option<u64> {
    let whole = Phase::of_window(view, Window::ALL, &Job::default())?;
    Some(whole.steps?.steady.start)
}
