//! Passes the node's sensors on to the hub.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use sensors::{Config, Output, Sensors};
use wire::{Batch, ProcessId};

use crate::hub::Hub;

/// Lets other threads wait until the sensors have found the node's GPUs.
#[derive(Default)]
pub struct GpuDiscovery {
    is_done: Mutex<bool>,
    changed: Condvar,
}

impl GpuDiscovery {
    pub fn wait(&self, timeout: Duration) {
        self.changed
            .wait_while_for(&mut self.is_done.lock(), |is_done| !*is_done, timeout);
    }

    pub fn is_done(&self) -> bool {
        *self.is_done.lock()
    }

    fn finish(&self) {
        *self.is_done.lock() = true;
        self.changed.notify_all();
    }
}

/// Samples the sensors under `sysroot` once in each `interval`, until the result is dropped.
pub fn start(
    hub: &Arc<Hub>,
    discovery: &Arc<GpuDiscovery>,
    sysroot: &Path,
    interval: Duration,
) -> Sensors {
    let config = Config {
        sysroot: sysroot.to_owned(),
        interval,
        origin: hub.clock.origin,
        file_log: None,
    };
    let hub = hub.clone();
    let discovery = discovery.clone();
    sensors::start(config, move |output| publish(output, &hub, &discovery))
}

fn publish(output: Output, hub: &Hub, discovery: &GpuDiscovery) {
    match output {
        Output::Gpu(device) => {
            let mut hub = hub.lock();
            if hub.devices.add_from_sensors(&device) {
                hub.publish(device.into());
            }
        }
        Output::MigInstance {
            instance,
            card_uuid,
        } => {
            let mut hub = hub.lock();
            if hub.devices.add_mig_instance(&instance, card_uuid) {
                hub.publish(instance.into());
            }
        }
        Output::Driver(version) => hub.lock().edit_header(|header| header.driver = version),
        Output::Metric(metric) => hub.publish(metric),
        Output::Samples(events) => hub.lock().publish_events(Batch {
            events,
            ..Batch::new(ProcessId::NODE)
        }),
        Output::Note(level, text) => hub.note(level, &text),
        Output::Discovered => discovery.finish(),
    }
}
