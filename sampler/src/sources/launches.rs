//! Holds a probe's launch calls against its GPU work.

use std::collections::BTreeMap;

use cupti::Release;
use wire::codes::CallRole;
use wire::measure::Unreported;
use wire::record::Name;
use wire::{Batch, Kind};

/// A probe defines each of a few dozen names again whenever it starts its catalog afresh.
const MAX_ROLES: usize = 1024;

/// Its times are the probe's.
#[derive(Default)]
pub struct Launches {
    pub unreported: Unreported,
    /// By the probe's id of a name. Ids only rise.
    roles: BTreeMap<u32, CallRole>,
}

impl Launches {
    /// `cupti` is the library's release and path.
    pub fn use_library(&mut self, cupti: &str) {
        let release = cupti.split(' ').next().and_then(|release| release.parse::<Release>().ok());
        self.unreported.omits_conditional_bodies = release.is_some_and(|release| release < Release(12, 8));
    }

    pub fn define(&mut self, name: &Name<String>) {
        self.roles.extend(CallRole::of(&name.text).map(|role| (name.id, role)));
        if self.roles.len() > MAX_ROLES {
            self.roles.pop_first();
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        for event in &batch.events {
            if event.kind.is_gpu_work() {
                self.unreported.add_work(event);
            } else if let Some(&role) = self.roles.get(&event.op).filter(|_| event.kind == Kind::CALL) {
                self.unreported.add_call(event, role);
            }
        }
    }
}
