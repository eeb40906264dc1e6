//! The `trace.json.gz` of XLA's profiler, which JAX and TensorFlow 2 share. It has no categories.
//! Each GPU is a "process", and its streams are among that one's "threads".

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use wire::DeviceId;
use wire::codes::{Memory, Route};
use wire::record::Shape;

use super::{Meaning, Operation, Work, leading_number};
use crate::import::chrome::cuda;
use crate::import::chrome::event::{RowId, TraceEvent};
use crate::limits;

pub const ADVICE_WITHOUT_WORK: &str =
    "JAX and TensorFlow record it if they run on a GPU and find the CUPTI library.";

/// The profiler writes only the earliest events of a run, and by default this many.
const DEFAULT_EVENT_LIMIT: u64 = 1_000_000;

/// Events that start together with the last one may be written too.
const MAX_EVENTS_PAST_LIMIT: u64 = 100;

/// Rows after this many are not looked at.
const MAX_STREAMS: usize = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
struct RowKey {
    pid: i64,
    tid: i64,
}

impl RowKey {
    fn of(event: &TraceEvent) -> Self {
        RowKey {
            pid: RowId::of(event.pid).key,
            tid: RowId::of(event.tid).key,
        }
    }
}

#[derive(Default)]
pub struct Rows {
    gpus_by_pid: FxHashMap<i64, DeviceId>,
    streams: FxHashMap<RowKey, u32>,
    event_count: u64,
}

/// Whether this is the name of the host or of a GPU, which a machine's name may precede.
pub fn is_plane_name(name: &str) -> bool {
    name.contains("/host:CPU") || gpu_named(name).is_some()
}

fn gpu_named(name: &str) -> Option<DeviceId> {
    let (_, number) = name.split_once("/device:GPU:")?;
    leading_number(number).map(DeviceId)
}

impl Rows {
    /// Returns whether the process is a GPU.
    pub fn name_process(&mut self, event: &TraceEvent, name: &str) -> bool {
        let Some(device) = gpu_named(name) else {
            return false;
        };
        if self.gpus_by_pid.len() < limits::GPUS {
            self.gpus_by_pid.insert(RowId::of(event.pid).key, device);
        }
        true
    }

    /// Takes a name such as `Stream #13(Compute,MemcpyD2D)`.
    pub fn name_thread(&mut self, event: &TraceEvent, name: &str) {
        if let Some(stream) = name.strip_prefix("Stream #").and_then(leading_number)
            && self.streams.len() < MAX_STREAMS
        {
            self.streams.insert(RowKey::of(event), stream);
        }
    }

    pub fn meaning<'a>(&mut self, event: &TraceEvent<'a>) -> Meaning<'a> {
        self.event_count += 1;
        let row = RowKey::of(event);
        let Some(&device) = self.gpus_by_pid.get(&row.pid) else {
            return host_meaning(event);
        };
        // A GPU's other rows group its work by step, module and operator.
        let Some(&stream) = self.streams.get(&row) else {
            return Meaning::Restated;
        };
        Meaning::Work(Work {
            device,
            stream,
            correlation: cuda::correlation_id(event.args.get("correlation_id")),
            operation: operation(event),
        })
    }

    /// What to tell the user if the profiler seems to have left out the end of the run.
    pub fn warning(&self) -> Option<&'static str> {
        let excess = self.event_count.checked_sub(DEFAULT_EVENT_LIMIT)?;
        (excess <= MAX_EVENTS_PAST_LIMIT).then_some(
            "The file has a million events, which is where its profiler stops writing, so the end \
             of the run is probably missing. Profile fewer steps.",
        )
    }
}

fn host_meaning<'a>(event: &TraceEvent<'a>) -> Meaning<'a> {
    let correlation = cuda::correlation_id(event.args.get("correlation_id"));
    // Only the calls that launch work have ids.
    if correlation != 0 || is_driver_function(event.name.unquoted()) {
        let function = called_function(event);
        Meaning::Call {
            function,
            correlation,
        }
    } else if event.name.unquoted().starts_with(b"$") {
        Meaning::Range("python")
    } else if event.args.get("step_num").is_absent() {
        Meaning::Range("cpu_op")
    } else {
        Meaning::Range("user_annotation")
    }
}

