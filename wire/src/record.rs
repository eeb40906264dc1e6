//! Frame bodies other than blocks. `S` is the string type: `&str` to write without allocating,
//! `String` to keep.
//!
//! Fields are only ever appended, and a field's zero means "not known" unless it says otherwise.
//! Times are ns since the recording's start.

use serde::{Deserialize, Serialize};

use crate::codes::{HoleCause, Level, Scope, TriggerKind};
pub use crate::counters::{Counter, Counts};
use crate::frame::Body;
pub use crate::list::List;
pub use crate::memory::Holdings;
pub use crate::reduced::{BusyTotal, LongGap, Outline, Output, Subject, Totals, WorkTotal};
pub use crate::stack::Stack;
pub use crate::stalls::Stalls;
use crate::version::{MAGIC, VERSION};
use crate::{DefinitionId, DeviceId, MetricId, ProcessId, ThreadId};

/// Gives a record its frame kind.
macro_rules! frame_kinds {
    ($($kind:expr => $type:ident $(<$text:ident>)?,)*) => {$(
        impl $(<$text: Serialize>)? Body for $type $(<$text>)? {
            fn kind(&self) -> u32 {
                $kind
            }
        }
    )*};
}
#[cfg(feature = "std")]
pub(crate) use frame_kinds;

/// Hands the list of records to a macro, so that each kind's number stands once. Kind 2 is the
/// block.
macro_rules! with_records {
    ($user:ident) => {
        $user! {
            1 => Header<S>,
            3 => Checkpoint,
            4 => Name<S>,
            5 => Shape,
            6 => Metric<S>,
            7 => Device<S>,
            8 => Process<S>,
            9 => Thread<S>,
            10 => ProcessEnd,
            11 => Hole,
            12 => Note<S>,
            13 => Exit,
            14 => End,
            15 => Stack,
            40 => Trigger<S>,
            50 => Holdings,
            20 => Cut,
            21 => Outline,
            22 => Output<S>,
            23 => Totals,
            30 => Counter<S>,
            31 => Counts,
            32 => Stalls<S>,
        }
    };
}
#[cfg(feature = "std")]
pub(crate) use with_records;

with_records!(frame_kinds);

/// The record that opens a stream. It is repeated for readers that join late.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header<S> {
    pub magic: [u8; 5],
    pub version: u32,
    /// The wall clock at time 0, in ns since 1970.
    pub wall_ns: u64,
    /// Where this stream begins. Earlier time belongs to the recording, but is not in these bytes.
    pub begin_ns: u64,
    /// The program that wrote the stream, with its version.
    pub producer: S,
    pub host: S,
    pub board: S,
    /// The operating system and architecture.
    pub system: S,
    /// The NVIDIA driver's version.
    pub driver: S,
    /// The traced command, quoted for a shell.
    pub command: S,
    /// Which file of a rotated recording this is, from 1. It is 0 in any other stream.
    pub part: u32,
    /// In a recording in turns, the time from the start of one to the start of the next. It is 0 in
    /// any other recording.
    pub every_ns: u64,
    /// The planned length of each turn.
    pub turn_ns: u64,
    /// A number that recordings share if they have the same monotonic clock.
    pub clock_id: u64,
    /// That clock at time 0.
    pub monotonic_ns: u64,
}

impl<S: Default> Header<S> {
    /// A header of this format version with nothing else filled in.
    pub fn new() -> Self {
        Header {
            magic: MAGIC,
            version: VERSION,
            ..Self::default()
        }
    }
}

/// Says how far one process's records are complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub process: ProcessId,
    /// All GPU work that starts before this, and all else that ends before it, has been sent or is
    /// inside a hole.
    pub complete_ns: u64,
    /// No event or hole sent so far ends later. [`Encoder`](crate::Encoder) fills in this and the
    /// two counts.
    pub newest_ns: u64,
    /// The number of the process's events in this stream so far. A reader that has fewer has lost a
    /// block.
    pub events: u64,
    /// The number of the process's holes in this stream so far.
    pub holes: u64,
}

/// The name of a kernel or a call as CUDA gave it, or a function or file of a stack. Names, shapes
/// and stacks share one series of ids, never reused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name<S> {
    pub id: DefinitionId,
    pub text: S,
}

/// A kernel together with how it was launched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub id: DefinitionId,
    pub name: DefinitionId,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The registers of each thread.
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    /// The local memory of each thread.
    pub local_bytes: u32,
    pub cluster: [u32; 3],
    /// The part of an SM's memory that the driver set aside as shared memory for this launch.
    pub shared_carveout_bytes: u32,
}

