//! Holds a probe's launch calls against its GPU work.

use std::collections::BTreeMap;

use cupti::Release;
use wire::DefinitionId;
use wire::codes::CallRole;
use wire::measure::Unreported;
use wire::record::Name;
use wire::{Batch, Event, Kind};

/// A probe defines each of a few dozen names again whenever it starts its catalog afresh.
const MAX_ROLES: usize = 1024;

const MAX_THREADS: usize = 1024;

/// For how long a shortage of CPU explains long waits.
const SHORTAGE_NS: u64 = 1_000_000_000;

/// Its times are the probe's.
#[derive(Default)]
pub struct Launches {
    pub unreported: Unreported,
    /// By the probe's id of a name. Ids only rise.
    roles: BTreeMap<DefinitionId, CallRole>,
    /// By thread, the last sample of its wait for a CPU.
    cpu_waits: BTreeMap<u32, Event>,
    /// When a thread was last found to wait for a CPU for over a tenth of its time.
    short_of_cpu_ns: Option<u64>,
}

impl Launches {
    /// `cupti` is the library's release and path.
    pub fn use_library(&mut self, cupti: &str) {
        let release = cupti.split(' ').next().and_then(|release| release.parse::<Release>().ok());
        self.unreported.has_close_clocks = true;
        self.unreported.omits_conditional_bodies = release.is_some_and(|release| release < Release(12, 8));
    }

    pub fn define(&mut self, name: &Name<String>) {
        self.roles.extend(CallRole::of(&name.text).map(|role| (name.id, role)));
        if self.roles.len() > MAX_ROLES {
            self.roles.pop_first();
        }
    }

    fn add_cpu_wait(&mut self, sample: &Event) {
        if let Some(before) = self.cpu_waits.insert(sample.lane, *sample)
            && sample.value.abs_diff(before.value) > sample.start.saturating_sub(before.start) / 10
        {
            self.short_of_cpu_ns = Some(sample.start);
        }
        if self.cpu_waits.len() > MAX_THREADS {
            self.cpu_waits.pop_first();
        }
        let is_recent = |time_ns: u64| sample.start.saturating_sub(time_ns) < SHORTAGE_NS;
        self.unreported.is_short_of_cpu = self.short_of_cpu_ns.is_some_and(is_recent);
    }

    pub fn add(&mut self, batch: &Batch) {
        for event in &batch.events {
            if event.kind.is_gpu_work() {
                self.unreported.add_work(event);
            } else if event.kind == Kind::Sample {
                self.add_cpu_wait(event);
            } else if let Some(&role) = self.roles.get(&event.definition()).filter(|_| event.kind == Kind::Call) {
                self.unreported.add_call(event, role);
            }
        }
    }
}