fn is_driver_function(name: &[u8]) -> bool {
    matches!(name, [b'c', b'u', b'A'..=b'Z', b'a'..=b'z', ..])
}

/// The driver's function that a call ran. The file names most calls after their work instead, and
/// those get the plainest function that launches such work.
fn called_function<'a>(event: &TraceEvent<'a>) -> Cow<'a, str> {
    let name = event.name.text();
    if is_driver_function(name.as_bytes()) {
        // A graph's id may follow.
        return name.split(' ').next().unwrap_or_default().to_owned().into();
    }
    let is_blocking = |key| detail(&event.args.get(key).text(), "async") == Some("0");
    let function = match &*name {
        "MemoryAlloc" => "cuMemAlloc",
        "MemoryFree" => "cuMemFree",
        "HostRegister" => "cuMemHostRegister",
        "HostUnregister" => "cuMemHostUnregister",
        _ => match operation(event) {
            Operation::Kernel { .. } => "cuLaunchKernel",
            Operation::Graph { .. } => "cuGraphLaunch",
            Operation::Copy { .. } if is_blocking("memcpy_details") => "cuMemcpy",
            Operation::Copy { .. } => "cuMemcpyAsync",
            Operation::Memset { .. } if is_blocking("memset_details") => "cuMemset",
            Operation::Memset { .. } => "cuMemsetAsync",
        },
    };
    function.into()
}

fn operation(event: &TraceEvent) -> Operation {
    let name = event.name.text();
    let copy = event.args.get("memcpy_details").text();
    let memset = event.args.get("memset_details").text();
    let graph_run = event.args.get("cuda_graph_exec_id");
    if !copy.is_empty() || name.starts_with("Memcpy") {
        let route = Route {
            direction: cuda::direction(&name),
            source: memory(&copy, "kind_src"),
            destination: memory(&copy, "kind_dst"),
        };
        let bytes = number::<i64>(&copy, "size").max(number(&copy, "num_bytes"));
        Operation::Copy { route, bytes }
    } else if !memset.is_empty() || name == "Memset" {
        Operation::Memset {
            memory: memory(&memset, "kind"),
            bytes: number(&memset, "num_bytes"),
        }
    } else if graph_run.is_absent() {
        Operation::Kernel {
            shape: shape(&event.args.get("kernel_details").text()),
            graph: event.args.get("cuda_graph_id").or_zero::<u32>().into(),
        }
    } else {
        Operation::Graph {
            id: graph_run.or_zero::<u32>().into(),
        }
    }
}

fn shape(details: &str) -> Shape {
    Shape {
        grid: dimensions(details, "grid"),
        block: dimensions(details, "block"),
        registers: number(details, "regs"),
        static_shared_bytes: number(details, "static_shared"),
        dynamic_shared_bytes: number(details, "dynamic_shared"),
        ..Shape::default()
    }
}

/// The value of one key in a text such as `regs:32 grid:512,1,1`.
fn detail<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    let mut words = details.split_whitespace();
    words.find_map(|word| word.strip_prefix(key)?.strip_prefix(':'))
}

/// A detail that is a number, or 0 if it is absent.
fn number<T: std::str::FromStr + Default>(details: &str, key: &str) -> T {
    detail(details, key)
        .and_then(leading_number)
        .unwrap_or_default()
}

fn dimensions(details: &str, key: &str) -> [u32; 3] {
    let mut sizes = detail(details, key).unwrap_or_default().split(',');
    std::array::from_fn(|_| sizes.next().and_then(leading_number).unwrap_or(0))
}

fn memory(details: &str, key: &str) -> Memory {
    cuda::memory_named(&detail(details, key).unwrap_or_default().replace('_', " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_ends_at_the_profilers_limit_gets_the_warning() {
        for (events, is_cut) in [(999_999, false), (1_000_000, true), (1_200_000, false)] {
            let mut rows = Rows::default();
            for _ in 0..events {
                rows.meaning(&TraceEvent::default());
            }
            assert_eq!(rows.warning().is_some(), is_cut, "{events}");
        }
    }
}
