//! Finds the long pauses between spans that arrive out of order.

use wire::measure::Span;

/// Spans that may wait for a checkpoint. Beyond this the series starts afresh, so that nothing false is found.
const MAX_WAITING: usize = 1 << 20;

#[derive(Default)]
pub struct Pauses {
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

    /// The pauses over `limit_ns`, given that every span which starts before `complete_ns` is here.
    /// One that has not ended is given, once, when it is over by `overdue_ns` too.
    pub fn settle(&mut self, complete_ns: u64, limit_ns: u64, overdue_ns: u64) -> Vec<Span> {
        let mut pauses = Vec::new();
        self.waiting.sort();
        let settled = self.waiting.partition_point(|span| span.start < complete_ns);
        for span in self.waiting.drain(..settled) {
            pauses.extend(self.last_ns.map(|last| Span::new(last, span.start)).filter(|it| it.duration() > limit_ns));
            self.last_ns = self.last_ns.max(Some(span.end));
        }
        let unended = self.last_ns.take_if(|last| complete_ns.saturating_sub(*last) > limit_ns + overdue_ns);
        pauses.extend(unended.map(|last| Span::new(last, complete_ns)));
        pauses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_that_is_only_late_is_no_pause() {
        let mut pauses = Pauses::default();
        [(0, 10), (100, 110)].into_iter().for_each(|(start, end)| pauses.add(Span::new(start, end)));
        assert_eq!(pauses.settle(15, 20, 1000), []);
        [(20, 95), (30, 40), (140, 150)].into_iter().for_each(|(start, end)| pauses.add(Span::new(start, end)));
        assert_eq!(pauses.settle(160, 20, 1000), [Span::new(110, 140)]);
        assert_eq!(pauses.settle(1200, 20, 1000), [Span::new(150, 1200)]);
        assert_eq!(pauses.settle(9000, 20, 1000), []);
    }
}
