//! Finds the critical path: the chain of things of which each had to end before the next could
//! start. Only a change to one of those lets the last end sooner.

use wire::measure::Span;

use super::excerpt::{Edge, Excerpt};

/// A stretch of a critical path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub span: Span,
    pub through: Through,
}

/// What a stretch of a critical path leads through, by its position in the excerpt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Through {
    /// The host code before a call.
    HostCode(usize),
    Call(usize),
    /// The time from when nothing else held a piece of work back until it started.
    Delay(usize),
    Work(usize),
}

impl Excerpt {
    /// The critical path from `since` to the end of the work at position `last`, in order. Its
    /// stretches follow each other without a gap.
    pub fn critical_path(&self, since: u64, last: usize) -> Vec<Stretch> {
        let mut path = Vec::new();
        let mut now = self.work[last].span.end;
        let mut next = Some(Through::Work(last));
        // Each step goes to something that comes earlier in a replay, so this ends.
        while let Some(through) = next
            && now > since
        {
            let back = self.step_back(through, now);
            let start = back.start.clamp(since, now);
            if start < now {
                let span = Span::new(start, now);
                path.push(Stretch { span, through });
            }
            now = start;
            next = back.earlier;
        }
        path.reverse();
        path
    }

    /// Says where a stretch that ends `now` starts.
    fn step_back(&self, through: Through, now: u64) -> StepBack {
        match through {
            Through::Work(work) => StepBack {
                start: self.work[work].span.start,
                earlier: Some(Through::Delay(work)),
            },
            Through::Delay(position) => {
                let work = &self.work[position];
                let other = match work.started_by {
                    Edge::Other(other) => Some(other),
                    Edge::Previous => work.previous,
                    Edge::Launch | Edge::Unknown => None,
                };
                match (other, work.call()) {
                    (Some(other), _) => self.after_work(other as usize),
                    (None, Some(call)) => StepBack {
                        start: self.issued(&self.calls[call]),
                        earlier: Some(Through::Call(call)),
                    },
                    (None, None) => StepBack {
                        start: now,
                        earlier: None,
                    },
                }
            }
            Through::Call(position) => {
                let call = &self.calls[position];
                // A path that comes from the call's own work enters it before it waits for that.
                let awaited = call.awaited().filter(|_| now > self.issued(call));
                let room = call.room.map(|room| room as usize);
                match awaited.or(room) {
                    Some(work) if self.work[work].span.end > call.span.start => {
                        self.after_work(work)
                    }
                    _ => StepBack {
                        start: call.span.start,
                        earlier: Some(Through::HostCode(position)),
                    },
                }
            }
            Through::HostCode(position) => {
                let call = &self.calls[position];
                let polled = call.polled.map(|work| Through::Work(work as usize));
                StepBack {
                    start: call.before.start,
                    earlier: polled.or(call.follows.map(|call| Through::Call(call as usize))),
                }
            }
        }
    }

    fn after_work(&self, work: usize) -> StepBack {
        StepBack {
            start: self.work[work].span.end,
            earlier: Some(Through::Work(work)),
        }
    }
}

/// Where a stretch starts, and what the one before it leads through.
struct StepBack {
    start: u64,
    earlier: Option<Through>,
}
