//! The union of work that overlaps, and the gaps in it.

use super::Span;

/// Sweeps over work in order of start, within a window.
#[derive(Clone, Copy, Debug)]
pub struct Busy {
    window: Span,
    until: u64,
    busy_ns: u64,
}

impl Busy {
    pub const fn within(window: Span) -> Self {
        Busy {
            window,
            until: window.start,
            busy_ns: 0,
        }
    }

    /// Adds work that starts no earlier than any before it, and returns the gap that it ends,
    /// clipped to the window.
    #[inline]
    pub fn add(&mut self, work: Span) -> Option<Span> {
        let gap = Span::new(self.until, work.start.min(self.window.end));
        let end = work.end.min(self.window.end);
        self.busy_ns += end.saturating_sub(work.start.max(self.until));
        self.until = self.until.max(end);
        if gap.is_empty() { None } else { Some(gap) }
    }

    /// The latest end so far.
    #[inline]
    pub const fn until(&self) -> u64 {
        self.until
    }

    /// The time within the window that the work so far covers.
    pub const fn busy_ns(&self) -> u64 {
        self.busy_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_work_counts_once_and_is_clipped() {
        let mut busy = Busy::within(Span::new(10, 50));
        let gaps = [(5, 12), (20, 30), (22, 25), (30, 35), (60, 70)]
            .map(|(a, b)| busy.add(Span::new(a, b)));
        assert_eq!(
            gaps,
            [
                None,
                Some(Span::new(12, 20)),
                None,
                None,
                Some(Span::new(35, 50))
            ]
        );
        assert_eq!(busy.busy_ns(), 17);
    }
}
