//! The tables of an export that hold events.

use rustc_hash::FxHashMap;
use wire::codes::{Direction, Level, Memory, Overhead, Route};
use wire::record::Shape;
use wire::{DeviceId, Event, Kind, ProcessId};

use super::GlobalId;
use super::database::Database;
use super::machine::DeviceNumbers;
use crate::output::Tally;
use crate::timeline::{Staged, Timeline};
use crate::{Error, Progress};

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
/// Driver calls too.
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const CUDA_OVERHEAD: &str = "CUPTI_ACTIVITY_KIND_OVERHEAD";
const PROFILER_OVERHEAD: &str = "PROFILER_OVERHEAD";
const NVTX: &str = "NVTX_EVENTS";
pub const TABLES: [&str; 8] = [KERNELS, COPIES, MEMSETS, GRAPHS, CALLS, CUDA_OVERHEAD, PROFILER_OVERHEAD, NVTX];

/// Values of `NVTX_EVENTS.eventType`, as an export's table `ENUM_NSYS_EVENT_TYPE` lists them. The imported ones are
/// events that nsys read from an NVTXT file.
mod nvtx {
    pub const MARK: i64 = 34;
    pub const THREAD_NAME: i64 = 39;
    pub const PUSHED_RANGE: i64 = 59;
    pub const STARTED_RANGE: i64 = 60;
    pub const IMPORTED_MARK: i64 = 65;
    pub const IMPORTED_PUSHED_RANGE: i64 = 70;
    pub const IMPORTED_STARTED_RANGE: i64 = 71;
    pub const IMPORTED_THREAD_NAME: i64 = 72;
    pub const DOMAIN: i64 = 75;
    /// Rows that are not events: they name categories, processes, files and CUDA's objects, or begin or end a domain.
    pub const DEFINITIONS: [i64; 9] = [33, 64, 73, 74, DOMAIN, 76, 97, 98, 99];
}

pub struct Events<'a> {
    database: &'a Database,
    timeline: &'a mut Timeline,
    devices: DeviceNumbers,
    progress: &'a Progress,
    rows_read: u64,
    rows: u64,
}

impl<'a> Events<'a> {
    pub fn new(
        database: &'a Database,
        timeline: &'a mut Timeline,
        devices: DeviceNumbers,
        progress: &'a Progress,
    ) -> Result<Self, Error> {
        let mut rows = 0;
        for table in TABLES {
            let count = database.count(table)?;
            if count > 0 && !(database.has_column(table, "start") && database.has_column(table, "end")) {
                return Err(Error::Malformed(format!("its table {table} has no `start` and `end`. Export it again")));
            }
            rows += count;
        }
        Ok(Events { database, timeline, devices, progress, rows_read: 0, rows })
    }

    pub fn read_all(mut self) -> Result<(), Error> {
        self.read_kernels()?;
        self.read_other_work()?;
        self.read_calls()?;
        self.read_nvtx()?;
        self.read_overhead()
    }

    fn read_kernels(&mut self) -> Result<(), Error> {
        #[rustfmt::skip]
        let columns = [
            "start", "end", "globalPid", "deviceId", "streamId", "correlationId", "graphId", "graphNodeId",
            "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "clusterX", "clusterY", "clusterZ",
            "registersPerThread", "staticSharedMemory", "dynamicSharedMemory", "localMemoryPerThread",
            "sharedMemoryExecuted",
        ];
        // The demangled name is the one in nsys's own reports, and the only one in old exports.
        let names = ["demangledName", "mangledName", "shortName"];
        let name = names.into_iter().find(|name| self.database.has_column(KERNELS, name)).unwrap_or("name");
        self.database.rows(KERNELS, columns, [name], |row, [name]| {
            let [start, end, pid, device, stream, correlation, graph, graph_node, launch @ ..] = row;
            let launch = launch.map(|number| number as u32);
            let triple = |first: usize| std::array::from_fn(|index| launch[first + index]);
            let [.., registers, static_shared_bytes, dynamic_shared_bytes, local_bytes, shared_carveout_bytes] = launch;
            let shape = Shape {
                grid: triple(0),
                block: triple(3),
                cluster: triple(6),
                registers,
                static_shared_bytes,
                dynamic_shared_bytes,
                local_bytes,
                shared_carveout_bytes,
                ..Shape::default()
            };
            let op = self.timeline.texts.kernel(&name, shape)?;
            // A node's id holds its graph's in the upper half.
            let graph = if graph == 0 { graph_node >> 32 } else { graph };
            self.push_work([start, end, pid, device, stream, correlation], Kind::Kernel, op, graph)
        })
    }

