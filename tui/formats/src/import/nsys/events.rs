//! The tables of an export that hold events.

use rustc_hash::FxHashMap;
use wire::codes::{Level, Memory, Overhead};
use wire::record::Shape;
use wire::{Event, Kind, ProcessId};

use super::codes::{self, NvtxRow};
use super::database::Database;
use super::global_id::GlobalId;
use super::machine::DeviceIds;
use crate::import::name_counts::NameCounts;
use crate::import::timeline::{StagedEvent, Timeline};
use crate::{Error, Progress};

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
/// This table holds the driver's calls as well as the runtime's.
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const CUDA_OVERHEAD: &str = "CUPTI_ACTIVITY_KIND_OVERHEAD";
const PROFILER_OVERHEAD: &str = "PROFILER_OVERHEAD";
const NVTX: &str = "NVTX_EVENTS";

/// The tables whose rows are imported as events.
pub const EVENT_TABLES: [&str; 8] = [
    KERNELS,
    COPIES,
    MEMSETS,
    GRAPHS,
    CALLS,
    CUDA_OVERHEAD,
    PROFILER_OVERHEAD,
    NVTX,
];

/// The columns that every table of GPU work has.
const WORK_COLUMNS: [&str; 6] = [
    "start",
    "end",
    "globalPid",
    "deviceId",
    "streamId",
    "correlationId",
];

/// The values of [`WORK_COLUMNS`] in one row.
type WorkValues = [i64; WORK_COLUMNS.len()];

/// What identifies an NVTX domain. Each process numbers its own.
#[derive(PartialEq, Eq, Hash)]
struct DomainKey {
    process_key: i64,
    id: i64,
}

/// Reads the events of an export into a timeline.
pub struct EventReader<'a> {
    database: &'a Database,
    timeline: &'a mut Timeline,
    device_ids: &'a mut DeviceIds,
    progress: &'a Progress,
    rows_read: u64,
    total_rows: u64,
}

impl<'a> EventReader<'a> {
    pub fn new(
        database: &'a Database,
        timeline: &'a mut Timeline,
        device_ids: &'a mut DeviceIds,
        progress: &'a Progress,
    ) -> Result<Self, Error> {
        let mut total_rows = 0;
        for table in EVENT_TABLES {
            let rows = database.count_rows(table)?;
            let has_times =
                database.has_column(table, "start") && database.has_column(table, "end");
            if rows > 0 && !has_times {
                return Err(Error::Malformed(format!(
                    "its table {table} has no `start` and `end`. Export it again"
                )));
            }
            total_rows += rows;
        }
        Ok(EventReader {
            database,
            timeline,
            device_ids,
            progress,
            rows_read: 0,
            total_rows,
        })
    }

    pub fn read_all(mut self) -> Result<(), Error> {
        self.read_kernels()?;
        self.read_copies()?;
        self.read_memsets()?;
        self.read_graphs()?;
        self.read_calls()?;
        self.read_nvtx()?;
        self.read_overhead(CUDA_OVERHEAD)?;
        self.read_overhead(PROFILER_OVERHEAD)
    }

    fn read_kernels(&mut self) -> Result<(), Error> {
        #[rustfmt::skip]
        let columns: [&str; 22] = work_columns_and(&[
            "graphId", "graphNodeId",
            "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ",
            "clusterX", "clusterY", "clusterZ", "registersPerThread", "staticSharedMemory",
            "dynamicSharedMemory", "localMemoryPerThread", "sharedMemoryExecuted",
        ]);
        // The demangled name is the one in nsys's own reports, and the only one in old exports.
        let name_columns = ["demangledName", "mangledName", "shortName"];
        let name_column = name_columns
            .into_iter()
            .find(|name| self.database.has_column(KERNELS, name));

        self.database.for_each_row(
            KERNELS,
            columns,
            [name_column.unwrap_or("name")],
            |row, [name]| {
                let [
                    start,
                    end,
                    pid,
                    device,
                    stream,
                    correlation,
                    graph,
                    graph_node,
                    launch @ ..,
                ] = row;
                let op = self.timeline.texts.add_kernel(&name, shape_of(launch))?;
                // A node's id holds its graph's in the upper half.
                let graph = if graph == 0 { graph_node >> 32 } else { graph };
                self.push_work(
                    [start, end, pid, device, stream, correlation],
                    Kind::Kernel,
                    op,
                    graph,
                )
            },
        )
    }

