//! The rows of the timeline.

use wire::{DeviceId, ProcessId, StreamId, ThreadId};

use crate::ids::{NameId, ThreadKey};
use crate::item::Work;

/// Why a device was idle. The first that fits is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// Data is missing there, the work that ends the gap has no known launch call, or its stream
    /// was waiting for something outside the GPU.
    Unknown,
    /// The profiler was holding up the launching thread.
    Profiler,
    /// The call that launched the next work had not returned yet.
    Host,
    /// The next work was already queued.
    Launch,
}

impl Cause {
    /// Every cause, in the order in which reports list them.
    pub const ALL: [Cause; 4] = [Cause::Host, Cause::Launch, Cause::Profiler, Cause::Unknown];

    /// What reports call the cause.
    pub const fn name(self) -> &'static str {
        match self {
            Cause::Unknown => "unknown",
            Cause::Profiler => "profiler",
            Cause::Host => "host",
            Cause::Launch => "launch",
        }
    }
}

/// A row of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

    /// The thread that the row belongs to, if it is a thread's.
    pub(crate) fn thread(self) -> Option<ThreadKey> {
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
            | Lane::Queued { .. } => None,
        }
    }
}
