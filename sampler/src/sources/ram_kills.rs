//! Notices when the kernel kills a process for lack of RAM, which on a Jetson is the GPU's memory too.
//!
//! The victim only sees SIGKILL. The kernel counts its kills, from Linux 4.13 on, those for the limit
//! of a container included.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wire::record::Metric;
use wire::{Batch, Event, MetricId, ProcessId};

use crate::hub::Hub;

/// It follows the one metric that probes sample.
const METRIC: MetricId = MetricId(wire::probe::CPU_WAIT_METRIC.0 + 1);

const PERIOD: Duration = Duration::from_secs(1);

pub struct RamKills {
    path: PathBuf,
    last: Mutex<Reading>,
}

struct Reading {
    time: Instant,
    kills: Option<u64>,
}

impl RamKills {
    pub fn new(sysroot: &Path) -> Self {
        let path = sysroot.join("proc/vmstat");
        let last = Mutex::new(read(&path));
        RamKills { path, last }
    }

    /// Like [`look`](Self::look), but only now and then.
    pub fn tick(&self, hub: &Hub) {
        let is_due = self.last.lock().time.elapsed() >= PERIOD;
        if is_due {
            self.look(hub);
        }
    }

    /// Publishes how many kills there have been since the last look, if any.
    pub fn look(&self, hub: &Hub) {
        let new = read(&self.path);
        let now = new.kills;
        let before = std::mem::replace(&mut *self.last.lock(), new).kills;
        let Some(kills @ 1..) = now
            .zip(before)
            .map(|(now, before)| now.saturating_sub(before))
        else {
            return;
        };

        hub.publish(Metric {
            id: METRIC,
            name: "ram.kills".to_owned(),
            interval_ns: PERIOD.as_nanos() as u64,
            source: self.path.display().to_string(),
            ..Metric::default()
        });
        let sample = Event::sample(METRIC, hub.clock.now(), kills as i64);
        hub.lock().publish_events(Batch {
            events: vec![sample],
            ..Batch::new(ProcessId::NODE)
        });
    }
}

fn read(path: &Path) -> Reading {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let count = text.lines().find_map(|line| line.strip_prefix("oom_kill "));
    Reading {
        time: Instant::now(),
        kills: count.and_then(|count| count.parse().ok()),
    }
}
