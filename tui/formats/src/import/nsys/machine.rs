//! What an export says about the machine and the run. Its copy of the environment is never read.

use std::collections::BTreeMap;

use wire::DeviceId;
use wire::codes::Level;
use wire::record::Device;

use super::database::Database;
use super::global_id::GlobalId;
use crate::Error;
use crate::import::timeline::{Timeline, short_name};

const GPUS: &str = "TARGET_INFO_GPU";

/// Exports from before 2022 describe their GPUs in this table, under CUDA's numbers.
const OLD_GPUS: &str = "TARGET_INFO_CUDA_GPU";

/// The table of the messages that nsys has for the user.
pub const DIAGNOSTICS: &str = "DIAGNOSTIC_EVENT";

/// The values of a message's `severity` that mean a warning or an error.
const WARNING_SEVERITIES: [i64; 2] = [2, 3];

/// No more than this many of nsys's warnings become notes.
const MAX_WARNINGS: usize = 8;

/// Turns a process's own number for a GPU into the machine's. Every rank may call its GPU 0.
#[derive(Default)]
pub struct DeviceIds {
    known: BTreeMap<CudaDevice, DeviceId>,
    /// The first process to use each of CUDA's numbers that the export does not translate.
    first_users: BTreeMap<DeviceId, u32>,
    /// Such a number that several processes use.
    ambiguous: Option<DeviceId>,
}

/// A GPU as one process numbers it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CudaDevice {
    pid: u32,
    cuda_id: i64,
}

impl DeviceIds {
    /// The machine's number for the GPU, or CUDA's if the export does not list it.
    pub fn get(&mut self, pid: u32, cuda_id: i64) -> DeviceId {
        if let Some(&known) = self.known.get(&CudaDevice { pid, cuda_id }) {
            return known;
        }
        let id = DeviceId(cuda_id as u16);
        if *self.first_users.entry(id).or_insert(pid) != pid {
            self.ambiguous = Some(id);
        }
        id
    }

    /// Warns if what the events show as one GPU may be several. Call it after the last event.
    pub fn warn_if_ambiguous(
        &self,
        database: &Database,
        timeline: &mut Timeline,
    ) -> Result<(), Error> {
        if let Some(id) = self.ambiguous
            && database.count_rows(GPUS)? != 1
        {
            timeline.warn_of_shared_number(id);
        }
        Ok(())
    }
}

/// Adds the export's GPUs to the timeline, and returns how its events number them.
pub fn describe_devices(database: &Database, timeline: &mut Timeline) -> Result<DeviceIds, Error> {
    let mut ids = DeviceIds::default();
    database.for_each_row(
        "TARGET_INFO_CUDA_DEVICE",
        ["pid", "cudaId", "gpuId"],
        [],
        |[pid, cuda_id, gpu_id], []| {
            ids.known.insert(
                CudaDevice {
                    pid: pid as u32,
                    cuda_id,
                },
                DeviceId(gpu_id as u16),
            );
            Ok(())
        },
    )?;
    if database.has_table(OLD_GPUS) {
        describe_old_gpus(database, timeline)?;
    } else {
        describe_gpus(database, timeline, ids.known.is_empty())?;
    }
    Ok(ids)
}

/// Reads [`OLD_GPUS`]. The size and the rate of memory are left out, because their units differ
/// from one version to the next.
fn describe_old_gpus(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    #[rustfmt::skip]
    let columns = [
        "deviceId",
        "computeCapabilityMajor", "computeCapabilityMinor", "l2CacheSize", "numMultiprocessors",
        "maxWarpsPerMultiprocessor", "maxBlocksPerMultiprocessor",
        "maxRegistersPerMultiprocessor", "maxSharedMemoryPerMultiprocessor",
    ];
    database.for_each_row(
        OLD_GPUS,
        columns,
        ["name"],
        |[id, properties @ ..], [name]| {
            timeline
                .devices
                .insert(DeviceId(id as u16), device(id, &name, properties));
            Ok(())
        },
    )
}

