//! Learns from the records of calls which readings of the clock begin a call. The stack has not
//! changed at the others, and so need not be read again.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use cupti::Api;
use cupti::clock::monotonic_ns;
use cupti::readings::Tag;
use cupti::records::call::Call;

/// How many calls are seen before any reading is skipped. If the tags meant nothing, every one would
/// have begun a call by then.
const CALLS_TO_LEARN: u64 = 256;

/// How long a thread may take from deciding to skip a reading until it has its time.
const READING_NS: u64 = 1_000_000_000;

/// The tags at which the stack is not read. Every call reads this, and it hardly ever changes.
#[derive(Default)]
pub struct SkippedTags(AtomicU16);

impl SkippedTags {
    #[inline]
    pub fn contains(&self, tag: Tag) -> bool {
        self.0.load(Relaxed) & tag.bit() != 0
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}

/// What the records have shown so far. Sets of tags are bits.
#[derive(Default)]
pub struct CallStarts {
    /// Earlier times may have no tag.
    since_ns: u64,
    calls: u64,
    /// The interfaces that are recorded, but whose calls have not been seen to begin.
    unseen_apis: Vec<Api>,
    starts: u16,
    ends: u16,
    /// The tags that were skipped until one of them began a call, and until when that may have been.
    mistaken: u16,
    mistaken_until_ns: u64,
}

impl CallStarts {
    pub fn new(recorded_apis: Vec<Api>, since_ns: u64) -> Self {
        CallStarts {
            since_ns,
            unseen_apis: recorded_apis,
            ..CallStarts::default()
        }
    }

    #[inline]
    pub fn learn(&mut self, call: &Call, skipped: &SkippedTags) {
        if call.start < self.since_ns {
            return;
        }
        let start = Tag::of_time(call.start);
        if skipped.contains(start) {
            self.mistaken |= start.bit();
            self.mistaken_until_ns = monotonic_ns() + READING_NS;
        }
        self.calls += 1;
        self.unseen_apis.retain(|&api| api != call.api);
        self.starts |= start.bit();
        self.ends |= Tag::of_time(call.end).bit();

        let needless = self.needless_tags();
        if needless != skipped.0.load(Relaxed) {
            skipped.0.store(needless, Relaxed);
        }
    }

    /// Whether the stack was read as this call began. It must have been learnt from.
    #[inline]
    pub fn has_read(&self, call: &Call) -> bool {
        self.mistaken & Tag::of_time(call.start).bit() == 0 || call.start > self.mistaken_until_ns
    }

    fn needless_tags(&self) -> u16 {
        if self.calls < CALLS_TO_LEARN {
            return 0;
        }
        // A reading that no record shows may yet begin the calls of another interface.
        let candidates = if self.unseen_apis.is_empty() {
            u16::MAX
        } else {
            self.ends
        };
        candidates & !self.starts & !Tag::UNKNOWN.bit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 1603;
    const INNER_NS: u64 = 1657;
    const END_NS: u64 = 1706;

    fn call(api: Api, start: u64, end: u64) -> Call {
        Call {
            api,
            callback: 0,
            start,
            end,
            thread: 0,
            correlation: 0,
            status: 0,
        }
    }

    /// Has seen enough calls of the driver, and none of the runtime.
    fn taught(skipped: &SkippedTags, end_ns: u64) -> CallStarts {
        let mut learnt = CallStarts::new(vec![Api::Driver, Api::Runtime], 1000);
        for untagged_ns in 0..1000 {
            learnt.learn(&call(Api::Driver, untagged_ns, 1000), skipped);
        }
        for _ in 0..CALLS_TO_LEARN {
            assert_eq!(skipped.0.load(Relaxed), 0);
            learnt.learn(&call(Api::Driver, START_NS, end_ns), skipped);
        }
        learnt
    }

    #[test]
    fn ends_are_skipped_first_and_the_rest_once_every_interface_has_begun_a_call() {
        let skipped = SkippedTags::default();
        let are_skipped =
            || [START_NS, INNER_NS, END_NS].map(|time| skipped.contains(Tag::of_time(time)));
        let mut learnt = taught(&skipped, END_NS);
        assert_eq!(are_skipped(), [false, false, true]);

        let of_runtime = call(Api::Runtime, START_NS + 1, END_NS);
        learnt.learn(&of_runtime, &skipped);
        assert!(learnt.has_read(&of_runtime));
        assert_eq!(are_skipped(), [false, true, true]);
        assert!(!skipped.contains(Tag::UNKNOWN));
    }

    #[test]
    fn an_end_that_cannot_be_told_from_a_start_is_not_skipped() {
        let skipped = SkippedTags::default();
        taught(&skipped, START_NS + 160);
        assert_eq!(skipped.0.load(Relaxed), 0);
    }

    #[test]
    fn calls_that_began_at_a_skipped_reading_get_no_stack_and_later_ones_do() {
        let skipped = SkippedTags::default();
        let mut learnt = taught(&skipped, END_NS);
        let unread = call(Api::Driver, END_NS, END_NS + 16);
        for _ in 0..2 {
            learnt.learn(&unread, &skipped);
            assert!(!learnt.has_read(&unread));
            assert!(!skipped.contains(Tag::of_time(END_NS)));
        }
        assert!(learnt.has_read(&call(Api::Driver, START_NS, END_NS)));
        let later_ns = END_NS + 16 * (monotonic_ns() + READING_NS);
        assert!(learnt.has_read(&call(Api::Driver, later_ns, later_ns + 16)));
    }
}
