//! Runs the child that samples, and publishes what it sends: every sample for the estimates, and rows for the timeline.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use wire::DeviceId;
use wire::MetricId;
use wire::ProcessId;
use wire::codes::Level;
use wire::counters::{Counter, CounterRequest};
use wire::record::{Device, Metric};
use wire::{Batch, Event, Kind, Splitter};

use super::child::Message;
use super::sets::{self, OF_PEAK};
use crate::hub::Hub;
use crate::sources::node::Discovery;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Rows are averaged over at least this long, so that a link's budget and `gptui metrics` can bear them.
const ROW_INTERVAL_NS: u64 = 1_000_000;

/// Above the ids of sensors and probes.
const FIRST_METRIC: u32 = 1 << 21;

/// Shares of the peak that have a short name as a row.
const ROWS: [(&str, &str); 7] = [
    ("sm__cycles_active", "sm_active"),
    ("sm__inst_executed", "sm_issue"),
    ("sm__inst_executed_realtime", "sm_issue"),
    ("sm__pipe_tensor_cycles_active_realtime", "tensor_active"),
    ("sm__warps_active_realtime", "occupancy"),
    ("dram__throughput", "dram_active"),
    ("lts__t_sectors", "l2_active"),
];

/// Sampling goes on until this is dropped.
pub struct Sampling {
    child: Child,
    hub: Arc<Hub>,
    is_ending: Arc<AtomicBool>,
    /// Gets one message when sampling runs, and ends with the child's output.
    progress: mpsc::Receiver<()>,
}

impl Sampling {
    pub fn start(
        arrange: impl FnOnce(&mut Command) -> &mut Command,
        wishes: &[CounterRequest],
        hub: &Arc<Hub>,
        discovery: &Discovery,
    ) -> Option<Self> {
        // A group of its own keeps Ctrl+C from it. If the sampler dies, its stdin ends.
        let spawned = std::env::current_exe().and_then(|sampler| {
            let mut command = Command::new(sampler);
            arrange(&mut command)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
        });
        let warn = |error: &std::io::Error| {
            hub.warn_of_gap(&format!("counters cannot be sampled: no child can be started ({error})"))
        };
        let mut child = spawned.inspect_err(warn).ok()?;
        // The sensors number the GPUs.
        discovery.wait(START_TIMEOUT / 6);
        let counters = (0..).zip(wishes).map(|(id, wish)| sets::describe(wire::CounterId(id), &wish.name)).collect();
        let (relay, pipe) = (Relay { hub: hub.clone(), counters, gpus: HashMap::new() }, child.stdout.take()?);
        let (ready, progress) = mpsc::channel();
        let is_ending = Arc::<AtomicBool>::default();
        let sampling = Sampling { child, hub: hub.clone(), is_ending: is_ending.clone(), progress };
        std::thread::Builder::new()
            .name("counters".into())
            .spawn(move || relay.run(pipe, &ready, &is_ending))
            .inspect_err(warn)
            .ok()?;
        (sampling.progress.recv_timeout(START_TIMEOUT) != Err(mpsc::RecvTimeoutError::Disconnected)).then_some(sampling)
    }

    /// Has the child send its last samples and leave, without waiting for that.
    pub fn begin_to_end(&mut self) {
        self.is_ending.store(true, Relaxed);
        drop(self.child.stdin.take());
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.begin_to_end();
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.progress.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        let failure = match self.child.try_wait().map(|status| status.map(|status| status.signal())) {
            Ok(Some(Some(signal))) => format!("crashed with signal {signal}. Run `sampler doctor`"),
            Ok(None) => {
                let _ = self.child.kill();
                "had fallen behind or hung. Raise --counter-interval".to_owned()
            }
            _ => return,
        };
        self.hub.warn_of_gap(&format!("counter samples end early: the process that takes them {failure}"));
    }
}

struct Relay {
    hub: Arc<Hub>,
    counters: Vec<Counter<String>>,
    /// By CUDA's ordinal.
    gpus: HashMap<usize, Sampled>,
}

struct Sampled {
    device: DeviceId,
    counters: Vec<usize>,
    rows: Vec<Row>,
    /// The span that the rows have summed.
    summed: (u64, u64),
}

struct Row {
    metric: MetricId,
    /// Among a sample's values.
    position: usize,
    /// Of value times duration.
    sum: f64,
}

