//! The sums of GPU work, and the keys that they are kept by.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::measure::Span;
use wire::{DeviceId, Kind, ProcessId};

use crate::ids::{NameId, StackId};
use crate::sums::distribution::Distribution;
use crate::sums::merge::Merge;
use crate::sums::packed::{Key, Value, Words, name_from_word, name_to_word, read, write};

/// GPU work of one name in one place. A trace has few of these, whatever its shapes and ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkKey {
    pub name: NameId,
    /// The `op` of the events, such as a copy's route. It is 0 for kernels.
    pub op: u32,
    pub process: ProcessId,
    pub device: DeviceId,
    pub kind: Kind,
    /// Tells apart work that has no shape: the bits in the size of a copy or memset, or a graph's
    /// id, wrapped.
    pub variant: u8,
}

/// The finest division of GPU work that totals keep: a [`WorkKey`] with a launch shape, a range and
/// a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DetailKey {
    pub name: NameId,
    /// A kernel's shape, for [`View::shape`](crate::View::shape), or a copy's route.
    pub op: u32,
    /// The innermost range that the work was launched in.
    pub range: Option<NameId>,
    /// The work's own stack, or else that of its launch call.
    pub stack: Option<StackId>,
    pub process: ProcessId,
    pub device: DeviceId,
    pub kind: Kind,
    /// The `variant` of the [`WorkKey`].
    pub variant: u8,
}

impl DetailKey {
    /// The key without its shape, its range and its stack.
    pub fn work_key(&self) -> WorkKey {
        let &DetailKey {
            name,
            op,
            process,
            device,
            kind,
            variant,
            ..
        } = self;
        let op = if kind == Kind::Kernel { 0 } else { op };
        WorkKey {
            name,
            op,
            process,
            device,
            kind,
            variant,
        }
    }
}

impl std::hash::Hash for DetailKey {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let context =
            name_to_word(self.range) ^ self.process.0 << 20 ^ u32::from(self.device.0) << 14;
        let context = context ^ StackId::to_word(self.stack).rotate_left(7);
        // Kernels whose shapes are not known differ only in their names.
        let what = self.op ^ self.name.0.rotate_left(16) ^ u32::from(self.variant) << 24;
        state.write_u64(u64::from(what) << 32 | u64::from(context));
    }
}

impl Key for DetailKey {
    fn to_words(self) -> Words {
        let place = u32::from(self.device.0) << 16
            | u32::from(self.kind.code()) << 8
            | u32::from(self.variant);
        [
            self.name.0,
            self.process.0,
            place,
            self.op,
            name_to_word(self.range),
            StackId::to_word(self.stack),
        ]
    }

    fn from_words([name, process, place, op, range, stack]: Words) -> Self {
        DetailKey {
            name: NameId(name),
            op,
            range: name_from_word(range),
            stack: StackId::from_word(stack),
            process: ProcessId(process),
            device: DeviceId((place >> 16) as u16),
            kind: Kind::from_code((place >> 8) as u8),
            variant: place as u8,
        }
    }
}

/// The GPU work that was launched from one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launched {
    /// The sum of the work's durations.
    pub gpu_ns: u64,
    /// How many kernels, copies, memsets and whole graphs ran.
    pub count: u64,
    /// The bytes of the copies.
    pub copied_bytes: u64,
}

impl Launched {
    /// What some work of one kind comes to.
    pub fn of(kind: Kind, work: &WorkTotals) -> Self {
        Launched {
            gpu_ns: work.durations.total_ns(),
            count: work.durations.count(),
            copied_bytes: if kind == Kind::Copy { work.bytes } else { 0 },
        }
    }

    /// Adds other work.
    pub fn add(&mut self, other: &Launched) {
        let Launched {
            gpu_ns,
            count,
            copied_bytes,
        } = *other;
        self.gpu_ns = self.gpu_ns.saturating_add(gpu_ns);
        self.count = self.count.saturating_add(count);
        self.copied_bytes = self.copied_bytes.saturating_add(copied_bytes);
    }
}

impl Merge for Launched {
    fn merge(&mut self, later: &Launched) {
        self.add(later);
    }
}

/// The sum of some GPU work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkTotals {
    pub durations: Distribution,
    /// The bytes of copies and memsets.
    pub bytes: u64,
    /// The time from the first start to the last.
    pub starts: Span,
    /// The earliest of the slowest runs. `None` if only a link's totals tell of the work.
    pub slowest: Option<Span>,
}

