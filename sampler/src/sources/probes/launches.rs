//! Holds a probe's launch calls against its GPU work, to find work that CUPTI never reported.

use std::collections::BTreeMap;

use cupti::Release;
use wire::codes::CallRole;
use wire::kinds::OpField;
use wire::measure::Unreported;
use wire::probe::CPU_WAIT_INTERVAL_NS;
use wire::record::Name;
use wire::{Batch, DefinitionId, Event, Kind, ThreadId};

/// The limit for the names of calls. A probe defines each of a few dozen again whenever it starts
/// its catalog afresh.
const MAX_ROLES: usize = 1024;

const MAX_THREADS: usize = 1024;

/// For how long a shortage of CPU explains long waits.
const SHORTAGE_NS: u64 = 1_000_000_000;

/// The launches of one process. All times here are the probe's.
#[derive(Default)]
pub struct Launches {
    pub unreported: Unreported,
    /// The role of each call, by the probe's id of its name. Ids only rise.
    roles: BTreeMap<DefinitionId, CallRole>,
    /// Each thread's last sample of its wait for a CPU.
    cpu_waits: BTreeMap<ThreadId, Event>,
    /// When a thread was last found to wait for a CPU for over a tenth of its time.
    short_of_cpu_ns: Option<u64>,
}

impl Launches {
    /// Allows for the habits of this CUPTI, which is given as its release and its path.
    pub fn use_library(&mut self, cupti: &str) {
        let release = cupti
            .split(' ')
            .next()
            .and_then(|release| release.parse::<Release>().ok());
        self.unreported.has_close_clocks = true;
        self.unreported.omits_conditional_bodies =
            release.is_some_and(|release| release < Release(12, 8));
    }

    pub fn define(&mut self, name: &Name<String>) {
        if let Some(role) = CallRole::of(&name.text) {
            self.roles.insert(name.id, role);
        }
        if self.roles.len() > MAX_ROLES {
            self.roles.pop_first();
        }
    }

    fn add_cpu_wait(&mut self, sample: &Event) {
        // A thread's first calls may be judged before its second sample. So all that it has waited
        // so far counts, as if within one interval.
        let mut waited_ns = sample.value.unsigned_abs();
        let mut interval_ns = CPU_WAIT_INTERVAL_NS;
        if let Some(before) = self.cpu_waits.insert(sample.thread(), *sample) {
            waited_ns = sample.value.abs_diff(before.value);
            interval_ns = sample.start.saturating_sub(before.start);
        }
        if waited_ns > interval_ns / 10 {
            self.short_of_cpu_ns = Some(sample.start);
        }
        if self.cpu_waits.len() > MAX_THREADS {
            self.cpu_waits.pop_first();
        }
        self.unreported.is_short_of_cpu = self
            .short_of_cpu_ns
            .is_some_and(|time_ns| sample.start.saturating_sub(time_ns) < SHORTAGE_NS);
    }

    pub fn add(&mut self, batch: &Batch) {
        for event in &batch.events {
            if event.kind.is_gpu_work() {
                self.unreported.add_work(event);
            } else if event.kind.info().op == OpField::Metric {
                self.add_cpu_wait(event);
            } else if event.kind == Kind::Call
                && let Some(&role) = self.roles.get(&event.definition())
            {
                self.unreported.add_call(event, role);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::probe::CPU_WAIT_METRIC;

    use super::*;

    const MS: u64 = 1_000_000;

    /// Whether these samples of one thread, as times and totals in ms, end in a shortage of CPU.
    fn is_short_of_cpu(samples: &[[u64; 2]]) -> bool {
        let mut launches = Launches::default();
        for &[time, total] in samples {
            launches.add_cpu_wait(&Event::sample(
                CPU_WAIT_METRIC,
                time * MS,
                (total * MS) as i64,
            ));
        }
        launches.unreported.is_short_of_cpu
    }

    #[test]
    fn a_threads_first_sample_can_show_a_shortage_of_cpu() {
        assert!(is_short_of_cpu(&[[100, 40]]));
        assert!(!is_short_of_cpu(&[[100, 2]]));
    }

    #[test]
    fn a_shortage_lasts_a_second_past_its_last_sign() {
        assert!(is_short_of_cpu(&[[100, 0], [200, 20], [1100, 20]]));
        assert!(!is_short_of_cpu(&[[100, 0], [200, 20], [1300, 20]]));
    }
}
