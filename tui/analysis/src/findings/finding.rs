//! What a rule returns.

use std::cmp::Ordering;

use trace::Span;

/// One thing worth saying about a run, and what to do about it.
pub struct Finding {
    /// The name by which scripts know the finding. Released ones never change.
    pub kind: &'static str,
    /// What was found, with its figures.
    pub text: String,
    /// What to do about it. The JSON summary calls this `next_step`.
    pub advice: String,
    /// Roughly the share of the run that the finding concerns. Findings are ordered by it.
    pub weight: f64,
    /// Where on the timeline the finding can be seen.
    pub moment: Option<Span>,
}

impl Finding {
    pub(super) fn new(kind: &'static str, weight: f64, text: String, advice: &str) -> Self {
        Finding {
            kind,
            text,
            advice: advice.to_owned(),
            weight,
            moment: None,
        }
    }

    /// Says where on the timeline the finding can be seen.
    pub(super) fn at(self, moment: Option<Span>) -> Self {
        Finding { moment, ..self }
    }

    /// Orders findings with the heaviest first.
    pub(super) fn by_importance(a: &Finding, b: &Finding) -> Ordering {
        b.weight.total_cmp(&a.weight)
    }
}
