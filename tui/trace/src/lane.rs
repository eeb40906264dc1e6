//! The rows of the timeline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use wire::measure::Cause;
use wire::{DeviceId, ProcessId, StreamId, ThreadId};

use crate::ids::{NameId, ThreadKey};
use crate::item::Work;

/// Threads that are drawn on the rows of another thread of their process.
#[derive(Clone, Debug, Default)]
pub struct StandIns(BTreeMap<ThreadKey, ThreadId>);

impl StandIns {
    /// Has `thread` drawn on the rows of `stand_in`.
    pub fn insert(&mut self, thread: ThreadKey, stand_in: ThreadId) {
        self.0.insert(thread, stand_in);
    }

    /// The row on which the events of `lane` are drawn.
    pub fn row_of(&self, lane: Lane) -> Lane {
        match lane.thread().and_then(|thread| self.0.get(&thread)) {
            Some(&stand_in) => lane.on_thread(stand_in),
            None => lane,
        }
    }
}

/// A row of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Lane {
    /// A thread's nested ranges at one depth.
    Ranges {
        process: ProcessId,
        thread: ThreadId,
        depth: u8,
    },
    /// A thread's host samples, each named after the function of its location.
    Samples {
        process: ProcessId,
        thread: ThreadId,
    },
    /// A thread's CUDA calls.
    Calls {
        process: ProcessId,
        thread: ThreadId,
    },
    /// A thread's marks.
    Marks {
        process: ProcessId,
        thread: ThreadId,
    },
    /// The time in which a thread was held up, and its kinds of event from a later release.
    Overheads {
        process: ProcessId,
        thread: ThreadId,
    },
    /// Ranges that need not nest, by the family of their name.
    Unnested { process: ProcessId, family: NameId },
    /// All work on a device.
    Device(DeviceId),
    /// The time in which a device was idle for one cause.
    Idle(DeviceId, Cause),
    /// The time in which only collective kernels ran on a device.
    Communication(DeviceId),
    /// A stream's work.
    Stream {
        device: DeviceId,
        process: ProcessId,
        stream: StreamId,
    },
    /// What else a stream was told to do, such as to wait, at the time when it was told.
    Queued {
        device: DeviceId,
        process: ProcessId,
        stream: StreamId,
    },
    /// The time in which the driver served a device's faults on managed memory.
    PageFaults(DeviceId),
    /// The time in which it moved pages to or from the device.
    Migrations(DeviceId),
    /// Each allocation and release of the device's memory.
    Allocations(DeviceId),
}

impl Lane {
    /// The row of the stream that `work` ran on.
    pub(crate) fn of_work(work: &Work) -> Lane {
        Lane::Stream {
            device: work.device,
            process: work.process,
            stream: work.stream,
        }
    }

    /// The row of a thread's calls.
    pub(crate) fn of_calls(key: ThreadKey) -> Lane {
        Lane::Calls {
            process: key.process,
            thread: key.thread,
        }
    }

    /// The row of a thread's host samples.
    pub(crate) fn of_samples(key: ThreadKey) -> Lane {
        Lane::Samples {
            process: key.process,
            thread: key.thread,
        }
    }

    /// The same row of another thread of its process. A row that is no thread's stays as it is.
    pub fn on_thread(mut self, other: ThreadId) -> Lane {
        if let Lane::Ranges { thread, .. }
        | Lane::Samples { thread, .. }
        | Lane::Calls { thread, .. }
        | Lane::Marks { thread, .. }
        | Lane::Overheads { thread, .. } = &mut self
        {
            *thread = other;
        }
        self
    }

    /// The thread that the row belongs to, if it is a thread's.
    pub fn thread(self) -> Option<ThreadKey> {
        match self {
            Lane::Ranges {
                process, thread, ..
            }
            | Lane::Samples { process, thread }
            | Lane::Calls { process, thread }
            | Lane::Marks { process, thread }
            | Lane::Overheads { process, thread } => Some(ThreadKey { process, thread }),
            Lane::Unnested { .. }
            | Lane::Device(_)
            | Lane::Idle(..)
            | Lane::Communication(_)
            | Lane::Stream { .. }
            | Lane::PageFaults(_)
            | Lane::Migrations(_)
            | Lane::Allocations(_)
            | Lane::Queued { .. } => None,
        }
    }
}
