//! Idle time by cause, and by what the host was doing.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};
use wire::codes::CallClass;

use crate::ids::NameId;
use crate::lane::Cause;
use crate::sums::merge::Merge;
use crate::sums::packed::PackedMap;

const CALL_CLASSES: usize = 8;

/// Idle nanoseconds for each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByCause([u64; Cause::ALL.len()]);

impl Index<Cause> for ByCause {
    type Output = u64;

    fn index(&self, cause: Cause) -> &u64 {
        &self.0[cause as usize]
    }
}

impl IndexMut<Cause> for ByCause {
    fn index_mut(&mut self, cause: Cause) -> &mut u64 {
        &mut self.0[cause as usize]
    }
}

impl ByCause {
    /// Time whose cause is not known.
    pub(crate) fn unknown(ns: u64) -> Self {
        let mut causes = ByCause::default();
        causes[Cause::Unknown] = ns;
        causes
    }

    /// Adds the time of each cause.
    #[inline]
    pub fn merge(&mut self, other: &ByCause) {
        for (sum, ns) in self.0.iter_mut().zip(other.0) {
            *sum += ns;
        }
    }

    /// Adds time to one cause. Unlike indexing, this lets all four sums stay in registers.
    #[inline(always)]
    pub(super) fn add(&mut self, cause: Cause, ns: u64) {
        for (index, sum) in self.0.iter_mut().enumerate() {
            *sum += if index == cause as usize { ns } else { 0 };
        }
    }

    /// The time of all causes together.
    pub fn total_ns(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The cause with the most time.
    #[inline]
    pub fn largest(&self) -> Cause {
        Cause::ALL
            .into_iter()
            .rev()
            .max_by_key(|&cause| self[cause])
            .unwrap_or(Cause::Unknown)
    }
}

/// Idle time, and what the launching threads did in the `host` part of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Idle {
    pub causes: ByCause,
    in_calls: [u64; CALL_CLASSES],
    /// The time in the program's own code, by innermost open range.
    pub(super) own_code: PackedMap<Option<NameId>, u64>,
}

impl Idle {
    /// The time in calls of one class.
    pub fn in_calls(&self, class: CallClass) -> u64 {
        self.in_calls[usize::from(class.0) % CALL_CLASSES]
    }

    #[inline(always)]
    pub(super) fn add_call_time(&mut self, class: CallClass, ns: u64) {
        self.in_calls[usize::from(class.0) % CALL_CLASSES] += ns;
    }

    /// The time in the program's own code, by innermost open range.
    pub fn own_code(&self) -> impl Iterator<Item = (Option<NameId>, u64)> {
        self.own_code.iter().filter(|&(_, ns)| ns > 0)
    }

    /// All time in the program's own code.
    pub fn own_code_ns(&self) -> u64 {
        self.own_code().map(|(_, ns)| ns).sum()
    }
}

impl Merge for Idle {
    fn merge(&mut self, later: &Idle) {
        let Idle {
            causes,
            in_calls,
            own_code,
        } = later;
        self.causes.merge(causes);
        for (sum, ns) in self.in_calls.iter_mut().zip(in_calls) {
            *sum += ns;
        }
        self.own_code.merge(own_code);
    }

    fn compact(&mut self) {
        self.own_code.compact();
    }
}
