//! Passes the node's sensors on to the hub.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use sensors::{Config, Output, Sensors};
use wire::Batch;
use wire::ProcessId;

use crate::hub::Hub;

/// Lets other threads wait until the sensors have found the node's GPUs.
#[derive(Default)]
pub struct Discovery {
    done: Mutex<bool>,
    changed: Condvar,
}

impl Discovery {
    pub fn wait(&self, limit: Duration) {
        let done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.changed.wait_timeout_while(done, limit, |done| !*done));
    }

    pub fn is_done(&self) -> bool {
        *self.done.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn finish(&self) {
        *self.done.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_all();
    }
}

pub fn start(hub: &Arc<Hub>, discovery: &Arc<Discovery>, sysroot: &Path, interval: Duration) -> Sensors {
    let config = Config { sysroot: sysroot.to_owned(), interval, origin: hub.clock.origin, file_log: None };
    let (hub, discovery) = (hub.clone(), discovery.clone());
    sensors::start(config, move |output| match output {
        Output::Gpu(device) => {
            let mut hub = hub.lock();
            if hub.devices.add_from_sensors(&device) {
                hub.publish(device.into());
            }
        }
        Output::MigInstance { instance, card_uuid } => {
            let mut hub = hub.lock();
            if hub.devices.add_mig_instance(&instance, card_uuid) {
                hub.publish(instance.into());
            }
        }
        Output::Driver(version) => hub.lock().edit_header(|header| header.driver = version),
        Output::Metric(metric) => hub.publish(metric),
        Output::Samples(events) => hub.lock().publish_events(Batch { events, ..Batch::new(ProcessId::NODE) }),
        Output::Note(level, text) => hub.note(level, &text),
        Output::Discovered => discovery.finish(),
    })
}
