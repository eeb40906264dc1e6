//! Idle time by cause, and by what the host was doing.

use std::ops::{Index, IndexMut};

use wire::DeviceId;
use wire::codes::CallClass;

use super::packed::PackedMap;
use super::{Gap, Wait};
use crate::item::Call;
use crate::slice::{Cursor, Slice, Stretch};
use crate::{Cause, NameId, is_pageable_copy};

/// Idle ns for each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByCause([u64; 4]);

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
    #[inline]
    pub fn merge(&mut self, other: &ByCause) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, ns)| *sum += ns);
    }

    /// Unlike indexing, this lets all four stay in registers.
    #[inline(always)]
    fn add(&mut self, cause: Cause, ns: u64) {
        (0..).zip(&mut self.0).for_each(|(index, sum)| *sum += if index == cause as u8 { ns } else { 0 });
    }

    pub fn total_ns(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn largest(&self) -> Cause {
        Cause::ALL.into_iter().rev().max_by_key(|&cause| self[cause]).unwrap_or(Cause::Unknown)
    }
}

/// Idle time, and what the launching threads did in the `host` part of it.
#[derive(Clone, Default)]
pub struct Idle {
    pub causes: ByCause,
    in_calls: [u64; 8],
    /// The part of the time in calls that went to preparing the pageable copy that ended the gap.
    pub staging_ns: u64,
    /// By innermost open range.
    pub(super) own_code: PackedMap<Option<NameId>, u64>,
}

impl Idle {
    pub fn in_calls(&self, class: CallClass) -> u64 {
        self.in_calls[usize::from(class.0) % 8]
    }

    /// The time in the program's own code, by innermost open range.
    pub fn own_code(&self) -> impl Iterator<Item = (Option<NameId>, u64)> {
        self.own_code.iter().filter(|&(_, ns)| ns > 0)
    }

    pub fn own_code_ns(&self) -> u64 {
        self.own_code().map(|(_, ns)| ns).sum()
    }

    pub(super) fn merge(&mut self, other: &Idle) {
        self.causes.merge(&other.causes);
        self.staging_ns += other.staging_ns;
        self.in_calls = std::array::from_fn(|class| self.in_calls[class] + other.in_calls[class]);
        self.own_code.merge(&other.own_code);
    }
}

/// Sums up the stretches of one slice.
#[derive(Default)]
pub(super) struct Explainer {
    idle: Idle,
    /// Own code comes in long runs within one range, so it is looked up only when the range changes.
    run: (Option<NameId>, u64),
}

impl Explainer {
    #[inline(always)]
    pub fn explain(&mut self, slice: &Slice, device: DeviceId, stretch: &Stretch<'_>, cursors: &mut [Cursor]) -> Gap {
        let (Explainer { idle, run }, after) = (self, stretch.after);
        let (mut causes, mut after_wait) = (ByCause::default(), None);
        slice.causes(
            stretch,
            #[inline(always)]
            |part, cause| {
                causes.add(cause, part.duration());
                idle.causes[cause] += part.duration();
                if cause != Cause::Host {
                    return;
                }
                let in_call = |call: &Call, range, ns| {
                    idle.in_calls[usize::from(call.class.0) % 8] += ns;
                    let mut waits = call.class == CallClass::WAIT;
                    if call.class == CallClass::COPY {
                        waits = stretch.before.is_some_and(|before| before.holds_up(call));
                        if is_pageable_copy(after.kind, after.op) && after.is_launched_by(call) {
                            idle.staging_ns += ns;
                        }
                    }
                    if waits && after_wait.is_none() {
                        after_wait = Some(Wait { call: call.name, range });
                    }
                };
                slice.activities(stretch, part, cursors, in_call, |range, ns| {
                    if range != run.0 {
                        let (ended, its_ns) = std::mem::replace(run, (range, 0));
                        *idle.own_code.entry(ended, u64::default) += its_ns;
                    }
                    run.1 += ns;
                });
            },
        );
        let launcher = after.launch().map(|launch| crate::ThreadKey { process: after.process, thread: launch.thread });
        let before = stretch.before.map(|work| work.name);
        Gap { device, span: stretch.span, causes, before, after: Some(after.name), launcher, after_wait }
    }

    pub fn finish(mut self) -> Idle {
        *self.idle.own_code.entry(self.run.0, u64::default) += self.run.1;
        self.idle
    }
}