    fn read_copies(&mut self) -> Result<(), Error> {
        let columns: [&str; 10] = work_columns_and(&["bytes", "copyKind", "srcKind", "dstKind"]);
        let mut has_migrations = false;
        self.database.for_each_row(COPIES, columns, [], |row, []| {
            let [work @ .., bytes, copy_kind, source, destination] = row;
            has_migrations |= codes::is_migration(copy_kind);
            let source = self.memory(COPIES, "srcKind", source);
            let destination = self.memory(COPIES, "dstKind", destination);
            let route = codes::route(copy_kind, source, destination);
            self.push_work(work, Kind::Copy, route.to_op().into(), bytes)
        })?;

        if has_migrations {
            let text = "Migrations of unified memory are shown as copies. No call launches them, \
                so idle time before one has no known cause.";
            self.timeline.note(Level::INFO, text);
        }
        Ok(())
    }

    fn read_memsets(&mut self) -> Result<(), Error> {
        let columns: [&str; 8] = work_columns_and(&["bytes", "memKind"]);
        self.database.for_each_row(MEMSETS, columns, [], |row, []| {
            let [work @ .., bytes, memory_kind] = row;
            let Memory(code) = self.memory(MEMSETS, "memKind", memory_kind);
            self.push_work(work, Kind::Memset, code.into(), bytes)
        })
    }

    fn read_graphs(&mut self) -> Result<(), Error> {
        let columns: [&str; 7] = work_columns_and(&["graphId"]);
        self.database.for_each_row(GRAPHS, columns, [], |row, []| {
            let [work @ .., graph] = row;
            self.push_work(work, Kind::Graph, 0, graph)
        })
    }

    /// The kind of memory in a column. A column that is absent reads as 0, which is a kind too.
    fn memory(&self, table: &str, column: &str, kind: i64) -> Memory {
        if self.database.has_column(table, column) {
            codes::memory(kind)
        } else {
            Memory::default()
        }
    }

    fn read_calls(&mut self) -> Result<(), Error> {
        let columns = ["start", "end", "globalTid", "correlationId", "returnValue"];
        self.database
            .for_each_row(CALLS, columns, ["nameId"], |row, [name]| {
                let [start, end, thread, correlation, result] = row;
                let call = StagedEvent {
                    start,
                    end,
                    kind: Kind::Call,
                    op: self
                        .timeline
                        .texts
                        .add_name(codes::without_release(&name))?,
                    correlation: correlation as u32,
                    value: result,
                    ..StagedEvent::default()
                };
                self.push_on_thread(GlobalId(thread), call)
            })
    }

    fn read_nvtx(&mut self) -> Result<(), Error> {
        let domains = self.read_domains()?;
        let has_types = self.database.has_column(NVTX, "eventType");
        let mut unknown_types = NameCounts::default();

        let columns = ["start", "end", "eventType", "globalTid", "domainId"];
        self.database.for_each_row(
            NVTX,
            columns,
            ["text", "textId"],
            |row, [text, registered_text]| {
                let [start, end, event_type, thread, domain_id] = row;
                let thread = GlobalId(thread);
                let text = if text.is_empty() {
                    registered_text
                } else {
                    text
                };
                let row_type = if has_types {
                    NvtxRow::from_event_type(event_type)
                } else {
                    NvtxRow::PushedRange
                };
                let event = match row_type {
                    NvtxRow::Mark => StagedEvent::at(Kind::Mark, start),
                    NvtxRow::PushedRange => range(start, end),
                    NvtxRow::StartedRange => StagedEvent {
                        value: Event::UNNESTED,
                        ..range(start, end)
                    },
                    NvtxRow::ThreadName => return self.name_thread(thread, &text),
                    NvtxRow::DomainName | NvtxRow::OtherDefinition => return Ok(()),
                    NvtxRow::Unknown => {
                        unknown_types.add(&event_type.to_string(), 1);
                        return Ok(());
                    }
                };
                let domain = domains.get(&DomainKey {
                    process_key: thread.process_key(),
                    id: domain_id,
                });
                let op = self
                    .timeline
                    .texts
                    .add_label(domain.map_or("", String::as_str), &text)?;
                self.push_on_thread(thread, StagedEvent { op, ..event })
            },
        )?;

        if let Some(list) = unknown_types.list() {
            let text = format!(
                "NVTX events of unknown types were not imported. \
                 The types, with their rows: {list}."
            );
            self.timeline.note(Level::WARNING, text);
        }
        Ok(())
    }

