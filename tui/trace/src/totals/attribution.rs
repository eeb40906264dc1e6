//! Charges GPU work to the ranges that it was launched in.

use std::collections::BTreeMap;

use crate::item::Work;
use crate::slice::{Nest, Slice};
use crate::{Item, NameId};
use wire::ProcessId;

/// The GPU time launched in each segment of a nest.
struct Account<'a> {
    nest: &'a Nest,
    ns: Vec<u64>,
    hint: usize,
}

impl<'a> Account<'a> {
    fn new(nest: &'a Nest) -> Self {
        Account { nest, ns: vec![0; nest.segments()], hint: 0 }
    }

    #[inline]
    fn charge(&mut self, time: u64, ns: u64) -> Option<NameId> {
        let segment = self.nest.segment(time, &mut self.hint);
        self.ns[segment] = self.ns[segment].saturating_add(ns);
        self.nest.innermost(segment)
    }
}

/// Charges work to the ranges open on its launching thread, or, if there are none, to those of its process.
pub(super) struct Attribution<'a> {
    slice: &'a Slice,
    threads: Vec<Account<'a>>,
    processes: BTreeMap<ProcessId, Account<'a>>,
}

impl<'a> Attribution<'a> {
    pub fn new(slice: &'a Slice) -> Self {
        let threads = slice.threads.iter().map(|(_, thread)| Account::new(&thread.nest)).collect();
        let processes = slice.processes.iter().map(|(&process, nest)| (process, Account::new(nest))).collect();
        Attribution { slice, threads, processes }
    }

    /// Returns the innermost of those ranges.
    #[inline]
    pub fn charge(&mut self, work: &Work) -> Option<NameId> {
        let launch = work.launch()?;
        let ns = work.span.duration();
        let thread = self.slice.thread_index(work.process, launch.thread);
        let own = thread.and_then(|thread| self.threads[thread].charge(launch.span.start, ns));
        own.or_else(|| self.processes.get_mut(&work.process)?.charge(launch.span.start, ns))
    }

    pub fn settle(self, mut each: impl FnMut(&Item, u64)) {
        for mut account in self.threads.into_iter().chain(self.processes.into_values()) {
            let mut before = 0u64;
            account.ns.iter_mut().for_each(|ns| before = before.saturating_add(std::mem::replace(ns, before)));
            for (range, segments) in &account.nest.members {
                let ns = account.ns[segments.end] - account.ns[segments.start];
                if ns > 0 {
                    each(&self.slice.ranges[*range], ns);
                }
            }
        }
    }
}
