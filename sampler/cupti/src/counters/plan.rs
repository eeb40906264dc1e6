//! Packs metrics into as few passes as a chip allows.

use std::ffi::CString;

use wire::counters::CounterRequest;

use super::host::{Config, Host};

/// Metrics that are counted together.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// Positions among the wishes.
    pub wishes: Vec<usize>,
    pub(super) names: Vec<CString>,
    pub(super) config: Config,
}

impl Group {
    /// More than one only where a single metric needs that.
    pub fn passes(&self) -> usize {
        self.config.passes
    }

    /// Takes the metric in, unless that costs a pass.
    fn absorb(&mut self, host: &dyn Host, wish: usize, name: &CString) -> bool {
        let names = [&self.names[..], std::slice::from_ref(name)].concat();
        let Some(config) = host.config(&names).ok().filter(|config| config.passes <= self.passes()) else {
            return false;
        };
        (self.names, self.config) = (names, config);
        self.wishes.push(wish);
        true
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Those of one pass come first, so that a single launch yields values.
    pub groups: Vec<Group>,
}

impl Plan {
    /// Earlier wishes get earlier passes. Those that the chip lacks are left out.
    pub fn new(host: &dyn Host, wishes: &[CounterRequest]) -> Self {
        let mut plan = Plan::default();
        for (position, wish) in wishes.iter().enumerate() {
            let is_needless = wish.unless.is_some_and(|other| plan.grants(other));
            let Some(name) = CString::new(wish.name.as_str()).ok().filter(|_| !is_needless) else { continue };
            let Ok(config) = host.config(std::slice::from_ref(&name)) else { continue };
            if !plan.groups.iter_mut().any(|group| group.absorb(host, position, &name)) && !wish.only_if_free {
                // Constants of the device take no pass, but are only evaluated after one.
                let config = Config { passes: config.passes.max(1), ..config };
                plan.groups.push(Group { wishes: vec![position], names: vec![name], config });
                plan.groups.sort_by_key(Group::passes);
            }
        }
        plan
    }

    pub fn grants(&self, wish: usize) -> bool {
        self.groups.iter().any(|group| group.wishes.contains(&wish))
    }

    pub fn passes(&self) -> usize {
        self.groups.iter().map(Group::passes).sum()
    }

    pub(super) fn names(&self) -> Vec<CString> {
        self.groups.iter().flat_map(|group| group.names.clone()).collect()
    }
}
