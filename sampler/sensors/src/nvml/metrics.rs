//! One GPU's NVML sensors. Calls can take a driver lock that launches need too, so the dear ones come seldom.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_POWER_INSTANT;
use wire::DeviceId;

use crate::gate::{Gate, Power};
use crate::sensor::{MEDIUM, Missing, SLOW, Sensor, Series, Turn, Unit};
use crate::total::Total;

const FAST: Duration = Duration::ZERO;
/// The driver averages the load over at least a sixth of a second, and asking costs ten times what a clock does.
const LOAD_PERIOD: Duration = Duration::from_millis(200);

/// NVML spins while it waits for the GPU, so its time is all the CPU's.
const ALLOWANCE: Duration = Duration::from_micros(100);

type Query = fn(&Device) -> Result<i64, NvmlError>;

const PLAIN: &[(&str, Unit, Duration, Query)] = &[
    ("clock", Unit::MEGAHERTZ, FAST, |gpu| Ok(gpu.clock_info(Clock::SM)?.into())),
    ("memory.used", Unit::BYTES, FAST, |gpu| Ok(gpu.memory_info()?.used as i64)),
    ("throttle", Unit::NUMBER, FAST, |gpu| match gpu.current_throttle_reasons_strict() {
        Err(NvmlError::IncorrectBits(nvml_wrapper::error::Bits::U64(bits))) => Ok(bits as i64),
        reasons => Ok(reasons?.bits() as i64),
    }),
    ("temp", Unit("C", 0), MEDIUM, |gpu| Ok(gpu.temperature(TemperatureSensor::Gpu)?.into())),
    ("memory.clock", Unit::MEGAHERTZ, SLOW, |gpu| Ok(gpu.clock_info(Clock::Memory)?.into())),
    ("power.limit", Unit::MILLIWATTS, SLOW, |gpu| Ok(gpu.enforced_power_limit()?.into())),
    ("fan", Unit::PERCENT, SLOW, |gpu| Ok(gpu.fan_speed(0)?.into())),
    ("encoder.load", Unit::PERCENT, SLOW, |gpu| Ok(gpu.encoder_utilization()?.utilization.into())),
    ("decoder.load", Unit::PERCENT, SLOW, |gpu| Ok(gpu.decoder_utilization()?.utilization.into())),
];

impl From<NvmlError> for Missing {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::NoPermission => Missing::Denied,
            NvmlError::NotSupported
            | NvmlError::InvalidArg
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_) => Missing::Absent,
            _ => Missing::Failed,
        }
    }
}

/// The reader of one card or MIG instance.
pub struct Gpu {
    pub device: Device<'static>,
    pub id: DeviceId,
    /// Further GPUs of the recording for which the same readings hold.
    pub other_ids: Vec<DeviceId>,
    /// What its metrics name as their source.
    pub source: &'static str,
    /// The metrics to take, if not all.
    only: Option<Vec<&'static str>>,
    /// Set if the GPU may power down.
    pub gate: Option<Mutex<Gate>>,
}

impl Gpu {
    pub fn new(device: Device<'static>, id: DeviceId) -> Self {
        Gpu { device, id, other_ids: Vec::new(), source: "NVML", only: None, gate: None }
    }

