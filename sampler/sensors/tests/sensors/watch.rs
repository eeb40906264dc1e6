//! Runs the sensors and keeps what they say.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use harness::{Board, wait_for};
use sensors::{Config, FileLog, Output, Sensors};
use wire::codes::Scope;
use wire::record::{Device, Metric};
use wire::{Event, MetricId};

/// Runs `test` on the board in a process of its own, since NVML is found and set up through the
/// environment.
pub fn on(board: &str, settings: &[(&str, &str)], test: impl FnOnce(Board)) {
    let board = Board::new(board);
    if std::env::var_os("SENSORS_TEST").is_some() {
        return test(board);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("SENSORS_TEST", "1");
    child
        .env("LD_LIBRARY_PATH", harness::nvml_folder())
        .envs([board.nvml_settings()])
        .envs(settings.iter().copied());
    let output = child.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && said.contains(" 1 passed"),
        "{said}"
    );
}

/// Polls until `done` is true.
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    wait_for(what, || if done() { Some(()) } else { None });
}

/// All that the sensors have said so far.
#[derive(Default)]
pub struct Seen {
    pub gpus: Vec<Device<String>>,
    pub driver: String,
    pub discovered: bool,
    pub notes: Vec<String>,
    pub metrics: BTreeMap<MetricId, Metric<String>>,
    /// Each metric's readings, written as in the fixtures.
    pub readings: BTreeMap<String, Vec<String>>,
}

impl Seen {
    fn take(&mut self, output: Output) {
        match output {
            Output::Gpu(gpu) | Output::MigInstance { instance: gpu, .. } => self.gpus.push(gpu),
            Output::Driver(driver) => self.driver = driver,
            Output::Discovered => self.discovered = true,
            Output::Note(_, text) => self.notes.push(text),
            Output::Metric(metric) => {
                self.metrics.insert(metric.id, metric);
            }
            Output::Samples(samples) => {
                for sample in samples {
                    self.take_sample(sample);
                }
            }
        }
    }

    fn take_sample(&mut self, sample: Event) {
        let Metric {
            name,
            unit,
            decimals,
            scope,
            ..
        } = &self.metrics[&sample.metric()];
        let name = if *scope == Scope::PER_PID {
            format!("{name}[{}]", sample.lane)
        } else {
            name.clone()
        };
        let reading = match sample.value {
            Event::NO_READING => "missing".to_owned(),
            value => format!("{} {unit}", value as f64 / 10_f64.powi((*decimals).into()))
                .trim()
                .to_owned(),
        };
        self.readings.entry(name).or_default().push(reading);
    }

    pub fn metric(&self, name: &str) -> &Metric<String> {
        self.metrics
            .values()
            .find(|metric| metric.name == name)
            .unwrap()
    }

    pub fn latest(&self) -> BTreeMap<String, String> {
        self.readings
            .iter()
            .map(|(name, readings)| (name.clone(), readings[readings.len() - 1].clone()))
            .collect()
    }
}

/// The running sensors of a board, with what they have said.
pub struct Watch {
    seen: Arc<Mutex<Seen>>,
    _sensors: Sensors,
}

impl Watch {
    pub fn new(board: &Board) -> Self {
        Watch::with_log(board, None)
    }

    pub fn with_log(board: &Board, file_log: Option<FileLog>) -> Self {
        let interval = Duration::from_millis(20);
        let config = Config {
            sysroot: board.root().into(),
            interval,
            origin: Instant::now(),
            file_log,
        };
        let seen = Arc::<Mutex<Seen>>::default();
        let shared = Arc::clone(&seen);
        let sensors = sensors::start(config, move |output| {
            // A failed assertion poisons the lock, and the sensors still report as they stop.
            if let Ok(mut seen) = shared.lock() {
                seen.take(output);
            }
        });
        Watch {
            seen,
            _sensors: sensors,
        }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    pub fn until(&self, what: &str, done: impl Fn(&Seen) -> bool) {
        wait_until(what, || done(&self.seen()));
    }

    /// Waits until `reading` is the metric's latest reading.
    pub fn shows(&self, name: &str, reading: &str) {
        self.until(&format!("{name} = {reading}"), |seen| {
            seen.latest().get(name).is_some_and(|last| last == reading)
        });
    }

    pub fn count(&self, name: &str) -> usize {
        self.seen().readings.get(name).map_or(0, Vec::len)
    }

    /// Waits for this many more readings of the metric.
    pub fn more(&self, name: &str, readings: usize) {
        let wanted = self.count(name) + readings;
        wait_until(&format!("{readings} more of {name}"), || {
            self.count(name) >= wanted
        });
    }

    pub fn note(&self, part: &str) {
        self.until(&format!("a note with {part}"), |seen| {
            seen.notes.iter().any(|note| note.contains(part))
        });
    }

    /// Waits until every sensor has had time for its first polls, and gives the latest readings.
    pub fn settled(&self) -> BTreeMap<String, String> {
        self.until("the GPUs", |seen| seen.discovered);
        self.more("ram.total", 2);
        self.seen().latest()
    }
}
