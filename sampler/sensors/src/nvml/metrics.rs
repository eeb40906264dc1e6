//! One GPU's NVML sensors. Calls can take a driver lock that launches need too, so the expensive
//! ones are made seldom.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::{Bits, NvmlError};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_POWER_INSTANT;
use wire::DeviceId;

use crate::power_gate::{PowerGate, PowerState};
use crate::power_total::PowerTotal;
use crate::reading::{ReadError, Reading};
use crate::sensor::{MEDIUM, Poll, SLOW, Sensor};
use crate::series::{Series, Unit};

/// The interval for what is read at every tick.
const FAST: Duration = Duration::ZERO;

/// The interval for the load. The driver averages it over at least a sixth of a second, and asking
/// costs ten times what a clock does.
const LOAD_PERIOD: Duration = Duration::from_millis(200);

/// The time that one call may take. NVML spins while it waits for the GPU, so all of it is CPU
/// time.
const TIME_BUDGET: Duration = Duration::from_micros(100);

/// A metric that takes one call of NVML and no state.
struct SimpleMetric {
    /// The metric's name after `gpuN.`.
    name: &'static str,
    unit: Unit,
    period: Duration,
    read: fn(&Device) -> Reading,
}

const SIMPLE_METRICS: &[SimpleMetric] = &[
    SimpleMetric {
        name: "clock",
        unit: Unit::MEGAHERTZ,
        period: FAST,
        read: |gpu| Ok(gpu.clock_info(Clock::SM)?.into()),
    },
    SimpleMetric {
        name: "memory.used",
        unit: Unit::BYTES,
        period: FAST,
        read: |gpu| Ok(gpu.memory_info()?.used as i64),
    },
    SimpleMetric {
        name: "throttle",
        unit: Unit::NUMBER,
        period: FAST,
        read: throttle_reasons,
    },
    SimpleMetric {
        name: "temp",
        unit: Unit::DEGREES,
        period: MEDIUM,
        read: |gpu| Ok(gpu.temperature(TemperatureSensor::Gpu)?.into()),
    },
    SimpleMetric {
        name: "memory.clock",
        unit: Unit::MEGAHERTZ,
        period: SLOW,
        read: |gpu| Ok(gpu.clock_info(Clock::Memory)?.into()),
    },
    SimpleMetric {
        name: "power.limit",
        unit: Unit::MILLIWATTS,
        period: SLOW,
        read: |gpu| Ok(gpu.enforced_power_limit()?.into()),
    },
    SimpleMetric {
        name: "fan",
        unit: Unit::PERCENT,
        period: SLOW,
        read: |gpu| Ok(gpu.fan_speed(0)?.into()),
    },
    SimpleMetric {
        name: "encoder.load",
        unit: Unit::PERCENT,
        period: SLOW,
        read: |gpu| Ok(gpu.encoder_utilization()?.utilization.into()),
    },
    SimpleMetric {
        name: "decoder.load",
        unit: Unit::PERCENT,
        period: SLOW,
        read: |gpu| Ok(gpu.decoder_utilization()?.utilization.into()),
    },
];

impl From<NvmlError> for ReadError {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::NoPermission => ReadError::Denied,
            NvmlError::NotSupported
            | NvmlError::InvalidArg
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_) => ReadError::Absent,
            _ => ReadError::Failed,
        }
    }
}

/// The reader of one card or MIG instance.
pub struct GpuReader {
    pub device: Device<'static>,
    pub id: DeviceId,
    /// Further GPUs of the recording for which the same readings hold.
    pub other_ids: Vec<DeviceId>,
    /// The text that the metrics give as their source.
    pub source: &'static str,
    /// The metrics to take, if not all.
    only: Option<Vec<&'static str>>,
    /// The GPU's gate, if it may power down.
    pub gate: Option<Mutex<PowerGate>>,
}

impl GpuReader {
    pub fn new(device: Device<'static>, id: DeviceId) -> Self {
        GpuReader {
            device,
            id,
            other_ids: Vec::new(),
            source: "NVML",
            only: None,
            gate: None,
        }
    }