    /// Leaves out every metric that is not among `names`.
    pub fn keep_only(&mut self, names: &[&'static str]) {
        self.only.get_or_insert_with(|| names.to_vec()).retain(|name| names.contains(name));
    }

    pub fn sensors(self, total: Arc<Total>) -> Vec<Sensor> {
        let gpu = Arc::new(self);
        let plain = PLAIN.iter().map(|&(name, unit, period, query)| {
            gpu.sensor(name, unit, period, move |gpu, series, turn| {
                turn.put_or_retire(series, query(&gpu.device).map_err(Missing::from));
            })
        });
        let others = [gpu.load(), gpu.power(total), gpu.process_memory(), gpu.process_load()];
        plain.chain(others).flatten().map(|sensor| Sensor { allowance: ALLOWANCE, ..sensor }).collect()
    }

    fn series(&self, name: &str, unit: Unit) -> Option<Series> {
        if self.only.as_ref().is_some_and(|only| !only.contains(&name)) {
            return None;
        }
        let mut series = Series::new(format!("gpu{}.{name}", self.id), unit, self.source);
        series.aliases = self.other_ids.iter().map(|id| format!("gpu{id}.{name}")).collect();
        Some(series)
    }

    fn with_gate<T>(&self, act: impl FnOnce(&mut Gate) -> T) -> Option<T> {
        self.gate.as_ref().map(|gate| act(&mut gate.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn power_state(&self) -> Power {
        self.with_gate(Gate::power).unwrap_or(Power::On)
    }

    /// A sensor that leaves the GPU alone while it rests or is off.
    fn sensor(
        self: &Arc<Self>,
        name: &str,
        unit: Unit,
        period: Duration,
        mut read: impl FnMut(&Gpu, &mut Series, &mut Turn) + Send + 'static,
    ) -> Option<Sensor> {
        let (gpu, mut series) = (Arc::clone(self), self.series(name, unit)?);
        if name.starts_with("process.") {
            series = series.per_pid();
        }
        let sensor = Sensor::new(series.name.clone(), move |turn| {
            if gpu.power_state() == Power::On {
                read(&gpu, &mut series, turn);
            }
        });
        Some(sensor.at_most_every(period))
    }

    fn load(self: &Arc<Self>) -> Option<Sensor> {
        let (gpu, mut load) = (Arc::clone(self), self.series("load", Unit::PERCENT)?);
        let memory_load = self.series("memory.load", Unit::PERCENT);
        load.pause = self.with_gate(Gate::rest).unwrap_or_default();
        let sensor = Sensor::new(load.name.clone(), move |turn| match gpu.power_state() {
            Power::Resting => {}
            Power::Off => turn.put(&load, Ok(0)),
            Power::On => {
                let rates =
                    gpu.device.utilization_rates().map(|rates| (rates.gpu, rates.memory)).map_err(Missing::from);
                gpu.with_gate(|gate| gate.saw(rates.is_ok_and(|rates| rates.0 > 0)));
                turn.put_or_retire(&load, rates.map(|rates| rates.0.into()));
                memory_load.iter().for_each(|series| turn.put(series, rates.map(|rates| rates.1.into())));
            }
        });
        Some(sensor.at_most_every(LOAD_PERIOD))
    }

    /// The plain call averages over a second on newer GPUs and costs eight times as much, so it is the fallback.
    fn power(self: &Arc<Self>, total: Arc<Total>) -> Option<Sensor> {
        let mut has_instant = true;
        self.sensor("power", Unit::MILLIWATTS, FAST, move |gpu, series, turn| {
            let mut reading = if has_instant { instant_power(&gpu.device) } else { Err(Missing::Absent) };
            if reading == Err(Missing::Absent) {
                if std::mem::take(&mut has_instant) {
                    series.source += ", averaged by the driver";
                }
                reading = gpu.device.power_usage().map(i64::from).map_err(Missing::from);
            }
            turn.put_or_retire(series, reading);
            total.put(turn, &series.name, reading);
        })
    }

    fn process_memory(self: &Arc<Self>) -> Option<Sensor> {
        self.sensor("process.memory", Unit::BYTES, SLOW, |gpu, series, turn| {
            turn.put_per_pid(series, processes(&gpu.device));
        })
    }

    fn process_load(self: &Arc<Self>) -> Option<Sensor> {
        // Without a start, NVML would give all that it remembers from before the recording.
        let wall_us_ago = |ago| UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(ago).as_micros() as u64;
        let mut seen_us = wall_us_ago(SLOW);
        self.sensor("process.load", Unit::PERCENT, SLOW, move |gpu, series, turn| {
            // NVML's samples carry the wall clock. After a step back, none would be new until it had caught up.
            if seen_us > wall_us_ago(Duration::ZERO) {
                seen_us = wall_us_ago(SLOW);
            }
            let loads = match gpu.device.process_utilization_stats(seen_us) {
                Err(NvmlError::NotFound) => Ok(Vec::new()),
                samples => samples.map_err(Missing::from),
            };
            let loads = loads.map(|mut samples| {
                samples.retain(|sample| sample.pid != 0 && sample.sm_util <= 100);
                samples.sort_by_key(|sample| sample.timestamp);
                seen_us = samples.last().map_or(seen_us, |sample| sample.timestamp);
                samples.iter().map(|sample| (sample.pid, i64::from(sample.sm_util))).collect::<BTreeMap<_, _>>()
            });
            turn.put_per_pid(series, loads);
        })
    }
}

fn instant_power(device: &Device) -> Result<i64, Missing> {
    let sample = device.field_values_for(&[FieldId(NVML_FI_DEV_POWER_INSTANT)])?.pop().ok_or(Missing::Absent)?;
    match sample?.value? {
        SampleValue::U32(milliwatts) => Ok(milliwatts.into()),
        _ => Err(Missing::Absent),
    }
}

/// A process that both computes and draws is in both lists, with the same figure. Clients of MPS have a list of their own.
fn processes(device: &Device) -> Result<BTreeMap<u32, i64>, Missing> {
    let mut all = device.running_compute_processes()?;
    all.extend(device.running_graphics_processes().unwrap_or_default());
    all.extend(device.mps_running_compute_processes().unwrap_or_default());
    let known = all.into_iter().filter_map(|process| match process.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some((process.pid, bytes as i64)),
        UsedGpuMemory::Unavailable => None,
    });
    Ok(known.collect())
}
