//! The record of who holds a process's GPU memory, and the codes of the events about memory.
//!
//! Each table is whole in itself, and is metadata. So a ring, a cut, a late viewer and a slow link
//! all know what is held, whichever earlier tables they lack.

use serde::{Deserialize, Serialize};

use crate::codes::Direction;
use crate::list::List;
use crate::open_enum::codes;
use crate::{DefinitionId, DeviceId, ProcessId};

/// The time after which a writer sends a table although nothing has changed.
pub const REPEAT_NS: u64 = 10_000_000_000;

codes! {
    /// Where a block of memory comes from. No byte is in two heaps.
    Heap(u8) {
        /// PyTorch's allocator. What that takes from the driver is in no other heap.
        TENSORS = 1 "tensors",
        /// `cudaMalloc` and its relatives, and arrays.
        DEVICE = 2 "device",
        /// `cudaMallocAsync`, and the memory of graphs.
        POOL = 3 "pool",
        /// Physical memory that the program has mapped itself, with `cuMemMap`.
        VIRTUAL = 4 "virtual",
        MANAGED = 5 "managed",
        /// Page-locked memory of the host.
        PINNED = 6 "pinned",
    }
}

impl Heap {
    /// The heaps that this release knows, in the order of their codes.
    pub const ALL: [Heap; 6] = [
        Heap::TENSORS,
        Heap::DEVICE,
        Heap::POOL,
        Heap::VIRTUAL,
        Heap::MANAGED,
        Heap::PINNED,
    ];

    /// Whether the heap always lies in the GPU's own memory. Managed memory moves.
    pub const fn is_on_gpu(self) -> bool {
        !matches!(self, Heap::MANAGED | Heap::PINNED)
    }
}

codes! {
    /// Whom a [`Holder`] stands for.
    Owner(u8) {
        /// The code that allocated with the holder's stack, or with none that is known.
        STACK = 0 "unattributed",
        /// What was allocated before the recording could see it.
        EARLIER = 1 "allocated earlier",
        /// The stacks that are too many to list.
        OTHERS = 2 "other lines",
        /// The heap's allocator, which keeps this much for later requests.
        RESERVE = 3 "reserved but unused",
        /// Small blocks that come and go too often to read their stacks, and hold next to nothing.
        SMALL = 4 "small tensors",
    }
}

/// What one owner holds of one heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub heap: Heap,
    pub owner: Owner,
    pub stack: DefinitionId,
    /// What it holds at the table's `time_ns`.
    pub live_bytes: u64,
    /// The least that it held since the table's `since_ns`. A leak raises this.
    pub floor_bytes: u64,
    /// What it held at the table's `peak_ns`.
    pub at_peak_bytes: u64,
    /// How many blocks `live_bytes` are.
    pub blocks: u64,
    /// How many blocks it allocated since the table's `since_ns`.
    pub allocations: u64,
}

impl Holder {
    /// Whether the holder counts towards the memory in use, by which the peak is found.
    pub fn is_in_use(&self) -> bool {
        self.owner != Owner::RESERVE && self.heap != Heap::PINNED
    }
}

/// The most that one heap held at any moment of a table's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeapPeak {
    pub heap: Heap,
    pub used_bytes: u64,
    /// The same with the heap's reserve.
    pub reserved_bytes: u64,
}

/// A request for memory that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub heap: Heap,
    /// The size of the request, or 0 if it is not known.
    pub bytes: u64,
    pub stack: DefinitionId,
    /// How many requests of the process have failed so far, this one included.
    pub count: u64,
}

/// Who holds the memory of one process on one GPU, and what happened to it in a span of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub process: ProcessId,
    pub device: DeviceId,
    pub since_ns: u64,
    pub time_ns: u64,
    /// The first moment of the span at which the most memory was in use.
    pub peak_ns: u64,
    /// Whether the driver may hold allocations for the process that no holder stands for, because
    /// they were made before the recording could see them.
    pub lacks_earlier: bool,
    /// Whether the recording of this memory ends at `time_ns`, for now. Any other table holds until
    /// the next, which follows within [`REPEAT_NS`].
    pub is_last: bool,
    /// The least and the most that the heaps on the GPU took together, with their reserves.
    pub least_taken_bytes: u64,
    pub most_taken_bytes: u64,
    pub peaks: List<HeapPeak>,
    pub holders: List<Holder>,
    /// The request that failed at `time_ns`. Such a table stands beside the others, whose spans
    /// follow each other.
    pub refusal: Option<Refusal>,
}

impl Holdings {
    /// The memory that was in use at `peak_ns`.
    pub fn peak_bytes(&self) -> u64 {
        self.total(Holder::is_in_use, |holder| holder.at_peak_bytes)
    }

    /// The memory that is in use at `time_ns`.
    pub fn live_bytes(&self) -> u64 {
        self.total(Holder::is_in_use, |holder| holder.live_bytes)
    }

    /// Adds up one figure of the `wanted` holders.
    pub fn total(&self, wanted: impl Fn(&Holder) -> bool, figure: fn(&Holder) -> u64) -> u64 {
        let holders = self.holders.iter().filter(|holder| wanted(holder));
        holders.map(figure).fold(0, u64::saturating_add)
    }

    /// The stacks that the table refers to.
    pub fn stacks(&self) -> impl Iterator<Item = DefinitionId> {
        let of_holders = self.holders.iter().map(|holder| holder.stack);
        let of_refusal = self.refusal.map(|refusal| refusal.stack);
        of_holders
            .chain(of_refusal)
            .filter(|&stack| stack != DefinitionId::NONE)
    }
}

/// What a migration's `op` holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Move {
    pub direction: Direction,
    /// Whether the program asked for it, as with `cudaMemPrefetchAsync`.
    pub is_requested: bool,
}

impl Move {
    pub const fn from_op(op: u32) -> Self {
        Move {
            direction: Direction(op as u8),
            is_requested: op >> 8 & 1 == 1,
        }
    }

    pub const fn to_op(self) -> u32 {
        self.direction.0 as u32 | (self.is_requested as u32) << 8
    }
}
