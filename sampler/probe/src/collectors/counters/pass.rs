//! What the schedule and the worker tell each other about one pass.
//!
//! The counters that were asked for are packed into groups. A group is counted in one pass, or in
//! several where a single counter needs that, and each pass takes one launch.

use cupti::counters::{Group, Image};
use wire::CounterId;
use wire::counters::{CounterRequest, CounterTrigger};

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

    pub fn union(self, other: GroupSet) -> GroupSet {
        GroupSet(self.0 | other.0)
    }

    /// The first of the `wanted` groups that is not in the set.
    pub fn first_missing(self, wanted: GroupSet) -> Option<usize> {
        let missing = wanted.0 & !self.0;
        (missing != 0).then(|| missing.trailing_zeros() as usize)
    }
}

impl FromIterator<usize> for GroupSet {
    fn from_iter<I: IntoIterator<Item = usize>>(groups: I) -> Self {
        let mut set = GroupSet::default();
        groups.into_iter().for_each(|group| set.insert(group));
        set
    }
}

/// The counters that were asked for.
#[derive(Default)]
pub struct Wishes {
    pub requests: Vec<CounterRequest>,
    pub triggers: Vec<CounterTrigger>,
}

impl Wishes {
    /// The groups that every site is to have.
    pub fn basic(&self, groups: &[Group]) -> GroupSet {
        let always = |&request: &usize| {
            self.triggers
                .iter()
                .all(|trigger| trigger.request != request)
        };
        let positions = 0..groups.len();
        positions
            .filter(|&group| groups[group].requests.iter().any(always))
            .collect()
    }

    /// The groups that these values point to.
    pub fn pointed_to(&self, groups: &[Group], values: &[(CounterId, f64)]) -> GroupSet {
        let fired = self.triggers.iter().filter(|trigger| {
            let least = f64::from(trigger.min_percent);
            values
                .iter()
                .any(|&(counter, value)| counter == trigger.counter && value >= least)
        });
        let group_of = |trigger: &CounterTrigger| {
            groups
                .iter()
                .position(|group| group.requests.contains(&trigger.request))
        };
        fired.filter_map(group_of).collect()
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
    /// The groups that the site is to have beyond the basic ones.
    pub follow_ups: GroupSet,
    pub partial: Option<PartialGroup>,
}

impl Ticket {
    /// The pass to run: the next of a group that is half done, or else the first of the group that
    /// is missed most.
    pub fn next_pass(&self, basic: GroupSet) -> PassId {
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
            .find_map(|groups| groups.first_missing(basic.union(self.follow_ups)));
        PassId {
            group: group.unwrap_or(0),
            number: 0,
        }
    }
}

/// The values of a group that has had all its passes.
pub struct GroupValues {
    pub group: usize,
    /// The groups that every site is to have.
    pub basic: GroupSet,
    /// The groups that the values point to.
    pub pointed_to: GroupSet,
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
