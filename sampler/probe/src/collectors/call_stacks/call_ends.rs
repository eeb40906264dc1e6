//! Learns from the records of calls which readings of the clock only end a call. The stack has not
//! changed at those, and so need not be read again.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use cupti::clock::monotonic_ns;
use cupti::readings::Tag;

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
}

/// What the records have shown so far. Sets of tags are bits.
#[derive(Default)]
pub struct CallEnds {
    calls: u64,
    starts: u16,
    ends: u16,
    /// The tags that were skipped until one of them began a call, and until when that may have been.
    mistaken: u16,
    mistaken_until_ns: u64,
}

impl CallEnds {
    /// Takes note of a call, and says whether its stack was read as it began.
    #[inline]
    pub fn see_call(&mut self, start_ns: u64, end_ns: u64, skipped: &SkippedTags) -> bool {
        let start = Tag::of_time(start_ns);
        if skipped.contains(start) {
            self.mistaken |= start.bit();
            self.mistaken_until_ns = monotonic_ns() + READING_NS;
        }
        self.calls += 1;
        self.starts |= start.bit();
        self.ends |= Tag::of_time(end_ns).bit();

        let only_ends = self.ends & !self.starts & !Tag::UNKNOWN.bit();
        if self.calls >= CALLS_TO_LEARN && only_ends != skipped.0.load(Relaxed) {
            skipped.0.store(only_ends, Relaxed);
        }
        self.mistaken & start.bit() == 0 || start_ns > self.mistaken_until_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 1603;
    const END_NS: u64 = 1705;

    fn taught(skipped: &SkippedTags, start_ns: u64, end_ns: u64) -> CallEnds {
        let mut learnt = CallEnds::default();
        for _ in 0..CALLS_TO_LEARN {
            assert!(!skipped.contains(Tag::of_time(end_ns)));
            assert!(learnt.see_call(start_ns, end_ns, skipped));
        }
        learnt
    }

    #[test]
    fn a_reading_is_skipped_once_it_has_only_ever_ended_calls() {
        let skipped = SkippedTags::default();
        taught(&skipped, START_NS, END_NS);
        assert_eq!(skipped.0.load(Relaxed), Tag::of_time(END_NS).bit());
    }

    #[test]
    fn readings_that_cannot_be_told_apart_are_never_skipped() {
        for end_ns in [START_NS + 160, 1600] {
            let skipped = SkippedTags::default();
            taught(&skipped, START_NS, end_ns);
            assert_eq!(skipped.0.load(Relaxed), 0);
        }
    }

    #[test]
    fn calls_that_began_at_a_skipped_reading_get_no_stack_and_later_ones_do() {
        let skipped = SkippedTags::default();
        let mut learnt = taught(&skipped, START_NS, END_NS);
        for _ in 0..2 {
            assert!(!learnt.see_call(END_NS, END_NS + 16, &skipped));
            assert!(!skipped.contains(Tag::of_time(END_NS)));
        }
        assert!(learnt.see_call(START_NS, END_NS, &skipped));
        let later_ns = END_NS + 16 * (monotonic_ns() + READING_NS);
        assert!(learnt.see_call(later_ns, later_ns + 16, &skipped));
    }
}
