//! Single steps.

use wire::measure::Span;

use crate::names::StackId;

/// Which of a run's kinds of step one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepKind {
    /// The kind that takes the most time, such as training or decoding.
    Main,
    /// The first step of a request, which reads its prompt.
    Prefill,
    /// A kind with other work, such as validation. Each has a number.
    Other(u8),
}

impl StepKind {
    /// What reports call the kind.
    pub const fn name(self) -> &'static str {
        match self {
            StepKind::Main => "main",
            StepKind::Prefill => "prefill",
            StepKind::Other(_) => "other",
        }
    }
}

/// One step, as its GPU saw it.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The time from the start of its work to that of the next step. Where something else than a
    /// step of its kind follows, it ends with its own work.
    pub span: Span,
    /// The time from its first call to the end of its last work, on any thread and stream.
    pub latency: Span,
    pub kind: StepKind,
    /// The number of the request that it serves.
    pub request: Option<u32>,
    /// The stack of a launch that it makes once.
    pub stack: Option<StackId>,
    pub launches: u32,
    /// Whether a pause between the recording's turns has cut it, so that its times mean nothing.
    pub is_cut: bool,
}