fn describe_gpus(
    database: &Database,
    timeline: &mut Timeline,
    has_only_cuda_ids: bool,
) -> Result<(), Error> {
    let mut by_cuda_id = BTreeMap::new();
    let mut count = 0;
    #[rustfmt::skip]
    let columns = [
        "id", "cuDevice", "totalMemory", "memoryBandwidth",
        "computeMajor", "computeMinor", "l2CacheSize", "smCount",
        "maxWarpsPerSm", "maxBlocksPerSm", "maxRegistersPerSm", "maxShmemPerSm",
    ];
    database.for_each_row(GPUS, columns, ["name", "uuid"], |row, [name, uuid]| {
        let [id, cuda_id, memory, bandwidth, properties @ ..] = row;
        let uuid = u128::from_str_radix(&uuid.trim_start_matches("GPU-").replace('-', ""), 16)
            .unwrap_or(0);
        let device = Device {
            uuid: uuid.to_be_bytes(),
            memory_bytes: memory as u64,
            memory_bytes_per_second: bandwidth as u64,
            ..device(id, &name, properties)
        };
        by_cuda_id.insert(DeviceId(cuda_id as u16), device.clone());
        timeline.devices.insert(device.id, device);
        count += 1;
        Ok(())
    })?;
    // Older exports have only CUDA's numbers in their events, and one list of them for all
    // processes.
    if has_only_cuda_ids && by_cuda_id.len() == count && database.has_column(GPUS, "cuDevice") {
        timeline.devices = by_cuda_id;
    }
    Ok(())
}

/// A device with the properties that both tables of GPUs have, in the order of their columns.
fn device(id: i64, name: &str, properties: [i64; 8]) -> Device<String> {
    let [
        major,
        minor,
        l2_bytes,
        sm_count,
        warps,
        blocks,
        registers,
        shared_bytes,
    ] = properties;
    Device {
        id: DeviceId(id as u16),
        name: short_name(name),
        compute_capability: [major as u32, minor as u32],
        l2_bytes: l2_bytes as u32,
        sm_count: sm_count as u32,
        warps_per_sm: warps as u32,
        blocks_per_sm: blocks as u32,
        registers_per_sm: registers as u32,
        shared_bytes_per_sm: shared_bytes as u32,
        ..Device::default()
    }
}

/// Adds names, the time base, the header and nsys's warnings to the timeline.
///
/// The events must have been read, since they tell the processes that matter from all others on
/// the machine.
pub fn describe_run(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    name_processes_and_threads(database, timeline)?;
    timeline.zero = Some(0);
    database.for_each_row(
        "TARGET_INFO_SESSION_START_TIME",
        ["utcEpochNs"],
        [],
        |[epoch_ns], []| {
            timeline.epoch_ns = Some(epoch_ns);
            Ok(())
        },
    )?;
    describe_header(database, timeline)?;
    pass_on_warnings(database, timeline)
}

fn name_processes_and_threads(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    database.for_each_row("PROCESSES", ["globalPid"], ["name"], |[id], [name]| {
        if let Some(process) = timeline.known_process_id(GlobalId(id).process_key()) {
            timeline.process_mut(process).name = short_name(&name);
        }
        Ok(())
    })?;
    database.for_each_row("ThreadNames", ["globalTid"], ["nameId"], |[id], [name]| {
        let id = GlobalId(id);
        // A name that the program gave through NVTX is the better one.
        if let Some(process) = timeline.known_process_id(id.process_key())
            && !timeline.has_thread_name(process, id.thread())
        {
            timeline.name_thread(process, id.thread(), &name);
        }
        Ok(())
    })
}

fn describe_header(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    let header = &mut timeline.header;
    let mut command = Vec::new();
    for table in [
        "TARGET_INFO_SYSTEM_ENV",
        "EXPORT_META_DATA",
        "META_DATA_EXPORT",
        "META_DATA_CAPTURE",
    ] {
        database.for_each_row(table, [], ["name", "value"], |[], [name, value]| {
            match &*name {
                "Hostname" => header.host = short_name(&value),
                "OsDescription" => header.system = short_name(&value),
                "NvDriverVersion" => header.driver = short_name(&value),
                "EXPORT_PRODUCT_VERSION" => {
                    header.producer = format!("Nsight Systems {}", short_name(&value))
                }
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

/// Makes notes of the warnings in which nsys says that it dropped CUDA events, or why it has none.
fn pass_on_warnings(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    let mut warnings = Vec::new();
    database.for_each_row(DIAGNOSTICS, ["severity"], ["text"], |[severity], [text]| {
        let matters = WARNING_SEVERITIES.contains(&severity)
            && (text.contains("CUDA") || text.contains("CUPTI"));
        let text = format!(
            "nsys warned: {}",
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        );
        if matters && warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
        Ok(())
    })?;
    for text in warnings {
        timeline.note(Level::WARNING, text);
    }
    Ok(())
}
