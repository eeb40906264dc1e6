//! What an export says about the machine and the run. Its copy of the environment is never read.

use std::collections::BTreeMap;

use wire::DeviceId;
use wire::codes::Level;
use wire::record::Device;

use super::GlobalId;
use super::database::Database;
use crate::Error;
use crate::timeline::{Timeline, short};

/// The machine's number for a GPU, by pid and that process's own number for it. Every rank may call its GPU 0.
pub type DeviceNumbers = BTreeMap<(u32, i64), DeviceId>;

const GPUS: &str = "TARGET_INFO_GPU";
/// Exports from before 2022 describe their GPUs here, under CUDA's numbers.
const OLD_GPUS: &str = "TARGET_INFO_CUDA_GPU";
const WARNING_SEVERITIES: [i64; 2] = [2, 3];
const MAX_WARNINGS: usize = 8;

pub fn describe_devices(database: &Database, timeline: &mut Timeline) -> Result<DeviceNumbers, Error> {
    let mut numbers = DeviceNumbers::new();
    database.rows("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"], [], |[pid, cuda_id, gpu_id], []| {
        numbers.insert((pid as u32, cuda_id), DeviceId(gpu_id as u16));
        Ok(())
    })?;
    if database.has_table(OLD_GPUS) {
        describe_old_gpus(database, timeline)?;
    } else {
        describe_gpus(database, timeline, numbers.is_empty())?;
    }
    Ok(numbers)
}

/// Its sizes and rates of memory are left out, because their units differ from one version to the next.
fn describe_old_gpus(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    #[rustfmt::skip]
    let columns = [
        "deviceId", "computeCapabilityMajor", "computeCapabilityMinor", "l2CacheSize", "numMultiprocessors",
        "maxWarpsPerMultiprocessor", "maxBlocksPerMultiprocessor", "maxRegistersPerMultiprocessor",
        "maxSharedMemoryPerMultiprocessor",
    ];
    database.rows(OLD_GPUS, columns, ["name"], |[id, build @ ..], [name]| {
        timeline.devices.insert(DeviceId(id as u16), device(id, &name, build));
        Ok(())
    })
}

fn describe_gpus(database: &Database, timeline: &mut Timeline, has_only_cuda_ids: bool) -> Result<(), Error> {
    let mut by_cuda_id = BTreeMap::new();
    let mut count = 0;
    #[rustfmt::skip]
    let columns = [
        "id", "cuDevice", "totalMemory", "memoryBandwidth", "computeMajor", "computeMinor", "l2CacheSize", "smCount",
        "maxWarpsPerSm", "maxBlocksPerSm", "maxRegistersPerSm", "maxShmemPerSm",
    ];
    database.rows(GPUS, columns, ["name", "uuid"], |[id, cuda_id, memory, bandwidth, build @ ..], [name, uuid]| {
        let uuid = u128::from_str_radix(&uuid.trim_start_matches("GPU-").replace('-', ""), 16).unwrap_or(0);
        let device = Device {
            uuid: uuid.to_be_bytes(),
            memory_bytes: memory as u64,
            memory_bytes_per_second: bandwidth as u64,
            ..device(id, &name, build)
        };
        by_cuda_id.insert(DeviceId(cuda_id as u16), device.clone());
        timeline.devices.insert(device.id, device);
        count += 1;
        Ok(())
    })?;
    // Older exports have only CUDA's numbers in their events, and one list of them for all processes.
    if has_only_cuda_ids && by_cuda_id.len() == count && database.has_column(GPUS, "cuDevice") {
        timeline.devices = by_cuda_id;
    }
    Ok(())
}

fn device(id: i64, name: &str, build: [i64; 8]) -> Device<String> {
    let [major, minor, l2_bytes, sm_count, warps_per_sm, blocks_per_sm, registers_per_sm, shared_bytes_per_sm] =
        build.map(|number| number as u32);
    Device {
        id: DeviceId(id as u16),
        name: short(name),
        compute_capability: [major, minor],
        l2_bytes,
        sm_count,
        warps_per_sm,
        blocks_per_sm,
        registers_per_sm,
        shared_bytes_per_sm,
        ..Device::default()
    }
}

/// Call it after the events, which tell the processes that matter from all others on the machine.
pub fn describe_run(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    database.rows("PROCESSES", ["globalPid"], ["name"], |[id], [name]| {
        if let Some(process) = timeline.known_process(GlobalId(id).process_key()) {
            timeline.program(process).name = short(&name);
        }
        Ok(())
    })?;
    database.rows("ThreadNames", ["globalTid"], ["nameId"], |[id], [name]| {
        if let Some(process) = timeline.known_process(GlobalId(id).process_key())
            && !timeline.has_thread_name(process, GlobalId(id).thread())
        {
            timeline.name_thread(process, GlobalId(id).thread(), &name);
        }
        Ok(())
    })?;
    timeline.zero = Some(0);
    database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], [], |[epoch_ns], []| {
        timeline.epoch_ns = Some(epoch_ns);
        Ok(())
    })?;
    describe_header(database, timeline)?;
    pass_on_warnings(database, timeline)
}

fn describe_header(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    let (header, mut command) = (&mut timeline.header, Vec::new());
    for table in ["TARGET_INFO_SYSTEM_ENV", "EXPORT_META_DATA", "META_DATA_EXPORT", "META_DATA_CAPTURE"] {
        database.rows(table, [], ["name", "value"], |[], [name, value]| {
            match &*name {
                "Hostname" => header.host = short(&value),
                "OsDescription" => header.system = short(&value),
                "NvDriverVersion" => header.driver = short(&value),
                "EXPORT_PRODUCT_VERSION" => header.producer = format!("Nsight Systems {}", short(&value)),
                _ if name == "PROCESS_0:COMMAND" || name.starts_with("PROCESS_0:ARGUMENT_") => {
                    command.push(value.into_owned());
                }
                _ => {}
            }
            Ok(())
        })?;
    }
    let command = shlex::try_join(command.iter().map(String::as_str)).unwrap_or_default();
    header.command = wire::limits::clip(&command).to_owned();
    Ok(())
}

/// This is where nsys says that it dropped CUDA events, or why it has none.
fn pass_on_warnings(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    let mut warnings = Vec::new();
    database.rows("DIAGNOSTIC_EVENT", ["severity"], ["text"], |[severity], [text]| {
        let matters = WARNING_SEVERITIES.contains(&severity) && (text.contains("CUDA") || text.contains("CUPTI"));
        let text = format!("nsys warned: {}", text.split_whitespace().collect::<Vec<_>>().join(" "));
        if matters && warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
        Ok(())
    })?;
    warnings.into_iter().for_each(|text| timeline.note(Level::WARNING, text));
    Ok(())
}
