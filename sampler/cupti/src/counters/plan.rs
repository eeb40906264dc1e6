//! Packs metrics into as few passes as a chip allows.

use std::ffi::CString;

use wire::counters::CounterRequest;

use super::host::{Config, Host};

/// Metrics that are counted together.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The metrics' positions among the requests.
    pub requests: Vec<usize>,
    pub(super) names: Vec<CString>,
    pub(super) config: Config,
}

impl Group {
    /// How many launches the group takes. That is more than one only where a single metric needs
    /// it.
    pub fn passes(&self) -> usize {
        self.config.passes
    }

    /// Adds a metric unless that costs a pass, and says whether it did.
    fn try_add(&mut self, host: &dyn Host, position: usize, name: &CString) -> bool {
        let mut names = self.names.clone();
        names.push(name.clone());
        let Ok(config) = host.config(&names) else {
            return false;
        };
        if config.passes > self.passes() {
            return false;
        }
        self.names = names;
        self.config = config;
        self.requests.push(position);
        true
    }
}

/// The requested metrics that a chip has, in groups.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The groups of one pass come first, so that a single launch yields values.
    pub groups: Vec<Group>,
}

impl Plan {
    /// Gives earlier requests earlier passes, and leaves out those that the chip lacks.
    pub fn new(host: &dyn Host, requests: &[CounterRequest]) -> Self {
        let mut plan = Plan::default();
        for (position, request) in requests.iter().enumerate() {
            let is_needless = request.unless.is_some_and(|other| plan.grants(other));
            if !is_needless {
                plan.add(host, position, request);
            }
        }
        plan
    }

    /// Adds a metric to the first group that it fits, or else in a group of its own.
    fn add(&mut self, host: &dyn Host, position: usize, request: &CounterRequest) {
        let Ok(name) = CString::new(request.name.as_str()) else {
            return;
        };
        let Ok(mut config) = host.config(std::slice::from_ref(&name)) else {
            return;
        };
        for group in &mut self.groups {
            if group.try_add(host, position, &name) {
                return;
            }
        }
        if request.only_if_free {
            return;
        }
        // Constants of the device take no pass, but are only evaluated after one.
        config.passes = config.passes.max(1);
        self.groups.push(Group {
            requests: vec![position],
            names: vec![name],
            config,
        });
        self.groups.sort_by_key(Group::passes);
    }

    /// Whether the request at this position is counted.
    pub fn grants(&self, position: usize) -> bool {
        self.groups
            .iter()
            .any(|group| group.requests.contains(&position))
    }

    /// How many launches it takes to count every group once.
    pub fn passes(&self) -> usize {
        self.groups.iter().map(Group::passes).sum()
    }

    /// The names of all metrics, group by group.
    pub(super) fn names(&self) -> Vec<CString> {
        self.groups
            .iter()
            .flat_map(|group| group.names.clone())
            .collect()
    }
}
