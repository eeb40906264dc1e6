//! Samples the sensors for a moment, and keeps what they said.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use sensors::{Config, FileLog, Output};
use wire::Event;
use wire::codes::{Level, Scope};
use wire::record::Metric;

/// Long enough for two turns of most sensors.
const SAMPLING: Duration = Duration::from_millis(700);
const NVML_TIMEOUT: Duration = Duration::from_secs(15);

/// What the sensors found.
#[derive(Default)]
pub struct Survey {
    /// The driver's version, if NVML tells it.
    pub driver: Option<String>,
    pub gpu_names: Vec<String>,
    pub notes: Vec<(Level, String)>,
    pub file_log: FileLog,
    metrics: BTreeMap<u32, Metric<String>>,
    /// The last value of each series, by its metric's id and its pid.
    values: BTreeMap<(u32, u32), i64>,
}

impl Survey {
    pub fn take(sysroot: &Path) -> Self {
        let mut survey = Survey::default();
        let (sender, outputs) = mpsc::channel();
        let config = Config {
            sysroot: sysroot.to_owned(),
            interval: Duration::from_millis(100),
            origin: Instant::now(),
            file_log: Some(survey.file_log.clone()),
        };
        let mut deadline = config.origin + NVML_TIMEOUT;
        let running = sensors::start(config, move |output| drop(sender.send(output)));
        while let Ok(output) = outputs.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            if matches!(output, Output::Discovered) {
                deadline = Instant::now() + SAMPLING;
            }
            survey.add(output);
        }
        // Stopping sends what is left, and closes the channel.
        drop(running);
        outputs.try_iter().for_each(|output| survey.add(output));
        survey
    }

    fn add(&mut self, output: Output) {
        match output {
            Output::Driver(version) => self.driver = Some(version),
            Output::Gpu(gpu) | Output::MigInstance { instance: gpu, .. } => self.gpu_names.push(gpu.name),
            Output::Metric(metric) => _ = self.metrics.insert(metric.id.0, metric),
            Output::Samples(samples) => {
                self.values.extend(samples.iter().map(|sample| ((sample.op, sample.lane), sample.value)));
            }
            Output::Note(level, text) => self.notes.push((level, text)),
            Output::Discovered => {}
        }
    }

    /// The names of the metrics that have a reading.
    pub fn answering(&self) -> Vec<&str> {
        let has_reading =
            |id: u32| self.values.range((id, 0)..=(id, u32::MAX)).any(|(_, &value)| value != Event::NO_READING);
        self.metrics.values().filter(|metric| has_reading(metric.id.0)).map(|metric| metric.name.as_str()).collect()
    }

    /// The last reading of each series, as a fixture lists it.
    pub fn readings(&self) -> BTreeMap<String, String> {
        let mut readings = BTreeMap::new();
        for (&(id, pid), &value) in &self.values {
            let Some(metric) = self.metrics.get(&id) else { continue };
            let mut name = metric.name.clone();
            if metric.scope == Scope::PER_PID {
                name += &format!("[{pid}]");
            }
            let reading = match value {
                Event::NO_READING => "missing".to_owned(),
                _ => format!("{} {}", value as f64 / 10_f64.powi(metric.decimals.into()), metric.unit),
            };
            readings.insert(name, reading.trim_end().to_owned());
        }
        readings
    }
}
