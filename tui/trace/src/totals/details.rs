//! Reads GPU work by launch shape and by range.
//!
//! There can be millions of such details, so they stay packed, and are unpacked one at a time.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::packed::{Key, Value, read, write};
use super::{DetailKey, Totals, WorkKey, WorkTotals};
use crate::NameId;

impl Totals {
    /// The names of the `wanted` work.
    pub fn work_names(&self, wanted: impl Fn(&WorkKey) -> bool) -> BTreeSet<NameId> {
        self.work.keys().filter(|key| wanted(key)).map(|key| key.name).collect()
    }

    /// The work with this name, in order of process, device and shape. Where ranges that differ in a number are
    /// joined, a key comes once for each of them.
    pub fn details(&self, name: NameId) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
        let details = self.details.range([name.0, 0, 0, 0, 0], [name.0, u32::MAX, u32::MAX, u32::MAX, u32::MAX]);
        details.map(|(key, work)| (DetailKey { range: key.range.map(|range| self.ranges.group(range)), ..key }, work))
    }

    /// Groups the details of each of `names` by what `part` gives, leaving out those for which it gives `None`.
    /// The groups with the most GPU time come first.
    pub fn group_details<P: Ord>(
        &self,
        names: impl IntoIterator<Item = NameId>,
        part: impl Fn(&DetailKey) -> Option<P>,
    ) -> DetailGroups {
        let mut groups = self.group_details_in_order(names, part);
        groups.sort_by_time();
        groups
    }

    /// Like [`group_details`](Self::group_details), with the groups in the order of `names` and then of their parts.
    pub fn group_details_in_order<P: Ord>(
        &self,
        names: impl IntoIterator<Item = NameId>,
        part: impl Fn(&DetailKey) -> Option<P>,
    ) -> DetailGroups {
        let mut groups = DetailGroups::default();
        let mut details = DetailList::default();
        let mut parts = Vec::new();
        for name in names {
            details.bytes.clear();
            parts.clear();
            for (key, work) in self.details(name) {
                if let Some(part) = part(&key) {
                    parts.push((part, details.push(key, &work)));
                }
            }
            parts.sort_unstable();
            for members in parts.chunk_by(|a, b| a.0 == b.0) {
                groups.push(members.iter().map(|&(_, offset)| details.packed(offset)));
            }
        }
        groups
    }
}

/// Packed details, one after the other. Each is its length, its key and its sum.
#[derive(Default)]
struct DetailList {
    bytes: Vec<u8>,
    /// A buffer for the detail that is being packed.
    detail: Vec<u8>,
}

impl DetailList {
    /// Returns the detail's offset.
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

impl DetailGroups {
    fn push<'a>(&mut self, members: impl Iterator<Item = &'a [u8]>) {
        let offset = self.bytes.len();
        members.for_each(|member| self.bytes.extend_from_slice(member));
        write(&mut self.bytes, &0usize);
        let (_, work) = sum(&self.bytes[offset..]);
        self.groups.push(Group { offset, total_ns: work.durations.total_ns(), first_start: work.starts.start });
    }

    /// Sorts the groups as [`Totals::work_by`] does.
    fn sort_by_time(&mut self) {
        let rank = |group: &Group| (Reverse(group.total_ns), group.first_start);
        self.groups.sort_unstable_by_key(rank);
        for equals in self.groups.chunk_by_mut(|a, b| rank(a) == rank(b)).filter(|equals| equals.len() > 1) {
            equals.sort_by_cached_key(|group| (sum(&self.bytes[group.offset..]).1.starts.end, group.offset));
        }
    }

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

    /// The details in a group, in the order of [`Totals::details`].
    pub fn members(&self, index: usize) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
        unpack_members(&self.bytes[self.groups[index].offset..])
    }
}

/// The members of the group that `bytes` begin with.
fn unpack_members(mut bytes: &[u8]) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
    std::iter::from_fn(move || {
        let length: usize = read(&mut bytes);
        let mut detail = bytes.split_off(..length).filter(|detail| !detail.is_empty())?;
        let key = DetailKey::from_words(read(&mut detail));
        Some((key, WorkTotals::unpack(detail)))
    })
}

/// The first key and the sum of the group that `bytes` begin with.
fn sum(bytes: &[u8]) -> (DetailKey, WorkTotals) {
    let mut members = unpack_members(bytes);
    let (key, mut sum) = members.next().expect("a group has a member");
    members.for_each(|(_, work)| sum.absorb(&work));
    sum.seal();
    (key, sum)
}
