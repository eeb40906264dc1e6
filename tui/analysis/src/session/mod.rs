//! Several recordings on one time axis.
//!
//! Each recording keeps its own index, and its trace is moved to its place on the axis. So all that
//! works on one recording works on each of several, and gives times that can be compared.

mod clock;
mod recording;

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::{Caches, MovedTrace, Trace, View};

pub use self::clock::{Basis, Clock, Correction};
pub use self::recording::{Recording, clock_notes};

/// A trace, and what its source is called.
#[derive(Clone)]
pub struct NamedTrace {
    pub name: String,
    pub trace: Trace,
}

/// Several traces, each at its place on one axis. They may still be growing.
#[derive(Clone)]
pub struct Session {
    members: Vec<Member>,
}

#[derive(Clone)]
struct Member {
    name: String,
    clock: Clock,
    moved: Arc<MovedTrace>,
}

impl Session {
    /// Places traces by the clocks in their headers.
    pub fn new(traces: Vec<NamedTrace>) -> Self {
        let views: Vec<View> = traces.iter().map(|named| named.trace.view()).collect();
        let caches = Arc::new(Caches::default());
        let members = traces
            .into_iter()
            .zip(clock::by_headers(&views))
            .map(|(NamedTrace { name, trace }, clock)| Member {
                name,
                clock,
                moved: Arc::new(MovedTrace::new(trace, clock.offset_ns, caches.clone())),
            })
            .collect();
        Session { members }
    }

    /// The same traces, with those of some nodes moved by what collectives have shown. A trace that
    /// stays where it is keeps what has been worked out of it.
    pub fn corrected(&self, corrections: &BTreeMap<usize, Correction>) -> Session {
        let mut clocks: Vec<Clock> = self.members.iter().map(|member| member.clock).collect();
        clock::correct(&mut clocks, corrections);
        let mut corrected = self.clone();
        for (member, clock) in corrected.members.iter_mut().zip(clocks) {
            if clock.offset_ns != member.clock.offset_ns {
                member.moved = Arc::new(member.moved.moved_instead(clock.offset_ns));
            }
            member.clock = clock;
        }
        corrected
    }

    /// Lists the recordings as they are now, in order of host and rank.
    pub fn recordings(&self) -> Vec<Recording> {
        let members = self.members.iter().enumerate();
        let mut recordings: Vec<Recording> = members
            .map(|(position, member)| Recording {
                position,
                name: member.name.clone(),
                view: member.moved.view(),
                clock: member.clock,
            })
            .collect();
        recording::sort(&mut recordings);
        recordings
    }
}
