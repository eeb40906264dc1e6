//! The files of TensorFlow's `timeline.Timeline`. Each "process" is a row of one device or stream,
//! and work is named after its operator.

use rustc_hash::{FxHashMap, FxHashSet};
use wire::codes::Route;
use wire::record::Shape;
use wire::{DeviceId, Kind};

use super::{Meaning, Operation, Work, leading_number};
use crate::import::chrome::cuda;
use crate::import::chrome::event::{RowId, TraceEvent};
use crate::import::timeline::{SourceSpan, StagedEvent, short_name};
use crate::limits;

pub const ADVICE_WITHOUT_WORK: &str =
    "TensorFlow records it with `RunOptions.FULL_TRACE`, if it finds the CUPTI library.";

pub const NOTE: &str = "TensorFlow's timeline names kernels after their operators, and has no CUDA \
    calls or sizes of copies. So idle time has no known cause.";

/// Copies after this many are known only by their names.
const MAX_LISTED_COPIES: usize = 1 << 20;

enum Row {
    Stream {
        device: DeviceId,
        stream: u32,
    },
    /// The work of all a GPU's streams again, but for the copies.
    AllStreams,
    /// The copies of all a GPU's streams again.
    Copies(DeviceId),
    /// The host's side of the operators that were placed on the device with this name.
    Operators(String),
}

#[derive(PartialEq, Eq, Hash)]
struct ListedCopy {
    device: DeviceId,
    span: SourceSpan,
}

#[derive(Default)]
pub struct Rows {
    by_pid: FxHashMap<i64, Row>,
    /// A copy that an operator makes has the operator's name, so only this tells it from a kernel.
    copies: FxHashSet<ListedCopy>,
}

/// Whether this is a name such as `/device:GPU:0/stream:13 Compute`.
pub fn is_row_name(name: &str) -> bool {
    name.starts_with('/') && name.ends_with(" Compute")
}

impl Rows {
    /// Returns whether the row holds GPU work.
    pub fn name_process(&mut self, event: &TraceEvent, name: &str) -> bool {
        if !is_row_name(name) || self.by_pid.len() == limits::PROCESSES {
            return false;
        }
        let name = name.trim_end_matches(" Compute");
        let row = gpu_row(name).unwrap_or_else(|| Row::Operators(short_name(name)));
        let is_gpu = !matches!(row, Row::Operators(_));
        self.by_pid.insert(RowId::of(event.pid).key, row);
        is_gpu
    }

    pub fn meaning<'a>(
        &mut self,
        event: &TraceEvent<'a>,
        timed: &StagedEvent,
    ) -> Option<Meaning<'a>> {
        Some(match *self.by_pid.get(&RowId::of(event.pid).key)? {
            Row::Stream { device, stream } => Meaning::Work(Work {
                device,
                stream,
                correlation: 0,
                operation: operation(&event.name.text()),
            }),
            Row::AllStreams => Meaning::Restated,
            Row::Copies(device) => {
                if self.copies.len() < MAX_LISTED_COPIES {
                    let span = SourceSpan::between(timed.start, timed.end);
                    self.copies.insert(ListedCopy { device, span });
                }
                Meaning::Restated
            }
            Row::Operators(ref device) => Meaning::Operator {
                thread: format!("{device} #{}", RowId::of(event.tid).key),
            },
        })
    }

    pub fn correct(&self, work: &mut StagedEvent) {
        let listed = ListedCopy {
            device: work.device,
            span: SourceSpan::between(work.start, work.end),
        };
        if work.kind == Kind::Kernel && self.copies.contains(&listed) {
            work.kind = Kind::Copy;
            work.op = Route::default().to_op().into();
        }
    }
}

/// Reads a name such as `/device:GPU:0/stream:13` or `/gpu:0/memcpy`.
fn gpu_row(name: &str) -> Option<Row> {
    let name = name.to_ascii_lowercase();
    let (_, after_gpu) = name.split_once("gpu:")?;
    let (device, part) = after_gpu.split_once('/')?;
    let device = DeviceId(device.parse().ok()?);
    if part.starts_with("memcpy") {
        return Some(Row::Copies(device));
    }
    let stream = part.strip_prefix("stream:")?;
    if stream == "all" {
        return Some(Row::AllStreams);
    }
    let stream = leading_number(stream.trim_start_matches('#'))?;
    Some(Row::Stream { device, stream })
}

fn operation(name: &str) -> Operation {
    if name.starts_with("MEMCPY") || name.starts_with("Memcpy") {
        return Operation::copy(cuda::direction(name));
    }
    Operation::Kernel {
        shape: Shape::default(),
        graph: 0,
    }
}