    /// The name of each NVTX domain.
    fn read_domains(&self) -> Result<FxHashMap<DomainKey, String>, Error> {
        let mut domains = FxHashMap::default();
        self.database.for_each_row(
            NVTX,
            ["eventType", "globalTid", "domainId"],
            ["text"],
            |row, [name]| {
                let [event_type, thread, id] = row;
                if NvtxRow::from_event_type(event_type) == NvtxRow::DomainName {
                    domains.insert(
                        DomainKey {
                            process_key: GlobalId(thread).process_key(),
                            id,
                        },
                        name.into_owned(),
                    );
                }
                Ok(())
            },
        )?;
        Ok(domains)
    }

    fn name_thread(&mut self, thread: GlobalId, name: &str) -> Result<(), Error> {
        let process = self.process_of_row(thread)?;
        self.timeline.name_thread(process, thread.thread(), name);
        Ok(())
    }

    fn read_overhead(&mut self, table: &'static str) -> Result<(), Error> {
        let columns = ["start", "end", "globalTid", "correlationId", "overheadType"];
        self.database
            .for_each_row(table, columns, ["nameId"], |row, [name]| {
                let [start, end, thread, correlation, overhead_type] = row;
                let thread = GlobalId(thread);
                // nsys lists overhead in every process that it was loaded into, shells included.
                if self
                    .timeline
                    .known_process_id(thread.process_key())
                    .is_none()
                {
                    return Ok(());
                }
                let Overhead(code) =
                    codes::overhead(overhead_type, &name, table == PROFILER_OVERHEAD);
                let overhead = StagedEvent {
                    start,
                    end,
                    kind: Kind::Overhead,
                    op: code.into(),
                    correlation: correlation as u32,
                    ..StagedEvent::default()
                };
                self.push_on_thread(thread, overhead)
            })
    }

    fn push_work(
        &mut self,
        values: WorkValues,
        kind: Kind,
        op: u64,
        value: i64,
    ) -> Result<(), Error> {
        let [start, end, pid, cuda_device, stream, correlation] = values;
        let process = self.process_of_row(GlobalId(pid))?;
        self.timeline.push(StagedEvent {
            start,
            end,
            process,
            kind,
            op,
            value,
            lane: stream as u32,
            correlation: correlation as u32,
            device: self.device_ids.get(GlobalId(pid).pid(), cuda_device),
        })
    }

    fn push_on_thread(&mut self, thread: GlobalId, event: StagedEvent) -> Result<(), Error> {
        let process = self.process_of_row(thread)?;
        self.timeline.push(StagedEvent {
            process,
            lane: thread.thread().0,
            ..event
        })
    }

    /// The process that a row names. Every row asks once, so this also reports the progress.
    fn process_of_row(&mut self, id: GlobalId) -> Result<ProcessId, Error> {
        self.rows_read += 1;
        self.progress.set(self.rows_read, self.total_rows);
        self.timeline.process_id(id.process_key(), id.pid())
    }
}

/// [`WORK_COLUMNS`] followed by `more`. `N` must be the number of both together.
fn work_columns_and<const N: usize>(more: &[&'static str]) -> [&'static str; N] {
    [&WORK_COLUMNS, more]
        .concat()
        .try_into()
        .expect("N counts all the columns")
}

/// The shape in a kernel's columns, from `gridX` to `sharedMemoryExecuted`.
fn shape_of(values: [i64; 14]) -> Shape {
    let values = values.map(|value| value as u32);
    Shape {
        grid: [values[0], values[1], values[2]],
        block: [values[3], values[4], values[5]],
        cluster: [values[6], values[7], values[8]],
        registers: values[9],
        static_shared_bytes: values[10],
        dynamic_shared_bytes: values[11],
        local_bytes: values[12],
        shared_carveout_bytes: values[13],
        ..Shape::default()
    }
}

/// An NVTX range. One that never ended has no `end`, which reads as 0.
fn range(start: i64, end: i64) -> StagedEvent {
    if end == 0 {
        StagedEvent::at(Kind::OpenRange, start)
    } else {
        StagedEvent {
            start,
            end,
            kind: Kind::Range,
            ..StagedEvent::default()
        }
    }
}