    fn read_other_work(&mut self) -> Result<(), Error> {
        let database = self.database;
        let columns = |a, b, c, d| ["start", "end", "globalPid", "deviceId", "streamId", "correlationId", a, b, c, d];
        let memory = |table, column, kind| if database.has_column(table, column) { memory(kind) } else { Memory(0) };
        let mut migrates = false;
        database.rows(COPIES, columns("bytes", "copyKind", "srcKind", "dstKind"), [], |row, []| {
            let [work @ .., bytes, kind, source, destination] = row;
            migrates |= kind > Direction::PEER_TO_PEER.0.into();
            let route = route(kind, memory(COPIES, "srcKind", source), memory(COPIES, "dstKind", destination));
            self.push_work(work, Kind::Copy, route.to_op().into(), bytes)
        })?;
        if migrates {
            let text = "Migrations of unified memory are shown as copies. No call launches them, so idle time before \
                        one has no known cause.";
            self.timeline.note(Level::INFO, text.to_owned());
        }
        database.rows(MEMSETS, columns("bytes", "memKind", "", ""), [], |[work @ .., bytes, kind, _, _], []| {
            self.push_work(work, Kind::Memset, memory(MEMSETS, "memKind", kind).0.into(), bytes)
        })?;
        database.rows(GRAPHS, columns("graphId", "", "", ""), [], |[work @ .., graph, _, _, _], []| {
            self.push_work(work, Kind::Graph, 0, graph)
        })
    }

    fn read_calls(&mut self) -> Result<(), Error> {
        let columns = ["start", "end", "globalTid", "correlationId", "returnValue"];
        self.database.rows(CALLS, columns, ["nameId"], |[start, end, thread, correlation, value], [name]| {
            let op = self.timeline.texts.label("", without_version(&name))?;
            let correlation = correlation as u32;
            self.push(thread, Staged { start, end, kind: Kind::Call, op, correlation, value, ..Staged::default() })
        })
    }

    fn read_nvtx(&mut self) -> Result<(), Error> {
        let mut domains = FxHashMap::default();
        let process_of = |thread| GlobalId(thread).process_key();
        self.database.rows(NVTX, ["eventType", "globalTid", "domainId"], ["text"], |[kind, thread, id], [text]| {
            domains.extend((kind == nvtx::DOMAIN).then(|| ((process_of(thread), id), text.into_owned())));
            Ok(())
        })?;
        let is_typed = self.database.has_column(NVTX, "eventType");
        let columns = ["start", "end", "eventType", "globalTid", "domainId"];
        let mut unknown_types = Tally::default();
        self.database.rows(
            NVTX,
            columns,
            ["text", "textId"],
            |[start, end, kind, thread, domain], [text, registered]| {
                let text = if text.is_empty() { registered } else { text };
                let range = if end == 0 { Kind::OpenRange } else { Kind::Range };
                let (kind, value) = match if is_typed { kind } else { nvtx::PUSHED_RANGE } {
                    nvtx::MARK | nvtx::IMPORTED_MARK => (Kind::Mark, 0),
                    nvtx::PUSHED_RANGE | nvtx::IMPORTED_PUSHED_RANGE => (range, 0),
                    nvtx::STARTED_RANGE | nvtx::IMPORTED_STARTED_RANGE => (range, Event::UNNESTED),
                    nvtx::THREAD_NAME | nvtx::IMPORTED_THREAD_NAME => {
                        let process = self.process(thread)?;
                        self.timeline.name_thread(process, GlobalId(thread).thread(), &text);
                        return Ok(());
                    }
                    other => {
                        if !nvtx::DEFINITIONS.contains(&other) {
                            unknown_types.add(&other.to_string(), 1);
                        }
                        return Ok(());
                    }
                };
                let domain = domains.get(&(process_of(thread), domain)).map_or("", String::as_str);
                let (op, end) =
                    (self.timeline.texts.label(domain, &text)?, if kind == Kind::Range { end } else { start });
                self.push(thread, Staged { start, end, kind, op, value, ..Staged::default() })
            },
        )?;
        if let Some(list) = unknown_types.list() {
            let text = format!("NVTX events of unknown types were not imported. The types, with their rows: {list}.");
            self.timeline.note(Level::WARNING, text);
        }
        Ok(())
    }

