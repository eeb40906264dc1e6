//! Samples the sensors for a moment, and keeps what they said.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use sensors::{Config, FileLog, Output};
use wire::codes::{Level, Scope};
use wire::record::Metric;
use wire::{Event, MetricId};

/// How long the sensors are sampled, which is enough for two turns of most.
const SAMPLING_TIME: Duration = Duration::from_millis(700);
const NVML_TIMEOUT: Duration = Duration::from_secs(15);

/// What the sensors found.
#[derive(Default)]
pub struct Survey {
    /// The driver's version, if NVML tells it.
    pub driver: Option<String>,
    pub gpu_names: Vec<String>,
    pub notes: Vec<SensorNote>,
    pub file_log: FileLog,
    metrics: BTreeMap<MetricId, Metric<String>>,
    /// The last value of each metric, for each pid if the metric is per pid.
    values: BTreeMap<MetricId, BTreeMap<u32, i64>>,
}

pub struct SensorNote {
    pub level: Level,
    pub text: String,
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
        while let Ok(output) =
            outputs.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            if matches!(output, Output::Discovered) {
                deadline = Instant::now() + SAMPLING_TIME;
            }
            survey.add(output);
        }

        // Stopping sends what is left, and closes the channel.
        drop(running);
        for output in outputs.try_iter() {
            survey.add(output);
        }
        survey
    }

    fn add(&mut self, output: Output) {
        match output {
            Output::Driver(version) => self.driver = Some(version),
            Output::Gpu(gpu) | Output::MigInstance { instance: gpu, .. } => {
                self.gpu_names.push(gpu.name)
            }
            Output::Metric(metric) => {
                self.metrics.insert(metric.id, metric);
            }
            Output::Samples(samples) => {
                for sample in samples {
                    self.values
                        .entry(sample.metric())
                        .or_default()
                        .insert(sample.lane, sample.value);
                }
            }
            Output::Note(level, text) => self.notes.push(SensorNote { level, text }),
            Output::Discovered => {}
        }
    }

    /// The names of the metrics that have a reading.
    pub fn answering(&self) -> Vec<&str> {
        let answering = self
            .metrics
            .values()
            .filter(|metric| self.has_reading(metric.id));
        answering.map(|metric| metric.name.as_str()).collect()
    }

    fn has_reading(&self, metric: MetricId) -> bool {
        let Some(values) = self.values.get(&metric) else {
            return false;
        };
        values.values().any(|&value| value != Event::NO_READING)
    }

    /// The last reading of each series, by its name, as a fixture lists it.
    pub fn readings(&self) -> BTreeMap<String, String> {
        let mut readings = BTreeMap::new();
        for (id, values) in &self.values {
            let Some(metric) = self.metrics.get(id) else {
                continue;
            };
            for (pid, &value) in values {
                let mut name = metric.name.clone();
                if metric.scope == Scope::PER_PID {
                    name += &format!("[{pid}]");
                }
                readings.insert(name, format_reading(value, metric));
            }
        }
        readings
    }
}

fn format_reading(value: i64, metric: &Metric<String>) -> String {
    if value == Event::NO_READING {
        return "missing".to_owned();
    }
    let reading = value as f64 / 10_f64.powi(metric.decimals.into());
    format!("{reading} {}", metric.unit).trim_end().to_owned()
}
