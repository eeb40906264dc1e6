//! The consumer that keeps every sum, and makes a page of them a few times a second.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::record::{Device, End};
use wire::{Batch, Metadata, ProcessId, Record};

use super::kernels::Kernels;
use super::page::{Family, LatestPage, Page, Seconds};
use super::sensors::Sensors;
use super::timeline::Timeline;
use crate::hub::Clock;
use crate::sinks::consumer::{Consumer, Wake};

const TICK_PERIOD: Duration = Duration::from_millis(500);

const BUILD: Family = Family::gauge("build_info", "The sampler's version.");
const GPU: Family = Family::gauge("gpu_info", "The model and the UUID of each GPU.");
const PROCESSES: Family = Family::gauge("cuda_processes", "The CUDA processes that are followed.");
const LOST_EVENTS: Family = Family::counter(
    "lost_events_total",
    "Events that are known to be lost. Their time is unknown.",
);
const LAG: Family = Family::gauge(
    "accounting_lag_seconds",
    "How far the counters of GPU time are behind. It grows while a kernel has not ended.",
);

pub struct Exporter {
    clock: Clock,
    latest: Arc<LatestPage>,
    metadata: Metadata,
    devices: Vec<Device<String>>,
    sensors: Sensors,
    kernels: Kernels,
    timeline: Timeline,
    lost_events: u64,
}

impl Exporter {
    pub fn new(clock: Clock, latest: Arc<LatestPage>) -> Self {
        Exporter {
            clock,
            latest,
            metadata: Metadata::default(),
            devices: Vec::new(),
            sensors: Sensors::default(),
            kernels: Kernels::default(),
            timeline: Timeline::default(),
            lost_events: 0,
        }
    }

    /// A page of all that stays true after the recording's end.
    fn totals(&self) -> Page {
        let mut page = Page::default();
        page.add(&BUILD, &[("version", &env!("CARGO_PKG_VERSION"))], &1);
        for device in &self.devices {
            let uuid = uuid_text(device.uuid);
            page.add(
                &GPU,
                &[
                    ("gpu", &device.id),
                    ("model", &device.name),
                    ("uuid", &uuid),
                ],
                &1,
            );
        }
        page.add(&LOST_EVENTS, &[], &self.lost_events);
        self.timeline.write_totals(&mut page);
        self.kernels.write(&mut page);
        self.sensors.write_totals(&mut page);
        page
    }
}

/// Writes a UUID as NVIDIA's tools do, or nothing if it is not known.
fn uuid_text(uuid: [u8; 16]) -> String {
    if uuid == [0; 16] {
        return String::new();
    }
    let mut text = "GPU".to_owned();
    for (index, byte) in uuid.iter().enumerate() {
        let dash = if matches!(index, 0 | 4 | 6 | 8 | 10) {
            "-"
        } else {
            ""
        };
        text += &format!("{dash}{byte:02x}");
    }
    text
}

impl Consumer for Exporter {
    const WAKE: Wake = Wake::ForBatches;

    fn take_record(&mut self, record: &Record) -> io::Result<()> {
        if !self.metadata.absorb(record) {
            return Ok(());
        }
        self.timeline.add_record(record);
        if let Record::Metric(metric) = record {
            self.sensors.describe(metric);
        } else if let Record::Device(device) = record {
            self.devices.retain(|known| known.id != device.id);
            self.devices.push(device.clone());
        } else if let Record::Hole(hole) = record {
            self.lost_events = self.lost_events.saturating_add(hole.events);
        }
        Ok(())
    }

    fn take_events(&mut self, batch: &Batch) -> io::Result<()> {
        if batch.process == ProcessId::NODE {
            self.sensors.add(batch);
        } else {
            self.timeline
                .add_events(batch, &self.metadata, &mut self.kernels);
        }
        Ok(())
    }

    fn tick(&mut self, _due: Instant) -> io::Result<Instant> {
        let now = self.clock.now();
        self.timeline.advance(&self.kernels);
        self.kernels.age(now);

        let mut page = self.totals();
        let processes = self.metadata.live_processes();
        let with_cuda = processes.filter(|process| process.cuda_since_ns.is_some());
        page.add(&PROCESSES, &[], &with_cuda.count());
        let lag_ns = now.saturating_sub(self.timeline.settled_ns());
        page.add(&LAG, &[], &Seconds(lag_ns));
        self.timeline.write_present(&mut page);
        self.sensors.write_readings(&mut page, now);
        self.latest.publish(page, false);
        Ok(Instant::now() + TICK_PERIOD)
    }

    /// The last page stays in a file, so it has nothing that would pass for the present.
    fn finish(mut self, _end: End) -> io::Result<()> {
        self.timeline.finish(&self.kernels);
        self.latest.publish(self.totals(), true);
        Ok(())
    }
}