    fn read_overhead(&mut self) -> Result<(), Error> {
        let columns = ["start", "end", "globalTid", "correlationId", "overheadType"];
        for table in [CUDA_OVERHEAD, PROFILER_OVERHEAD] {
            self.database.rows(table, columns, ["nameId"], |[start, end, thread, correlation, kind], [name]| {
                // nsys lists overhead in every process that it was loaded into, shells included.
                if self.timeline.known_process(GlobalId(thread).process_key()).is_none() {
                    return Ok(());
                }
                let op = overhead(table == PROFILER_OVERHEAD, kind, &name.to_ascii_lowercase()).0.into();
                let correlation = correlation as u32;
                self.push(thread, Staged { start, end, kind: Kind::Overhead, op, correlation, ..Staged::default() })
            })?;
        }
        Ok(())
    }

    fn push_work(&mut self, row: [i64; 6], kind: Kind, op: u64, value: i64) -> Result<(), Error> {
        let [start, end, pid, device, stream, correlation] = row;
        let process = self.process(pid)?;
        let device = self.devices.get(&(GlobalId(pid).pid(), device)).copied().unwrap_or(DeviceId(device as u16));
        let (lane, correlation) = (stream as u32, correlation as u32);
        self.timeline.push(Staged { start, end, process, kind, op, value, lane, correlation, device })
    }

    fn push(&mut self, thread: i64, staged: Staged) -> Result<(), Error> {
        let process = self.process(thread)?;
        self.timeline.push(Staged { process, lane: GlobalId(thread).thread().0, ..staged })
    }

    /// Every row asks once, so this also counts them.
    fn process(&mut self, id: i64) -> Result<ProcessId, Error> {
        self.rows_read += 1;
        self.progress.set(self.rows_read, self.rows);
        self.timeline.process(GlobalId(id).process_key(), GlobalId(id).pid())
    }
}

/// nsys counts from 0 where CUPTI counts from 1.
fn memory(kind: i64) -> Memory {
    Memory(if (0..7).contains(&kind) { kind as u8 + 1 } else { 0 })
}

/// Kinds past CUPTI's are migrations of unified memory.
fn route(kind: i64, source: Memory, destination: Memory) -> Route {
    let migration = |direction| Route { direction, source: Memory::MANAGED, destination: Memory::MANAGED };
    match kind {
        11 => migration(Direction::HOST_TO_DEVICE),
        12 => migration(Direction::DEVICE_TO_HOST),
        13 => migration(Direction::DEVICE_TO_DEVICE),
        _ => Route { direction: Direction(kind as u8), source, destination },
    }
}

/// Old exports have no `overheadType`, and list CUDA's own costs among the profiler's.
fn overhead(listed_as_profiler: bool, kind: i64, name: &str) -> Overhead {
    let named = |word| name.contains(word);
    match kind {
        _ if kind == 2 || named("jit") || named("compil") => Overhead::JIT,
        _ if kind == 6 || named("module load") => Overhead::MODULE_LOAD,
        _ if kind == 7 || named("function load") => Overhead::FUNCTION_LOAD,
        _ if kind == 8 || named("command buffer") => Overhead::COMMAND_BUFFER_FULL,
        _ if kind == 3 || named("flush") => Overhead::FLUSH,
        _ if kind == 4 || named("instrumentation") => Overhead::INSTRUMENTATION,
        _ if kind == 5 || listed_as_profiler && name != "unknown" => Overhead::RESOURCE,
        _ => Overhead::default(),
    }
}

/// `cudaMalloc_v3020` names the CUDA release that brought the function. `cuMemAlloc_v2` is the function's own name.
fn without_version(name: &str) -> &str {
    match name.rsplit_once("_v") {
        Some((function, release)) if release.len() >= 4 && release.bytes().all(|byte| byte.is_ascii_digit()) => {
            function
        }
        _ => name,
    }
}