impl Relay {
    fn run(mut self, mut pipe: ChildStdout, ready: &mpsc::Sender<()>, is_ending: &AtomicBool) {
        let (mut splitter, mut buffer) = (Splitter::default(), vec![0; 64 << 10]);
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            let mut bytes = &buffer[..length];
            while let Some(piece) = splitter.next_piece(&mut bytes) {
                match piece.frame.ok().and_then(|frame| frame.read("counter samples").ok()) {
                    Some(Message::Gpu { ordinal, uuid, name, compute_capability, interval_ns, counters }) => {
                        let device = Device { uuid, name, compute_capability, ..Device::default() };
                        let gpu = self.introduce(device, interval_ns, counters);
                        self.gpus.insert(ordinal, gpu);
                    }
                    Some(Message::Ready) => drop(ready.send(())),
                    Some(Message::Samples { ordinal, samples }) => self.publish(ordinal, &samples),
                    Some(Message::Warning(text)) => self.hub.note(Level::WARNING, &text),
                    // NVIDIA's libraries may print.
                    None => {}
                }
            }
        }
        if !self.gpus.is_empty() && !is_ending.load(Relaxed) {
            self.hub.note(
                Level::WARNING,
                "counter samples end here: the process that took them is gone. Run `sampler doctor`",
            );
        }
    }

    fn introduce(&self, device: Device<String>, interval_ns: u64, counters: Vec<usize>) -> Sampled {
        let mut hub = self.hub.lock();
        let device = hub.devices.number_of(&device.uuid).unwrap_or_else(|| {
            let known = hub.devices.identify(device).cloned().unwrap_or_default();
            hub.publish(known.clone().into());
            known.id
        });
        let mut rows = Vec::new();
        for (position, counter) in counters.iter().map(|&id| &self.counters[id]).enumerate() {
            let short = ROWS.iter().find(|(base, _)| counter.name.strip_suffix(OF_PEAK) == Some(base));
            // Totals have a row only where no share of the peak tells the same story.
            if counter.adds_up && counters.iter().any(|&id| !self.counters[id].adds_up) {
                continue;
            }
            let id = MetricId(FIRST_METRIC + (u32::from(device.0) << 8) + counter.id.0);
            let metric = Metric {
                id,
                name: format!("gpu{device}.{}", short.map_or(counter.name.as_str(), |(_, short)| short)),
                unit: if counter.adds_up { format!("{}/s", counter.unit) } else { counter.unit.clone() },
                decimals: counter.decimals,
                interval_ns: ROW_INTERVAL_NS.next_multiple_of(interval_ns),
                source: counter.name.clone(),
                ..Metric::default()
            };
            hub.publish(metric.into());
            rows.push(Row { metric: id, position, sum: 0.0 });
        }
        Sampled { device, counters, rows, summed: (0, 0) }
    }

    fn publish(&mut self, ordinal: usize, samples: &[(u64, u64, Vec<f64>)]) {
        let Some(gpu) = self.gpus.get_mut(&ordinal) else { return };
        let (clock, mut batch) = (self.hub.clock, Batch::new(ProcessId::NODE));
        let latest_ns = clock.now() + 1_000_000_000;
        for (start, end, values) in samples {
            let (start, end) = (clock.since_origin(*start), clock.since_origin(*end));
            if start == 0 || end > latest_ns {
                continue;
            }
            let scaled =
                |position: usize| values[position] * 10f64.powi(self.counters[gpu.counters[position]].decimals.into());
            for (position, &id) in gpu.counters.iter().enumerate().filter(|(position, _)| values[*position].is_finite())
            {
                let (op, lane, value) = (id as u32, gpu.device.0.into(), scaled(position).round() as i64);
                batch.events.push(Event { kind: Kind::CounterSample, start, end, op, lane, value, ..Event::default() });
            }
            if start.abs_diff(gpu.summed.1) > (end - start) / 2 {
                gpu.summed.0 = start;
                gpu.rows.iter_mut().for_each(|row| row.sum = 0.0);
            }
            gpu.summed.1 = end;
            for row in &mut gpu.rows {
                let adds_up = self.counters[gpu.counters[row.position]].adds_up;
                row.sum += scaled(row.position) * if adds_up { 1e9 } else { (end - start) as f64 };
            }
            // Samples last a little more or less than their interval.
            let span = end.saturating_sub(gpu.summed.0);
            if span >= ROW_INTERVAL_NS - ROW_INTERVAL_NS / 100 {
                for row in &mut gpu.rows {
                    let mean = std::mem::take(&mut row.sum) / span as f64;
                    let value = if mean.is_finite() { mean.round() as i64 } else { Event::NO_READING };
                    // A reading stands until the next, so it is put at the start of the time that it describes.
                    batch.events.push(Event::sample(row.metric, gpu.summed.0, value));
                }
                gpu.summed.0 = end;
            }
        }
        self.hub.lock().publish_events(batch);
    }
}