/// Describes a series of samples. Metrics have their own series of ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric<S> {
    pub id: MetricId,
    pub name: S,
    pub unit: S,
    /// A sample's value is the reading times ten to this power.
    pub decimals: u8,
    /// The planned time between samples. Much longer without one means that the series is missing
    /// there.
    pub interval_ns: u64,
    /// Where the readings come from, such as a library or a file.
    pub source: S,
    pub scope: Scope,
}

/// A GPU. `id` is the N of the metrics named `gpuN.*`. A later record with the same id replaces it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device<S> {
    pub id: DeviceId,
    pub uuid: [u8; 16],
    pub name: S,
    /// The major and the minor version.
    pub compute_capability: [u32; 2],
    pub memory_bytes: u64,
    pub memory_bytes_per_second: u64,
    pub l2_bytes: u32,
    pub sm_count: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_sm: u32,
}

/// One connection of a probe, or in a recording in turns all those of one process. Ids start at 1.
/// A later record with the same id replaces it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process<S> {
    pub id: ProcessId,
    /// The pid as the process sees it, which is not unique.
    pub pid: u32,
    pub name: S,
    /// The time from which the process is recorded.
    pub start_ns: u64,
    /// The time from which the process could give work to a GPU. Without this, its missing records
    /// say nothing about a device.
    pub cuda_since_ns: Option<u64>,
    /// The version and path of the library that traces the process.
    pub cupti: S,
    /// The pid as the sampler and its per-pid metrics see it.
    pub node_pid: u32,
    /// The process's rank in its job, if a launcher has given it one.
    pub rank: Option<u32>,
    /// How many ranks the job has.
    pub rank_count: u32,
    /// The scheduler's name or number for the job.
    pub job: S,
}

/// A thread's name. A later record for the same thread replaces it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread<S> {
    pub process: ProcessId,
    pub id: ThreadId,
    pub name: S,
}

/// A process is no longer recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessEnd {
    pub process: ProcessId,
    pub time_ns: u64,
    /// Whether the process handed over all it had. If not, the time after its last checkpoint is
    /// unknown.
    pub flushed: bool,
    /// Whether an end without a flush is known not to be a crash: an `_exit(0)`, or the sampler's
    /// hanging up.
    pub on_purpose: bool,
}

impl ProcessEnd {
    /// The end of a process that handed over all it had.
    pub const fn flushed(process: ProcessId, time_ns: u64) -> Self {
        ProcessEnd {
            process,
            time_ns,
            flushed: true,
            on_purpose: false,
        }
    }
}

/// A span in which events of a process are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hole {
    pub process: ProcessId,
    pub start_ns: u64,
    pub end_ns: u64,
    pub cause: HoleCause,
    /// The number of events that are known to be lost.
    pub events: u64,
}

impl Hole {
    /// Whether no process was recorded in the span. In a recording in turns, that is the time
    /// between them.
    pub fn is_pause_in_recording(&self) -> bool {
        self.process == ProcessId::NODE && self.cause == HoleCause::NOT_RECORDED
    }

    /// Covers both spans, counts the events of both, and keeps this one's cause.
    pub fn joined(self, other: Hole) -> Hole {
        Hole {
            start_ns: self.start_ns.min(other.start_ns),
            end_ns: self.end_ns.max(other.end_ns),
            events: self.events.saturating_add(other.events),
            ..self
        }
    }
}

/// Something the reader of the trace should be told, in plain words, with what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note<S> {
    /// The note's id, which is the same in every repetition.
    pub id: u32,
    pub process: ProcessId,
    pub time_ns: u64,
    pub level: Level,
    pub text: S,
}

/// How the traced command ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub time_ns: u64,
    pub status: u8,
    /// The Linux signal that ended the command, or 0 if it exited with `status`.
    pub signal: u8,
}

/// The stream was cut out of a longer one. Events that start outside these times only explain those
/// inside, and a reader does not count them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
}

/// Why a snapshot was taken. The first in a stream is the one that began it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger<S> {
    pub kind: TriggerKind,
    pub process: ProcessId,
    /// The start and end of what took too long. They are equal for a moment.
    pub start_ns: u64,
    pub end_ns: u64,
    /// The rule as the user wrote it. A request or a crash has none.
    pub rule: S,
    /// The range's text, the GPU, the reading, who asked, or what crashed.
    pub subject: S,
}

/// The stream was closed on purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub time_ns: u64,
    /// Whether the recording goes on in another file.
    pub continues: bool,
}

impl End {
    /// The end of a recording.
    pub const fn at(time_ns: u64) -> Self {
        End {
            time_ns,
            continues: false,
        }
    }
}