    /// Leaves out every metric that is not among `names`.
    pub fn keep_only(&mut self, names: &[&'static str]) {
        match &mut self.only {
            Some(only) => only.retain(|name| names.contains(name)),
            None => self.only = Some(names.to_vec()),
        }
    }

    /// Makes a sensor for each metric that is to be taken.
    pub fn into_sensors(self, total: Arc<PowerTotal>) -> Vec<Sensor> {
        let reader = Arc::new(self);
        let mut sensors = Vec::new();
        for metric in SIMPLE_METRICS {
            sensors.extend(reader.simple(metric));
        }
        sensors.extend(reader.load());
        sensors.extend(reader.power(total));
        sensors.extend(reader.process_memory());
        sensors.extend(reader.process_load());

        for sensor in &mut sensors {
            sensor.time_budget = TIME_BUDGET;
        }
        sensors
    }

    /// The series `gpuN.NAME`, unless that metric is left out.
    fn series(&self, name: &str, unit: Unit) -> Option<Series> {
        if self.only.as_ref().is_some_and(|only| !only.contains(&name)) {
            return None;
        }
        let mut series = Series::new(format!("gpu{}.{name}", self.id), unit, self.source);
        series.aliases = self
            .other_ids
            .iter()
            .map(|id| format!("gpu{id}.{name}"))
            .collect();
        series.alias_source = Some(super::REPEATED_FOR_MIG);
        Some(series)
    }

    fn lock_gate(&self) -> Option<MutexGuard<'_, PowerGate>> {
        let gate = self.gate.as_ref()?;
        Some(gate.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn power_state(&self) -> PowerState {
        self.lock_gate()
            .map_or(PowerState::On, |mut gate| gate.state())
    }

    /// Makes a sensor that leaves the GPU alone while it is off or about to power down.
    fn gated_sensor(
        self: &Arc<Self>,
        mut series: Series,
        period: Duration,
        mut read: impl FnMut(&Device, &mut Series, &mut Poll) + Send + 'static,
    ) -> Sensor {
        let reader = Arc::clone(self);
        let sensor = Sensor::new(series.name.clone(), move |poll| {
            if reader.power_state() == PowerState::On {
                read(&reader.device, &mut series, poll);
            }
        });
        sensor.at_most_every(period)
    }

    fn simple(self: &Arc<Self>, metric: &'static SimpleMetric) -> Option<Sensor> {
        let series = self.series(metric.name, metric.unit)?;
        Some(
            self.gated_sensor(series, metric.period, |device, series, poll| {
                poll.record_or_retire(series, (metric.read)(device));
            }),
        )
    }

    fn load(self: &Arc<Self>) -> Option<Sensor> {
        let mut load = self.series("load", Unit::PERCENT)?;
        if let Some(mut gate) = self.lock_gate() {
            load.max_silence = gate.backoff();
        }
        let memory_load = self.series("memory.load", Unit::PERCENT);

        let reader = Arc::clone(self);
        let sensor = Sensor::new(load.name.clone(), move |poll| match reader.power_state() {
            PowerState::On => reader.read_loads(&load, memory_load.as_ref(), poll),
            PowerState::BackingOff => {}
            PowerState::Off => poll.record(&load, Ok(0)),
        });
        Some(sensor.at_most_every(LOAD_PERIOD))
    }

    fn read_loads(&self, load: &Series, memory_load: Option<&Series>, poll: &mut Poll) {
        let rates = self.device.utilization_rates().map_err(ReadError::from);
        let gpu_percent = rates.clone().map(|rates| i64::from(rates.gpu));
        if let Some(mut gate) = self.lock_gate() {
            gate.observe_load(gpu_percent.is_ok_and(|percent| percent > 0));
        }

        poll.record_or_retire(load, gpu_percent);
        if let Some(memory_load) = memory_load {
            poll.record(memory_load, rates.map(|rates| rates.memory.into()));
        }
    }

    /// Makes the sensor of the GPU's power. It prefers the instant reading, because the usual call
    /// averages over a second on newer GPUs and costs eight times as much.
    fn power(self: &Arc<Self>, total: Arc<PowerTotal>) -> Option<Sensor> {
        let series = self.series("power", Unit::MILLIWATTS)?;
        let mut has_instant = true;
        Some(
            self.gated_sensor(series, FAST, move |device, series, poll| {
                let mut reading = if has_instant {
                    instant_power(device)
                } else {
                    averaged_power(device)
                };
                if has_instant && reading == Err(ReadError::Absent) {
                    has_instant = false;
                    series.source += ", averaged by the driver";
                    reading = averaged_power(device);
                }
                poll.record_or_retire(series, reading);
                total.record(poll, &series.name, reading);
            }),
        )
    }

    fn process_memory(self: &Arc<Self>) -> Option<Sensor> {
        let series = self.series("process.memory", Unit::BYTES)?.per_pid();
        Some(self.gated_sensor(series, SLOW, |device, series, poll| {
            poll.record_per_pid(series, memory_by_pid(device));
        }))
    }

    fn process_load(self: &Arc<Self>) -> Option<Sensor> {
        let series = self.series("process.load", Unit::PERCENT)?.per_pid();
        // Without a start, NVML would give all that it remembers from before the recording.
        let mut seen_us = wall_clock_us_ago(SLOW);
        Some(
            self.gated_sensor(series, SLOW, move |device, series, poll| {
                poll.record_per_pid(series, load_by_pid(device, &mut seen_us));
            }),
        )
    }
}

/// Reads the bit mask of throttle reasons, including bits that the wrapper does not know.
fn throttle_reasons(device: &Device) -> Reading {
    match device.current_throttle_reasons_strict() {
        Ok(reasons) => Ok(reasons.bits() as i64),
        Err(NvmlError::IncorrectBits(Bits::U64(bits))) => Ok(bits as i64),
        Err(error) => Err(error.into()),
    }
}

fn instant_power(device: &Device) -> Reading {
    let mut samples = device.field_values_for(&[FieldId(NVML_FI_DEV_POWER_INSTANT)])?;
    let sample = samples.pop().ok_or(ReadError::Absent)??;
    match sample.value? {
        SampleValue::U32(milliwatts) => Ok(milliwatts.into()),
        _ => Err(ReadError::Absent),
    }
}

fn averaged_power(device: &Device) -> Reading {
    Ok(device.power_usage()?.into())
}

/// Reads the memory of each process. One that both computes and draws is in both lists, with the
/// same figure. Clients of MPS have a list of their own.
fn memory_by_pid(device: &Device) -> Result<BTreeMap<u32, i64>, ReadError> {
    let mut processes = device.running_compute_processes()?;
    processes.extend(device.running_graphics_processes().unwrap_or_default());
    processes.extend(device.mps_running_compute_processes().unwrap_or_default());

    let mut memory = BTreeMap::new();
    for process in processes {
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
            memory.insert(process.pid, bytes as i64);
        }
    }
    Ok(memory)
}

/// Reads the latest load of each process since `seen_us`, and moves that time on.
fn load_by_pid(device: &Device, seen_us: &mut u64) -> Result<BTreeMap<u32, i64>, ReadError> {
    // NVML's samples carry the wall clock. After a step back, none would be new until the clock had
    // caught up.
    if *seen_us > wall_clock_us_ago(Duration::ZERO) {
        *seen_us = wall_clock_us_ago(SLOW);
    }
    let mut samples = match device.process_utilization_stats(*seen_us) {
        Ok(samples) => samples,
        Err(NvmlError::NotFound) => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    samples.retain(|sample| sample.pid != 0 && sample.sm_util <= 100);
    samples.sort_by_key(|sample| sample.timestamp);

    let mut loads = BTreeMap::new();
    for sample in samples {
        *seen_us = sample.timestamp;
        loads.insert(sample.pid, i64::from(sample.sm_util));
    }
    Ok(loads)
}

fn wall_clock_us_ago(ago: Duration) -> u64 {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(ago).as_micros() as u64
}
