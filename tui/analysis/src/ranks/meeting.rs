//! A point that some ranks could only pass together.

use trace::Span;

/// One rank's time in a meeting.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stay {
    /// The rank's position among the peers.
    pub peer: usize,
    /// From when it came to when it left.
    pub span: Span,
    /// For how much of that its GPU still had other work. This is taken to come first.
    pub overlap_ns: u64,
}

impl Stay {
    /// The time in which the rank's GPU had nothing to do until `other` came.
    ///
    /// Both left together, so this follows from the lengths of their stays and needs no common clock.
    pub fn wait_for(&self, other: &Stay) -> Span {
        let end = self.span.end.saturating_sub(other.span.duration());
        Span::new((self.span.start + self.overlap_ns).min(end), end)
    }
}

/// The stays of two or more ranks.
#[derive(Clone, Debug)]
pub(super) struct Meeting {
    /// The rank that came first is first.
    stays: Vec<Stay>,
}

impl Meeting {
    /// Makes a meeting, if there are several stays.
    pub fn new(mut stays: Vec<Stay>) -> Option<Meeting> {
        stays.sort_by_key(|stay| std::cmp::Reverse(stay.span.duration()));
        (stays.len() > 1).then_some(Meeting { stays })
    }

    pub fn stays(&self) -> &[Stay] {
        &self.stays
    }

    /// The stay of the rank that came last.
    pub fn last(&self) -> &Stay {
        &self.stays[self.stays.len() - 1]
    }

    /// The stay of the rank with which half of them had come.
    pub fn typical(&self) -> &Stay {
        &self.stays[(self.stays.len() - 1) / 2]
    }

    /// When the last rank came. That is before any has left, and so in the step that the meeting ends.
    pub fn time(&self) -> u64 {
        let last_moments = self
            .stays
            .iter()
            .map(|stay| stay.span.end.saturating_sub(1));
        last_moments.fold(self.last().span.start, u64::min)
    }
}
