//! What a rule returns.

use std::cmp::Ordering;
use std::sync::Arc;

use trace::{Span, Stack};

use crate::code::words;
use crate::source_files::SourceFiles;
use crate::units::{self, duration, percent};

/// A cost is told from this gain.
pub const MIN_GAIN: f64 = 0.05;

/// One thing worth saying about a run, and what to do about it.
pub struct Finding {
    /// The name by which scripts know the finding. Released ones never change.
    pub kind: &'static str,
    /// What was found, with its figures.
    pub text: String,
    /// What to do about it. The JSON summary calls this `next_step`.
    pub advice: String,
    /// What findings are ordered by: the share of the gain, or else roughly the share of the run
    /// that the finding concerns. A weight above 1 comes before every gain.
    pub weight: f64,
    /// Where on the timeline the finding can be seen.
    pub moment: Option<Span>,
    /// The stack whose location is the line to change.
    pub stack: Option<Arc<Stack>>,
    pub gain: Option<Gain>,
}

/// The most that mending a finding would take off the window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gain {
    pub ns: u64,
    /// Its share of the steady state, or of the window if there are no steps.
    pub share: f64,
}

impl Gain {
    /// Writes what follows "Gain:", such as `up to 21% (527 ms).`
    pub fn describe(self) -> String {
        format!("up to {} ({}).", percent(self.share), duration(self.ns))
    }
}

impl Finding {
    pub(super) fn new(kind: &'static str, weight: f64, text: String, advice: &str) -> Self {
        Finding {
            kind,
            text,
            advice: advice.to_owned(),
            weight,
            moment: None,
            stack: None,
            gain: None,
        }
    }

    /// Says where on the timeline the finding can be seen.
    pub(super) fn at(self, moment: Option<Span>) -> Self {
        Finding { moment, ..self }
    }

    /// Says where in the program the finding can be mended.
    pub(super) fn in_stack(self, stack: Option<Arc<Stack>>) -> Self {
        Finding { stack, ..self }
    }

    /// Says what mending the finding would gain. A gain that is known replaces the weight.
    pub(super) fn gaining(self, gain: Option<Gain>) -> Self {
        let weight = gain.map_or(self.weight, |gain| gain.share);
        Finding {
            gain,
            weight,
            ..self
        }
    }

    /// Writes the location with the text of its line, if that is at hand, such as
    /// `train.py:23 in step:  gc.collect()`.
    pub fn place(&self, files: &SourceFiles) -> Option<String> {
        let location = self.stack.as_ref()?.location();
        let entry = words::entry(location);
        match files.line_of(location) {
            Some(source) => Some(format!("{entry}:  {source}")),
            None => Some(entry),
        }
    }

    /// Gives the first sentence of the text, which says what was found.
    pub fn headline(&self) -> &str {
        let mut ends = self.text.match_indices(". ").map(|(at, _)| at + 1);
        let is_outside_quotes =
            |&end: &usize| self.text[..end].matches('"').count().is_multiple_of(2);
        &self.text[..ends.find(is_outside_quotes).unwrap_or(self.text.len())]
    }

    /// Orders findings with the heaviest first.
    pub(super) fn by_importance(a: &Finding, b: &Finding) -> Ordering {
        b.weight.total_cmp(&a.weight)
    }
}

/// Advises to look at a span.
pub(super) fn look_at(span: Span) -> String {
    // Times are written to the µs, so the end is rounded up.
    format!(
        "Look at it with --from {} --to {}.",
        as_typed(span.start),
        as_typed(span.end + 999)
    )
}

/// Writes a moment as one word of a command line.
fn as_typed(ns: u64) -> String {
    units::time(ns).replace(' ', "")
}
