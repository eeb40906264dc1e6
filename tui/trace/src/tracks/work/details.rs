//! Reads GPU work by launch shape and by range.
//!
//! There can be millions of such details, so they stay packed, and are unpacked one at a time.

use std::cmp::Reverse;

use super::totals::{DetailKey, WorkTotals};
use crate::sums::merge::Merge;
use crate::sums::packed::{Key, Value, read, write};

/// Packed details, one after the other. Each is its length, its key and its sum.
#[derive(Default)]
struct DetailList {
    bytes: Vec<u8>,
    /// A buffer for the detail that is being packed.
    detail: Vec<u8>,
}

impl DetailList {
    /// Appends a detail, and returns its offset.
    fn push(&mut self, key: DetailKey, work: &WorkTotals) -> usize {
        let offset = self.bytes.len();
        self.detail.clear();
        write(&mut self.detail, &key.to_words());
        work.pack(&mut self.detail);
        write(&mut self.bytes, &self.detail.len());
        self.bytes.extend_from_slice(&self.detail);
        offset
    }

    /// All bytes of the detail at `offset`.
    fn packed(&self, offset: usize) -> &[u8] {
        let mut rest = &self.bytes[offset..];
        let length: usize = read(&mut rest);
        &self.bytes[offset..self.bytes.len() - rest.len() + length]
    }
}

/// Groups of details.
#[derive(Default)]
pub struct DetailGroups {
    /// The members of each group as in a [`DetailList`], followed by a length of 0.
    bytes: Vec<u8>,
    groups: Vec<Group>,
}

/// Where a group is, and what it is sorted by.
struct Group {
    offset: usize,
    total_ns: u64,
    first_start: u64,
}

/// The order of groups: the most time first, and then the earliest.
fn rank(group: &Group) -> impl Ord + use<> {
    (Reverse(group.total_ns), group.first_start)
}

/// A detail that waits to be grouped.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member<P> {
    part: P,
    /// Where the detail is in its [`DetailList`].
    offset: usize,
}

impl DetailGroups {
    /// Groups each of `lists` by what `part` gives, leaving out the details for which it gives
    /// `None`. The groups are in the order of their lists, and then of their parts.
    pub(crate) fn new<P: Ord>(
        lists: impl Iterator<Item = impl Iterator<Item = (DetailKey, WorkTotals)>>,
        part: impl Fn(&DetailKey) -> Option<P>,
    ) -> Self {
        let mut groups = DetailGroups::default();
        let mut details = DetailList::default();
        let mut members = Vec::new();
        for list in lists {
            details.bytes.clear();
            members.clear();
            for (key, work) in list {
                if let Some(part) = part(&key) {
                    members.push(Member {
                        part,
                        offset: details.push(key, &work),
                    });
                }
            }

            members.sort_unstable();
            for group in members.chunk_by(|a, b| a.part == b.part) {
                groups.push(group.iter().map(|member| details.packed(member.offset)));
            }
        }
        groups
    }

    fn push<'a>(&mut self, members: impl Iterator<Item = &'a [u8]>) {
        let offset = self.bytes.len();
        for member in members {
            self.bytes.extend_from_slice(member);
        }
        write(&mut self.bytes, &0usize);

        let (_, work) = sum(&self.bytes[offset..]);
        self.groups.push(Group {
            offset,
            total_ns: work.durations.total_ns(),
            first_start: work.starts.start,
        });
    }

    /// Sorts the groups as [`Totals::work_by`](crate::Totals::work_by) does.
    pub(crate) fn sort_by_time(&mut self) {
        self.groups.sort_unstable_by_key(rank);
        for equals in self
            .groups
            .chunk_by_mut(|a, b| rank(a) == rank(b))
            .filter(|equals| equals.len() > 1)
        {
            equals.sort_by_cached_key(|group| {
                let (_, work) = sum(&self.bytes[group.offset..]);
                (work.starts.end, group.offset)
            });
        }
    }

    /// How many groups there are.
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The key of a group's first member, and the sum of all its members.
    pub fn get(&self, index: usize) -> (DetailKey, WorkTotals) {
        sum(&self.bytes[self.groups[index].offset..])
    }

    /// What [`get`](Self::get) gives for each group.
    pub fn iter(&self) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The details in a group, in the order of [`Totals::details`](crate::Totals::details).
    pub fn members(&self, index: usize) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
        unpack_members(&self.bytes[self.groups[index].offset..])
    }
}

/// The members of the group that `bytes` begin with.
fn unpack_members(mut bytes: &[u8]) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
    std::iter::from_fn(move || {
        let length: usize = read(&mut bytes);
        let mut detail = bytes
            .split_off(..length)
            .filter(|detail| !detail.is_empty())?;
        let key = DetailKey::from_words(read(&mut detail));
        Some((key, WorkTotals::unpack(detail)))
    })
}

/// The first key and the sum of the group that `bytes` begin with.
fn sum(bytes: &[u8]) -> (DetailKey, WorkTotals) {
    let mut members = unpack_members(bytes);
    let (key, mut sum) = members.next().expect("a group has a member");
    for (_, work) in members {
        sum.merge(&work);
    }
    sum.seal();
    (key, sum)
}
