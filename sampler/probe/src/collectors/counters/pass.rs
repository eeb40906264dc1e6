//! What the schedule and the worker tell each other about one pass.
//!
//! The counters that were asked for are packed into groups. A group is counted in one pass, or in
//! several where a single counter needs that, and each pass takes one launch.

use cupti::counters::Image;
use wire::CounterId;

/// A set of groups, with a bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct GroupSet(u64);

impl GroupSet {
    pub fn contains(self, group: usize) -> bool {
        self.0 & (1 << group) != 0
    }

    pub fn insert(&mut self, group: usize) {
        self.0 |= 1 << group;
    }

    /// The first of `group_count` groups that is not in the set.
    pub fn first_missing(self, group_count: usize) -> Option<usize> {
        Some(self.0.trailing_ones() as usize).filter(|&group| group < group_count)
    }
}

/// One pass of one group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PassId {
    pub group: usize,
    /// The pass's number within the group, from 0.
    pub number: usize,
}

/// A group that has had some of its passes.
pub struct PartialGroup {
    pub next: PassId,
    /// What the passes so far have counted.
    pub image: Image,
}

/// The schedule's permission to measure one launch.
pub struct Ticket {
    pub site: usize,
    /// Whether the kernel has never been measured, at any site.
    pub is_first_launch: bool,
    /// Whether the values will come from a launch with nothing in the caches.
    pub is_cold: bool,
    /// The groups that have been counted at any site of the launch's shape.
    pub counted_in_shape: GroupSet,
    pub counted_at_site: GroupSet,
    /// The groups that have been counted at the site from warm launches.
    pub counted_warm: GroupSet,
    pub partial: Option<PartialGroup>,
}

impl Ticket {
    /// The pass to run: the next of a group that is half done, or else the first of the group that
    /// is missed most.
    pub fn next_pass(&self, group_count: usize) -> PassId {
        if let Some(partial) = &self.partial {
            return partial.next;
        }
        let counted = [
            self.counted_in_shape,
            self.counted_at_site,
            self.counted_warm,
        ];
        let group = counted
            .into_iter()
            .find_map(|groups| groups.first_missing(group_count));
        PassId {
            group: group.unwrap_or(0),
            number: 0,
        }
    }
}

/// The values of a group that has had all its passes.
pub struct GroupValues {
    pub group: usize,
    /// How many groups there are in all.
    pub group_count: usize,
    /// How many launches the values come from.
    pub passes: usize,
    pub values: Vec<(CounterId, f64)>,
}

/// What came of a pass.
pub enum Outcome {
    Values(GroupValues),
    Partial(PartialGroup),
    /// The launch failed, or did not run alone.
    Void,
    /// Another tool has the counters.
    Busy,
    Failed,
}
