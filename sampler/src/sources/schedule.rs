//! When the turns of `--every` are due.

use wire::measure::Span;

/// The times of all turns. Each follows from the clock alone, so turns do not drift, and those that
/// were missed are never made up for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The start of the first turn.
    pub first_ns: u64,
    /// The time from the start of one turn to the start of the next. It is above `turn_ns`.
    pub every_ns: u64,
    /// The length of a turn.
    pub turn_ns: u64,
}

impl Schedule {
    /// The length of a schedule as [`to_bytes`](Self::to_bytes) writes it.
    pub const BYTES: usize = 3 * size_of::<u64>();

    /// The next turn that is worth starting at `now` or later. One of which more than half has
    /// passed is not.
    pub fn next(&self, now: u64) -> Span {
        let passed = now
            .saturating_sub(self.first_ns + self.turn_ns / 2)
            .div_ceil(self.every_ns);
        let start_ns = self.first_ns + passed * self.every_ns;
        Span::new(start_ns, start_ns + self.turn_ns)
    }

    /// Writes the schedule for a child of the sampler.
    pub fn to_bytes(self) -> Vec<u8> {
        [self.first_ns, self.every_ns, self.turn_ns]
            .map(u64::to_ne_bytes)
            .concat()
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let (fields, _) = bytes.as_chunks();
        Schedule {
            first_ns: u64::from_ne_bytes(fields[0]),
            every_ns: u64::from_ne_bytes(fields[1]),
            turn_ns: u64::from_ne_bytes(fields[2]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEDULE: Schedule = Schedule {
        first_ns: 500,
        every_ns: 100,
        turn_ns: 10,
    };

    #[test]
    fn a_late_start_shortens_or_skips_a_turn_and_moves_no_other() {
        assert_eq!(SCHEDULE.next(0), Span::new(500, 510));
        assert_eq!(SCHEDULE.next(505), Span::new(500, 510));
        assert_eq!(SCHEDULE.next(506), Span::new(600, 610));
        assert_eq!(
            SCHEDULE.next(1_000_000_042),
            Span::new(1_000_000_100, 1_000_000_110)
        );
    }

    #[test]
    fn a_child_reads_the_schedule_that_was_written() {
        assert_eq!(
            Schedule::from_bytes(&SCHEDULE.to_bytes().try_into().unwrap()),
            SCHEDULE
        );
    }
}
