//! Finds kernels whose durations cannot be true, because their stream ran others meanwhile.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use wire::{DeviceId, Kind, ProcessId};

use super::event::{SourceSpan, StagedEvent};
use super::launches::CallStarts;
use super::sorter::Sorter;
use crate::Error;

/// A dependent launch may end before the kernel that it follows, but this many do not.
const MIN_COVERED: usize = 3;

/// They are looked for among this many of the stream's next kernels.
const FOLLOWERS: usize = 8;

/// Wrong durations are rare. A stream with more than this many, and more than one in
/// [`KERNELS_PER_OVERLONG`], is several that the file does not tell apart.
const FEW: usize = 3;
const KERNELS_PER_OVERLONG: usize = 100;

/// No more kernels than this are left out of a file.
const MAX_LEFT_OUT: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct StreamKey {
    process: ProcessId,
    device: DeviceId,
    stream: u32,
}

/// A kernel that has its turn in a stream. The order is by stream, and then by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueuedKernel {
    key: StreamKey,
    start: i64,
    end: i64,
    correlation: u32,
}

impl QueuedKernel {
    /// There is none for a node of a graph. Those run side by side, whatever stream they are listed
    /// under.
    pub fn of(event: &StagedEvent) -> Option<Self> {
        (event.kind == Kind::Kernel && event.value == 0).then_some(QueuedKernel {
            key: StreamKey {
                process: event.process,
                device: event.device,
                stream: event.lane,
            },
            start: event.start,
            end: event.end,
            correlation: event.correlation,
        })
    }

    pub fn process(&self) -> ProcessId {
        self.key.process
    }

    fn is_well_before_its_call(&self, calls: &CallStarts) -> bool {
        calls.is_well_before_its_call(&StagedEvent {
            process: self.key.process,
            correlation: self.correlation,
            ..StagedEvent::at(Kind::Kernel, self.start)
        })
    }

    fn covers(&self, later: &QueuedKernel) -> bool {
        later.end < self.end && later.correlation != self.correlation
    }
}

/// What the kernels of all streams have shown.
#[derive(Default)]
pub struct OverlongKernels {
    /// Each with the time in which it really ran, which ends as its stream's next kernel starts.
    left_out: BTreeMap<QueuedKernel, SourceSpan>,
    /// The end of the last kernel that stays.
    pub last_end: Option<i64>,
    /// How many streams have too many for them to be left out.
    mixed_streams: u64,
}

/// What is known of the stream that is being gone through.
#[derive(Default)]
struct Stream {
    kernels: usize,
    overlong: BTreeMap<QueuedKernel, SourceSpan>,
    /// The last end of any of its kernels.
    last_end: Option<i64>,
}

impl OverlongKernels {
    /// Goes through a file's `kernels`. Those that lie before their `calls` are left out already,
    /// and say nothing of the others.
    pub fn find(kernels: Sorter<QueuedKernel>, calls: &CallStarts) -> Result<Self, Error> {
        let mut found = OverlongKernels::default();
        let mut sorted = kernels.sorted()?;
        let mut coming = VecDeque::new();
        let mut stream = Stream::default();
        loop {
            while coming.len() <= FOLLOWERS
                && let Some(kernel) = sorted.next()?
            {
                if kernel.is_well_before_its_call(calls) {
                    found.last_end = found.last_end.max(Some(kernel.end));
                } else {
                    coming.push_back(kernel);
                }
            }
            let Some(kernel) = coming.pop_front() else {
                return Ok(found);
            };
            found.judge(kernel, &coming, &mut stream);
            if coming.front().is_none_or(|next| next.key != kernel.key) {
                found.finish_stream(std::mem::take(&mut stream));
            }
        }
    }

    fn judge(
        &mut self,
        kernel: QueuedKernel,
        coming: &VecDeque<QueuedKernel>,
        stream: &mut Stream,
    ) {
        stream.kernels += 1;
        stream.last_end = stream.last_end.max(Some(kernel.end));
        let is_beside = |later: &&QueuedKernel| later.key == kernel.key && later.start < kernel.end;
        let beside = coming.iter().take_while(is_beside);
        if beside.filter(|later| kernel.covers(later)).count() < MIN_COVERED {
            self.last_end = self.last_end.max(Some(kernel.end));
        } else if stream.overlong.len() <= MAX_LEFT_OUT {
            let possible = SourceSpan::between(kernel.start, coming[0].start);
            stream.overlong.insert(kernel, possible);
        }
    }

    fn finish_stream(&mut self, stream: Stream) {
        let believable = FEW.max(stream.kernels / KERNELS_PER_OVERLONG);
        if stream.overlong.len() > believable.min(MAX_LEFT_OUT - self.left_out.len()) {
            self.mixed_streams += 1;
            self.last_end = self.last_end.max(stream.last_end);
            return;
        }
        self.left_out.extend(stream.overlong);
    }

    /// The kernels that are left out, each with the time in which it really ran.
    pub fn left_out(&self) -> impl Iterator<Item = (QueuedKernel, SourceSpan)> {
        self.left_out.iter().map(|(&kernel, &span)| (kernel, span))
    }

    pub fn is_left_out(&self, event: &StagedEvent) -> bool {
        QueuedKernel::of(event).is_some_and(|kernel| self.left_out.contains_key(&kernel))
    }

    /// What to tell the user.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let durations = self.left_out.keys().map(|own| own.end.abs_diff(own.start));
        if let Some(longest_ns) = durations.max() {
            warnings.push(format!(
                "A kernel of {:.6} s covers later kernels of its own stream, so its duration is \
                 wrong. It is left out, and its time is unknown. Such kernels in the file: {}.",
                longest_ns as f64 / 1e9,
                self.left_out.len(),
            ));
        }
        if self.mixed_streams > 0 {
            warnings.push(format!(
                "Streams in which many kernels run side by side: {}. The file probably lists \
                 several streams or GPUs as one.",
                self.mixed_streams
            ));
        }
        warnings
    }
}
