//! Remembers where each thread was at each time, until the records of its calls have come.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::ThreadId;
use wire::stack::SharedStack;

/// How many changes of all threads are kept. Behind a kernel that does not end, the calls whose
/// changes are forgotten get no stack.
const MAX_CHANGES: usize = 1 << 17;

/// How many changes a thread keeps from the time that is complete. They may belong to a call that
/// has not returned yet, and to those inside it.
const SETTLED_CHANGES: usize = 4;

/// Where a thread is in its program.
#[derive(Clone, Default)]
pub struct Site {
    pub stack: Option<SharedStack>,
    /// The text of its innermost NVTX range.
    pub range: Option<Arc<str>>,
}

/// The site of a thread's calls from some time on.
pub struct Change {
    pub time_ns: u64,
    pub site: Site,
}

#[derive(Default)]
pub struct History {
    /// Each thread's changes, in the order of time.
    threads: FxHashMap<ThreadId, VecDeque<Change>>,
}

impl History {
    pub fn extend(&mut self, thread: ThreadId, changes: impl Iterator<Item = Change>) {
        self.threads.entry(thread).or_default().extend(changes);
    }

    /// The site of the call that this thread began at this time.
    #[inline]
    pub fn site_at(&self, thread: ThreadId, time_ns: u64) -> Option<&Site> {
        let changes = self.threads.get(&thread)?;
        let earlier = changes.partition_point(|change| change.time_ns <= time_ns);
        Some(&changes[earlier.checked_sub(1)?].site)
    }

    /// Forgets what no record can ask for any more, as all up to `complete_ns` have come.
    /// `is_alive` says whether a thread may still be inside a call.
    pub fn prune(&mut self, complete_ns: u64, is_alive: impl Fn(ThreadId) -> bool) {
        let share = MAX_CHANGES / self.threads.len().max(1);
        self.threads.retain(|&thread, changes| {
            let settled = changes.partition_point(|change| change.time_ns < complete_ns);
            let is_needed = settled < changes.len() || is_alive(thread);
            let excess = changes.len().saturating_sub(share.max(SETTLED_CHANGES));
            changes.drain(..excess.max(settled.saturating_sub(SETTLED_CHANGES)));
            is_needed
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: ThreadId = ThreadId(7);

    fn changes_at(times: impl Iterator<Item = u64>) -> History {
        let mut history = History::default();
        let changes = times.map(|time_ns| Change {
            time_ns,
            site: Site {
                stack: None,
                range: Some(time_ns.to_string().into()),
            },
        });
        history.extend(THREAD, changes);
        history
    }

    fn range_at(history: &History, time_ns: u64) -> Option<&str> {
        history.site_at(THREAD, time_ns)?.range.as_deref()
    }

    #[test]
    fn a_call_has_the_latest_site_from_before_it_began() {
        let history = changes_at([10, 20].into_iter());
        let found = [9, 10, 19, 20, 99].map(|time_ns| range_at(&history, time_ns));
        assert_eq!(
            found,
            [None, Some("10"), Some("10"), Some("20"), Some("20")]
        );
    }

    #[test]
    fn a_long_call_keeps_its_site_while_its_thread_lives() {
        let mut history = changes_at(1..=100);
        history.prune(1000, |_| true);
        assert_eq!(range_at(&history, 100), Some("100"));
        assert_eq!(range_at(&history, 50), None);
        history.prune(1000, |_| false);
        assert_eq!(range_at(&history, 100), None);
    }

    #[test]
    fn calls_whose_changes_found_no_room_get_none_rather_than_anothers() {
        let last = 2 * MAX_CHANGES as u64;
        let mut history = changes_at(1..=last);
        history.prune(0, |_| true);
        assert_eq!(range_at(&history, last / 2), None);
        assert_eq!(range_at(&history, last), Some(&*last.to_string()));
    }
}
