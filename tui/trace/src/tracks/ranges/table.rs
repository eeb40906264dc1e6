//! The sums of all ranges, by name. There can be hundreds of thousands, so they are unpacked one at
//! a time.
//!
//! Ranges whose names differ in a number that counts, as in `Frame=17`, are joined under the name
//! of their family. Those whose number recurs, as in `layer3`, are not. Which it is depends on the
//! window, so sections keep each name apart, next to the others of its family, and they are joined
//! as they are read.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::totals::RangeTotals;
use crate::ids::NameId;
use crate::store::names::Names;
use crate::sums::merge::Merge;
use crate::sums::packed::{Key, PackedMap, Words};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RangeKey {
    family: NameId,
    name: NameId,
}

impl Key for RangeKey {
    /// Most names are their own family, which makes the last word 0.
    fn to_words(self) -> Words {
        [
            0,
            0,
            0,
            0,
            self.family.0,
            self.name.0.wrapping_sub(self.family.0),
        ]
    }

    fn from_words([.., family, distance]: Words) -> Self {
        RangeKey {
            family: NameId(family),
            name: NameId(family.wrapping_add(distance)),
        }
    }
}

/// What is known only once all of a window has been added up.
struct Closed {
    names: Arc<Names>,
    /// The families whose members each ran at most once in each process.
    joined: FxHashSet<NameId>,
    end_ns: u64,
}

/// The ranges of a window.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ranges {
    sums: PackedMap<RangeKey, RangeTotals>,
    /// The sums of a section, which are those that are saved, are not closed.
    #[serde(skip)]
    closed: Option<Arc<Closed>>,
}

impl Ranges {
    /// The sum to which an instance with this name is added.
    pub(super) fn entry(&mut self, name: NameId, names: &Names) -> &mut RangeTotals {
        self.sums.entry(
            RangeKey {
                family: names.family(name),
                name,
            },
            RangeTotals::default,
        )
    }

    /// The memory that the packed sums hold.
    pub(crate) fn bytes(&self) -> usize {
        self.sums.bytes()
    }

    /// Decides which families are joined, in a window that ends at `end_ns` and a trace of this
    /// many `processes`.
    pub(crate) fn close(&mut self, names: Arc<Names>, processes: u64, end_ns: u64) {
        let families = self.sums.keys().map(|key| key.family).dedup_with_count();
        let joined = families
            .filter(|&(members, family)| members > 1 && !names.is_counted(family))
            .map(|(_, family)| family)
            .filter(|&family| {
                self.members(family)
                    .all(|(_, range)| range.durations.count() <= processes)
            })
            .collect();
        self.closed = Some(Arc::new(Closed {
            names,
            joined,
            end_ns,
        }));
    }

    fn members(&self, family: NameId) -> impl Iterator<Item = (RangeKey, RangeTotals)> {
        self.sums
            .range([0, 0, 0, 0, family.0, 0], [0, 0, 0, 0, family.0, u32::MAX])
    }

    /// The name under which ranges with this name are listed.
    pub fn group(&self, name: NameId) -> NameId {
        let Some(Closed { names, joined, .. }) = self.closed.as_deref() else {
            return name;
        };
        let family = names.family(name);
        if joined.contains(&family) || names.is_counted(family) {
            family
        } else {
            name
        }
    }

    /// Each name with its sum.
    pub fn iter(&self) -> impl Iterator<Item = (NameId, RangeTotals)> {
        self.join(self.sums.iter())
    }

    /// The sum that is listed under `name`.
    pub fn get(&self, name: NameId) -> Option<RangeTotals> {
        let Some(closed) = &self.closed else {
            return find_listed(self.iter(), name);
        };
        let family = closed.names.family(name);
        if family == name {
            return find_listed(self.join(self.members(family)), name);
        }
        let key = RangeKey { family, name }.to_words();
        find_listed(self.join(self.sums.range(key, key)), name)
    }

    /// Adds up the neighbours that are listed under one name, and leaves out those with no part in
    /// the window.
    fn join(
        &self,
        sums: impl Iterator<Item = (RangeKey, RangeTotals)>,
    ) -> impl Iterator<Item = (NameId, RangeTotals)> {
        let mut sums = sums
            .map(|(key, range)| (self.group(key.name), range))
            .peekable();
        let joined = std::iter::from_fn(move || {
            let (name, mut sum) = sums.next()?;
            while let Some((_, member)) = sums.next_if(|(other, _)| *other == name) {
                sum.merge(&member);
            }
            sum.seal();
            if let Some(closed) = &self.closed {
                sum.close(closed.end_ns);
            }
            Some((name, sum))
        });
        joined.filter(|(_, range)| range.has_part_in_window())
    }
}

fn find_listed(
    mut sums: impl Iterator<Item = (NameId, RangeTotals)>,
    name: NameId,
) -> Option<RangeTotals> {
    sums.find(|(listed, _)| *listed == name)
        .map(|(_, range)| range)
}

impl Merge for Ranges {
    fn merge(&mut self, later: &Ranges) {
        // Only the sums of a whole window are closed, and those are never merged.
        let Ranges { sums, closed: _ } = later;
        self.sums.merge(sums);
    }

    fn compact(&mut self) {
        self.sums.compact();
    }
}
