//! What the child that samples counters is told through its stdin: when to sample, and when to end.

use std::io::Read;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use wire::measure::Span;

use crate::sources::schedule::Schedule;

/// The orders so far. All times are on the monotonic clock.
pub struct Orders {
    /// A channel that gets the schedule if there is one, and disconnects when stdin ends.
    stdin: Receiver<Schedule>,
    schedule: Option<Schedule>,
    /// The turn that is under way or comes next. Without a schedule it is all time.
    turn: Span,
    /// Whether stdin has ended, which tells the child to end too.
    pub have_ended: bool,
}

impl Orders {
    pub fn from_stdin() -> Self {
        let (sender, stdin) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bytes = [0; Schedule::BYTES];
            while std::io::stdin().read_exact(&mut bytes).is_ok() {
                let _ = sender.send(Schedule::from_bytes(&bytes));
            }
        });
        Orders {
            stdin,
            schedule: None,
            turn: Span::ALL,
            have_ended: false,
        }
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.contains(monotonic_ns())
    }

    /// Waits for `timeout`, but not past the end of the turn or past an order.
    pub fn wait_in_turn(&mut self, timeout: Duration) {
        self.wait(timeout.min(time_until(self.turn.end)));
    }

    /// Waits for the start of the next turn, or for the end of stdin.
    pub fn wait_for_turn(&mut self) {
        while let Some(schedule) = self.schedule
            && !self.have_ended
            && !self.is_in_turn()
        {
            self.turn = schedule.next(monotonic_ns());
            self.wait(time_until(self.turn.start));
        }
    }

    fn wait(&mut self, timeout: Duration) {
        match self.stdin.recv_timeout(timeout) {
            Ok(schedule) => {
                self.schedule = Some(schedule);
                self.turn = schedule.next(monotonic_ns());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => self.have_ended = true,
        }
    }
}

fn time_until(time_ns: u64) -> Duration {
    Duration::from_nanos(time_ns.saturating_sub(monotonic_ns()))
}
