//! What is remembered of a process from one turn to the next.

use rustc_hash::FxHashMap;
use wire::DeviceId;
use wire::measure::Span;
use wire::record::{Checkpoint, Process, ProcessEnd};

use super::correlations::Correlations;
use super::identity::{Caller, Identity};
use super::{growth, not_recorded};
use crate::hub::Hub;
use crate::system::procfs::FileId;
use crate::system::runtime_dir;

/// A process that cannot be seen is taken to have ended once it has missed more turns than this in
/// a row.
const MAX_MISSED_TURNS: u32 = 3;

/// What a connection leaves to the next one of its process.
pub struct Recorded {
    pub process: Process<String>,
    /// The recording's number for each of CUDA's ordinals.
    pub devices: FxHashMap<DeviceId, DeviceId>,
}

/// A process that takes part in the turns.
pub(super) struct Member {
    pub identity: Identity,
    /// The pid as the process sees it.
    pub pid: u32,
    /// The file that the process ran when its probe last said hello.
    program: Option<FileId>,
    /// This is `None` until the process has been in a turn, and during each of its visits.
    pub recorded: Option<Recorded>,
    pub correlations: Correlations,
    /// The time up to which the trace has all that it will get of the process.
    pub complete_ns: u64,
    /// The number of turns that have started since the probe last said hello.
    missed_turns: u32,
    /// One in how many turns the process can bear, or `None` if no more.
    pub spacing: Option<u64>,
}

impl Member {
    pub fn new(caller: &Caller) -> Self {
        let identity = Identity::of(caller);
        Member {
            program: identity.program(),
            identity,
            pid: caller.pid,
            recorded: None,
            correlations: Correlations::default(),
            complete_ns: 0,
            missed_turns: 0,
            spacing: growth::spacing(caller.finalizations),
        }
    }

    /// Takes over the past of the same process, if it has one.
    pub fn continuing(self, earlier: Option<Member>) -> Self {
        let Some(Member {
            recorded,
            correlations,
            complete_ns,
            ..
        }) = earlier
        else {
            return self;
        };
        Member {
            recorded,
            correlations,
            complete_ns,
            ..self
        }
    }

    /// Notes that a turn starts, in which the probe should say hello.
    pub fn expect_in_turn(&mut self) {
        // Its socket may have been cleaned away.
        if self.missed_turns > 0 {
            runtime_dir::remind_probe(self.pid);
        }
        self.missed_turns = self.missed_turns.saturating_add(1);
    }

    /// Whether the probe is still there, as far as can be told. An `exec` ends it too.
    pub fn is_there(&self) -> bool {
        let Some(is_alive) = self.identity.is_alive() else {
            return self.missed_turns <= MAX_MISSED_TURNS;
        };
        let runs_another_program = self
            .program
            .is_some_and(|then| self.identity.program().is_some_and(|now| now != then));
        is_alive && !runs_another_program
    }

    /// Publishes that the process has slept up to `now`. Where that was in `recorded_time`, its GPU
    /// work went unseen.
    pub fn account(&mut self, hub: &Hub, recorded_time: Span, now: u64) {
        let Some(Recorded { process, .. }) = &self.recorded else {
            return;
        };
        let missed = Span::new(self.complete_ns, now).clip(recorded_time);
        if process.cuda_since_ns.is_some() && !missed.is_empty() {
            hub.publish(not_recorded(process.id, missed));
        }
        self.complete_ns = self.complete_ns.max(now);
        hub.publish(Checkpoint {
            process: process.id,
            complete_ns: self.complete_ns,
            ..Checkpoint::default()
        });
    }

    /// Publishes the end of a sleeping process. How it ended is not known, and nothing was lost.
    pub fn end(&self, hub: &Hub) {
        if let Some(Recorded { process, .. }) = &self.recorded {
            hub.publish(ProcessEnd {
                process: process.id,
                time_ns: self.complete_ns,
                flushed: true,
                on_purpose: true,
            });
        }
    }
}