/// How a packed sum gives its slowest run. The first three have the longest of its durations.
#[derive(Serialize, Deserialize)]
enum PackedSlowest {
    First,
    Last,
    AfterFirst { ns: u64 },
    Other { start: u64, end: u64 },
    Unknown,
}

impl WorkTotals {
    fn packed_slowest(&self) -> PackedSlowest {
        let Some(slowest) = self.slowest else {
            return PackedSlowest::Unknown;
        };
        if slowest.duration() != self.durations.tally().max_ns || slowest.start < self.starts.start
        {
            PackedSlowest::Other {
                start: slowest.start,
                end: slowest.end,
            }
        } else if slowest.start == self.starts.start {
            PackedSlowest::First
        } else if slowest.start == self.starts.end {
            PackedSlowest::Last
        } else {
            PackedSlowest::AfterFirst {
                ns: slowest.start - self.starts.start,
            }
        }
    }
}

impl Value for WorkTotals {
    const MAX_UNPACKED: usize = 28_000;

    /// A single kernel takes only its duration plus one, and the bytes of its start. Anything else
    /// begins with a 0.
    fn pack(&self, out: &mut Vec<u8>) {
        let slowest = self.packed_slowest();
        match self.durations.only() {
            Some(duration)
                if self.bytes == 0
                    && self.starts.is_empty()
                    && matches!(slowest, PackedSlowest::First) =>
            {
                write(out, &(duration + 1));
                let used_bytes = size_of::<u64>() - self.starts.start.leading_zeros() as usize / 8;
                out.extend_from_slice(&self.starts.start.to_le_bytes()[..used_bytes]);
            }
            _ => {
                write(
                    out,
                    &(
                        0u64,
                        self.starts.start,
                        self.starts.duration(),
                        slowest,
                        self.bytes,
                    ),
                );
                self.durations.pack(out);
            }
        }
    }

    fn unpack(mut packed: &[u8]) -> Self {
        if let Some(duration) = read::<u64>(&mut packed).checked_sub(1) {
            let start = packed
                .iter()
                .rfold(0, |start, &byte| start << 8 | u64::from(byte));
            let starts = Span::new(start, start);
            let slowest = Some(Span::new(start, start + duration));
            return WorkTotals {
                durations: Distribution::of_one(duration),
                bytes: 0,
                starts,
                slowest,
            };
        }
        let first: u64 = read(&mut packed);
        let starts = Span::new(first, first + read::<u64>(&mut packed));
        let slowest = read(&mut packed);
        let bytes = read(&mut packed);
        let durations = Distribution::unpack(&mut packed);
        let max_ns = durations.tally().max_ns;
        let slowest = match slowest {
            PackedSlowest::First => Some(Span::new(first, first + max_ns)),
            PackedSlowest::Last => Some(Span::new(starts.end, starts.end + max_ns)),
            PackedSlowest::AfterFirst { ns } => Some(Span::new(first + ns, first + ns + max_ns)),
            PackedSlowest::Other { start, end } => Some(Span::new(start, end)),
            PackedSlowest::Unknown => None,
        };
        WorkTotals {
            durations,
            bytes,
            starts,
            slowest,
        }
    }
}

impl Merge for WorkTotals {
    fn merge(&mut self, later: &WorkTotals) {
        let WorkTotals {
            durations,
            bytes,
            starts,
            slowest,
        } = later;
        if self.durations.count() == 0 {
            self.starts = *starts;
            self.slowest = *slowest;
        }
        self.durations.merge_unsorted(durations);
        self.bytes = self.bytes.saturating_add(*bytes);
        self.starts = self.starts.hull(*starts);

        let candidates = self.slowest.into_iter().chain(*slowest);
        self.slowest = candidates.max_by_key(|span| (span.duration(), Reverse(span.start)));
    }

    fn seal(&mut self) {
        self.durations.seal();
    }
}

/// The work that `group` gives a key, summed by that key. The most GPU time comes first.
pub(crate) fn group_work<K: Ord + Copy>(
    work: &FxHashMap<WorkKey, WorkTotals>,
    group: impl Fn(&WorkKey) -> Option<K>,
) -> Vec<(K, WorkTotals)> {
    let mut groups = BTreeMap::<K, WorkTotals>::new();
    for (key, totals) in work {
        if let Some(group) = group(key) {
            groups.entry(group).or_default().merge(totals);
        }
    }
    groups.seal();

    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, totals)| (Reverse(totals.durations.total_ns()), totals.starts));
    groups
}
