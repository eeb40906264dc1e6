//! Finds the long pauses between spans that arrive out of order.

use wire::measure::Span;

/// How many spans may wait for a checkpoint. Beyond this the search starts afresh, so that nothing
/// false is found.
const MAX_WAITING: usize = 1 << 20;

#[derive(Default)]
pub struct Pauses {
    /// The spans that no checkpoint has reached yet.
    waiting: Vec<Span>,
    /// Where the spans that have been settled end.
    last_ns: Option<u64>,
}

impl Pauses {
    pub fn add(&mut self, span: Span) {
        if self.waiting.len() >= MAX_WAITING {
            *self = Pauses::default();
        }
        self.waiting.push(span);
    }

    /// Returns the pauses over `limit_ns`, given that every span which starts before `complete_ns`
    /// is here. A pause that has not ended is returned once, when it is over the limit by
    /// `overdue_ns`.
    pub fn settle(&mut self, complete_ns: u64, limit_ns: u64, overdue_ns: u64) -> Vec<Span> {
        let mut pauses = Vec::new();
        self.waiting.sort();
        let settled = self
            .waiting
            .partition_point(|span| span.start < complete_ns);
        for span in self.waiting.drain(..settled) {
            if let Some(last_ns) = self.last_ns
                && span.start.saturating_sub(last_ns) > limit_ns
            {
                pauses.push(Span::new(last_ns, span.start));
            }
            self.last_ns = self.last_ns.max(Some(span.end));
        }

        if let Some(last_ns) = self.last_ns
            && complete_ns.saturating_sub(last_ns) > limit_ns + overdue_ns
        {
            pauses.push(Span::new(last_ns, complete_ns));
            self.last_ns = None;
        }
        pauses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_that_is_only_late_is_no_pause() {
        let mut pauses = Pauses::default();
        pauses.add(Span::new(0, 10));
        pauses.add(Span::new(100, 110));
        assert_eq!(pauses.settle(15, 20, 1000), []);

        pauses.add(Span::new(20, 95));
        pauses.add(Span::new(30, 40));
        pauses.add(Span::new(140, 150));
        assert_eq!(pauses.settle(160, 20, 1000), [Span::new(110, 140)]);
        assert_eq!(pauses.settle(1200, 20, 1000), [Span::new(150, 1200)]);
        assert_eq!(pauses.settle(9000, 20, 1000), []);
    }
}
